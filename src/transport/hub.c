/* What the transports of a job and of all its parts share, and which of them joins each pair. */
#include "transport/hub.h"

#include <stdlib.h>

#include "base/text.h"
#include "net/descriptor.h"
#include "transport/networks.h"
#include "transport/shm/probe.h"
#include "transport/stream/branch.h"

static allfold_status check_pair(const member *members, int a, int b) {
    if (a == b || member_shares_memory(&members[a], &members[b]) ||
        networks_join(&members[a], &members[b]))
        return ALLFOLD_OK;
    return error_set(
        ALLFOLD_ERR_UNSUPPORTED,
        "no transport joins rank %d and rank %d: they %s, and ALLFOLD_TRANSPORTS of "
        "rank %d %s",
        a, b, members[a].host == members[b].host ? "cannot both use shm" : "are on different hosts",
        a, networks_explain(&members[a]));
}

/* Every rank checks every pair, so that all come to the same verdict. */
static allfold_status check_pairs(const member *members, int size) {
    uint32_t common = UINT32_MAX;
    for (int a = 0; a < size; a++)
        common &= members[a].transports;
    for (int a = 0; a < size && !(common & ALLOW_FABRICS); a++)
        for (int b = 0; b < size && !(members[a].transports & ALLOW_SOCKETS); b++)
            TRY(check_pair(members, a, b));
    return ALLFOLD_OK;
}

static const char *name_transport(const hub *self, int peer) {
    return self->heaps[peer].fd >= 0 ? "shm" : trunk_transport(self->trunk, peer);
}

static void log_choice(const hub *self, int rank, const logger *log) {
    bool *chosen = calloc((size_t)self->size, sizeof *chosen);
    for (int id = TRANSPORT_COUNT - 1; chosen && id >= 0; id--) {
        const char *name = transport_names[id];
        int count = 0;
        for (int peer = 0; peer < self->size; peer++)
            count += chosen[peer] = peer != rank && !strcmp(name_transport(self, peer), name);
        text ranks = {0};
        if (count == 0)
            continue;
        text_add_ranks(&ranks, chosen, self->size);
        log_write(log, LOG_INFO, "%s to %s", name, ranks.chars);
    }
    free(chosen);
}

static allfold_status set_up(hub *self, job *membership, int rank, const settings *values,
                             const logger *log) {
    if (self->size == 1)
        return ALLFOLD_OK;
    carrier_brief brief = {values, log, job_members(membership), rank, self->size};
    TRY(belfry_open(&self->bells, job_name(membership) | 1, rank));
    TRY(probe_host(self, membership, rank, log));
    TRY(check_pairs(brief.members, self->size));
    for (int peer = 0; peer < self->size && !self->trunk; peer++)
        if (peer != rank && self->heaps[peer].fd < 0)
            TRY(trunk_create(job_overlay(membership), &brief, &self->trunk));
    log_choice(self, rank, log);
    return ALLFOLD_OK;
}

allfold_status hub_open(job *membership, int rank, int size, const settings *values,
                        const logger *log, hub **opened) {
    hub *self = calloc(1, sizeof *self + (size_t)size * sizeof(hub_heap));
    if (!self)
        return error_no_memory();
    self->references = 1;
    self->size = size;
    for (int peer = 0; peer < size; peer++)
        self->heaps[peer].fd = -1;
    allfold_status status = set_up(self, membership, rank, values, log);
    if (status != ALLFOLD_OK) {
        hub_release(self);
        return status;
    }
    *overlay_shared(job_overlay(membership)) = *opened = self;
    return ALLFOLD_OK;
}

hub *hub_hold(job *membership) {
    hub *self = *overlay_shared(job_overlay(membership));
    self->references++;
    return self;
}

void hub_release(hub *self) {
    if (--self->references > 0)
        return;
    if (self->trunk)
        trunk_destroy(self->trunk);
    for (int peer = 0; peer < self->size; peer++)
        descriptor_close(self->heaps[peer].fd);
    belfry_close(&self->bells);
    free(self);
}

int hub_hold_heap(hub *self, int origin) {
    self->heaps[origin].users++;
    return self->heaps[origin].fd;
}

void hub_release_heap(hub *self, int origin) {
    hub_heap *heap = &self->heaps[origin];
    if (--heap->users > 0)
        return;
    descriptor_close(heap->fd);
    heap->fd = -1;
}
