/* Turns an MPI collective into allfold's. It is inline, so that each entry point keeps only its
 * own case, in registers.
 *
 * Whether a valid call is served depends only on what MPI requires to be the same on all ranks:
 * the communicator, and for a reduction its type and operation. Other calls move bytes, and how a
 * rank holds those is its own affair. */
#ifndef ALLFOLD_MPI_CALL_H
#define ALLFOLD_MPI_CALL_H

#include "buffer.h"
#include "job.h"
#include "parts.h"
#include "report.h"

/* In place of an error code: the call is MPI's to run, or to refuse. */
enum { PASSED = -1 };

typedef enum placement {
    APART,
    SEND_IN_RECV,
    RECV_IN_SEND,
    RECV_MOVES /* it is made in the input's own block, and belongs at the start */
} placement;

typedef struct call {
    part *on;
    allfold_collective collective;
    int root;
    allfold_dtype dtype;
    allfold_op op;
    placement placement;
    buffer send, recv;
} call;

#define AMONG(collective, set) ((set) >> (collective)&1)

enum {
    GATHERS = 1 << ALLFOLD_GATHER | 1 << ALLFOLD_GATHERV,
    SCATTERS = 1 << ALLFOLD_SCATTER | 1 << ALLFOLD_SCATTERV,
    ALLGATHERS = 1 << ALLFOLD_ALLGATHER | 1 << ALLFOLD_ALLGATHERV,
    ALLTOALLS = 1 << ALLFOLD_ALLTOALL | 1 << ALLFOLD_ALLTOALLV,
    REDUCE_SCATTERS = 1 << ALLFOLD_REDUCE_SCATTER | 1 << ALLFOLD_REDUCE_SCATTERV,
    REDUCING = REDUCE_SCATTERS | 1 << ALLFOLD_ALLREDUCE | 1 << ALLFOLD_REDUCE | 1 << ALLFOLD_SCAN |
               1 << ALLFOLD_EXSCAN,
    SENDING_BLOCKS = SCATTERS | ALLTOALLS | REDUCE_SCATTERS,
    RECEIVING_BLOCKS = GATHERS | ALLGATHERS | ALLTOALLS,
    ONLY_ROOT_SENDS = SCATTERS | 1 << ALLFOLD_BROADCAST,
    ONLY_ROOT_RECEIVES = GATHERS | 1 << ALLFOLD_REDUCE,
    COUNTING_PRIVATELY = 1 << ALLFOLD_GATHERV | 1 << ALLFOLD_SCATTERV | 1 << ALLFOLD_ALLTOALLV,
    VARYING = COUNTING_PRIVATELY | 1 << ALLFOLD_ALLGATHERV | 1 << ALLFOLD_REDUCE_SCATTERV
};

/* For a call that is served but not plain, and not yet described. Returns an error code. */
HIDDEN int call_run_with_care(call self, MPI_Op op);

/* ---- Describing ---- */

ALWAYS_INLINE call call_make(part *on, allfold_collective collective, buffer send, buffer recv,
                             int root) {
    return (call){on, collective, root, ALLFOLD_U8, ALLFOLD_SUM, APART, send, recv};
}

/* Says which buffers this rank has. Arguments of the others may be anything, and are not read. */
ALWAYS_INLINE bool call_assign(call *self) {
    allfold_collective collective = self->collective;
    buffer *send = &self->send, *recv = &self->recv;
    bool is_root = self->on->rank == self->root;
    if (is_root || !AMONG(collective, ONLY_ROOT_SENDS))
        send->blocks = AMONG(collective, SENDING_BLOCKS) ? self->on->size : 1;
    if (is_root || !AMONG(collective, ONLY_ROOT_RECEIVES))
        recv->blocks = AMONG(collective, RECEIVING_BLOCKS) ? self->on->size : 1;
    if (AMONG(collective, ONLY_ROOT_SENDS)) {
        if (is_root && (collective == ALLFOLD_BROADCAST || recv->address == MPI_IN_PLACE))
            self->placement = RECV_IN_SEND;
    } else if (collective == ALLFOLD_EXSCAN && self->on->rank == 0) {
        self->placement = RECV_IN_SEND;
        send->address = send->address == MPI_IN_PLACE ? recv->address : send->address;
    } else if (send->address == MPI_IN_PLACE && AMONG(collective, REDUCE_SCATTERS)) {
        self->placement = RECV_MOVES;
        send->address = recv->address;
    } else if (send->address == MPI_IN_PLACE && recv->blocks > 0) {
        self->placement = SEND_IN_RECV;
        send->blocks = 0;
    }
    if (self->placement == RECV_IN_SEND)
        recv->blocks = 0;
    return (unsigned)self->root < (unsigned)self->on->size;
}

ALWAYS_INLINE bool call_measure(const call *self, buffer *side, bool varies, size_t *tables) {
    if (side->blocks == 0)
        return true;
    const known_type *known = types_find(side->type);
    bool is_valid = true;
    side->layout = LIKELY(known->is_taken) ? known->layout : buffer_inspect(side->type, &is_valid);
    side->units = AMONG(self->collective, REDUCING) ? known->units : side->layout.size;
    side->unit_bytes = AMONG(self->collective, REDUCING) ? known->unit_bytes : 1;
    if (side->address == MPI_IN_PLACE)
        return false;
    if (varies) {
        /* A copy, or the compiler keeps the whole call in memory, in every entry point. */
        buffer listed = *side;
        listed.lengths = tables;
        listed.offsets = tables + side->blocks;
        if (!listed.counts || !buffer_list_blocks(&listed))
            return false;
        *side = listed;
        side->length = side->lengths[self->on->rank];
        return is_valid || side->total == 0;
    }
    side->data = side->address;
    side->length = side->count * side->units;
    side->total = side->length * side->blocks;
    return side->count == 0 || (side->count > 0 && is_valid);
}

/* False for a call that is left to MPI. */
ALWAYS_INLINE bool call_describe(call *self, MPI_Op op) {
    allfold_collective collective = self->collective;
    if (collective == ALLFOLD_BARRIER)
        return true;
    if (AMONG(collective, REDUCING)) {
        const known_type *known = types_find(self->send.type);
        int found = types_find_operation(known, op);
        if (found == NO_OPERATION)
            return false;
        self->op = found;
        self->dtype = known->dtype;
    }
    if (!call_assign(self) ||
        !call_measure(self, &self->send, AMONG(collective, VARYING & SENDING_BLOCKS),
                      self->on->tables))
        return false;
    if (collective == ALLFOLD_REDUCE_SCATTERV)
        self->recv.count = buffer_count(&self->send, self->on->rank);
    return call_measure(self, &self->recv, AMONG(collective, VARYING & RECEIVING_BLOCKS),
                        self->on->tables + 2 * (size_t)self->on->size);
}

ALWAYS_INLINE bool call_is_balanced(const call *self) {
    return self->collective == ALLFOLD_ALLTOALLV || self->send.blocks == 0 ||
           self->recv.blocks == 0 || self->send.length == self->recv.length;
}

/* Whether the ranks ask each other if all hold CUDA memory. It is the same on all, and true only
 * where the question costs little beside the call. */
ALWAYS_INLINE bool call_needs_vote(const call *self) {
    enum { FIRST_VOTE = 1 << 20, LATER_VOTES = 1 << 15 };
    allfold_collective collective = self->collective;
    if (AMONG(collective, COUNTING_PRIVATELY))
        return self->on->has_gpus;
    bool by_recv = self->send.blocks == 0 || AMONG(collective, ALLGATHERS);
    size_t bytes = by_recv ? self->recv.length * self->recv.unit_bytes
                           : self->send.length * self->send.unit_bytes;
    if (AMONG(collective, VARYING))
        bytes = by_recv ? self->recv.total : self->send.total * self->send.unit_bytes;
    return bytes >= (self->on->has_gpus ? LATER_VOTES : FIRST_VOTE);
}

ALWAYS_INLINE bool call_is_plain(const call *self) {
    const buffer *in = &self->send, *out = &self->recv;
    if (self->placement == RECV_MOVES || call_needs_vote(self) || !call_is_balanced(self) ||
        (in->total > 0 && !in->layout.is_dense) || (out->total > 0 && !out->layout.is_dense))
        return false;
    return (in->total | out->total) == 0 ||
           allfold_memory_of(in->total ? in->data : NULL, out->total ? out->data : NULL) ==
               ALLFOLD_HOST;
}

/* ---- Running ---- */

/* Makes `inner` this rank's block of `outer`, or all of it. */
ALWAYS_INLINE void call_nest(const call *self, buffer *inner, const buffer *outer) {
    size_t offset = 0, rank = self->on->rank;
    if (AMONG(self->collective, SENDING_BLOCKS ^ RECEIVING_BLOCKS))
        offset = outer->offsets ? outer->offsets[rank] : rank * outer->length;
    inner->data = outer->data + offset * outer->unit_bytes;
    inner->length = outer->length;
    inner->lengths = outer->lengths;
    inner->offsets = outer->offsets;
}

ALWAYS_INLINE allfold_status call_issue(const call *self, const allfold_call *options) {
    allfold_comm *comm = self->on->comm;
    const buffer *in = &self->send, *out = &self->recv;
    const void *send = in->data;
    void *recv = out->data;
    size_t count = in->blocks > 0 ? in->length : out->length;
    allfold_dtype dtype = self->dtype;
    allfold_op op = self->op;
    int root = self->root;
    switch (self->collective) {
    case ALLFOLD_BARRIER:
        return allfold_barrier(comm, options);
    case ALLFOLD_ALLREDUCE:
        return allfold_allreduce(comm, send, recv, count, dtype, op, options);
    case ALLFOLD_BROADCAST:
        return allfold_broadcast(comm, send, recv, count, dtype, root, options);
    case ALLFOLD_REDUCE:
        return allfold_reduce(comm, send, recv, count, dtype, op, root, options);
    case ALLFOLD_ALLGATHER:
        return allfold_allgather(comm, send, recv, count, dtype, options);
    case ALLFOLD_REDUCE_SCATTER:
        return allfold_reduce_scatter(comm, send, recv, count, dtype, op, options);
    case ALLFOLD_ALLTOALL:
        return allfold_alltoall(comm, send, recv, count, dtype, options);
    case ALLFOLD_GATHER:
        return allfold_gather(comm, send, recv, count, dtype, root, options);
    case ALLFOLD_SCATTER:
        return allfold_scatter(comm, send, recv, count, dtype, root, options);
    case ALLFOLD_SCAN:
        return allfold_scan(comm, send, recv, count, dtype, op, options);
    case ALLFOLD_EXSCAN:
        return allfold_exscan(comm, send, recv, count, dtype, op, options);
    case ALLFOLD_ALLGATHERV:
        return allfold_allgatherv(comm, send, recv, out->lengths, out->offsets, dtype, options);
    case ALLFOLD_REDUCE_SCATTERV:
        return allfold_reduce_scatterv(comm, send, recv, in->lengths, in->offsets, dtype, op,
                                       options);
    case ALLFOLD_GATHERV:
        return allfold_gatherv(comm, send, count, recv, out->lengths, out->offsets, dtype, root,
                               options);
    case ALLFOLD_SCATTERV:
        return allfold_scatterv(comm, send, in->lengths, in->offsets, recv, count, dtype, root,
                                options);
    default:
        return allfold_alltoallv(comm, send, in->lengths, in->offsets, recv, out->lengths,
                                 out->offsets, dtype, options);
    }
}

ALWAYS_INLINE allfold_status call_run(call *self, const allfold_call *options) {
    if (self->placement == SEND_IN_RECV)
        call_nest(self, &self->send, &self->recv);
    else if (self->placement != APART)
        call_nest(self, &self->recv, &self->send);
    const allfold_waiter *before = allfold_waiter_set(&job_waiter);
    allfold_status status = call_issue(self, options);
    allfold_waiter_set(before);
    return status;
}

/* Returns an error code, or PASSED. */
ALWAYS_INLINE int call_serve(allfold_collective collective, buffer send, buffer recv, MPI_Op op,
                             int root, MPI_Comm comm) {
    part *on = parts_find(comm);
    call self = call_make(on, collective, send, recv, root);
    if (UNLIKELY(!on || !call_describe(&self, op))) {
        report_count_passed(collective);
        return PASSED;
    }
    on->served[collective]++;
    /* Made anew, since handing out `self` would put it in memory for every call. */
    if (UNLIKELY(!call_is_plain(&self)))
        return call_run_with_care(call_make(on, collective, send, recv, root), op);
    return LIKELY(call_run(&self, NULL) == ALLFOLD_OK) ? MPI_SUCCESS
                                                       : parts_raise(on, allfold_last_error());
}

#endif
