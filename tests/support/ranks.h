/* Runs a function as the ranks of a job: real processes, on loopback or in a test cluster. */
#ifndef ALLFOLD_TESTS_RANKS_H
#define ALLFOLD_TESTS_RANKS_H

#include <stdatomic.h>
#include <sys/types.h>

#include "allfold.h"

enum { MOST_TEST_RANKS = 256 };

/* Memory that the test and all its ranks share; zeroed for each job. */
typedef struct board {
    _Atomic pid_t pids[MOST_TEST_RANKS];
    _Atomic int64_t words[8];
} board;

extern board *ranks_board;

/* Forks `size` ranks with ALLFOLD_RANK, _SIZE, _ADDR and _TOKEN set, and waits for them. The test
 * fails if one does, and is skipped if one is. A rank may die only by ranks_kill. */
void ranks_run(int size, void (*body)(int rank));

/* The same around a communicator from the environment, which is destroyed afterwards. */
void ranks_run_comm(int size, void (*body)(allfold_comm *comm, int rank, int size));

/* The same with ranks that are threads of this process, and meet by a unique id. */
void ranks_run_threads(int size, void (*body)(allfold_comm *comm, int rank, int size));

/* SIGKILL for a rank, which may be the caller. */
void ranks_kill(int rank);

/* Waits until a word of the board is at least `value`. */
void ranks_await(int word, int64_t value);

/* Makes the calling rank one of host number `host`. Call it before creating a communicator. */
void ranks_set_host(int host);

/* With n > 0, the ranks of later jobs are placed on hosts of n ranks each. */
extern int ranks_per_host;

#endif
