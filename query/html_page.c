#include "query/html_page.h"

#include <string.h>

static const unsigned char markup[] = {
#include "query/page_body.inc"
    0};
static const unsigned char style[] = {
#include "query/page_style.inc"
    0};
static const unsigned char script[] = {
#include "query/page_script.inc"
    0};

static char *hash_source(const unsigned char *text, size_t size) {
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(checksum, text, (gssize)size);
    guint8 digest[32];
    g_checksum_get_digest(checksum, digest, &(gsize){sizeof(digest)});
    return g_base64_encode(digest, sizeof(digest));
}

char *html_page_policy(void) {
    g_autofree char *script_hash = hash_source(script, sizeof(script) - 1);
    g_autofree char *style_hash = hash_source(style, sizeof(style) - 1);
    return g_strdup_printf("default-src 'none'; script-src 'sha256-%s'; style-src 'sha256-%s'; "
                           "connect-src 'self'; img-src data:; base-uri 'none'; "
                           "form-action 'none'; require-trusted-types-for 'script'",
                           script_hash, style_hash);
}

/* In JSON a '<' can only be inside a string, where its escape cannot end the element. */
static void append_json(GString *page, const char *json, size_t size) {
    for (const char *angle; (angle = memchr(json, '<', size));) {
        g_string_append(g_string_append_len(page, json, angle - json), "\\u003c");
        size -= angle + 1 - json;
        json = angle + 1;
    }
    g_string_append_len(page, json, (gssize)size);
}

GBytes *html_page_render(const char *json, size_t size) {
    g_autofree char *policy = html_page_policy();
    GString *page = g_string_sized_new(sizeof(markup) + sizeof(style) + sizeof(script) + size);
    g_string_printf(page,
                    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                    "<meta http-equiv=\"Content-Security-Policy\" content=\"%s\">\n"
                    "<style>%s</style>\n%s<script type=\"application/json\" id=\"embedded\">",
                    policy, style, markup);
    append_json(page, json, size);
    g_string_append_printf(page, "</script>\n<script type=\"module\">%s</script>\n</html>\n",
                           script);
    return g_string_free_to_bytes(page);
}
