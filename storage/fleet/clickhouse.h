/* Statements over ClickHouse's HTTP interface, with rows in its RowBinary format. */
#pragma once

#include "common/cursor.h"
#include "storage/fleet/remote.h"

void row_add_u8(GString *rows, uint8_t value);
void row_add_u32(GString *rows, uint32_t value);
void row_add_u64(GString *rows, uint64_t value);
void row_add_length(GString *rows, uint64_t length); /* Of an array. */
void row_add_text(GString *rows, const char *text);

/* An answer, all of whose numbers are UInt64. Reading past its end gives zeroes and sets `bad`. */
typedef struct {
    GString *bytes, *text;
    Cursor rest;
    bool bad;
} Reply;

void reply_clear(Reply *reply);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reply, reply_clear)
bool reply_has_row(const Reply *reply);
uint64_t reply_number(Reply *reply);
uint64_t reply_length(Reply *reply);
/* Valid until the next text is read. */
const char *reply_text(Reply *reply);
/* Fails if the rows were not as expected. */
int reply_check(const Reply *reply, GError **error);

/* Tables that travel with a statement. So values from profiled programs are never spliced into SQL,
 * and a list of them can be of any length. */
typedef GPtrArray Attachments;
Attachments *attachments_new(void);
/* Gives the rows, to be filled. `columns` is such as "id UInt64". */
GString *attachments_add(Attachments *attachments, const char *name, const char *columns);

/* Sends those of the attachments, which may be NULL, that the statement names. -ENOENT for a
 * missing table, -EACCES for a refused account, and -EIO for other failures. */
int clickhouse_ask(Remote *server, const Attachments *attachments, Reply *ret, GError **error,
                   const char *format, ...) G_GNUC_PRINTF(5, 6);

/* Returns once every shard has its rows. */
int clickhouse_insert(Remote *server, const char *table, const GString *rows, GError **error);
