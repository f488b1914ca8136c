/* The optimiser: measures links and algorithms, and changes the executor's choices to suit.
 *
 * Its work is a row of tasks that the executor runs ahead of a program's call, under that call's
 * number. All engines see the same calls in the same order, however each rank made them, so they
 * agree on the place without talking; and no thread waits that would not have waited for the call.
 */
#ifndef ALLFOLD_EXEC_OPTIMISER_OPTIMISER_H
#define ALLFOLD_EXEC_OPTIMISER_OPTIMISER_H

#include "exec/executor.h"

/* It minds no call with a smaller count in its signature, unless it has been asked. */
enum { OPTIMISER_LEAST_COUNT = 4096 };

typedef struct optimiser optimiser;

/* For ranks on several hosts, which agree on the slow links of their fabric's notes. */
allfold_status optimiser_create(executor *runner, const job *membership, optimiser **made);

/* Once no link uses its buffers. NULL is ignored. */
void optimiser_destroy(optimiser *self);

/* Has a survey precede the next task. */
void optimiser_ask(optimiser *self, bool has_service);

/* Stands in for executor_start. `work` has the signature of a call on host memory. */
allfold_status optimiser_start(optimiser *self, const task *work);

/* Follows each RUN_DONE of the executor, and gives RUN_MOVED if it has started another task. */
run_state optimiser_go_on(optimiser *self);

/* Of the latest survey. */
void optimiser_report(const optimiser *self, allfold_optimise_report *report);

/* An all-reduce that leaves the largest of each word, under the number of `call`. */
task optimiser_exchange(const task *call, uint64_t *words, size_t count);

/* The plan of CALL_OPTIMISE: two ranks swap their inputs. The root is the sum of the two, modulo
 * the size, since both must sign alike. */
allfold_status optimiser_plan_swap(allfold_plan *plan);

#endif
