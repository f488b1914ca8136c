/* The function that a program wants called while one of its threads waits. */
#include "base/waiter.h"

#include "base/clock.h"
#include "base/status.h"
#include "base/util.h"

#define SHORTEST_SLEEP (100 * MICROSECOND)

static _Thread_local const allfold_waiter *current;
static _Thread_local int64_t called_at;

const allfold_waiter *allfold_waiter_set(const allfold_waiter *waiter) {
    const allfold_waiter *before = current;
    current = waiter;
    return before;
}

static bool is_set(void) {
    return current && current->function;
}

static int64_t time_left(void) {
    return called_at + current->interval_us * MICROSECOND - clock_now();
}

int64_t waiter_bound(int64_t sleep) {
    if (!is_set())
        return sleep;
    int64_t left = time_left();
    return MIN(sleep, MAX(left, SHORTEST_SLEEP));
}

bool waiter_is_due(void) {
    return is_set() && time_left() <= 0;
}

allfold_status waiter_call(void) {
    if (!waiter_is_due())
        return ALLFOLD_OK;
    /* The function may itself wait, on another communicator. */
    const allfold_waiter *waiter = allfold_waiter_set(NULL);
    int ends = waiter->function(waiter->context);
    current = waiter;
    called_at = clock_now();
    return ends ? error_set(ALLFOLD_ERR_ABORTED, "the program interrupted a wait") : ALLFOLD_OK;
}
