#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "daemon/symbols/functions.h"

/* "NAME@START", "@START" for a nameless function, or "" for none. */
static void expect_at(NameSource *index, uint64_t address, const char *expected) {
    g_autoptr(GArray) calls = g_array_new(FALSE, FALSE, sizeof(PlaceCall));
    Place place = {.calls = calls};
    index->describe(index, NULL, address, &place);
    g_autofree char *found =
        place.has_start
            ? g_strdup_printf("%s@%" G_GUINT64_FORMAT,
                              calls->len ? g_array_index(calls, PlaceCall, 0).symbol : "",
                              place.function_start)
            : g_strdup("");
    assert_string_equal(found, expected);
}

static void settles_aliases_nesting_and_gaps(void **state) {
    const Function all[] = {
        {100, "__libc_free", 20, RANK_EXPORTED, false},
        {100, "fre@GLIBC_2.0", 20, RANK_OLD_VERSION, false},
        {100, "free@@GLIBC_2.2", 20, RANK_EXPORTED, false},
        {100, "f", 20, RANK_LOCAL, false},
        {100, NULL, 20, RANK_NAMELESS, false},
        {200, "whole", 100, RANK_EXPORTED, false},
        {210, "loop", 5000, RANK_LABEL, true},
        {220, NULL, 10, RANK_NAMELESS, false},
        {240, "entry", 10, RANK_LOCAL, false},
        {400, "frame_dummy", 5000, RANK_LOCAL, true},
        {420, NULL, 30, RANK_NAMELESS, false},
        {500, "exported_label", 0, RANK_LABEL, true},
        {600, NULL, 48, RANK_NAMELESS, false},
        {616, "puts", 16, RANK_STUB, false},
    };
    g_autoptr(GArray) functions = g_array_new(FALSE, FALSE, sizeof(Function));
    g_array_append_vals(functions, all, G_N_ELEMENTS(all));
    NameSource *index = functions_index(functions);
    static const struct {
        uint64_t address;
        const char *expected;
    } cases[] = {
        {99, ""},           {119, "free@100"},  {120, ""},          {215, "whole@200"},
        {225, "whole@200"}, {245, "entry@240"}, {250, "whole@200"}, {419, "frame_dummy@400"},
        {420, "@420"},      {450, ""},          {500, ""},          {620, "puts@plt@616"},
        {640, "@600"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        expect_at(index, cases[i].address, cases[i].expected);
    index->free(index);
}

static void finds_each_of_many_in_any_order(void **state) {
    enum { COUNT = 20000, SPACING = 1000, STRIDE = 7919 };
    const uint64_t base = UINT64_C(0xfffffffeff800000);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GStringChunk) names = g_string_chunk_new(4096);
    g_autoptr(GArray) functions = g_array_new(FALSE, FALSE, sizeof(Function));
    for (uint64_t i = 0; i < COUNT; i++) {
        uint64_t start = base + i * STRIDE % COUNT * SPACING;
        g_autofree char *name = g_strdup_printf("f%08x", g_rand_int(random));
        Function function = {start, g_string_chunk_insert(names, name),
                             g_rand_int_range(random, 1, SPACING), RANK_LOCAL, false};
        g_array_append_val(functions, function);
    }
    g_autoptr(GArray) copy = g_array_copy(functions);
    NameSource *index = functions_index(copy);
    for (guint i = 0; i < COUNT; i += 3) {
        const Function *function = &g_array_index(functions, Function, i);
        g_autofree char *expected =
            g_strdup_printf("%s@%" G_GUINT64_FORMAT, function->name, function->start);
        expect_at(index, function->start + function->size - 1, expected);
        expect_at(index, function->start + function->size, "");
        expect_at(index, function->start, expected);
        if (i % 100 == 0)
            index->rest(index, &(bool){false});
    }
    index->free(index);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settles_aliases_nesting_and_gaps),
        cmocka_unit_test(finds_each_of_many_in_any_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
