/* Calls that need more than their pointers passed on: packing, CUDA memory, or an error. */
#include "call.h"

#include <stdio.h>
#include <stdlib.h>

#include "device.h"

/* This rank cannot make the call, and the others must not wait for it. */
static int give_up(const call *self, const char *reason) {
    char sentence[256];
    snprintf(sentence, sizeof sentence, "%s on rank %d: %s",
             allfold_collective_name(self->collective), self->on->rank, reason);
    report(REPORT_ERROR, "%s", sentence);
    allfold_comm_abort(self->on->comm);
    return parts_raise(self->on, sentence);
}

static int refuse_lengths(const call *self) {
    char reason[128];
    snprintf(reason, sizeof reason, "its own block has %zu bytes as sent, and %zu as received",
             self->send.length, self->recv.length);
    return give_up(self, reason);
}

/* ---- On the GPU ---- */

static bool is_on_device(const buffer *side) {
    return side->total > 0 && side->layout.is_dense &&
           allfold_memory_of(side->data, NULL) == ALLFOLD_CUDA;
}

/* The context in which allfold can work on both buffers where they lie, or NULL. */
static void *find_context(const call *self) {
    const buffer *sides[] = {&self->send, &self->recv};
    void *context = NULL;
    for (int i = 0; i < 2; i++)
        if (sides[i]->total > 0 &&
            !(is_on_device(sides[i]) && (context = device_find_context(sides[i]->data))))
            return NULL;
    if (!context || self->placement == RECV_MOVES)
        return NULL;
    void *tied = self->on->gpu_context;
    return (tied ? context == tied : allfold_device_count() > 0) ? context : NULL;
}

/* MPI lets each rank choose its kinds of memory anew in each call, and allfold's kernels do not. */
static allfold_status vote(const call *self, bool *runs_on_gpu) {
    enum { SOME_HAVE, SOME_CANNOT, VOTES };
    void *context = find_context(self);
    uint8_t votes[VOTES] = {is_on_device(&self->send) || is_on_device(&self->recv), !context};
    const allfold_waiter *before = allfold_waiter_set(&job_waiter);
    allfold_status status =
        allfold_allreduce(self->on->comm, votes, votes, VOTES, ALLFOLD_U8, ALLFOLD_MAX, NULL);
    allfold_waiter_set(before);
    self->on->has_gpus |= votes[SOME_HAVE];
    *runs_on_gpu = status == ALLFOLD_OK && !votes[SOME_CANNOT];
    if (*runs_on_gpu && !self->on->gpu_context) {
        self->on->gpu_context = context;
        report(REPORT_INFO, "a communicator of %d ranks runs calls on its GPUs", self->on->size);
    }
    return status;
}

/* ---- On the host ---- */

static bool needs_stage(const buffer *side) {
    return side->total > 0 && (!side->layout.is_dense || is_on_device(side));
}

static int run(call *self, const allfold_call *options) {
    return call_run(self, options) == ALLFOLD_OK ? MPI_SUCCESS
                                                 : parts_raise(self->on, allfold_last_error());
}

static int run_staged(call *self, bool stages_send, bool stages_recv) {
    if ((stages_send && !buffer_copy(&self->send, TO_STAGE)) ||
        (stages_recv && self->placement == SEND_IN_RECV && !buffer_copy(&self->recv, TO_STAGE)))
        return give_up(self, "cannot read the input; is its type committed?");
    int code = run(self, NULL);
    if (code == MPI_SUCCESS && (stages_recv || self->placement == RECV_MOVES) &&
        !buffer_copy(&self->recv, FROM_STAGE))
        return give_up(self, "cannot write the output; is its type committed?");
    return code;
}

static int run_on_host(call *self) {
    bool stages_send = needs_stage(&self->send);
    bool stages_recv = self->placement != RECV_MOVES && needs_stage(&self->recv);
    void *send = stages_send && buffer_stage(&self->send) ? self->send.data : NULL;
    void *recv = stages_recv && buffer_stage(&self->recv) ? self->recv.data : NULL;
    int code = (stages_send && !send) || (stages_recv && !recv)
                   ? give_up(self, "out of host memory for a packed copy")
                   : run_staged(self, stages_send, stages_recv);
    free(recv);
    free(send);
    return code;
}

int call_run_with_care(call self, MPI_Op op) {
    bool runs_on_gpu = false;
    if (!call_describe(&self, op))
        return PASSED;
    if (!call_is_balanced(&self))
        return refuse_lengths(&self);
    if (call_needs_vote(&self) && vote(&self, &runs_on_gpu) != ALLFOLD_OK)
        return parts_raise(self.on, allfold_last_error());
    allfold_call on_gpu = ALLFOLD_CALL_INIT;
    on_gpu.memory = ALLFOLD_CUDA;
    return runs_on_gpu ? run(&self, &on_gpu) : run_on_host(&self);
}
