/* ALLFOLD_ON_FAILURE=survive: calls that heal and run again by themselves. See docs/healing.md. */
#ifndef ALLFOLD_COMM_SURVIVE_H
#define ALLFOLD_COMM_SURVIVE_H

#include "comm/comm.h"
#include "control/vote/council.h"

typedef struct survival survival;

/* ---- Life. These do nothing in the default mode. ---- */

allfold_status survive_open(allfold_comm *comm);

/* Waits until the worker has run every call. The thread that issues calls may then use the
 * executors. */
void survive_settle(allfold_comm *comm);

/* Forgets the successor and all that has happened. Calls have been settled. */
void survive_reset(allfold_comm *comm);

/* Settles, resets and ends the worker. Other threads may still abort until survive_free. */
void survive_close(allfold_comm *comm);
void survive_free(allfold_comm *comm);

/* Aborts the successor. */
void survive_abort(allfold_comm *comm);

/* ---- Calls ---- */

/* Takes the place of dispatch_plainly. */
allfold_status survive_dispatch(allfold_comm *comm, const allfold_call *call, task *work);

/* Waits until the worker has raised the flag of a call. */
void survive_await(survival *self, const atomic_bool *ended);

/* Runs to their end the calls that a group has held back, of a list of communicators. */
void survive_release(survival *first);

/* What allfold_comm_sync returns, where the default mode would return `status`. */
allfold_status survive_vouch(survival *self, allfold_status status);

/* ---- For allfold_comm_heal ---- */

/* job_vote, for a communicator whose calls may have voted already. The body has then ruled. */
allfold_status survive_elect(survival *self, vote mine, ruling *out);

/* The rest serve the default mode too. This is where calls run: `comm`, or a successor of it. */
allfold_comm *survive_body(allfold_comm *comm);

/* job_survivors of the body, in the program's numbers. */
int survive_list(allfold_comm *comm, int *ranks);

/* How many calls have completed, of which the first job of `comm` has seen `recorded`. */
uint64_t survive_count(const allfold_comm *comm, uint64_t recorded);

#endif
