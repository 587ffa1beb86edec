/* loads_libraries keep|unload SECONDS (LIBRARY FUNCTION)...: runs a function of callback.c in each
 * library, and prints its address. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "spin.h"

int main(int argc, char **argv) {
    for (int i = 3; i + 1 < argc; i += 2) {
        void *library = dlopen(argv[i], RTLD_LAZY);
        void (*function)(void *, double) = library ? dlsym(library, argv[i + 1]) : NULL;
        if (!function)
            return 1;
        function(NULL, atof(argv[2]));
        printf("%p\n", (void *)function);
        if (strcmp(argv[1], "unload") == 0)
            dlclose(library);
    }
    return 0;
}
