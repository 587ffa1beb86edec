#include "ctl/client.h"

#include <curl/curl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"

#define DEFAULT_PORT "7763"
enum { CONNECT_SECONDS = 10, MAX_KEPT_BODY = 1 << 30 };

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURL, curl_easy_cleanup)

typedef struct {
    const ClientRequest *request;
    CURL *curl;
    GByteArray *body;
    Answer *answer;
    int write_errno;
} Transfer;

static long reply_status(CURL *curl) {
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_body(char *data, size_t one, size_t size, void *userdata) {
    Transfer *transfer = userdata;
    if (transfer->request->body_fd <= 0 || reply_status(transfer->curl) != 200) {
        if (transfer->body->len + size > MAX_KEPT_BODY) {
            transfer->write_errno = EFBIG;
            return 0;
        }
        g_byte_array_append(transfer->body, (uint8_t *)data, size);
        return size;
    }
    for (size_t done = 0; done < size;) {
        ssize_t n = TEMP_FAILURE_RETRY(write(transfer->request->body_fd, data + done, size - done));
        if (n < 0) {
            transfer->write_errno = errno;
            return 0;
        }
        done += n;
    }
    return size;
}

static size_t on_header(char *data, size_t one, size_t size, void *userdata) {
    Transfer *transfer = userdata;
    g_autofree char *name = g_strndup(data, size);
    char *value = strchr(name, ':');
    if (!value)
        return size;
    *value++ = '\0';
    if (g_ascii_strcasecmp(name, QUERY_NOTE_HEADER) == 0) {
        g_autofree char *note = g_uri_unescape_string(g_strstrip(value), NULL);
        g_ptr_array_add(transfer->answer->notes, text_printable(note ?: value));
    } else if (g_ascii_strcasecmp(name, QUERY_EXIT_HEADER) == 0) {
        transfer->answer->exit_status = (uint8_t)g_ascii_strtoull(value, NULL, 10);
    }
    return size;
}

static int on_progress(void *userdata, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent) {
    const ClientRequest *request = ((Transfer *)userdata)->request;
    return !request->progress(request->userdata);
}

static char *request_url(const Invocation *invocation, const ClientRequest *request) {
    const char *host = invocation->host ?: "http://localhost";
    GString *url = g_string_new(strstr(host, "://") ? "" : "http://");
    g_string_append(url, host);
    while (url->str[url->len - 1] == '/')
        g_string_truncate(url, url->len - 1);
    if (!strpbrk(host, ":/") || g_str_has_suffix(host, "]"))
        g_string_append(url, ":" DEFAULT_PORT);
    g_string_append(url, request->path);
    for (const char *const *pair = request->parameters; pair && *pair; pair += 2) {
        g_string_append_printf(url, "%c%s=", pair == request->parameters ? '?' : '&', pair[0]);
        g_string_append_uri_escaped(url, pair[1], NULL, FALSE);
    }
    return g_string_free(url, FALSE);
}

static int use_token(CURL *curl, const char *path, GError **error) {
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, error))
        return -ENOENT;
    const char *token = g_strstrip((char *)text_skip_bom(text));
    if (!*token || strpbrk(token, "\r\n"))
        return fail(error, EINVAL, "%s must hold the token alone, on one line", path);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    return 0;
}

static int transport_failure(const Invocation *invocation, const Transfer *transfer, CURLcode code,
                             const char *detail, GError **error) {
    long cause = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_OS_ERRNO, &cause);
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return fail(error, ECANCELED, "interrupted");
    if (transfer->write_errno)
        return fail(error, EIO, "cannot keep profd's answer: %s",
                    g_strerror(transfer->write_errno));
    if (code == CURLE_COULDNT_CONNECT && !invocation->host) {
        if (cause == EACCES || (access(invocation->socket, W_OK) < 0 && errno == EACCES))
            return fail(error, EACCES, "no permission for %s: use sudo, or join the group profd",
                        invocation->socket);
        return fail(error, ECONNREFUSED,
                    "profd is not running at %s: start it, or read a file with --db FILE",
                    invocation->socket);
    }
    const char *where = invocation->host ?: invocation->socket;
    const char *why = *detail ? detail : curl_easy_strerror(code);
    if (code == CURLE_COULDNT_CONNECT)
        return fail(error, ECONNREFUSED, "no profd answers at %s: %s", where, why);
    return fail(error, EIO, "no answer from %s: %s", where, why);
}

static int refusal(const Invocation *invocation, const Transfer *transfer, GError **error) {
    long status = reply_status(transfer->curl);
    int code = status == 400                    ? EINVAL
               : status == 401 || status == 403 ? EACCES
               : status == 404                  ? ENOENT
               : status == 429 || status == 503 ? EBUSY
                                                : EIO;
    json_auto_t *body = json_loadb((char *)transfer->body->data, transfer->body->len, 0, NULL);
    const char *line = json_string_value(json_object_get(body, "error"));
    if (transfer->request->bad_parameter)
        *transfer->request->bad_parameter =
            g_strdup(json_string_value(json_object_get(body, "parameter")));
    if (status == 401 && invocation->token_file)
        return fail(error, code, "%s refused the token in %s", invocation->host,
                    invocation->token_file);
    if (status == 401 && invocation->host)
        return fail(error, code, "%s needs its token: give it with --token-file FILE",
                    invocation->host);
    if (line)
        return fail(error, code, "%s", line);
    return fail(error, code, "%s answered with HTTP status %ld; is it profd?",
                invocation->host ?: invocation->socket, status);
}

int client_call(const Invocation *invocation, const ClientRequest *request, Answer **ret,
                GError **error) {
    if (invocation->db)
        return fail(error, EINVAL, "%s needs a running profd, not --db", invocation->command->name);
    g_autoptr(CURL) curl = curl_easy_init();
    if (!curl)
        return fail(error, ENOMEM, "cannot start libcurl");
    g_autoptr(Answer) answer = answer_new(FORMAT_JSON);
    g_autoptr(GByteArray) body = g_byte_array_new();
    Transfer transfer = {.request = request, .curl = curl, .body = body, .answer = answer};
    char detail[CURL_ERROR_SIZE] = "";
    g_autofree char *url = request_url(invocation, request);

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "profctl/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(request->timeout / MILLISECOND));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
    if (request->post)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, "");
    if (request->progress) {
        curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
        curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
        curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    }
    if (invocation->host) {
        curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "");
        /* The variables that curl(1) reads, for a board with a certificate of its own. */
        const char *authorities = g_getenv("CURL_CA_BUNDLE") ?: g_getenv("SSL_CERT_FILE");
        if (authorities)
            curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    } else {
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, invocation->socket);
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    }
    int r = invocation->token_file ? use_token(curl, invocation->token_file, error) : 0;
    if (r < 0)
        return r;

    CURLcode code = curl_easy_perform(curl);
    if (code != CURLE_OK)
        return transport_failure(invocation, &transfer, code, detail, error);
    if (reply_status(curl) != 200)
        return refusal(invocation, &transfer, error);
    answer->body = g_byte_array_free_to_bytes(g_steal_pointer(&body));
    *ret = g_steal_pointer(&answer);
    return 0;
}

int client_call_json(const Invocation *invocation, const ClientRequest *request, json_t **ret,
                     GError **error) {
    g_autoptr(Answer) answer = NULL;
    int r = client_call(invocation, request, &answer, error);
    if (r < 0)
        return r;
    size_t size;
    const char *text = g_bytes_get_data(answer->body, &size);
    json_auto_t *value = json_loadb(text, size, 0, NULL);
    if (!json_is_object(value))
        return fail(error, EBADMSG, "%s did not answer with JSON; is it profd?",
                    invocation->host ?: invocation->socket);
    *ret = g_steal_pointer(&value);
    return 0;
}
