/* The steps of healing, which survive mode and joining share: see docs/internals.md. */
#ifndef ALLFOLD_COMM_HEAL_H
#define ALLFOLD_COMM_HEAL_H

#include "comm/comm.h"
#include "control/vote/council.h"

/* Lets this rank's calls end, and counts the collectives that have completed. */
uint64_t heal_settle(allfold_comm *body);

/* After a final ruling in `body`: the communicator of its survivors, which may have failed already.
 * `handle` is the one that the program holds and may abort. */
allfold_status heal_form(allfold_comm *handle, allfold_comm *body, allfold_comm **successor);

/* A report on `comm`, whose `old_ranks` are as below. It lists the lost ranks behind them, and
 * leaves the calls at 0. */
allfold_heal_report heal_describe(const allfold_comm *comm, int old_rank, int old_size);

/* Makes `handle` the communicator that `successor` was, and frees that. `old_ranks` gives for each
 * new rank its number in `handle`, in rising order, or -1; it comes from malloc, with room for as
 * many more as `handle` has ranks, and is the handle's afterwards. `report` may be NULL. The
 * heal stands even if memory runs out for that. */
allfold_status heal_conclude(allfold_comm *handle, allfold_comm *successor, int *old_ranks,
                             uint64_t last_call, uint64_t own_last_call,
                             allfold_heal_report *report);

#endif
