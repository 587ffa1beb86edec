#include "ctl/probe.h"

#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/fd.h"
#include "profile/demangle.h"

enum { NOTE_USDT = 3, MAX_PLACES = 256 };

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Elf, elf_end)

typedef struct {
    Elf *elf;
    GElf_Ehdr header;
    void (*visit)(const ProbeSite *site, void *userdata);
    void *userdata;
} Scan;

/* 0 if the file does not hold that address. */
static uint64_t file_offset(Elf *elf, uint64_t address) {
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
            return address - segment.p_vaddr + segment.p_offset;
    return 0;
}

static void scan_symbols(const Scan *scan, Elf_Scn *section, const GElf_Shdr *header) {
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF)
            continue;
        ProbeSite site = {.name = elf_strptr(scan->elf, header->sh_link, symbol.st_name),
                          .place.offset = file_offset(scan->elf, symbol.st_value)};
        /* A function's cold part is jumped to, not called. */
        if (site.name && site.place.offset && !strstr(site.name, ".cold"))
            scan->visit(&site, scan->userdata);
    }
}

/* A note holds the addresses of the probe, of .stapsdt.base and of the semaphore, then the
 * provider, the name and the arguments. */
static void scan_usdt_note(const Scan *scan, const char *note, size_t size) {
    size_t word =
        scan->header.e_ident[EI_CLASS] == ELFCLASS64 ? sizeof(uint64_t) : sizeof(uint32_t);
    if (size <= 3 * word || note[size - 1] != '\0')
        return;
    uint64_t addresses[3];
    for (size_t i = 0; i < G_N_ELEMENTS(addresses); i++) {
        uint32_t narrow;
        memcpy(word == sizeof(narrow) ? (void *)&narrow : &addresses[i], note + i * word, word);
        if (word == sizeof(narrow))
            addresses[i] = narrow;
    }
    const char *provider = note + 3 * word, *probe = provider + strlen(provider) + 1;
    if (probe >= note + size)
        return;
    g_autofree char *name = g_strconcat(provider, ":", probe, NULL);
    ProbeSite site = {true,
                      name,
                      {file_offset(scan->elf, addresses[0]),
                       addresses[2] ? file_offset(scan->elf, addresses[2]) : 0}};
    if (site.place.offset)
        scan->visit(&site, scan->userdata);
}

static void scan_notes(const Scan *scan, Elf_Scn *section) {
    static const char owner[] = "stapsdt";
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Nhdr note;
    for (size_t at = 0, name, body; data && (at = gelf_getnote(data, at, &note, &name, &body));)
        if (note.n_type == NOTE_USDT && note.n_namesz == sizeof(owner) &&
            memcmp((const char *)data->d_buf + name, owner, sizeof(owner)) == 0)
            scan_usdt_note(scan, (const char *)data->d_buf + body, note.n_descsz);
}

int probe_each_site(const char *path, void (*visit)(const ProbeSite *site, void *userdata),
                    void *userdata, GError **error) {
    auto_fd fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read %s", path);
    elf_version(EV_CURRENT);
    g_autoptr(Elf) elf = S_ISREG(status.st_mode) ? elf_begin(fd, ELF_C_READ, NULL) : NULL;
    Scan scan = {.elf = elf, .visit = visit, .userdata = userdata};
    if (!elf || !gelf_getehdr(elf, &scan.header))
        return fail(error, EINVAL, "%s is not an ELF program or library", path);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL;
         (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        if (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM)
            scan_symbols(&scan, section, &header);
        else if (header.sh_type == SHT_NOTE)
            scan_notes(&scan, section);
    }
    return 0;
}

typedef struct {
    Event *event;
    bool is_usdt;
    GString *readable;
} Search;

static bool is_wanted(const Search *search, const ProbeSite *site) {
    const char *wanted = search->event->symbol;
    if (site->is_usdt != search->is_usdt)
        return false;
    if (g_str_equal(site->name, wanted))
        return true;
    /* A part that the compiler split off is called by the rest, and would count twice. */
    if (site->is_usdt || strstr(site->name, ".part."))
        return false;
    demangle_short(site->name, search->readable);
    if (!g_str_equal(search->readable->str, wanted) && strchr(wanted, '('))
        demangle_full(site->name, search->readable);
    return g_str_equal(search->readable->str, wanted);
}

static void add_place(const ProbeSite *site, void *userdata) {
    const Search *search = userdata;
    GArray *places = search->event->places;
    if (places->len > MAX_PLACES || !is_wanted(search, site))
        return;
    for (unsigned i = 0; i < places->len; i++)
        if (g_array_index(places, ProbePlace, i).offset == site->place.offset)
            return;
    g_array_append_val(places, site->place);
}

/* A function is named by its symbol, or as profiles name it, with or without parameters; without,
 * all of its overloads are probed. */
static int probe_resolve(Event *event, GError **error) {
    char *program = strchr(event->target, '/') || g_file_test(event->target, G_FILE_TEST_EXISTS)
                        ? NULL
                        : g_find_program_in_path(event->target);
    if (program) {
        g_free(event->target);
        event->target = program;
    }
    g_autoptr(GString) readable = g_string_new(NULL);
    Search search = {event, g_ascii_strncasecmp(event->name, "usdt:", strlen("usdt:")) == 0,
                     readable};
    int r = probe_each_site(event->target, add_place, &search, error);
    if (r < 0)
        return r;
    if (event->places->len == 0)
        return fail(
            error, EINVAL, "%s has no %s %s%s; 'profctl events --file %s' lists what it has",
            event->target, search.is_usdt ? "USDT probe" : "function", event->symbol,
            search.is_usdt ? "" : " (it may be inlined, stripped or in a library)", event->target);
    if (event->places->len > MAX_PLACES)
        return fail(error, EINVAL, "%s is in more than %d places", event->name, MAX_PLACES);
    return 0;
}

/* A C++ name may hold commas within its brackets. */
static size_t first_name_length(const char *list) {
    const char *at = list;
    for (int depth = 0; *at && (*at != ',' || depth > 0); at++)
        depth += (*at == '<' || *at == '(') - (*at == '>' || *at == ')');
    return at - list;
}

static gboolean have_same_name(const void *first, const void *second) {
    return g_str_equal(((const Event *)first)->name, ((const Event *)second)->name);
}

static int add_event(GPtrArray *events, char *name, GError **error) {
    g_autoptr(Event) event = NULL;
    if (!g_utf8_validate(name, -1, NULL))
        return fail(error, EINVAL, "an event's name is not UTF-8");
    int r = *g_strstrip(name) ? event_parse(name, &event, error) : 0;
    if (!event || g_ptr_array_find_with_equal_func(events, event, have_same_name, NULL))
        return r;
    if (event->kind == EVENT_UPROBE && (r = probe_resolve(event, error)) < 0)
        return r;
    g_ptr_array_add(events, g_steal_pointer(&event));
    return 0;
}

int events_read(char **lists, GPtrArray **ret, GError **error) {
    g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func((GDestroyNotify)event_free);
    for (char **list = lists; *list; list++)
        for (const char *at = *list; *at;) {
            size_t length = first_name_length(at);
            g_autofree char *name = g_strndup(at, length);
            int r = add_event(events, name, error);
            if (r < 0)
                return r;
            at += length + (at[length] == ',');
        }
    *ret = g_steal_pointer(&events);
    return 0;
}
