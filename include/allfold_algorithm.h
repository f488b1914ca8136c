/* allfold: the builder with which algorithms are written, and their verifier.
 *
 * An algorithm is a pure function that lists one rank's steps. It knows no transport, memory kind,
 * data type or byte count. The message is cut into chunks, and the executor replays the steps over
 * a slice of every chunk at a time (a tile). Steps of one lane run in order; lanes run side by
 * side. A wrong call to the builder is remembered, and fails the plan when the algorithm returns.
 */
#ifndef ALLFOLD_ALGORITHM_H
#define ALLFOLD_ALGORITHM_H

#include "allfold.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct allfold_plan allfold_plan;
typedef allfold_status (*allfold_algorithm)(allfold_plan *plan);

typedef enum allfold_buffer {
    ALLFOLD_BUFFER_INPUT = 0,
    ALLFOLD_BUFFER_OUTPUT = 1, /* in place, it overlaps the input */
    ALLFOLD_BUFFER_SCRATCH = 2 /* as many chunks as the plan names */
} allfold_buffer;

/* How far a value has come. Where nothing is reduced, a final value is the same as an input. */
typedef enum allfold_form {
    ALLFOLD_FORM_INPUT = 0,   /* one rank's data as it was passed */
    ALLFOLD_FORM_PARTIAL = 1, /* a combination, in the accumulator's type */
    ALLFOLD_FORM_FINAL = 2,   /* the result, divided and rounded */
    ALLFOLD_FORM_SIGNAL = 3   /* on a link: no data, only the news that the step has run */
} allfold_form;

/* ---- What is asked for ---- */

/* A barrier is asked for as an all-reduce, and a call with variable counts as its plain form. */
allfold_collective allfold_plan_collective(const allfold_plan *plan);
int allfold_plan_rank(const allfold_plan *plan);
int allfold_plan_size(const allfold_plan *plan);
int allfold_plan_root(const allfold_plan *plan); /* 0 where there is none */

/* Whether the call needs the canonical order. */
int allfold_plan_is_ordered(const allfold_plan *plan);

/* Whether only a block's two ends know its length, as in gatherv, scatterv and alltoallv. A step
 * then has one chunk, takes it from its input or puts it in its output, and uses no scratch. */
int allfold_plan_is_direct(const allfold_plan *plan);

/* For an algorithm that cannot serve the call: `return allfold_plan_refuse(plan, "it needs ...")`.
 */
allfold_status allfold_plan_refuse(allfold_plan *plan, const char *reason);

/* ---- The machine ---- */

/* Each lies within the next. */
typedef enum allfold_level {
    ALLFOLD_LEVEL_SOCKET = 0,
    ALLFOLD_LEVEL_HOST = 1,
    ALLFOLD_LEVEL_SWITCH = 2
} allfold_level;

/* The lowest rank that shares a socket, host or switch with `rank`. */
int allfold_plan_group(const allfold_plan *plan, allfold_level level, int rank);

/* The best orders in which to pass data round all ranks, best first. There is at least one, and
 * they share as few links as can be. `position` is taken modulo the size. */
int allfold_plan_rings(const allfold_plan *plan);
int allfold_plan_ring_rank(const allfold_plan *plan, int ring, int position);
int allfold_plan_ring_position(const allfold_plan *plan, int ring, int rank);

/* A third rank through which `from` and `to` are better joined than directly, or -1. */
int allfold_plan_via(const allfold_plan *plan, int from, int to);

/* The neighbour of `rank` in a spanning tree of the best links, on the way to rank 0; -1 for that.
 */
int allfold_plan_tree_parent(const allfold_plan *plan, int rank);

/* Whether rank `user` may read and write the input and output of rank `owner` directly. It may do
 * so from its first step, and the owner's plan must not end before it has heard that all is done.
 */
int allfold_plan_is_mapped(const allfold_plan *plan, int owner, int user);

/* ---- Steps ---- */

#define ALLFOLD_PLAN_LANES 8

/* Cuts the message into nearly equal chunks. Every rank must give the same number; the default is
 * one. Call it before the first step.
 *
 * In a call on blocks it cuts each block, and part p of block b is chunk p * size + b. A buffer of
 * one block holds only the chunks of the rank's own. In an all-to-all, a block is named by how far
 * it goes: block d of the input is for rank + d, and block d of the output is from rank - d. In
 * place, output block d is therefore input block size - d. */
void allfold_plan_set_chunks(allfold_plan *plan, int chunks);

/* Appends a step to `lane`, and returns its number. The step runs once for each of `chunks` chunks
 * from `first` on, wrapping round after the last, and makes a value of the form `result`. Its
 * sources are combined as a binary tree, in the order in which they are added: ((0+1)+(2+3))+4. A
 * lone source of the form `result` is copied. The allfold_step_ calls describe the newest step.
 *
 * The chunks of a step travel in one message while they are small, so the steps at the two ends of
 * a link must list the same chunks in the same order. Large ones take a message each, and may fill
 * the link. */
int allfold_plan_step(allfold_plan *plan, int lane, int first, int chunks, allfold_form result);

/* Gives the step more chunks, before it has a source or a destination. */
void allfold_step_add_chunks(allfold_plan *plan, int first, int chunks);

/* Holds the step back until an earlier step of another lane has run on the same tile. */
void allfold_step_after(allfold_plan *plan, int earlier);

/* A source or a destination in a buffer of this rank, or in a mapped one of `rank`. `chunk` goes
 * with the step's first chunk, and keeps its distance from the others. Only in scratch may the two
 * differ. */
void allfold_step_read(allfold_plan *plan, int rank, allfold_buffer buffer, int chunk,
                       allfold_form form);
void allfold_step_write(allfold_plan *plan, int rank, allfold_buffer buffer, int chunk);

/* A link carries messages in order to `lane` of `peer`, and only one lane of this rank may send on
 * it. It holds at least two of them. `form` is the step's result, or a signal. A step that receives
 * a signal waits for the message and ignores whatever data it has. */
void allfold_step_send(allfold_plan *plan, int peer, int lane, allfold_form form);
void allfold_step_receive(allfold_plan *plan, int peer, allfold_form form);

/* The same over a link that every other rank reads, so that ranks of one host share one copy. */
void allfold_step_publish(allfold_plan *plan, int lane, allfold_form form);
void allfold_step_collect(allfold_plan *plan, int peer, allfold_form form);

/* ---- Proof ---- */

/* Runs the plans of all `ranks` ranks against each other: in place and out of place, with buffers
 * mapped and not. OK means that every rank ends with the same complete result and no deadlock, and,
 * up to 1,024 ranks, with no race. Otherwise allfold_last_error() tells the flaw. `canonical`,
 * which may be NULL, tells whether the algorithm combines in the canonical order. */
allfold_status allfold_algorithm_verify(allfold_algorithm algorithm, allfold_collective collective,
                                        int ranks, int *canonical);

/* ---- Adding to the library ---- */

/* Makes `algorithm` selectable by `name` for `collective`, in every communicator of the process.
 * Every rank must register it. It is verified for a communicator before its first use there. */
allfold_status allfold_algorithm_register(const char *name, allfold_algorithm algorithm,
                                          allfold_collective collective);

/* A call for which an algorithm is wanted. All ranks are asked the same. */
typedef struct allfold_question allfold_question;

allfold_collective allfold_question_collective(const allfold_question *question);
size_t allfold_question_bytes(const allfold_question *question); /* of the message, or of a block */
allfold_dtype allfold_question_dtype(const allfold_question *question);
int allfold_question_ranks(const allfold_question *question);
int allfold_question_hosts(const allfold_question *question);

/* Returns an algorithm's name, or NULL to leave the choice to the library. The answer must depend
 * on the question alone, since it is remembered. */
typedef const char *(*allfold_policy)(const allfold_question *question, void *context);

/* The policy chooses for communicators that are created afterwards, wherever neither the call nor
 * ALLFOLD_ALGO names an algorithm. The newest policy is asked first. */
allfold_status allfold_policy_register(const char *name, allfold_policy policy, void *context);

/* A shared object that ALLFOLD_PLUGINS names defines a function of this type, called
 * allfold_plugin_init, which registers its algorithms and policies. */
typedef allfold_status allfold_plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif
