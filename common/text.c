#include "common/text.h"

char *text_printable(const char *raw) {
    char *text = g_utf8_make_valid(raw, -1);
    char *out = text;
    for (const char *in = text; *in;) {
        if (*in >= ' ' && *in <= '~') {
            *out++ = *in++;
            continue;
        }
        gunichar character = g_utf8_get_char(in);
        in = g_utf8_next_char(in);
        /* Line separators and direction overrides rearrange the rest of a line. */
        gboolean unsafe = g_unichar_iscntrl(character) ||
                          (character >= 0x2028 && character <= 0x202E) ||
                          (character >= 0x2066 && character <= 0x2069);
        out += g_unichar_to_utf8(unsafe ? '?' : character, out);
    }
    *out = '\0';
    return text;
}

const char *text_skip_bom(const char *text) {
    return g_str_has_prefix(text, "\xEF\xBB\xBF") ? text + 3 : text;
}
