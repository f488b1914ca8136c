/* Device memory that the library has from the driver, and must give back.
 *
 * Any thread may be capturing a graph meanwhile, which these calls leave unharmed. */
#ifndef ALLFOLD_MEMORY_HOLDING_H
#define ALLFOLD_MEMORY_HOLDING_H

#include "cuda/vmm.h"

typedef enum holding_kind { HOLDING_NONE, HOLDING_PLAIN, HOLDING_IPC, HOLDING_VMM } holding_kind;

typedef struct holding {
    holding_kind kind; /* HOLDING_IPC is another process's plain memory */
    vmm_range range;
} holding;

/* Plain or VMM memory, in the current context. If the device is full, it runs the chores that may
 * give some back, for 2 s at most. */
allfold_status holding_allocate(holding_kind kind, size_t bytes, holding *made);

/* The caller is inside quiet_enter, and `in_context` unless the context is gone. */
void holding_release(holding *self, bool in_context);

/* Whether a thread is waiting in holding_allocate. */
bool holding_is_starved(void);

#endif
