/* The function that a program wants called while one of its threads waits. */
#ifndef ALLFOLD_BASE_WAITER_H
#define ALLFOLD_BASE_WAITER_H

#include <stdbool.h>

#include "allfold.h"

/* Shortens a sleep of the calling thread to what its waiter allows. */
int64_t waiter_bound(int64_t sleep);

bool waiter_is_due(void);

/* Calls the thread's waiter if that is due. ALLFOLD_ERR_ABORTED if it wants the wait ended. Hold no
 * lock that another communicator needs. */
allfold_status waiter_call(void);

#endif
