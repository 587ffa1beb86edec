#include "storage/fleet/remote.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/text.h"

enum { CONNECT_SECONDS = 10, MAX_FILE_BYTES = 1 << 20, DEFAULT_MAX_REPLY = 1 << 30 };

typedef struct {
    Remote remote;
    CURL *curl;
    GString *reply;
    char detail[CURL_ERROR_SIZE];
} Connection;

static size_t on_reply(char *data, size_t one, size_t size, void *userdata) {
    Connection *connection = userdata;
    if (connection->reply->len + size > connection->remote.max_reply)
        return 0;
    g_string_append_len(connection->reply, data, (gssize)size);
    return size;
}

static curl_mime *make_form(CURL *curl, const RemoteRequest *request) {
    curl_mime *form = curl_mime_init(curl);
    for (unsigned i = 0; i < request->n_parts; i++) {
        curl_mimepart *part = curl_mime_addpart(form);
        curl_mime_name(part, request->parts[i].name);
        curl_mime_filename(part, request->parts[i].name);
        curl_mime_data(part, request->parts[i].content->str, request->parts[i].content->len);
    }
    return form;
}

static int post(Remote *remote, const RemoteRequest *request, GString *reply, GError **error) {
    Connection *connection = (Connection *)remote;
    CURL *curl = connection->curl;
    g_autofree char *url = g_strconcat(remote->url, request->path, NULL);
    struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
    for (const char *const *header = request->headers; header && *header; header++)
        headers = curl_slist_append(headers, *header);
    curl_mime *form = request->n_parts ? make_form(curl, request) : NULL;
    if (form) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, NULL);
        curl_easy_setopt(curl, CURLOPT_MIMEPOST, form);
    } else {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body->len);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body->str);
    }
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(remote->timeout / MILLISECOND));
    connection->reply = reply;
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_MIMEPOST, NULL);
    curl_mime_free(form);
    curl_slist_free_all(headers);

    long status = 0;
    curl_off_t sent = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(curl, CURLINFO_SIZE_UPLOAD_T, &sent);
    remote->sent_bytes += (uint64_t)sent;
    if (code == CURLE_WRITE_ERROR)
        return fail(error, E2BIG, "the answer is larger than %zu MiB: shorten the window or filter",
                    remote->max_reply >> 20);
    if (code != CURLE_OK)
        return fail(error, EIO, "no answer from %s: %s", remote->url,
                    *connection->detail ? connection->detail : curl_easy_strerror(code));
    return (int)status;
}

static void connection_free(Remote *remote) {
    curl_easy_cleanup(((Connection *)remote)->curl);
    g_free(remote->url);
    g_free(remote->database);
    g_free(remote);
}

static char *read_text(const char *path, int given_fd, GError **error) {
    auto_fd opened = given_fd < 0 ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    g_autofree char *text = g_malloc(MAX_FILE_BYTES);
    ssize_t size =
        MAX(given_fd, opened) < 0 ? -1 : read(MAX(given_fd, opened), text, MAX_FILE_BYTES);
    if (size < 0)
        error_set_errno(error, "cannot read %s", path);
    return size < 0 ? NULL : g_strndup(text, size);
}

static int use_credentials(CURL *curl, const char *path, int fd, GError **error) {
    g_autofree char *text = read_text(path, fd, error);
    if (!text)
        return -EIO;
    const char *line = g_strstrip((char *)text_skip_bom(text));
    if (!strchr(line, ':') || strpbrk(line, "\r\n"))
        return fail(error, EINVAL, "%s must hold USER:PASSWORD, on one line", path);
    curl_easy_setopt(curl, CURLOPT_USERPWD, line);
    return 0;
}

static int use_certificates(CURL *curl, const char *path, int fd, GError **error) {
    g_autofree char *text = read_text(path, fd, error);
    if (!text)
        return -EIO;
    /* libcurl with GnuTLS takes certificates only by a name, which stays for good. */
    int copy = memfd_create("certificates", MFD_CLOEXEC);
    if (copy < 0 || write(copy, text, strlen(text)) < 0)
        return fail_errno(error, "cannot keep the certificates of %s", path);
    g_autofree char *name = g_strdup_printf("/proc/self/fd/%d", copy);
    curl_easy_setopt(curl, CURLOPT_CAINFO, name);
    curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    return 0;
}

int remote_new(const Config *config, int credentials_fd, int ca_fd, Remote **ret, GError **error) {
    const char *url = config->fleet ?: config->pyroscope, *database = strchr(url, '?');
    size_t length = strcspn(url, "?");
    while (url[length - 1] == '/')
        length--;
    Connection *connection = g_new0(Connection, 1);
    connection->remote = (Remote){
        .url = g_strndup(url, length),
        .database = g_strdup(database ? strchr(database, '=') + 1 : "profd"),
        .max_reply = DEFAULT_MAX_REPLY,
        .post = post,
        .free = connection_free,
    };
    g_autoptr(Remote) remote = &connection->remote;
    CURL *curl = connection->curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "profd/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, connection->detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, connection);
    int r = config->fleet_credentials
                ? use_credentials(curl, config->fleet_credentials, credentials_fd, error)
                : 0;
    if (r >= 0 && config->fleet_ca)
        r = use_certificates(curl, config->fleet_ca, ca_fd, error);
    if (r >= 0)
        *ret = g_steal_pointer(&remote);
    return r;
}
