#include "daemon/runtime/hotspot_method.h"

enum {
    MAX_NAME = 1024,
    USUAL_NAME = 120,
    MAX_LINE_TABLE = 32 << 10,
    HAS_LINE_TABLE = 1,
    LONG_LINE_ENTRY = 0xff,
    CLASS_ID_TAGS = 2, /* Bytes that a flight recording changes. */
};

/* UNSIGNED5 of Pack200. Since JDK 20, each byte is one higher, so that none is zero. */
bool hotspot_take_number(const HotspotVm *vm, Cursor *cursor, uint32_t *ret) {
    uint32_t excluded = vm->version >= 20, sum = 0;
    for (unsigned i = 0; i < 5; i++) {
        uint8_t byte;
        if (!cursor_read(cursor, &byte) || byte < excluded)
            return false;
        sum += (byte - excluded) << (6 * i);
        if (byte < 192)
            break;
    }
    *ret = sum;
    return true;
}

static uint32_t unfold_sign(uint32_t value) {
    return (value >> 1) ^ -(value & 1);
}

/* Moves on by one entry of a line table. False at its end. */
static bool take_line(const HotspotVm *vm, Cursor *table, uint32_t *index, uint32_t *line) {
    uint8_t byte;
    uint32_t index_step, line_step;
    if (!cursor_read(table, &byte) || byte == 0)
        return false;
    if (byte != LONG_LINE_ENTRY) {
        *index += byte >> 3;
        *line += byte & 7;
        return true;
    }
    if (!hotspot_take_number(vm, table, &index_step) || !hotspot_take_number(vm, table, &line_step))
        return false;
    *index += unfold_sign(index_step);
    *line += unfold_sign(line_step);
    return true;
}

/* The entries may be in any order. A negative index stands for the method's entry. */
uint32_t hotspot_method_line(const HotspotVm *vm, const HotspotMethod *method, int32_t index) {
    Cursor table = method->lines;
    uint32_t at = 0, line = 0, best_at = 0, best_line = 0;
    while (take_line(vm, &table, &at, &line))
        if (at <= (uint32_t)MAX(index, 0) && at >= best_at) {
            best_at = at;
            best_line = line;
        }
    return best_line <= UINT16_MAX ? best_line : 0;
}

/* The VM keeps text in modified UTF-8, where a character past U+FFFF is two surrogates. */
static void append_text(GString *text, const uint8_t *bytes, size_t length) {
    for (const uint8_t *at = bytes, *end = bytes + length; at < end; at++) {
        if (end - at < 6 || at[0] != 0xed || (at[1] & 0xf0) != 0xa0 || at[3] != 0xed) {
            g_string_append_c(text, (char)*at);
            continue;
        }
        g_string_append_unichar(text, 0x10000 + ((at[1] & 0xf) << 16 | (at[2] & 0x3f) << 10 |
                                                 (at[4] & 0xf) << 6 | (at[5] & 0x3f)));
        at += 5;
    }
}

static bool append_symbol(HotspotVm *vm, GString *text, Word symbol) {
    const HotspotLayout *layout = &vm->layout;
    uint8_t bytes[HOTSPOT_MAX_HEADER + MAX_NAME] = {0};
    bool has_usual = hotspot_read(vm, symbol, bytes, layout->symbol_body + USUAL_NAME);
    size_t length = MIN(hotspot_field(bytes, layout->symbol_length, 2), MAX_NAME);
    if (length == 0 || ((!has_usual || length > USUAL_NAME) &&
                        !hotspot_read(vm, symbol, bytes, layout->symbol_body + length)))
        return false;
    append_text(text, bytes + layout->symbol_body, length);
    return !memchr(bytes + layout->symbol_body, 0, length);
}

/* A hidden class, such as a lambda's, is named after its address. Without that, it has the same
 * name in every run. */
static void drop_address(GString *class_name) {
    const char *mark = g_strrstr(class_name->str, "+0x");
    if (mark)
        g_string_truncate(class_name, (size_t)(mark - class_name->str));
}

static GBytes *read_lines(HotspotVm *vm, const uint8_t *header, Word start, Word table) {
    const HotspotLayout *layout = &vm->layout;
    Word end = start + hotspot_field(header, layout->const_words, 4) * sizeof(Word);
    if (!(hotspot_field(header, layout->const_flags, 1) & HAS_LINE_TABLE) || end <= table)
        return g_bytes_new(NULL, 0);
    size_t size = MIN(end - table, MAX_LINE_TABLE);
    g_autofree uint8_t *bytes = g_malloc(size);
    Cursor cursor = {bytes, size};
    if (hotspot_read(vm, table, bytes, size))
        for (uint32_t index = 0, line = 0; take_line(vm, &cursor, &index, &line);)
            continue;
    return g_bytes_new(bytes, size - cursor.left);
}

static HotspotMethod *pack(const HotspotMethod *facts, const GString *name, const GString *file,
                           GBytes *lines) {
    size_t lines_size = g_bytes_get_size(lines);
    size_t size = sizeof(HotspotMethod) + name->len + 1 + file->len + 1 + lines_size;
    HotspotMethod *method = g_malloc(size);
    *method = *facts;
    method->size = size;
    char *at = (char *)(method + 1);
    method->name = at;
    method->file = at = mempcpy(at, name->str, name->len + 1);
    at = mempcpy(at, file->str, file->len + 1);
    method->lines = (Cursor){(const uint8_t *)at, lines_size};
    if (lines_size > 0)
        memcpy(at, g_bytes_get_data(lines, NULL), lines_size);
    return method;
}

HotspotMethod *hotspot_method_read(HotspotVm *vm, Word address) {
    const HotspotLayout *layout = &vm->layout;
    uint8_t header[HOTSPOT_MAX_HEADER] = {0}, pool_header[HOTSPOT_MAX_HEADER] = {0};
    Word constant = hotspot_read_number(vm, address + layout->method_const, sizeof(Word));
    if (!constant || !hotspot_read(vm, constant, header, layout->const_size))
        return NULL;
    Word pool = hotspot_field(header, layout->const_pool, sizeof(Word));
    if (!hotspot_read(vm, pool, pool_header, layout->pool_size))
        return NULL;

    enum { CLASS, NAME, SOURCE, N_SYMBOLS };
    Word entries = pool + layout->pool_size, symbols[N_SYMBOLS];
    Word source_index = hotspot_field(pool_header, layout->pool_source_file, 2);
    Word holder = hotspot_field(pool_header, layout->pool_holder, sizeof(Word));
    Word symbols_at[N_SYMBOLS] = {holder + layout->class_name,
                                  entries +
                                      hotspot_field(header, layout->const_name, 2) * sizeof(Word),
                                  entries + source_index * sizeof(Word)};
    /* The tables leave out the class's JFR trace ID, which is the word after its access flags. */
    Word id_at = holder + (layout->class_flags / sizeof(Word) + 1) * sizeof(Word) + CLASS_ID_TAGS;
    HotspotMethod facts = {.bytecode = constant + layout->const_size,
                           .witness_at = {id_at, address + layout->method_const,
                                          constant + layout->const_pool, pool + layout->pool_holder,
                                          symbols_at[NAME]}};
    facts.bytecode_end = facts.bytecode + hotspot_field(header, layout->const_code_length, 2);
    if (!hotspot_read_words(vm, facts.witness_at, facts.witness, N_WITNESSES) ||
        facts.witness[1] != constant || facts.witness[2] != pool || facts.witness[3] != holder ||
        !hotspot_read_words(vm, symbols_at, symbols, N_SYMBOLS))
        return NULL;
    facts.class_id = facts.witness[0] & (UINT64_MAX >> 8 * CLASS_ID_TAGS);

    g_autoptr(GString) name = g_string_new(NULL);
    if (!append_symbol(vm, name, symbols[CLASS]))
        return NULL;
    drop_address(name);
    const char *slash = strrchr(name->str, '/');
    g_autoptr(GString) file = g_string_new_len(name->str, slash ? slash + 1 - name->str : 0);
    if (source_index == 0 || !append_symbol(vm, file, symbols[SOURCE]))
        g_string_truncate(file, 0);
    g_strdelimit(name->str, "/", '.');
    if (!append_symbol(vm, g_string_append_c(name, '.'), symbols[NAME]))
        return NULL;
    g_autoptr(GBytes) lines = read_lines(vm, header, constant, facts.bytecode_end);

    /* The class may have been unloaded between those reads. */
    return hotspot_method_is_current(vm, &facts) ? pack(&facts, name, file, lines) : NULL;
}

bool hotspot_method_is_current(HotspotVm *vm, const HotspotMethod *method) {
    Word now[N_WITNESSES];
    return hotspot_read_words(vm, method->witness_at, now, N_WITNESSES) &&
           memcmp(now, method->witness, sizeof(now)) == 0;
}
