/* What the timing loop needs of a library. Each program links the loop and one contender. */
#ifndef ALLFOLD_BENCH_CONTENDER_H
#define ALLFOLD_BENCH_CONTENDER_H

#include <stdint.h>

#include "work.h"

/* Sets `input` and `output`, and returns false to have them come from malloc. It comes before
 * contender_start, so that the library's own memory can be told from the buffers. */
bool contender_allocate(seat *me);

void contender_start(const seat *me);
void contender_barrier(const seat *me);

/* The largest of all ranks' values. */
int64_t contender_latest(int64_t time);

void contender_call(const seat *me, const work *call);
void contender_finish(void);

void give_up(const char *what, const char *why) __attribute__((noreturn));

/* A number from the environment; `fallback` if the variable is unset. */
long number_from(const char *variable, long fallback);

#endif
