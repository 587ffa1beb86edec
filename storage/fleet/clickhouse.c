#include "storage/fleet/clickhouse.h"

#include "common/error.h"
#include "common/text.h"
#include "profile/formats.h"

/* Without these, an error may follow a status of 200, and a dead shard may be passed over. */
#define ASKING "/?wait_end_of_query=1&skip_unavailable_shards=0&default_format=RowBinary"
#define INSERTING "/?insert_distributed_sync=1&query=INSERT+INTO+%s.%s+FORMAT+RowBinary"
enum { LONGEST_COMPLAINT = 300 };

typedef struct {
    char *name;
    const char *columns;
    GString *rows;
} Attachment;

void row_add_u8(GString *rows, uint8_t value) {
    g_string_append_c(rows, (char)value);
}

void row_add_u32(GString *rows, uint32_t value) {
    value = GUINT32_TO_LE(value);
    g_string_append_len(rows, (const char *)&value, sizeof(value));
}

void row_add_u64(GString *rows, uint64_t value) {
    value = GUINT64_TO_LE(value);
    g_string_append_len(rows, (const char *)&value, sizeof(value));
}

void row_add_length(GString *rows, uint64_t length) {
    for (; length >= 0x80; length >>= 7)
        row_add_u8(rows, (uint8_t)(length | 0x80));
    row_add_u8(rows, (uint8_t)length);
}

void row_add_text(GString *rows, const char *text) {
    row_add_length(rows, strlen(text));
    g_string_append(rows, text);
}

void reply_clear(Reply *reply) {
    if (reply->bytes) {
        g_string_free(reply->bytes, TRUE);
        g_string_free(reply->text, TRUE);
    }
    *reply = (Reply){0};
}

bool reply_has_row(const Reply *reply) {
    return reply->rest.left > 0 && !reply->bad;
}

uint64_t reply_number(Reply *reply) {
    uint64_t value = 0;
    reply->bad |= !cursor_read(&reply->rest, &value);
    return GUINT64_FROM_LE(value);
}

uint64_t reply_length(Reply *reply) {
    uint64_t length = 0;
    uint8_t byte = 0x80;
    for (unsigned shift = 0; byte & 0x80 && shift < 63 && cursor_read(&reply->rest, &byte);
         shift += 7)
        length |= (uint64_t)(byte & 0x7f) << shift;
    reply->bad |= byte & 0x80 || length > reply->rest.left;
    return reply->bad ? 0 : length;
}

const char *reply_text(Reply *reply) {
    size_t length = reply_length(reply);
    g_string_truncate(reply->text, 0);
    return g_string_append_len(reply->text, cursor_take(&reply->rest, length), (gssize)length)->str;
}

int reply_check(const Reply *reply, GError **error) {
    return reply->bad ? fail(error, EBADMSG, "the answer is not ClickHouse's, or is damaged") : 0;
}

static void attachment_free(void *data) {
    Attachment *attachment = data;
    g_free(attachment->name);
    g_string_free(attachment->rows, TRUE);
    g_free(attachment);
}

Attachments *attachments_new(void) {
    return g_ptr_array_new_with_free_func(attachment_free);
}

GString *attachments_add(Attachments *attachments, const char *name, const char *columns) {
    Attachment attachment = {g_strdup(name), columns, g_string_new(NULL)};
    g_ptr_array_add(attachments, g_memdup2(&attachment, sizeof(attachment)));
    return attachment.rows;
}

static int judge(const Remote *server, int status, const GString *reply, GError **error) {
    enum { UNKNOWN_TABLE = 60, UNKNOWN_DATABASE = 81 };
    if (status < 0 || status == 200)
        return MIN(status, 0);
    const char *code_text = g_str_has_prefix(reply->str, "Code: ") ? strchr(reply->str, ' ') : "";
    int64_t code = g_ascii_strtoll(code_text, NULL, 10);
    if (code == UNKNOWN_TABLE || code == UNKNOWN_DATABASE)
        return fail(error, ENOENT,
                    "%s or one of its shards lacks the tables of the database %s: run "
                    "'profctl --fleet URL fleet-init'",
                    server->url, server->database);
    const char *start = strstr(reply->str, "Exception: ");
    g_autofree char *words = g_strndup(start ? strchr(start, ' ') : reply->str, LONGEST_COMPLAINT);
    g_autofree char *line = text_printable(g_strstrip(g_strdelimit(words, "\r\n", ' ')));
    if (status == 401 || status == 403)
        return fail(error, EACCES, "%s refuses the credentials: %s", server->url, line);
    return fail(error, EIO, "%s answered %d: %s", server->url, status, line);
}

int clickhouse_ask(Remote *server, const Attachments *attachments, Reply *ret, GError **error,
                   const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autoptr(GString) sql = g_string_new(NULL);
    g_string_vprintf(sql, format, arguments);
    va_end(arguments);

    g_autoptr(GString) path = g_string_new(ASKING);
    g_autoptr(GArray) parts = g_array_new(FALSE, FALSE, sizeof(RemotePart));
    for (guint i = 0; attachments && i < attachments->len; i++) {
        const Attachment *attachment = attachments->pdata[i];
        if (!strstr(sql->str, attachment->name))
            continue;
        g_string_append_printf(path, "&%s_format=RowBinary&%s_structure=", attachment->name,
                               attachment->name);
        g_string_append_uri_escaped(path, attachment->columns, NULL, FALSE);
        g_array_append_val(parts, ((RemotePart){attachment->name, attachment->rows}));
    }
    if (parts->len > 0)
        g_string_append_uri_escaped(g_string_append(path, "&query="), sql->str, "(),", FALSE);

    reply_clear(ret);
    *ret = (Reply){.bytes = g_string_new(NULL), .text = g_string_new(NULL)};
    RemoteRequest request = {path->str, NULL, sql, (const RemotePart *)(void *)parts->data,
                             parts->len};
    int r = judge(server, server->post(server, &request, ret->bytes, error), ret->bytes, error);
    ret->rest = (Cursor){(const uint8_t *)ret->bytes->str, r < 0 ? 0 : ret->bytes->len};
    return r;
}

int clickhouse_insert(Remote *server, const char *table, const GString *rows, GError **error) {
    if (rows->len == 0)
        return 0;
    g_autofree char *path = g_strdup_printf(INSERTING, server->database, table);
    g_autoptr(GString) body = g_string_new(NULL), reply = g_string_new(NULL);
    gzip_append(rows->str, rows->len, body);
    RemoteRequest request = {
        .path = path,
        .headers = (const char *[]){"Content-Encoding: gzip",
                                    "Content-Type: application/octet-stream", NULL},
        .body = body,
    };
    return judge(server, server->post(server, &request, reply, error), reply, error);
}
