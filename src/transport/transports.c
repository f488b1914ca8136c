/* A communicator's transports, which hand out links. */
#include "transport/transports.h"

/* A peer that moved just before the flag went up has not rung, so the first sleep is short. */
#define FIRST_SLEEP (100 * MICROSECOND)

static allfold_status prepare(transports *self, job *membership, int rank, int size,
                              bool is_second) {
    *self = (transports){.hub = hub_hold(membership), .rank = rank, .size = size};
    self->bell.tower = &self->hub->bells;
    const member *members = job_members(membership);
    uint64_t name = is_second ? hash_mix(job_name(membership)) : job_name(membership);
    for (int peer = 0; peer < size && !self->tcp; peer++)
        if (peer != rank && !member_shares_memory(&members[rank], &members[peer]))
            TRY(tcp_create(self->hub->trunk, membership, name, size, &self->bell, &self->tcp));
    return shm_open_group(&self->shm, self->hub, membership, rank, size,
                          is_second ? SHM_LINK_IDS : LINK_FIRST_BROADCAST);
}

/* The roll call comes last: once a peer has heard this rank's answer, it may send. */
allfold_status transports_open(transports *self, job *membership, int rank, int size) {
    shm *near = &self->shm;
    TRY(prepare(self, membership, rank, size, false));
    TRY(job_call_roll(membership, ROLL_SEGMENTS, near->peers[near->index].segment.offset));
    for (int i = 0; i < near->count; i++)
        near->peers[i].segment.offset = job_answer(membership, ROLL_SEGMENTS, near->ranks[i]);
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
    if (self->tcp)
        tcp_destroy(self->tcp);
    shm_close_group(&self->shm);
    bell_give_back(&self->bell);
    hub_release(self->hub);
}

allfold_status transports_link(transports *self, int peer, int id, bool outgoing,
                               link_end **found) {
    if (transports_is_near(self, peer))
        return shm_link(&self->shm, peer, id, outgoing, found);
    return tcp_link(self->tcp, peer, id, outgoing, found);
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
    return 1 + (self->tcp ? tcp_prepare_sleep(self->tcp, descriptors + 1, longest) : 0);
}
