/* Finalizes, revokes, destroys and aborts communicators. */
#include "close.h"

#include "group.h"

static ncclResult_t run_finalize(job *self) {
    ncclComm_t comm = self->comms[0];
    return comm->broken ? failure_raise(comm->broken) : served(allfold.comm_sync(comm->inner));
}

static ncclResult_t finalize(ncclComm_t comm) {
    TRY(comm_check(comm, "ncclCommFinalize"));
    if (comm->is_stopped)
        return FAIL(ncclInvalidUsage,
                    "ncclCommFinalize on rank %d: the communicator has been "
                    "revoked or shrunk with an abort; destroy it",
                    comm->rank);
    return group_add_jobs(job_new(sizeof(job), run_finalize, comm));
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    return group_note(finalize(comm));
}

static ncclResult_t run_drain(job *self) {
    if (self->comms[0]->inner)
        allfold.comm_sync(self->comms[0]->inner);
    return ncclSuccess;
}

/* An abort can end the wait, but must not meet the destruction. */
static ncclResult_t run_destroy(job *self) {
    self->comms[0]->is_closed = true;
    run_drain(self);
    comm_empty(self->comms[0]);
    return ncclSuccess;
}

/* These end soon, or must have ended on return, so they block on every communicator. */
static job *plan(ncclComm_t comm, ncclResult_t (*run)(job *), bool is_impatient) {
    job *self = job_new(sizeof *self, run, comm);
    if (self) {
        self->is_awaited = self->is_ending = true;
        self->is_impatient = is_impatient;
    }
    return self;
}

job *close_plan_stop(ncclComm_t comm) {
    comm->is_stopped = true;
    return plan(comm, run_drain, true);
}

static ncclResult_t revoke_calls(ncclComm_t comm, int flags) {
    TRY(comm_check(comm, "ncclCommRevoke"));
    if (flags != NCCL_REVOKE_DEFAULT)
        return FAIL(ncclInvalidArgument, "ncclCommRevoke: the flags are %d; pass 0", flags);
    return group_add_jobs(close_plan_stop(comm));
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
    return group_note(revoke_calls(comm, flags));
}

/* In a group it closes behind the calls that were noted. */
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    TRY(group_note(comm_check(comm, __func__)));
    return group_note(group_add_jobs(plan(comm, run_destroy, false)));
}

/* It may also end a destroy that another thread waits in. */
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    if (!comm_is_handle(comm))
        return group_note(comm_check(comm, __func__));
    comm->is_closed = true;
    return group_note(group_add_jobs(plan(comm, run_destroy, true)));
}
