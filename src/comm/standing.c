/* The calls that ask how a communicator stands, wait until that is known, or fail it. */
#include "comm/comm.h"
#include "comm/group.h"
#include "comm/survive.h"
#include "control/status/record.h"
#include "exec/gpu/site/site.h"

allfold_status comm_refuse(const allfold_comm *comm) {
    return error_set(ALLFOLD_ERR_ARGUMENT, "%s",
                     comm ? "the communicator belongs to the parent of this forked process"
                          : "the communicator is NULL");
}

int allfold_comm_rank(const allfold_comm *comm) {
    return comm ? comm->rank : -1;
}

int allfold_comm_size(const allfold_comm *comm) {
    return comm ? comm->size : -1;
}

const char *allfold_comm_gpu_transport(const allfold_comm *comm, int peer) {
    if (comm_check(comm) != ALLFOLD_OK || peer < 0 || peer >= comm->size)
        return NULL;
    return site_transport(comm->gpu, peer);
}

/* Keeps a heal from taking the watch away. A thread that has seen this one abort may destroy the
 * communicator at once, hence the reference. */
static watch *hold_watch(allfold_comm *comm) {
    comm->references++;
    pthread_rwlock_rdlock(&comm->guard);
    return comm->watch;
}

static allfold_status let_go(allfold_comm *comm, allfold_status status) {
    pthread_rwlock_unlock(&comm->guard);
    comm_release(comm);
    return status;
}

void allfold_comm_abort(allfold_comm *comm) {
    if (comm_check(comm) != ALLFOLD_OK)
        return;
    watch *calls = hold_watch(comm);
    allfold_status status =
        watch_fail(calls, error_set(ALLFOLD_ERR_ABORTED, "allfold_comm_abort was called"));
    comm->aborted = true;
    survive_abort(comm);
    let_go(comm, status);
}

void comm_forget_abort(allfold_comm *comm) {
    pthread_rwlock_wrlock(&comm->guard);
    comm->aborted = false;
    pthread_rwlock_unlock(&comm->guard);
}

allfold_status allfold_comm_status(allfold_comm *comm) {
    TRY(comm_check(comm));
    return let_go(comm, watch_status(hold_watch(comm)));
}

allfold_status allfold_comm_write_trace(allfold_comm *comm, const char *file) {
    TRY(comm_check(comm));
    return let_go(comm, record_write(hold_watch(comm), file));
}

allfold_status allfold_comm_sync(allfold_comm *comm) {
    TRY(comm_check(comm));
    group_hand_over();
    survive_settle(comm);
    allfold_status status = gpu_sync(comm->gpu);
    /* After a failure too: the program may free its buffers next. */
    engine_wait(comm->engine, NULL);
    if (watch_failed(comm->watch))
        status = watch_status(comm->watch);
    return comm->survival ? survive_vouch(comm->survival, status) : status;
}
