#include "daemon/runtime/hotspot_method.h"

enum {
    MAX_NAME = 1024,
    USUAL_NAME = 120,
    USUAL_CONSTANT_PART = 768,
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

typedef struct {
    Word address;
    size_t n_read;
    uint8_t bytes[HOTSPOT_MAX_HEADER + MAX_NAME];
} Symbol;

static size_t symbol_length(const HotspotLayout *layout, const Symbol *symbol) {
    return MIN(hotspot_field(symbol->bytes, layout->symbol_length, 2), MAX_NAME);
}

static bool append_symbol(const HotspotLayout *layout, GString *text, const Symbol *symbol) {
    size_t length = symbol->address ? symbol_length(layout, symbol) : 0;
    if (length == 0 || layout->symbol_body + length > symbol->n_read)
        return false;
    append_text(text, symbol->bytes + layout->symbol_body, length);
    return !memchr(symbol->bytes + layout->symbol_body, 0, length);
}

/* A hidden class, such as a lambda's, is named after its address. Without that, it has the same
 * name in every run. */
static void drop_address(GString *class_name) {
    const char *mark = g_strrstr(class_name->str, "+0x");
    if (mark)
        g_string_truncate(class_name, (size_t)(mark - class_name->str));
}

/* A method's constant part, with its bytecode and lines, mostly lies just before it. */
typedef struct {
    Word start, end;
    uint8_t bytes[USUAL_CONSTANT_PART + HOTSPOT_MAX_HEADER];
} Vicinity;

static bool read_vicinity(HotspotVm *vm, Word method, Vicinity *ret) {
    ret->start = method - MIN(method % HOTSPOT_PAGE, USUAL_CONSTANT_PART);
    ret->end = method + vm->layout.method_const + sizeof(Word);
    return hotspot_read(vm, ret->start, ret->bytes, ret->end - ret->start);
}

static bool read_near(HotspotVm *vm, const Vicinity *near, Word address, void *into, size_t size) {
    if (address < near->start || address > near->end || size > near->end - address)
        return hotspot_read(vm, address, into, size);
    memcpy(into, near->bytes + (address - near->start), size);
    return true;
}

/* To be freed. Other tables follow it, which are left out of `ret_size`. */
static uint8_t *read_lines(HotspotVm *vm, const Vicinity *near, Word table, Word end,
                           size_t *ret_size) {
    size_t size = end > table ? MIN(end - table, MAX_LINE_TABLE) : 0;
    uint8_t *bytes = g_malloc(size + 1);
    Cursor cursor = {bytes, size};
    if (size > 0 && read_near(vm, near, table, bytes, size))
        for (uint32_t index = 0, line = 0; take_line(vm, &cursor, &index, &line);)
            continue;
    *ret_size = size - cursor.left;
    return bytes;
}

static HotspotMethod *pack(const HotspotMethod *facts, const GString *name, const GString *file) {
    size_t size = sizeof(HotspotMethod) + name->len + 1 + file->len + 1 + facts->lines.left;
    HotspotMethod *method = g_malloc(size);
    *method = *facts;
    method->size = size;
    char *at = (char *)(method + 1);
    method->name = at;
    method->file = at = mempcpy(at, name->str, name->len + 1);
    at = mempcpy(at, file->str, file->len + 1);
    method->lines.at = memcpy(at, facts->lines.at, facts->lines.left);
    return method;
}

enum { CLASS_NAME, METHOD_NAME, SOURCE_NAME, N_SYMBOLS };

/* Those of the class are left out if `sibling` has them; otherwise it is made NULL. */
static bool find_symbols(HotspotVm *vm, Word name_index, HotspotMethod *method,
                         const HotspotMethod **sibling, Symbol *symbols) {
    const HotspotLayout *layout = &vm->layout;
    Word pool = method->witness[WITNESS_POOL], entries = pool + layout->pool_size;
    uint8_t header[HOTSPOT_MAX_HEADER] = {0};
    HotspotPiece of_pool[] = {
        {pool, header, layout->pool_size},
        {entries + name_index * sizeof(Word), &symbols[METHOD_NAME].address, sizeof(Word)}};
    if (!hotspot_gather(vm, of_pool, G_N_ELEMENTS(of_pool)))
        return false;
    Word holder = hotspot_field(header, layout->pool_holder, sizeof(Word));
    Word source_index = hotspot_field(header, layout->pool_source_file, 2);
    method->witness_at[WITNESS_CLASS] = pool + layout->pool_holder;
    method->witness[WITNESS_CLASS] = holder;
    symbols[CLASS_NAME].address = symbols[SOURCE_NAME].address = 0;
    if (*sibling && (*sibling)->witness[WITNESS_CLASS] == holder) {
        method->witness_at[WITNESS_CLASS_ID] = (*sibling)->witness_at[WITNESS_CLASS_ID];
        method->witness[WITNESS_CLASS_ID] = (*sibling)->witness[WITNESS_CLASS_ID];
        method->class_id = (*sibling)->class_id;
        return true;
    }
    *sibling = NULL;

    /* The tables leave out the class's JFR trace ID, which is the word after its access flags. */
    Word id_offset = (layout->class_flags / sizeof(Word) + 1) * sizeof(Word) + CLASS_ID_TAGS;
    uint8_t class_header[HOTSPOT_MAX_HEADER + 2 * sizeof(Word)];
    HotspotPiece of_class[] = {
        {holder, class_header, MAX(id_offset, layout->class_name) + sizeof(Word)},
        {entries + source_index * sizeof(Word), &symbols[SOURCE_NAME].address, sizeof(Word)}};
    if (!hotspot_gather(vm, of_class, source_index ? 2 : 1))
        return false;
    method->witness_at[WITNESS_CLASS_ID] = holder + id_offset;
    method->witness[WITNESS_CLASS_ID] = hotspot_field(class_header, id_offset, sizeof(Word));
    method->class_id = method->witness[WITNESS_CLASS_ID] & (UINT64_MAX >> 8 * CLASS_ID_TAGS);
    symbols[CLASS_NAME].address = hotspot_field(class_header, layout->class_name, sizeof(Word));
    return true;
}

/* The count of unloaded classes comes last, so that it tells of all that was read before. */
static bool read_symbols(HotspotVm *vm, Symbol *symbols, Word *ret_n_unloaded) {
    const HotspotLayout *layout = &vm->layout;
    for (unsigned turn = 0; turn < 2; turn++) {
        HotspotPiece pieces[N_SYMBOLS + 1];
        unsigned count = 0;
        for (Symbol *symbol = symbols; symbol < symbols + N_SYMBOLS; symbol++) {
            Word body = symbol->address + layout->symbol_body;
            /* The next page may not be there. */
            size_t size = layout->symbol_body + (turn == 0 ? MIN(USUAL_NAME, -body % HOTSPOT_PAGE)
                                                           : symbol_length(layout, symbol));
            if (symbol->address && (turn == 0 || size > symbol->n_read))
                pieces[count++] =
                    (HotspotPiece){symbol->address, symbol->bytes, symbol->n_read = size};
        }
        if (count > 0 && vm->unloaded_at)
            pieces[count++] = (HotspotPiece){vm->unloaded_at, ret_n_unloaded, sizeof(Word)};
        if (count > 0 && !hotspot_gather(vm, pieces, count))
            return false;
    }
    return true;
}

static bool name_class(const HotspotLayout *layout, const Symbol *symbols, GString *name,
                       GString *file) {
    if (!append_symbol(layout, name, &symbols[CLASS_NAME]))
        return false;
    drop_address(name);
    const char *slash = strrchr(name->str, '/');
    g_string_append_len(file, name->str, slash ? slash + 1 - name->str : 0);
    if (!append_symbol(layout, file, &symbols[SOURCE_NAME]))
        g_string_truncate(file, 0);
    g_strdelimit(name->str, "/", '.');
    return true;
}

static HotspotMethod *name_method(const HotspotLayout *layout, HotspotMethod *facts,
                                  const HotspotMethod *sibling, const Symbol *symbols) {
    g_autoptr(GString) name = g_string_sized_new(USUAL_NAME);
    g_autoptr(GString) file = g_string_new(sibling ? sibling->file : "");
    if (sibling)
        g_string_append_len(name, sibling->name, (gssize)sibling->class_length);
    else if (!name_class(layout, symbols, name, file))
        return NULL;
    facts->class_length = name->len;
    return append_symbol(layout, g_string_append_c(name, '.'), &symbols[METHOD_NAME])
               ? pack(facts, name, file)
               : NULL;
}

HotspotMethod *hotspot_method_read(HotspotVm *vm, Word address, HotspotSiblings siblings,
                                   Word *ret_n_unloaded) {
    const HotspotLayout *layout = &vm->layout;
    Vicinity near;
    uint8_t header[HOTSPOT_MAX_HEADER] = {0};
    Word constant;
    if (!read_vicinity(vm, address, &near) ||
        !read_near(vm, &near, address + layout->method_const, &constant, sizeof(constant)) ||
        !constant || !read_near(vm, &near, constant, header, layout->const_size))
        return NULL;
    HotspotMethod facts = {
        .bytecode = constant + layout->const_size,
        .witness_at = {[WITNESS_CONSTANT] = address + layout->method_const,
                       [WITNESS_NAME] = constant + layout->const_name,
                       [WITNESS_POOL] = constant + layout->const_pool},
        .witness = {[WITNESS_CONSTANT] = constant,
                    [WITNESS_NAME] = hotspot_field(header, layout->const_name, sizeof(Word)),
                    [WITNESS_POOL] = hotspot_field(header, layout->const_pool, sizeof(Word))}};
    facts.bytecode_end = facts.bytecode + hotspot_field(header, layout->const_code_length, 2);
    bool has_lines = hotspot_field(header, layout->const_flags, 1) & HAS_LINE_TABLE;
    Word end = constant + hotspot_field(header, layout->const_words, 4) * sizeof(Word);
    g_autofree uint8_t *lines =
        read_lines(vm, &near, facts.bytecode_end, has_lines ? end : 0, &facts.lines.left);
    facts.lines.at = lines;
    facts.start_line = hotspot_method_line(vm, &facts, 0);

    Symbol symbols[N_SYMBOLS];
    for (unsigned i = 0; i < N_SYMBOLS; i++)
        memset(symbols[i].bytes, 0, HOTSPOT_MAX_HEADER);
    const HotspotMethod *sibling = siblings.find(siblings.userdata, facts.witness[WITNESS_POOL]);
    return find_symbols(vm, hotspot_field(header, layout->const_name, 2), &facts, &sibling,
                        symbols) &&
                   read_symbols(vm, symbols, ret_n_unloaded)
               ? name_method(layout, &facts, sibling, symbols)
               : NULL;
}

/* Each piece costs a search of the page tables, so words that lie close are read as one. */
bool hotspot_method_is_current(HotspotVm *vm, const HotspotMethod *method, bool class_stays) {
    Word near[USUAL_CONSTANT_PART / sizeof(Word)], now[N_WITNESSES];
    Word first = method->witness_at[WITNESS_POOL];
    unsigned n_witnesses = class_stays ? WITNESS_CLASS_ID : N_WITNESSES, count = 1;
    HotspotPiece pieces[N_WITNESSES + 1] = {{first, near, 0}};
    for (unsigned i = 0; i < n_witnesses; i++) {
        Word offset = method->witness_at[i] - first;
        if (i < WITNESS_CLASS && offset <= sizeof(near) - sizeof(Word))
            pieces[0].size = MAX(pieces[0].size, offset + sizeof(Word));
        else
            pieces[count++] = (HotspotPiece){method->witness_at[i], &now[i], sizeof(Word)};
    }
    if (!hotspot_gather(vm, pieces, count))
        return false;
    for (unsigned i = 0; i < WITNESS_CLASS; i++)
        if (method->witness_at[i] - first <= sizeof(near) - sizeof(Word))
            now[i] =
                hotspot_field((const uint8_t *)near, method->witness_at[i] - first, sizeof(Word));
    return memcmp(now, method->witness, n_witnesses * sizeof(Word)) == 0;
}
