/* Looks up the functions of a table. */
#include "base/symbols.h"

#include <dlfcn.h>
#include <string.h>

const char *symbols_bind(void *library, const symbol_row *rows, size_t count, size_t needed) {
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, rows[i].name);
        if (!function && i < needed)
            return rows[i].name;
        memcpy(rows[i].place, &function, sizeof function);
    }
    return NULL;
}
