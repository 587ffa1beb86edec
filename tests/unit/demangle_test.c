#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "profile/demangle.h"

static void gives_short_and_full_names(void **state) {
    static const char *const cases[][3] = {
        {"main", "main", "main"},
        {"parse.isra.0", "parse", "parse.isra.0"},
        {"parse.part.0.cold", "parse", "parse.part.0.cold"},
        {"main.(*Server).partition", "main.(*Server).partition", "main.(*Server).partition"},
        {"_Znot_mangled", "_Znot_mangled", "_Znot_mangled"},
        {"_ZN2ns3Box4sizeEv", "ns::Box::size", "ns::Box::size()"},
        {"_Z3maxIiET_S0_S0_", "max<int>", "int max<int>(int, int)"},
        {"_Z4nameB5cxx11i", "name", "name[abi:cxx11](int)"},
        {"_Z4worki.cold", "work", "work(int) [clone .cold]"},
        {"_Znwm@plt", "operator new@plt", "operator new(unsigned long)@plt"},
        {"_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write",
         "core::fmt::write::h0123456789abcdef"},
        {"_ZN3app13Mill$LT$T$GT$5grind17h0123456789abcdefE.llvm.42", "app::Mill<T>::grind",
         "app::Mill<T>::grind::h0123456789abcdef"},
        {"_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example",
         "mycrate[ca63f166dbe9294]::example"},
    };
    g_autoptr(GString) name = g_string_new("");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        demangle_short(cases[i][0], name);
        assert_string_equal(name->str, cases[i][1]);
        demangle_full(cases[i][0], name);
        assert_string_equal(name->str, cases[i][2]);
    }
}

static void demangles_long_symbols(void **state) {
    g_autofree char *word = g_strnfill(2000, 'x');
    g_autofree char *symbol = g_strdup_printf("_Z2000%sv", word);
    g_autoptr(GString) name = g_string_new("");
    demangle_short(symbol, name);
    assert_string_equal(name->str, word);
}

/* Each parameter is a pair of the one before, so the whole name has 2^34 parts. */
static void stops_at_the_length_limit(void **state) {
    g_autoptr(GString) symbol = g_string_new("_Z1f1PIiiE");
    for (const char *digit = "0123456789ABCDEFGHIJKLMNOPQRSTUVWX"; *digit; digit++)
        g_string_append_printf(symbol, "S_IS%c_S%c_E", *digit, *digit);
    g_autoptr(GString) name = g_string_new("");
    demangle_full(symbol->str, name);
    assert_int_equal(name->len, NAME_MAX_LENGTH);
    assert_true(g_str_has_prefix(name->str, "f(P<int, int>, P<P<int, int>, P<int, int> >"));
    assert_true(g_str_has_suffix(name->str, "..."));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gives_short_and_full_names),
        cmocka_unit_test(demangles_long_symbols),
        cmocka_unit_test(stops_at_the_length_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
