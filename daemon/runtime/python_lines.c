#include "daemon/runtime/python_lines.h"

#include "daemon/runtime/notes_abi.h"

enum { NO_LINE_DELTA = -128 };
/* The forms of an entry from 3.11 on. Those before the first of these stay on their line. */
enum { FORM_ONE_LINE = 10, FORM_NO_COLUMNS = 13, FORM_LONG, FORM_NO_LOCATION };
enum { ENTRY_START = 0x80, DIGIT_BITS = 6, MORE_DIGITS = 1 << DIGIT_BITS };

static void add_run(GArray *runs, uint32_t end, uint32_t line) {
    PythonLineRun *last = runs->len ? &g_array_index(runs, PythonLineRun, runs->len - 1) : NULL;
    if (last && last->line == line)
        last->end = end;
    else
        g_array_append_vals(runs, &(PythonLineRun){end, line}, 1);
}

static void decode_pairs(GArray *runs, unsigned minor_version, Cursor table, uint32_t line) {
    bool is_complete = table.left < PYTHON_MAX_LINES;
    struct {
        uint8_t bytes;
        int8_t lines;
    } pair;
    for (uint32_t end = 0; cursor_read(&table, &pair);) {
        end += pair.bytes;
        if (minor_version == 9) {
            add_run(runs, end, line);
            line += pair.lines;
        } else if (pair.lines == NO_LINE_DELTA) {
            add_run(runs, end / 2, 0);
        } else {
            add_run(runs, end / 2, line += pair.lines);
        }
    }
    if (minor_version == 9 && is_complete)
        add_run(runs, UINT32_MAX, line);
}

static uint32_t read_signed(Cursor *table) {
    uint32_t value = 0;
    uint8_t digit = MORE_DIGITS;
    for (unsigned shift = 0; (digit & MORE_DIGITS) && shift < 32 && cursor_read(table, &digit);
         shift += DIGIT_BITS)
        value |= (uint32_t)(digit % MORE_DIGITS) << shift;
    return value & 1 ? -(value >> 1) : value >> 1;
}

static void decode_locations(GArray *runs, Cursor table, uint32_t line) {
    uint8_t head;
    for (uint32_t end = 0; cursor_read(&table, &head) && head != 0;) {
        unsigned form = head >> 3 & 15;
        if (form == FORM_NO_COLUMNS || form == FORM_LONG)
            line += read_signed(&table);
        else if (form >= FORM_ONE_LINE && form < FORM_NO_COLUMNS)
            line += form - FORM_ONE_LINE;
        add_run(runs, end += (head & 7) + 1, form == FORM_NO_LOCATION ? 0 : line);
        while (table.left > 0 && !(*table.at & ENTRY_START))
            cursor_take(&table, 1);
    }
}

GArray *python_lines_decode(unsigned minor_version, Cursor table, uint32_t first_line) {
    GArray *runs = g_array_new(FALSE, FALSE, sizeof(PythonLineRun));
    if (minor_version <= 10)
        decode_pairs(runs, minor_version, table, first_line);
    else
        decode_locations(runs, table, first_line);
    return runs;
}
