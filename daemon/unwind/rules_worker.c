#include "daemon/unwind/rules_worker.h"

#include "common/cursor.h"
#include "common/error.h"
#include "daemon/runtime/code_list.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/unwind/cfi_rules.h"
#include "daemon/unwind/code_rules.h"
#include "daemon/unwind/eh_frame.h"
#include "daemon/unwind/go_rules.h"
#include "daemon/unwind/symbol_search.h"

enum {
    /* Compilers write about a tenth as much .eh_frame as code. */
    SPARSE_TABLE_RATIO = 100,
    MAX_ENTRY_STUB = 128,
};

typedef struct {
    ElfFile *binary, *debug;
    EhFrame tables;
    Dwarf_CFI *eh_frame;
    GoTable *go;
} Source;

static void source_free(gpointer data) {
    Source *source = data;
    eh_frame_close(&source->tables);
    go_table_free(source->go);
    elf_file_free(source->binary);
    elf_file_free(source->debug);
    g_free(source);
}

static Dwarf_CFI *debug_frame(ElfFile *file) {
    Dwarf *dwarf = file ? elf_file_frame_dwarf(file) : NULL;
    return dwarf ? dwarf_getcfi(dwarf) : NULL;
}

/* Gives the address at which the rule may next change. */
static uint64_t table_rule(Source *source, uint64_t address, Rule *ret) {
    uint64_t end;
    if (go_rule(source->go, address, ret, &end) || cfi_rule(source->eh_frame, address, ret, &end) ||
        cfi_rule(debug_frame(source->binary), address, ret, &end) ||
        cfi_rule(debug_frame(source->debug), address, ret, &end))
        return MAX(end, address + 1);
    *ret = (Rule){.kind = RULE_NONE};
    return address + 1;
}

static void put_row(GByteArray *out, uint16_t start, const Rule *rule) {
    g_byte_array_append(out, (const void *)&start, sizeof(start));
    g_byte_array_append(out, (const void *)rule, rule_size(rule));
}

static bool may_be_early(const Source *source, uint64_t offset) {
    size_t size = 0;
    const uint8_t *bytes = (const void *)elf_rawfile(elf_file_elf(source->binary), &size);
    return code_may_be_early(bytes, size, offset);
}

static uint32_t put_window(Source *source, uint64_t window, GByteArray *out) {
    uint32_t n_rows = 0;
    Rule last, rule;
    for (uint64_t at = 0, length; at < RULE_WINDOW_SIZE; at += MIN(length, RULE_WINDOW_SIZE)) {
        uint64_t address;
        length = 1;
        if (elf_file_offset_to_address(source->binary, window + at, &address))
            length = table_rule(source, address, &rule) - address;
        else
            rule = (Rule){.kind = RULE_NONE};
        if (rule.kind == RULE_STEP && may_be_early(source, window + at)) {
            rule.flags |= RULE_MAY_BE_EARLY;
            length = 1;
        }
        if (n_rows > 0 && rule_size(&rule) == rule_size(&last) &&
            memcmp(&rule, &last, rule_size(&rule)) == 0)
            continue;
        put_row(out, at, &rule);
        memcpy(&last, &rule, rule_size(&rule));
        n_rows++;
    }
    return n_rows;
}

/* The dynamic loader's first instructions have no table entry, nor have those of some C libraries.
 * A library that is no program may name any address as its entry, commonly that of .text. */
static bool is_entry_stub(Source *source, uint64_t address) {
    uint64_t entry = elf_file_header(source->binary)->e_entry;
#ifdef __arm__
    entry &= ~UINT64_C(1);
#endif
    if (entry == 0 || address < entry || address - entry > MAX_ENTRY_STUB)
        return false;
    Rule rule;
    for (uint64_t at = entry; at < address; at++) {
        table_rule(source, at, &rule);
        if (rule.kind != RULE_NONE)
            return false;
    }
    return true;
}

static bool follows_padding(const uint8_t *bytes, uint64_t offset) {
#ifdef __x86_64__
    enum { CALL = 0xe8, INDIRECT = 0xff, LONGEST_CALL = 7 };
    return offset >= LONGEST_CALL && bytes[offset - 5] != CALL &&
           !memchr(bytes + offset - LONGEST_CALL, INDIRECT, LONGEST_CALL - 1);
#else
    return false;
#endif
}

static void uncovered_rule(Source *source, uint64_t offset, bool after_call, Rule *ret) {
    size_t size = 0;
    uint64_t address;
    const uint8_t *bytes = (const void *)elf_rawfile(elf_file_elf(source->binary), &size);
    *ret = (Rule){.kind = RULE_UNSUPPORTED};
    if (!bytes || !elf_file_offset_to_address(source->binary, offset, &address))
        return;
    /* A task in a system call shows the address after it, which may be past its function's end. */
    table_rule(source, address - 1, ret);
    if (!after_call && ret->kind != RULE_NONE && code_follows_system_call(bytes, size, offset))
        return;
    /* makecontext() has its function return to the start of another, after padding. */
    table_rule(source, address, ret);
    if (after_call && ret->kind != RULE_NONE && follows_padding(bytes, offset)) {
        *ret = (Rule){.kind = RULE_OUTERMOST, .flags = RULE_NEVER_CALLED};
        return;
    }
    if (after_call && offset < size &&
        symbol_search_is_musl_root(source->binary, (Cursor){bytes + offset, size - offset},
                                   address))
        *ret = (Rule){.kind = RULE_OUTERMOST};
    else if (!code_rule(bytes, size, offset, after_call, ret) ||
             ((ret->flags & RULE_IF_GENERATED_CALLER) && is_entry_stub(source, address)))
        *ret = (Rule){.kind = is_entry_stub(source, address) ? RULE_OUTERMOST : RULE_FRAME_POINTER};
}

static uint32_t put_code_rule(Source *source, uint64_t question, GByteArray *out) {
    Rule rule;
    uncovered_rule(source, question % RULE_ASK_AFTER_CALL, question & RULE_ASK_AFTER_CALL, &rule);
    rule.flags |= may_be_early(source, question % RULE_ASK_AFTER_CALL) ? RULE_MAY_BE_EARLY : 0;
    put_row(out, 0, &rule);
    return 1;
}

static void answer(GHashTable *sources, const Message *request, GByteArray *out) {
    Cursor questions = {request->data, request->size};
    for (RulesQuestion asked; cursor_read(&questions, &asked);) {
        Source *source = g_hash_table_lookup(sources, GUINT_TO_POINTER(asked.file_number));
        uint64_t question = asked.question;
        size_t count_at = out->len;
        uint32_t count = 0;
        g_byte_array_set_size(out, count_at + sizeof(count));
        if (source)
            source->eh_frame = eh_frame_use(&source->tables, source->binary);
        if (source && (question & RULE_ASK_CODE))
            count = put_code_rule(source, question, out);
        else if (source)
            count = put_window(source, question, out);
        memcpy(out->data + count_at, &count, sizeof(count));
    }
}

static bool has_sparse_tables(const ElfFile *file) {
    GElf_Shdr text, tables;
    if (!elf_file_section(file, ".text", &text) || elf_file_section(file, ".debug_frame", NULL))
        return false;
    return !elf_file_section(file, ".eh_frame", &tables) ||
           tables.sh_size < text.sh_size / SPARSE_TABLE_RATIO;
}

static void open_source(GHashTable *sources, const Message *request, GByteArray *out) {
    RulesIdentity identity = {0};
    ElfFile *file = NULL;
    EhFrame tables = eh_frame_open(request->fd);
    identity.error = -elf_file_open(request->fd, &file);
    if (identity.error == 0) {
        uint32_t checksum;
        const char *debuglink = elf_file_debuglink(file, &checksum);
        g_strlcpy(identity.build_id, elf_file_build_id(file), sizeof(identity.build_id));
        g_strlcpy(identity.debuglink, debuglink ? debuglink : "", sizeof(identity.debuglink));
        identity.code_stamp = elf_file_code_stamp(file);
        identity.wants_debug = has_sparse_tables(file);
        Source *source = g_new0(Source, 1);
        source->binary = file;
        source->go = go_table_new(file);
        identity.wants_debug &= !source->go;
        identity.traits = (symbol_search_is_python(file) ? TRAIT_PYTHON : 0) |
                          (source->go             ? TRAIT_GO
                           : elf_file_is_go(file) ? TRAIT_OTHER_GO
                                                  : 0);
        source->tables = tables;
        g_hash_table_insert(sources, GUINT_TO_POINTER(request->id), source);
    } else {
        eh_frame_close(&tables);
    }
    g_byte_array_append(out, (const void *)&identity, sizeof(identity));
}

static void add_debug(Source *source, int fd) {
    g_autoptr(ElfFile) file = NULL;
    if (elf_file_open(fd, &file) == 0 && source && !source->debug && *elf_file_build_id(file) &&
        g_str_equal(elf_file_build_id(file), elf_file_build_id(source->binary)) &&
        elf_file_code_stamp(file) == elf_file_code_stamp(source->binary))
        source->debug = g_steal_pointer(&file);
}

static void find_symbols(const Source *source, const Message *request, GByteArray *out) {
    RulesSymbols found = {0};
    if (source)
        symbol_search(source->binary, request->data, request->size, &found);
    g_byte_array_append(out, (const void *)&found, sizeof(found));
}

int rules_serve(Channel *channel) {
    g_autoptr(GHashTable) sources = g_hash_table_new_full(NULL, NULL, NULL, source_free);
    g_autoptr(GHashTable) code_lists = code_lists_new();
    Message request;
    while (channel_receive(channel, -1, &request) > 0) {
        gpointer number = GUINT_TO_POINTER(request.id);
        if (request.type == RULES_CLOSE || request.type == RULES_CLOSE_CODE) {
            g_hash_table_remove(request.type == RULES_CLOSE ? sources : code_lists, number);
            continue;
        }
        g_autoptr(GByteArray) out = g_byte_array_new();
        if (request.type == RULES_OPEN)
            open_source(sources, &request, out);
        else if (request.type == RULES_ADD_DEBUG)
            add_debug(g_hash_table_lookup(sources, number), request.fd);
        else if (request.type == RULES_FIND_SYMBOLS)
            find_symbols(g_hash_table_lookup(sources, number), &request, out);
        else if (request.type == RULES_NAME_CODE)
            code_lists_answer(code_lists, &request, out);
        else
            answer(sources, &request, out);
        /* The sampler blames the oldest unanswered request for a hang, so nothing may be queued. */
        channel_send(channel, (Message){request.type, request.id, out->data, out->len, -1});
        if (channel_flush(channel, -1) < 0)
            break;
    }
    return 0;
}
