/* profctl report: the terminal, the keys and the search. What is shown comes from report_views.c.
 */
#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <locale.h>
#include <unistd.h>
#include <wchar.h>

#include "common/error.h"
#include "common/text.h"
#include "ctl/import.h"
#include "ctl/report_views.h"
#include "ctl/source_file.h"

enum { TOP_LINES = 3, SIDEWAYS_STEP = 16, ESCAPE = 27, DELETE = 127, ESCAPE_DELAY_MS = 25 };
#define CONTROL(letter) ((letter)&0x1f)
#define HOT_PERCENT 5.0

static const char key_help[] =
    "Enter open  Left back  f functions  c callers  e callees  s source  / search  q quit";

typedef struct {
    ReportSource source;
    GPtrArray *views; /* The last is shown. */
    GString *search;
    bool is_searching;
    char *message; /* In place of the keys, until the next one. */
} Report;

static View *current(const Report *report) {
    return report->views->pdata[report->views->len - 1];
}

static int page_height(void) {
    return MAX(LINES - TOP_LINES - 1, 1);
}

static void draw_line(int y, const char *text, int first_column, attr_t style) {
    attrset(style);
    mvhline(y, 0, ' ' | style, COLS);
    move(y, 0);
    for (int column = -first_column; *text; text = g_utf8_next_char(text)) {
        wchar_t character = (wchar_t)g_utf8_get_char(text);
        int width = wcwidth(character);
        if (column + abs(width) > COLS)
            break;
        if (column >= 0)
            addnwstr(width < 0 ? L"?" : &character, 1);
        column += abs(width);
    }
}

static void draw(const Report *report) {
    View *view = current(report);
    int height = page_height(), n_rows = (int)view->rows->len;
    view->first_row = CLAMP(view->first_row, view->cursor - height + 1, view->cursor);
    view->first_row = MAX(MIN(view->first_row, n_rows - height), 0);
    g_autofree char *title =
        g_strconcat(view_title(view), *view->path ? ": " : "", view->path, NULL);
    erase();
    draw_line(0, title, 0, A_REVERSE);
    draw_line(1, view->summary, 0, A_NORMAL);
    draw_line(2, view->heading, view->first_column, A_BOLD);
    for (int y = 0, i = view->first_row; y < height && i < n_rows; y++, i++)
        draw_line(TOP_LINES + y, view_row(view, i)->text, view->first_column,
                  (i == view->cursor ? A_REVERSE : 0) |
                      (view_row(view, i)->percent >= HOT_PERCENT ? A_BOLD : 0));
    g_autofree char *prompt = g_strconcat("/", report->search->str, NULL);
    draw_line(LINES - 1, report->message ?: report->is_searching ? prompt : key_help, 0, A_NORMAL);
    refresh();
}

static void tell(Report *report, const char *message) {
    g_free(report->message);
    report->message = message ? text_printable(message) : NULL;
}

static void open_view(Report *report, ViewKind kind) {
    g_autoptr(GError) error = NULL;
    View *view;
    tell(report, "Loading...");
    draw(report);
    int r = view_open(&report->source, current(report), kind, &view, &error);
    tell(report, r < 0 ? error->message : NULL);
    if (r < 0)
        return;
    view->first_row = view->cursor - page_height() / 2;
    g_ptr_array_add(report->views, view);
}

static void move_cursor(View *view, int distance) {
    view->cursor = CLAMP(view->cursor + distance, 0, (int)view->rows->len - 1);
}

/* Starts `skip` rows on from the cursor, and wraps around. */
static void find(Report *report, int direction, int skip) {
    View *view = current(report);
    int n_rows = (int)view->rows->len;
    g_autofree char *wanted = g_utf8_casefold(report->search->str, -1);
    for (int i = skip; i < n_rows + skip; i++) {
        int at = (view->cursor + direction * i + n_rows) % n_rows;
        g_autofree char *text = g_utf8_casefold(view_row(view, at)->text, -1);
        if (strstr(text, wanted)) {
            view->cursor = at;
            return;
        }
    }
    g_autofree char *message = g_strconcat("/", report->search->str, "  (not found)", NULL);
    tell(report, message);
}

static void edit_search(Report *report, wint_t key, bool is_special) {
    GString *search = report->search;
    if (is_special ? key == KEY_BACKSPACE : key == DELETE || key == '\b') {
        const char *last = g_utf8_find_prev_char(search->str, search->str + search->len);
        g_string_truncate(search, last ? last - search->str : 0);
    } else if (!is_special && g_unichar_isprint(key)) {
        g_string_append_unichar(search, key);
    } else {
        report->is_searching = is_special && key == KEY_RESIZE;
        return;
    }
    find(report, 1, 0);
}

/* The letter that does the same. */
static wint_t letter_of_special(wint_t key) {
    static const wint_t pairs[][2] = {
        {KEY_UP, 'k'},    {KEY_DOWN, 'j'}, {KEY_LEFT, 'h'}, {KEY_RIGHT, 'l'},  {KEY_PPAGE, 'b'},
        {KEY_NPAGE, ' '}, {KEY_HOME, 'g'}, {KEY_END, 'G'},  {KEY_ENTER, '\n'}, {KEY_BACKSPACE, 'h'},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++)
        if (pairs[i][0] == key)
            return pairs[i][1];
    return 0;
}

static void act(Report *report, wint_t key) {
    View *view = current(report);
    switch (key) {
    case 'j':
    case 'k':
        move_cursor(view, key == 'j' ? 1 : -1);
        break;
    case ' ':
    case 'b':
        move_cursor(view, key == ' ' ? page_height() : -page_height());
        break;
    case 'g':
    case 'G':
        view->cursor = key == 'g' ? 0 : (int)view->rows->len - 1;
        break;
    case '<':
    case '>':
        view->first_column =
            MAX(view->first_column + (key == '>' ? SIDEWAYS_STEP : -SIDEWAYS_STEP), 0);
        break;
    case '\n':
    case 'l':
        if (view->kind > VIEW_SOURCE)
            view_toggle(view);
        else if (view->kind < VIEW_SOURCE)
            open_view(report, view->kind + 1);
        break;
    case 'h':
    case ESCAPE:
    case DELETE:
        g_ptr_array_set_size(report->views, MAX((int)report->views->len - 1, 1));
        break;
    case 'f':
        if (view->kind < VIEW_FUNCTIONS)
            open_view(report, VIEW_FUNCTIONS);
        while (current(report)->kind > VIEW_FUNCTIONS)
            g_ptr_array_remove_index(report->views, report->views->len - 1);
        break;
    case 'c':
    case 'e':
    case 's':
        open_view(report, key == 'c' ? VIEW_CALLERS : key == 'e' ? VIEW_CALLEES : VIEW_SOURCE);
        break;
    case '/':
        g_string_truncate(report->search, 0);
        report->is_searching = true;
        break;
    case 'n':
    case 'N':
        find(report, key == 'n' ? 1 : -1, 1);
        break;
    case CONTROL('l'):
        clearok(curscr, TRUE);
        break;
    default:
        break;
    }
}

static void browse(Report *report) {
    /* Ctrl-C is read as a key, so that a temporary import is removed. */
    raw();
    noecho();
    keypad(stdscr, TRUE);
    curs_set(0);
    set_escdelay(ESCAPE_DELAY_MS);
    if (current(report)->rows->len == 1)
        open_view(report, VIEW_PROCESSES);
    for (;;) {
        draw(report);
        wint_t key;
        int kind = get_wch(&key);
        if (kind == ERR ||
            (kind == OK && (key == CONTROL('c') || (key == 'q' && !report->is_searching))))
            return;
        tell(report, NULL);
        if (report->is_searching)
            edit_search(report, key, kind == KEY_CODE_YES);
        else
            act(report, kind == KEY_CODE_YES ? letter_of_special(key) : key);
    }
}

static int run_report(const Invocation *invocation, GError **error) {
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return fail(error, EINVAL,
                    "report needs a terminal; top, tree and annotate print the same");
    if (invocation->n_arguments && invocation->db)
        return fail(error, EINVAL, "give the file as an argument or as --db, not both");
    const char *file = invocation->n_arguments ? invocation->arguments[0] : invocation->db;
    g_autoptr(ScratchDb) db = NULL;
    int r = file ? scratch_db_open(file, &db, error) : 0;
    if (r < 0)
        return r;
    g_autoptr(GPtrArray) views = g_ptr_array_new_with_free_func((GDestroyNotify)view_free);
    g_autoptr(GString) search = g_string_new(NULL);
    Report report = {
        .source = {invocation, db ? db->path : NULL}, .views = views, .search = search};
    View *first;
    g_autoptr(GError) cause = NULL;
    if ((r = view_open_first(&report.source, &first, &cause)) == -ENODATA) {
        g_autofree char *why = text_printable(cause->message);
        return puts(why) < 0;
    }
    if (r < 0) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return r;
    }
    g_ptr_array_add(views, first);

    setlocale(LC_CTYPE, "");
    SCREEN *screen = newterm(NULL, stdout, stdin);
    if (!screen)
        return fail(error, ENOTSUP, "the terminal '%s' is not known here; try TERM=xterm",
                    g_getenv("TERM") ?: "");
    browse(&report);
    endwin();
    delscreen(screen);
    g_free(report.message);
    return 0;
}

const Command report_command = {
    .name = "report",
    .arguments = "[FILE]",
    .summary = "Browse a window or a recording in the terminal",
    .details = "Goes from event to process, thread, image, function and source line.\n"
               "Keys: arrows or hjkl, Enter, f functions, c callers, e callees, s source,\n"
               "/ search, n and N next and previous match, < and > scroll sideways, q quit.",
    .examples = "profctl report profile.db\n"
                "profctl report --at 14:00 --source-dir ~/src/app\n",
    .section = SECTION_HISTORY,
    .sources = SOURCE_ONE_HOST,
    .groups = {{"Listing", source_options},
               {"Window", query_window_parameters},
               {"Filters", query_filter_parameters}},
    .max_arguments = 1,
    .run = run_report,
};
