/* The collective calls: checks their arguments, numbers them, and hands them to an executor. */
#include <math.h>

#include "comm/aggregation.h"
#include "comm/buffers.h"
#include "comm/dispatch.h"
#include "comm/options.h"
#include "cuda/pointer.h"

static const allfold_call plain_call = ALLFOLD_CALL_INIT;

static void add_to_digest(task *work, uint64_t value) {
    work->signature.digest = (uint32_t)hash_mix(hash_mix(work->signature.digest) ^ value);
}

static allfold_status read_scale(const collective_row *row, double scale, task *work) {
    if (!row->reduces || work->signature.collective == ALLFOLD_BARRIER)
        return error_set(ALLFOLD_ERR_ARGUMENT, "only a call that reduces takes a scale");
    if (isnan(scale))
        return error_set(ALLFOLD_ERR_ARGUMENT, "the scale is not a number");
    uint64_t bits = 0;
    memcpy(&bits, &scale, sizeof bits);
    add_to_digest(work, bits);
    work->scaled = true;
    work->scale = scale;
    return ALLFOLD_OK;
}

static allfold_status read_user_op(const reducer *found, task *work) {
    add_to_digest(work, found->digest);
    if (work->count % found->group != 0)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "the operation takes groups of %zu elements, and the count is %zu",
                         found->group, work->count);
    return ALLFOLD_OK;
}

static allfold_status read_wish(allfold_comm *comm, const char *typed, const reducer *found,
                                task *work) {
    call_shape wanted = task_shape(work, found, comm->choices->reproducible);
    uint32_t digest = 0;
    TRY(select_vet(comm->choices, typed && *typed ? typed : NULL, &wanted, &digest));
    work->named = wanted.named;
    work->signature.algorithm =
        wanted.named.algorithm < ALGORITHM_COUNT ? wanted.named.algorithm : SIGNATURE_USERS;
    if (digest != 0)
        add_to_digest(work, digest);
    return ALLFOLD_OK;
}

/* A call without data has no pointers to ask. A barrier needs the GPU only to wait for a stream. */
static inline allfold_status find_memory(const allfold_comm *comm, const allfold_call *call,
                                         task *work) {
    allfold_memory kind = call->memory ? call->memory : comm->memory;
    bool has_data = work->send || work->recv;
    if (call->on_stream && kind == ALLFOLD_HOST && has_data)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         "a call on a stream takes CUDA memory; for host memory use a request");
    if (call->on_stream)
        kind = ALLFOLD_CUDA;
    else if (!has_data && (kind != ALLFOLD_CUDA || work->signature.collective == ALLFOLD_BARRIER))
        kind = ALLFOLD_HOST;
    else if (kind == ALLFOLD_MEMORY_AUTO)
        TRY(pointer_kind(work->send ? work->send : work->recv, work->recv ? work->recv : work->send,
                         &kind));
    work->on_gpu = kind != ALLFOLD_HOST;
    return ALLFOLD_OK;
}

ALWAYS_INLINE allfold_status check(allfold_comm *comm, allfold_collective collective, int root,
                                   const allfold_call *call, task *work) {
    const collective_row *row = &collective_rows[collective];
    reducer found;
    if (call != &plain_call) {
        TRY(options_read(call, &work->timeout));
        if (UNLIKELY(call->scale))
            TRY(read_scale(row, *call->scale, work));
    }
    if (UNLIKELY(root < 0 || root >= comm->size))
        return error_set(ALLFOLD_ERR_ARGUMENT, "the root is %d, and there are %d ranks", root,
                         comm->size);
    TRY(task_find_reducer(work, row, &found));
    if ((collective == ALLFOLD_SCAN || collective == ALLFOLD_EXSCAN) && work->op == ALLFOLD_AVG)
        return error_set(ALLFOLD_ERR_ARGUMENT, "avg is not defined for a scan; use sum");
    if (UNLIKELY(found.user))
        TRY(read_user_op(&found, work));
    TRY(buffers_check(comm, row, work, &found));
    if (UNLIKELY(call->algorithm || comm->choices->steered))
        TRY(read_wish(comm, call->algorithm, &found, work));
    TRY(find_memory(comm, call, work));
    if (work->on_gpu) {
        TRY(gpu_check(comm->gpu, work, options_stream(call), !call->on_stream || call->request));
        if (comm->survival && gpu_checked(comm->gpu)->stream.capture)
            return error_set(ALLFOLD_ERR_UNSUPPORTED,
                             "a collective cannot be captured in a CUDA graph with "
                             "ALLFOLD_ON_FAILURE=survive; give it a communicator without that");
        work->signature.memory = (uint8_t)gpu_sign_memory(comm->gpu, collective);
    }
    tally_call(&comm->tally, collective, buffers_measure(comm, row, work) * found.element_bytes);
    return ALLFOLD_OK;
}

/* The call keeps its number, so that ranks which did not refuse it learn of the difference. */
static allfold_status refuse(allfold_comm *comm, task *work, allfold_status status) {
    work->signature.refused = true;
    watch_record(comm->history, &work->signature);
    return group_note(
        error_set(status, "%s #%u on rank %d: %s", collective_name(work->signature.collective),
                  watch_call_number(work->signature.sequence), comm->rank, allfold_last_error()));
}

ALWAYS_INLINE allfold_status issue(allfold_comm *comm, allfold_collective collective, int root,
                                   const allfold_call *call, task *work) {
    allfold_status status = comm_check(comm);
    if (UNLIKELY(status != ALLFOLD_OK))
        return group_note(status);
    call = call ? call : &plain_call;
    work->timeout = comm->timeout;
    /* Early: fields that were stored just before they are read as whole words stall the processor.
     */
    work->signature =
        (signature){.count = collective_rows[collective].counts == COUNTS_EQUAL ? work->count : 0,
                    .sequence = watch_next_sequence(comm->history),
                    .root = (uint16_t)root,
                    .collective = collective,
                    .memory = ALLFOLD_HOST,
                    .dtype = (uint8_t)work->dtype,
                    .op = (uint8_t)MIN((unsigned)work->op, SIGNATURE_USERS)};
    status = check(comm, collective, root, call, work);
    if (UNLIKELY(status != ALLFOLD_OK))
        return refuse(comm, work, status);
    if (UNLIKELY(comm->aggregator))
        aggregation_offer(comm, work, work->on_gpu && gpu_checked(comm->gpu)->stream.capture);
    return dispatch_collective(comm, call, work);
}

/* Field by field: an initialiser would clear the task with a string instruction, which is slow. */
ALWAYS_INLINE void describe(task *work, const void *send, void *recv, size_t count,
                            allfold_dtype dtype, allfold_op op) {
    work->send = send;
    work->recv = recv;
    work->count = count;
    work->dtype = dtype;
    work->op = op;
    work->named = (recipe){0};
    work->scaled = work->on_gpu = false;
    work->scale = 1;
    work->tables[0] = work->tables[1] = (block_table){NULL, NULL};
}

allfold_status allfold_allreduce(allfold_comm *comm, const void *send, void *recv, size_t count,
                                 allfold_dtype dtype, allfold_op op, const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, op);
    return issue(comm, ALLFOLD_ALLREDUCE, 0, call, &work);
}

allfold_status allfold_barrier(allfold_comm *comm, const allfold_call *call) {
    task work;
    describe(&work, NULL, NULL, 0, ALLFOLD_U8, ALLFOLD_SUM);
    return issue(comm, ALLFOLD_BARRIER, 0, call, &work);
}

allfold_status allfold_broadcast(allfold_comm *comm, const void *send, void *recv, size_t count,
                                 allfold_dtype dtype, int root, const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, ALLFOLD_SUM);
    return issue(comm, ALLFOLD_BROADCAST, root, call, &work);
}

allfold_status allfold_reduce(allfold_comm *comm, const void *send, void *recv, size_t count,
                              allfold_dtype dtype, allfold_op op, int root,
                              const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, op);
    return issue(comm, ALLFOLD_REDUCE, root, call, &work);
}

allfold_status allfold_scan(allfold_comm *comm, const void *send, void *recv, size_t count,
                            allfold_dtype dtype, allfold_op op, const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, op);
    return issue(comm, ALLFOLD_SCAN, 0, call, &work);
}

allfold_status allfold_exscan(allfold_comm *comm, const void *send, void *recv, size_t count,
                              allfold_dtype dtype, allfold_op op, const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, op);
    return issue(comm, ALLFOLD_EXSCAN, 0, call, &work);
}

allfold_status allfold_allgather(allfold_comm *comm, const void *send, void *recv, size_t count,
                                 allfold_dtype dtype, const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, ALLFOLD_SUM);
    return issue(comm, ALLFOLD_ALLGATHER, 0, call, &work);
}

allfold_status allfold_reduce_scatter(allfold_comm *comm, const void *send, void *recv,
                                      size_t count, allfold_dtype dtype, allfold_op op,
                                      const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, op);
    return issue(comm, ALLFOLD_REDUCE_SCATTER, 0, call, &work);
}

allfold_status allfold_alltoall(allfold_comm *comm, const void *send, void *recv, size_t count,
                                allfold_dtype dtype, const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, ALLFOLD_SUM);
    return issue(comm, ALLFOLD_ALLTOALL, 0, call, &work);
}

allfold_status allfold_gather(allfold_comm *comm, const void *send, void *recv, size_t count,
                              allfold_dtype dtype, int root, const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, ALLFOLD_SUM);
    return issue(comm, ALLFOLD_GATHER, root, call, &work);
}

allfold_status allfold_scatter(allfold_comm *comm, const void *send, void *recv, size_t count,
                               allfold_dtype dtype, int root, const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, ALLFOLD_SUM);
    return issue(comm, ALLFOLD_SCATTER, root, call, &work);
}

allfold_status allfold_allgatherv(allfold_comm *comm, const void *send, void *recv,
                                  const size_t *counts, const size_t *offsets, allfold_dtype dtype,
                                  const allfold_call *call) {
    task work;
    describe(&work, send, recv, 0, dtype, ALLFOLD_SUM);
    work.tables[ALLFOLD_BUFFER_OUTPUT] = (block_table){counts, offsets};
    return issue(comm, ALLFOLD_ALLGATHERV, 0, call, &work);
}

allfold_status allfold_reduce_scatterv(allfold_comm *comm, const void *send, void *recv,
                                       const size_t *counts, const size_t *offsets,
                                       allfold_dtype dtype, allfold_op op,
                                       const allfold_call *call) {
    task work;
    describe(&work, send, recv, 0, dtype, op);
    work.tables[ALLFOLD_BUFFER_INPUT] = (block_table){counts, offsets};
    return issue(comm, ALLFOLD_REDUCE_SCATTERV, 0, call, &work);
}

allfold_status allfold_gatherv(allfold_comm *comm, const void *send, size_t count, void *recv,
                               const size_t *counts, const size_t *offsets, allfold_dtype dtype,
                               int root, const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, ALLFOLD_SUM);
    work.tables[ALLFOLD_BUFFER_OUTPUT] = (block_table){counts, offsets};
    return issue(comm, ALLFOLD_GATHERV, root, call, &work);
}

allfold_status allfold_scatterv(allfold_comm *comm, const void *send, const size_t *counts,
                                const size_t *offsets, void *recv, size_t count,
                                allfold_dtype dtype, int root, const allfold_call *call) {
    task work;
    describe(&work, send, recv, count, dtype, ALLFOLD_SUM);
    work.tables[ALLFOLD_BUFFER_INPUT] = (block_table){counts, offsets};
    return issue(comm, ALLFOLD_SCATTERV, root, call, &work);
}

allfold_status allfold_alltoallv(allfold_comm *comm, const void *send, const size_t *send_counts,
                                 const size_t *send_offsets, void *recv, const size_t *recv_counts,
                                 const size_t *recv_offsets, allfold_dtype dtype,
                                 const allfold_call *call) {
    task work;
    describe(&work, send, recv, 0, dtype, ALLFOLD_SUM);
    work.tables[ALLFOLD_BUFFER_INPUT] = (block_table){send_counts, send_offsets};
    work.tables[ALLFOLD_BUFFER_OUTPUT] = (block_table){recv_counts, recv_offsets};
    return issue(comm, ALLFOLD_ALLTOALLV, 0, call, &work);
}
