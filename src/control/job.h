/* One rank's place among the ranks of a communicator: meeting them, reaching them, and leaving.
 *
 * A job that was joined and all that are derived from it share one overlay, which has the
 * connections. There a rank goes by its origin: its number in the job that was joined. */
#ifndef ALLFOLD_CONTROL_JOB_H
#define ALLFOLD_CONTROL_JOB_H

#include "base/settings.h"
#include "control/watch/watch.h"
#include "topology/member.h"

typedef struct job job;
typedef struct overlay overlay;

/* Fills in the rank and size that `values` lack from a launcher, as FROM_DEFAULT. With no
 * launcher that is rank 0 of 1. Says what to set if something is missing. */
allfold_status job_locate(settings *values);

/* Meets the other ranks. `values` have been located, and outlive the job. `rules` stands for
 * ALLFOLD_ALGO: settings that mean the same have the same number. A job of one rank opens nothing
 * and needs no thread. */
allfold_status job_join(const settings *values, const allfold_unique_id *id, const member *self,
                        uint64_t rules, job **joined);

/* A job whose rank i is `ranks[i]` of `parent`, which may have failed. It waits for nobody: its
 * ranks meet at the roll call. They pass the same `key`, and never the same one again. If
 * `sponsored`, a failure of `parent` ends the roll call too. */
allfold_status job_derive(job *parent, const int *ranks, int count, uint64_t key, bool sponsored,
                          job **derived);

/* Tells every rank every rank's word. Only a job that was joined has the first. */
typedef enum job_roll { ROLL_PROBES, ROLL_SEGMENTS, ROLL_COUNT } job_roll;

allfold_status job_call_roll(job *self, job_roll roll, uint64_t word);
uint64_t job_answer(const job *self, job_roll roll, int rank);

/* Finds out whether any rank passes host memory to the first call in which some rank passes CUDA
 * memory. `call` is this rank's first such, recorded with ALLFOLD_MEMORY_AUTO, and the caller is
 * the thread that issues calls. All ranks get one answer. The wait is watched as that call's. */
allfold_status job_memory_poll(job *self, const signature *call, int64_t timeout, bool *is_mixed);

/* Says goodbye with the last call that ended, or spreads the failure that stands, and frees the
 * job. Observers have been detached. It does not wait for other ranks to leave. */
void job_leave(job *self);

const member *job_members(const job *self);
watch *job_watch(job *self);
overlay *job_overlay(job *self);
const int *job_origins(const job *self);

/* Takes shared memory from a rank of a job that has just been joined. All ranks do the same. */
void job_forbid_shm(job *self, int rank);

/* Whether the ranks of this rank's machine outnumber their cores. */
bool job_is_crowded(const job *self);

/* Such as "rank 2 (node-b, pid 4711)". */
typedef struct rank_name {
    char chars[160];
} rank_name;

rank_name job_rank_name(const job *self, int rank);

/* When a wait that ends at `timeout` draws its warning. */
int64_t protocol_warning_time(int64_t timeout);

/* Random, the same on every rank, and no secret. */
uint64_t job_name(const job *self);

/* A descriptor of memory, and a place in it. */
typedef struct job_share {
    int fd;
    uint64_t offset;
    int cause; /* an errno, where `fd` is -1 */
} job_share;

/* Swaps `mine` with every rank that `chosen` marks, all of this host, which choose this rank too.
 * It swaps the records of witness.h with all ranks of the host, so every rank calls it.
 * The caller closes the descriptors in `theirs` with descriptor_close, and answers ROLL_PROBES
 * next. It ends in an error that names the rank if one dies or stays away. */
allfold_status job_swap_shares(job *self, const bool *chosen, job_share mine, job_share *theirs);

/* Whether a peer that is awaited has said goodbye. Called again and again, it fails the job if the
 * peer is gone without a goodbye. */
bool job_await(job *self, int peer);

/* The same from a callback of the watch, which runs under the control lock. */
bool job_await_locked(job *self, int peer);

/* Under the control lock too: whether a rank has said goodbye. */
bool job_has_left(const job *self, int rank);

/* ---- For the transports, which know ranks by their origins ---- */

/* That of the job that was joined. */
uint64_t overlay_name(const overlay *self);

/* Where they keep what the jobs of an overlay share. It starts as NULL. */
void **overlay_shared(overlay *self);

/* A pair of ranks has up to so many data connections, each on a path of its own. */
enum { MOST_PATHS = 8 };

/* How many pairs of interfaces join this rank to another: at least 1, and the same at both ends.
 * Path p runs over rail p modulo that. Rail 0 is whichever way reaches the peer; another may never
 * connect, which is no failure. Any thread may ask, under any lock. */
int overlay_count_rails(const overlay *self, int origin);

/* Takes the data connections. All run on the control thread under the control lock, and must not
 * block or call the functions here, unless they say so. */
typedef struct acceptor {
    /* Runs on both ends. `fd` is a proven, non-blocking TCP socket of which no payload has been
     * read, and is now the callee's to close with descriptor_close. A path's generations start at 1
     * and only grow. A detour ends at a third rank's host, which passes the bytes on. */
    void (*connected)(struct acceptor *self, int origin, int path, int fd, uint32_t generation,
                      bool is_detour);
    void (*tick)(struct acceptor *self);
    /* No job has the rank any more, and it has ended, or else stays silent and may come back. What
     * was asked for is no longer sought. Returns false to be told again later. */
    bool (*forget)(struct acceptor *self, int origin, bool has_ended);
} acceptor;

/* Connections that come before there is an acceptor wait for it. NULL ends the callbacks. */
void overlay_accept(overlay *self, acceptor *taker);

/* Asks for a data connection that is newer than `generation`, which is 0 at first. Either end may
 * ask, or both, and again: one connection results. Attempts go on, with pauses, until it is made or
 * the peer is known to be gone. It does not block. */
void overlay_connect(overlay *self, int origin, int path, uint32_t generation);

/* The same from the acceptor's tick, for a path whose connection is still there, or has just been
 * closed for its silence. */
void overlay_renew(overlay *self, int origin, int path, uint32_t generation, bool is_silent);

/* From the acceptor's tick: whether two paths share a rail, because another has failed. */
bool overlay_lacks_a_rail(const overlay *self, int origin);

/* Whether a rank has left all its jobs, has died, or has been silent for too long. */
bool overlay_has_lost(overlay *self, int origin);

#endif
