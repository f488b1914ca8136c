/* Fills tables of functions from libraries that are loaded at run time. */
#ifndef ALLFOLD_BASE_SYMBOLS_H
#define ALLFOLD_BASE_SYMBOLS_H

#include <stddef.h>

typedef struct symbol_row {
    const char *name;
    void *place; /* of a pointer to a function */
} symbol_row;

/* `library` comes from dlopen. Returns the name of the first function that it lacks, for which
 * dlerror has the reason, or NULL. Those after the first `needed` may be absent, and become NULL.
 */
const char *symbols_bind(void *library, const symbol_row *rows, size_t count, size_t needed);

#endif
