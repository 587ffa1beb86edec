/* profd-debuginfod URLS: fills the files that it is handed from debuginfod servers. It is the only
 * part of naming that touches the network. It uses libcurl rather than libdebuginfod, which takes
 * its servers from the environment and keeps a cache of its own that has no size limit. */
#include <curl/curl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/fd.h"
#include "common/helper.h"
#include "common/log.h"
#include "common/sandbox.h"
#include "daemon/symbols/fetcher.h"

enum {
    CONNECT_SECONDS = 10,
    SILENT_SECONDS = 60,
    TOTAL_SECONDS = 1800,
    LEAST_BYTES_A_SECOND = 1024
};
enum { HTTP_NOT_FOUND = 404, MAX_REDIRECTS = 4, MAX_REQUEST = 256 };

typedef struct {
    int fd;
    int64_t size;
} Download;

static size_t write_part(char *bytes, size_t one, size_t size, void *userdata) {
    Download *download = userdata;
    if (download->size + (int64_t)size > FETCH_MAX_FILE ||
        pwrite(download->fd, bytes, size, download->size) != (ssize_t)size)
        return 0;
    download->size += (int64_t)size;
    return size;
}

/* A request may outlast the keeper, which cannot then kill it. */
static int check_still_wanted(void *channel, curl_off_t total, curl_off_t done,
                              curl_off_t upload_total, curl_off_t uploaded) {
    Message message;
    return channel_receive(channel, 0, &message) != 0;
}

static FetchMessage fetch_from(Channel *channel, const char *server, const char *build_id, int fd,
                               GString *failure) {
    g_autofree char *url = g_strdup_printf("%s%sbuildid/%s/debuginfo", server,
                                           g_str_has_suffix(server, "/") ? "" : "/", build_id);
    CURL *curl = curl_easy_init();
    if (!curl || ftruncate(fd, 0) < 0) {
        curl_easy_cleanup(curl);
        return FETCH_FAILED;
    }
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                     g_ascii_strncasecmp(server, "https:", 6) == 0 ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "");
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TOTAL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)LEAST_BYTES_A_SECOND);
    Download download = {fd, 0};
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, write_part);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &download);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_still_wanted);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, channel);
    CURLcode result = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    if (result == CURLE_OK || status == HTTP_NOT_FOUND)
        return result == CURLE_OK ? FETCH_FOUND : FETCH_NOT_FOUND;
    /* Not the URL, which may hold a password. */
    g_string_assign(failure, curl_easy_strerror(result));
    return FETCH_FAILED;
}

static int serve(Channel *channel, char **servers, const Message *request) {
    auto_fd fd = request->fd;
    g_autofree char *build_id = g_strdup(request->data);
    g_autoptr(GString) failure = g_string_new("");
    FetchMessage outcome = FETCH_NOT_FOUND;
    for (char **server = servers; *server && outcome != FETCH_FOUND; server++) {
        FetchMessage result =
            **server ? fetch_from(channel, *server, build_id, fd, failure) : FETCH_NOT_FOUND;
        outcome = result == FETCH_NOT_FOUND ? outcome : result;
    }
    return channel_send(channel, (Message){outcome, request->id, failure->str, failure->len, -1});
}

int main(int argc, char **argv) {
    if (argc != 2) {
        log_error("this program is started by profd");
        return EXIT_FAILURE;
    }
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
        sandbox_enter(SANDBOX_PATHS SANDBOX_NETWORK " socketpair ioctl ftruncate ftruncate64") <
            0) {
        log_error("cannot start");
        return EXIT_FAILURE;
    }
    g_auto(GStrv) servers = g_strsplit_set(argv[1], " \t", -1);
    g_autoptr(Channel) channel = channel_new(HELPER_CHANNEL_FD, MAX_REQUEST);
    Message request;
    while (channel_receive(channel, -1, &request) > 0 && serve(channel, servers, &request) >= 0)
        continue;
    return EXIT_SUCCESS;
}
