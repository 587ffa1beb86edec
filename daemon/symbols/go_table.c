#include "daemon/symbols/go_table.h"

#include "common/cursor.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1
#define ABSENT UINT32_MAX

/* Words of the header, after its first eight bytes. */
enum { N_FUNCTIONS, N_FILES, TEXT_START, NAMES, UNITS, FILES, VALUES, FUNCTIONS, N_HEADER_WORDS };
/* Words of the runtime's moduledata. Go 1.20 put two more before MODULE_FUNCTION_DATA. */
enum { MODULE_NAMES = 1, MODULE_TEXT = 22, MODULE_FUNCTION_DATA = 38 };
/* Bytes of a function's record. Go 1.20 put its first line before the tail. */
enum {
    RECORD_NAME = 4,
    RECORD_FRAME_SIZES = 16,
    RECORD_FILES = 20,
    RECORD_LINES = 24,
    RECORD_N_VALUE_TABLES = 28,
    RECORD_UNIT = 32,
    RECORD_TAIL = 36,
};
enum { FLAG_TOP_FRAME = 1, FLAG_SP_WRITE = 2, INLINE_INDEX_TABLE = 2, INLINE_TREE_DATA = 3 };

typedef struct {
    uint8_t size, name, parent_pc, start_line;
} InlineLayout;

struct GoTable {
    const ElfFile *file;
    const uint8_t *bytes; /* Of the whole file: places are offsets in it. */
    size_t size;
    bool has_start_lines;
    unsigned quantum, word_size;
    uint64_t header[N_HEADER_WORDS]; /* From NAMES on, places. */
    uint64_t function_data;          /* An address; 0 if it was not found. */
};

/* 0 outside the file. */
static uint64_t number_at(const GoTable *table, uint64_t place, size_t size) {
    return place < table->size && size <= table->size - place
               ? elf_file_number(table->file, table->bytes + place, size)
               : 0;
}

static uint32_t u32_at(const GoTable *table, uint64_t place) {
    return number_at(table, place, sizeof(uint32_t));
}

static Cursor cursor_at(const GoTable *table, uint64_t place) {
    return place < table->size ? (Cursor){table->bytes + place, table->size - place} : (Cursor){0};
}

static const char *text_at(const GoTable *table, uint64_t place) {
    Cursor cursor = cursor_at(table, place);
    return cursor_string(&cursor);
}

/* Of the relative relocations, the first whose address (or else value) is `sought`. Some linkers
 * leave the pointers of a position-independent file blank but for these. */
static GElf_Rela find_relocation(const GoTable *table, bool by_address, uint64_t sought) {
    static const char *const names[] = {".rela.dyn", ".rela"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        Elf_Scn *section = elf_file_section(table->file, names[i], NULL);
        Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
        GElf_Rela entry;
        for (int n = 0; data && elf_relocation(data, n, &entry); n++)
            if ((by_address ? entry.r_offset : (uint64_t)entry.r_addend) == sought)
                return entry;
    }
    return (GElf_Rela){0};
}

static uint64_t pointer_at(const GoTable *table, uint64_t base, uint64_t word) {
    uint64_t address = base + word * table->word_size, place;
    if (!elf_file_address_to_offset(table->file, address, &place))
        return 0;
    uint64_t value = number_at(table, place, table->word_size);
    return value ? value : (uint64_t)find_relocation(table, true, address).r_addend;
}

/* It starts with pointers to the header and to the names. */
static uint64_t find_module(const GoTable *table, uint64_t header, uint64_t names) {
    static const char *const sections[] = {".go.module", ".noptrdata"};
    size_t word = table->word_size;
    for (size_t i = 0; i < G_N_ELEMENTS(sections); i++) {
        GElf_Shdr data;
        if (!elf_file_section(table->file, sections[i], &data))
            continue;
        /* The linker sorts by size, which puts it near the end. */
        for (uint64_t at = MIN(data.sh_size, table->size) / word * word; at >= word;) {
            at -= word;
            if (number_at(table, data.sh_offset + at, word) == header &&
                pointer_at(table, data.sh_addr + at, MODULE_NAMES) == names)
                return data.sh_addr + at;
        }
    }
    uint64_t module = find_relocation(table, false, header).r_offset;
    return module && pointer_at(table, module, MODULE_NAMES) == names ? module : 0;
}

static bool read_header(GoTable *table, uint64_t place) {
    enum { PADDING = 4, QUANTUM = 6, WORD_SIZE = 7, WORDS = 8 };
    uint32_t magic = u32_at(table, place);
    if ((magic != MAGIC_1_18 && magic != MAGIC_1_20) || number_at(table, place + PADDING, 2) != 0)
        return false;
    table->has_start_lines = magic == MAGIC_1_20;
    table->quantum = number_at(table, place + QUANTUM, 1);
    table->word_size = number_at(table, place + WORD_SIZE, 1);
    uint64_t address, *header = table->header;
    if (table->quantum == 0 || (table->word_size != 4 && table->word_size != 8) ||
        !elf_file_offset_to_address(table->file, place, &address))
        return false;
    for (size_t i = 0; i < N_HEADER_WORDS; i++)
        header[i] = number_at(table, place + WORDS + i * table->word_size, table->word_size);
    if (header[N_FUNCTIONS] > table->size || header[FUNCTIONS] > table->size)
        return false;
    uint64_t module = find_module(table, address, address + header[NAMES]);
    for (size_t i = NAMES; i < N_HEADER_WORDS; i++)
        header[i] += place;
    if (!module)
        return false;
    header[TEXT_START] = pointer_at(table, module, MODULE_TEXT);
    table->function_data =
        pointer_at(table, module, MODULE_FUNCTION_DATA + (table->has_start_lines ? 2 : 0));
    return true;
}

static bool find_header(GoTable *table) {
    GElf_Shdr section;
    if (elf_file_section(table->file, ".gopclntab", &section) ||
        elf_file_section(table->file, ".data.rel.ro.gopclntab", &section))
        return read_header(table, section.sh_offset);
    /* The system's linker merges it into this. */
    if (elf_file_section(table->file, ".data.rel.ro", &section))
        for (uint64_t at = 0; at < MIN(section.sh_size, table->size); at += sizeof(uint64_t))
            if (read_header(table, section.sh_offset + at))
                return true;
    return false;
}

bool elf_file_is_go(const ElfFile *file) {
    return elf_file_section(file, ".go.buildinfo", NULL) ||
           elf_file_section(file, ".gopclntab", NULL);
}

GoTable *go_table_new(const ElfFile *file) {
    if (!elf_file_is_go(file))
        return NULL;
    GoTable table = {.file = file};
    table.bytes = (const void *)elf_rawfile(elf_file_elf(file), &table.size);
    return table.bytes && find_header(&table) ? g_memdup2(&table, sizeof(table)) : NULL;
}

void go_table_free(GoTable *table) {
    g_free(table);
}

static uint64_t tail_of(const GoTable *table, uint64_t record) {
    return record + RECORD_TAIL + (table->has_start_lines ? sizeof(uint32_t) : 0);
}

/* Each entry of the index is a function's start and the place of its record. */
static uint64_t start_of(const GoTable *table, uint64_t number) {
    return table->header[TEXT_START] + u32_at(table, table->header[FUNCTIONS] + number * 8);
}

bool go_table_function(const GoTable *table, uint64_t address, GoFunction *ret) {
    uint64_t low = 0, high = table->header[N_FUNCTIONS];
    if (address < start_of(table, low) || address >= start_of(table, high))
        return false;
    while (high - low > 1) {
        uint64_t middle = (low + high) / 2;
        *(start_of(table, middle) <= address ? &low : &high) = middle;
    }
    uint64_t index = table->header[FUNCTIONS], record = index + u32_at(table, index + low * 8 + 4);
    unsigned flags = number_at(table, tail_of(table, record) + 1, 1);
    *ret = (GoFunction){
        .start = start_of(table, low),
        .end = start_of(table, high),
        .name = text_at(table, table->header[NAMES] + u32_at(table, record + RECORD_NAME)),
        .start_line = table->has_start_lines ? u32_at(table, record + RECORD_TAIL) : 0,
        .is_outermost = flags & FLAG_TOP_FRAME,
        .writes_sp = flags & FLAG_SP_WRITE,
        .record = record};
    return ret->name != NULL;
}

static bool read_varint(Cursor *cursor, uint32_t *ret) {
    *ret = 0;
    uint8_t byte;
    for (unsigned shift = 0; shift < 32 && cursor_read(cursor, &byte); shift += 7) {
        *ret |= (uint32_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* `field` is the place that says where the table is: pairs of a change and a length. ABSENT if it
 * has no value for the address. */
static uint32_t value_at(const GoTable *table, uint64_t field, const GoFunction *function,
                         uint64_t address, uint64_t *ret_end) {
    uint32_t offset = u32_at(table, field), value = ABSENT, change, length;
    Cursor pairs = cursor_at(table, table->header[VALUES] + offset);
    for (uint64_t end = function->start; offset && read_varint(&pairs, &change) &&
                                         (change || end == function->start) &&
                                         read_varint(&pairs, &length) && (change || length);) {
        value += change & 1 ? ~(change >> 1) : change >> 1;
        end += (uint64_t)length * table->quantum;
        if (address < end) {
            *ret_end = end;
            return value;
        }
    }
    return ABSENT;
}

bool go_table_frame_size(const GoTable *table, const GoFunction *function, uint64_t address,
                         int32_t *ret, uint64_t *ret_end) {
    *ret =
        (int32_t)value_at(table, function->record + RECORD_FRAME_SIZES, function, address, ret_end);
    return *ret >= 0;
}

static GoCall position_of(const GoTable *table, const GoFunction *function, uint64_t address) {
    uint64_t end, record = function->record;
    uint32_t file = value_at(table, record + RECORD_FILES, function, address, &end);
    uint32_t line = value_at(table, record + RECORD_LINES, function, address, &end);
    uint64_t entry = (uint64_t)u32_at(table, record + RECORD_UNIT) + file;
    uint32_t name = u32_at(table, table->header[UNITS] + entry * sizeof(uint32_t));
    return (GoCall){function->name,
                    file == ABSENT ? NULL : text_at(table, table->header[FILES] + name),
                    line == ABSENT ? 0 : line, function->start_line};
}

/* The tail is an ID, flags, padding and the count of data; the tables' and data's offsets follow.
 */
static bool find_inlines(const GoTable *table, const GoFunction *function, uint64_t *ret_field,
                         uint64_t *ret_tree) {
    uint64_t tail = tail_of(table, function->record), offsets = tail + sizeof(uint32_t);
    uint64_t n_tables = u32_at(table, function->record + RECORD_N_VALUE_TABLES);
    uint32_t tree = u32_at(table, offsets + (n_tables + INLINE_TREE_DATA) * sizeof(uint32_t));
    *ret_field = offsets + INLINE_INDEX_TABLE * sizeof(uint32_t);
    return n_tables > INLINE_INDEX_TABLE && number_at(table, tail + 3, 1) > INLINE_TREE_DATA &&
           tree != ABSENT &&
           elf_file_address_to_offset(table->file, table->function_data + tree, ret_tree);
}

unsigned go_table_calls(const GoTable *table, const GoFunction *function, uint64_t address,
                        GoCall *ret, unsigned room) {
    InlineLayout layout =
        table->has_start_lines ? (InlineLayout){16, 4, 8, 12} : (InlineLayout){20, 12, 16, 0};
    uint64_t field = 0, tree = 0, end, at = address;
    bool has_inlines = find_inlines(table, function, &field, &tree);
    for (unsigned n = 0; n < room; n++) {
        ret[n] = position_of(table, function, at);
        uint32_t index = has_inlines ? value_at(table, field, function, at, &end) : ABSENT;
        if (index == ABSENT)
            return n + 1;
        uint64_t entry = tree + (uint64_t)index * layout.size;
        uint64_t name = table->header[NAMES] + u32_at(table, entry + layout.name);
        at = function->start + u32_at(table, entry + layout.parent_pc);
        ret[n].name = text_at(table, name);
        ret[n].start_line = layout.start_line ? u32_at(table, entry + layout.start_line) : 0;
        /* A release that has moved the tree shows here, and gets no inlined calls. */
        if (name >= table->header[UNITS] || number_at(table, name - 1, 1) != 0 || !ret[n].name ||
            at >= function->end)
            break;
    }
    ret[0] = (GoCall){.name = function->name, .start_line = function->start_line};
    return 1;
}
