/* The table of all ranks, in the compact form in which it travels. */
#ifndef ALLFOLD_CONTROL_STARTUP_TABLE_H
#define ALLFOLD_CONTROL_STARTUP_TABLE_H

#include "control/protocol.h"

typedef struct table_row {
    int rank;
    const table_entry *entry;
} table_row;

/* The most bytes that the table of a job can take. */
size_t table_limit(int size);

/* Sorts `rows`, one for each rank. `packed` has room for the limit. Returns the bytes used. */
size_t table_pack(table_row *rows, int size, uint8_t *packed);

/* Gives each row to `take`. False unless there is exactly one for each rank. */
bool table_unpack(const frame *packed, int size, void (*take)(void *owner, table_row row),
                  void *owner);

#endif
