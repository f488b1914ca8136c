/* A communicator's transports, which hand out links. */
#include "transport/transports.h"

#include "control/vote/council.h"

/* A peer that moved just before the flag went up has not rung, so the first sleep is short. */
#define FIRST_SLEEP (100 * MICROSECOND)

/* After a failure a call looks so often for a rank's death, which rings no bell. */
#define TROUBLED_SLEEP MILLISECOND

static allfold_status prepare(transports *self, job *membership, int rank, int size,
                              bool is_second) {
    *self = (transports){.hub = hub_hold(membership),
                         .rank = rank,
                         .size = size,
                         .origins = job_origins(membership)};
    self->bell.tower = &self->hub->bells;
    self->aggregator = is_second ? NULL : agg_attach(membership, &self->bell);
    const member *members = job_members(membership);
    uint64_t name = is_second ? hash_mix(job_name(membership)) : job_name(membership);
    for (int peer = 0; peer < size && !self->far; peer++)
        if (peer != rank && !member_shares_memory(&members[rank], &members[peer]))
            TRY(branch_create(self->hub->trunk, membership, name, size, &self->bell, &self->far));
    return shm_open_group(&self->shm, self->hub, membership, rank, size,
                          is_second ? SHM_LINK_IDS : LINK_FIRST_BROADCAST);
}

/* The roll call comes last: once a peer has heard this rank's answer, it may send. Segments
 * start on pages, which leaves room for the mark. */
allfold_status transports_open(transports *self, job *membership, int rank, int size,
                               unsigned *mark) {
    shm *near = &self->shm;
    TRY(prepare(self, membership, rank, size, false));
    allfold_status status =
        job_call_roll(membership, ROLL_SEGMENTS, near->peers[near->index].segment.offset | *mark);
    if (status != ALLFOLD_OK)
        return job_is_successor(membership) ? shm_stay_apart(near) : status;
    for (int peer = 0; peer < size && *mark != 0; peer++)
        if (job_answer(membership, ROLL_SEGMENTS, peer) % TRANSPORTS_MARKS != *mark)
            *mark = 0;
    for (int i = 0; i < near->count; i++)
        near->peers[i].segment.offset = job_answer(membership, ROLL_SEGMENTS, near->ranks[i]) &
                                        ~(uint64_t)(TRANSPORTS_MARKS - 1);
    return shm_join_group(near);
}

allfold_status transports_open_second(transports *self, job *membership, int rank, int size,
                                      uint64_t *word) {
    TRY(prepare(self, membership, rank, size, true));
    *word = self->shm.peers[self->shm.index].segment.offset;
    return ALLFOLD_OK;
}

allfold_status transports_join_second(transports *self, const uint64_t *words) {
    for (int i = 0; i < self->shm.count; i++)
        self->shm.peers[i].segment.offset = words[self->shm.ranks[i]];
    return shm_join_group(&self->shm);
}

void transports_close(transports *self) {
    if (self->aggregator)
        agg_detach(self->aggregator);
    if (self->far)
        branch_destroy(self->far);
    shm_close_group(&self->shm);
    bell_give_back(&self->bell);
    hub_release(self->hub);
}

allfold_status transports_link(transports *self, int peer, int id, bool outgoing,
                               link_end **found) {
    if (peer >= self->size) {
        *found = agg_link(self->aggregator, peer);
        return ALLFOLD_OK;
    }
    if (transports_is_near(self, peer))
        return shm_link(&self->shm, peer, id, outgoing, found);
    return branch_link(self->far, peer, id, outgoing, found);
}

const char *transports_name(const transports *self, int peer) {
    return transports_is_near(self, peer) ? "shm"
                                          : trunk_transport(self->hub->trunk, self->origins[peer]);
}

bool transports_has_windows(const transports *self, int peer) {
    return !transports_is_near(self, peer) &&
           trunk_has_windows(self->hub->trunk, self->origins[peer]);
}

void transports_wake(transports *self) {
    bell_ring(&self->bell);
}

/* A waker clears the flag before it reads the bell's number, so a stale number is a change too. */
int transports_prepare_sleep(transports *self, struct pollfd *descriptors, int64_t *longest) {
    descriptors[0] = (struct pollfd){.fd = bell_take(&self->bell), .events = POLLIN};
    self->shm.common->desks[self->shm.index].bell = self->bell.number;
    if (shm_set_sleeping(&self->shm, true))
        *longest = MIN(*longest, FIRST_SLEEP);
    if (self->shm.common->failed)
        *longest = MIN(*longest, TROUBLED_SLEEP);
    int count = 1 + (self->far ? branch_prepare_sleep(self->far, descriptors + 1, longest) : 0);
    return count + (self->aggregator
                        ? agg_prepare_sleep(self->aggregator, descriptors + count, longest)
                        : 0);
}
