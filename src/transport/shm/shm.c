/* The segments of the ranks that share memory, and the links in them. */
#include "transport/shm/shm.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/status.h"

/* The largest page size: parts of a segment are mapped one by one. */
#define PART_UNIT (64 * KIB)

static size_t common_bytes(const shm *self) {
    return round_up(sizeof(shm_common) + (size_t)self->count * sizeof(shm_desk), PART_UNIT);
}

static size_t box_stride(const shm *self) {
    return round_up(box_bytes(self->count), PART_UNIT);
}

/* The broadcast boxes come first, then each reader's own. */
static size_t box_offset(const shm *self, int reader, int id) {
    int broadcasts = SHM_LINK_IDS - self->first_broadcast;
    int position = id >= self->first_broadcast ? id - self->first_broadcast
                                               : broadcasts + reader * self->first_broadcast + id;
    return common_bytes(self) + (size_t)position * box_stride(self);
}

static size_t segment_bytes(const shm *self) {
    return box_offset(self, self->count, 0);
}

static allfold_status find_group(shm *self, const member *members, int rank, int size) {
    self->ranks = calloc((size_t)size, sizeof *self->ranks);
    self->indexes = calloc((size_t)size, sizeof *self->indexes);
    if (!self->ranks || !self->indexes)
        return error_no_memory();
    int count = 1;
    for (int other = 0; other < size; other++)
        count += other != rank && member_shares_memory(&members[rank], &members[other]);
    self->peers = calloc((size_t)count, sizeof *self->peers);
    if (!self->peers)
        return error_no_memory();
    for (int other = 0; other < size; other++) {
        self->indexes[other] = -1;
        if (other != rank && !member_shares_memory(&members[rank], &members[other]))
            continue;
        self->peers[self->count].segment.fd = hub_hold_heap(self->hub, self->origins[other]);
        self->indexes[other] = self->count;
        self->ranks[self->count++] = other;
    }
    self->index = self->indexes[rank];
    return ALLFOLD_OK;
}

static allfold_status map_part(const shm *self, int owner, size_t offset, size_t bytes,
                               void **base) {
    const job_share *segment = &self->peers[owner].segment;
    TRY(heap_map(segment->fd, segment->offset + offset, bytes, base));
    /* A core dump would fill in the holes. */
    madvise(*base, bytes, MADV_DONTDUMP);
    return ALLFOLD_OK;
}

allfold_status shm_open_group(shm *self, hub *shared, job *membership, int rank, int size,
                              int first_broadcast) {
    *self = (shm){
        .first_broadcast = first_broadcast, .hub = shared, .origins = job_origins(membership)};
    TRY(find_group(self, job_members(membership), rank, size));
    job_share *own = &self->peers[self->index].segment;
    if (self->count > 1)
        TRY(heap_reserve(segment_bytes(self), &own->offset));
    own->fd = self->count > 1 ? heap_descriptor() : -1;
    return ALLFOLD_OK;
}

allfold_status shm_join_group(shm *self) {
    void *common = NULL;
    if (self->count == 1) {
        common = mmap(NULL, common_bytes(self), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                      -1, 0);
        if (common == MAP_FAILED)
            return error_no_memory();
    } else {
        TRY(map_part(self, 0, 0, common_bytes(self), &common));
    }
    self->common = common;
    return ALLFOLD_OK;
}

static void close_link(const shm *self, link_end *end) {
    if (end)
        munmap(end->box.shared, box_stride(self));
    free(end);
}

/* A rank that died has no bell. */
static bool leave_last(const shm *self) {
    shm_desk *desks = self->common->desks;
    desks[self->index].left = true;
    for (int i = 0; i < self->count; i++)
        if (!desks[i].left && belfry_stands(&self->hub->bells, shm_origin(self, i)))
            return false;
    return true;
}

/* Others may still be reading what this rank sent, so the last to leave frees every segment. */
void shm_close_group(shm *self) {
    bool last = self->common && self->count > 1 && leave_last(self);
    if (self->common)
        munmap(self->common, common_bytes(self));
    for (int i = 0; i < self->count; i++) {
        shm_peer *peer = &self->peers[i];
        for (int id = 0; id < SHM_LINK_IDS; id++) {
            close_link(self, peer->to[id]);
            close_link(self, peer->from[id]);
        }
        mapping_clear(&peer->buffers);
        if (last)
            heap_discard(peer->segment.fd, peer->segment.offset, segment_bytes(self));
        hub_release_heap(self->hub, shm_origin(self, i));
    }
    free(self->peers);
    free(self->indexes);
    free(self->ranks);
}

static allfold_status open_link(shm *self, int other, int id, bool outgoing, link_end **opened) {
    int writer = outgoing ? self->index : other, reader = outgoing ? other : self->index;
    void *memory = NULL;
    link_end *end = malloc(sizeof *end);
    allfold_status status =
        end ? map_part(self, writer, box_offset(self, reader, id), box_stride(self), &memory)
            : error_no_memory();
    if (status != ALLFOLD_OK) {
        free(end);
        return status;
    }
    *end = (link_end){.peer = other == self->index ? -1 : self->ranks[other], .ranks = self->ranks};
    if (id >= self->first_broadcast)
        end->box = box_open(memory, self->count, self->index, writer, self->count);
    else
        end->box = box_open(memory, 1, outgoing ? -1 : 0, writer, self->count);
    *opened = end;
    return ALLFOLD_OK;
}

allfold_status shm_link(shm *self, int peer, int id, bool outgoing, link_end **found) {
    int other = self->indexes[peer];
    link_end **known = outgoing ? &self->peers[other].to[id] : &self->peers[other].from[id];
    if (!*known)
        TRY(open_link(self, other, id, outgoing, known));
    *found = *known;
    return ALLFOLD_OK;
}

allfold_status shm_map(shm *self, int peer, uint64_t offset, size_t bytes, char **address) {
    shm_peer *owner = &self->peers[self->indexes[peer]];
    return mapping_find(&owner->buffers, owner->segment.fd, offset, bytes, address);
}
