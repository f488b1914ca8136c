/* The segments of the ranks that share memory, and the links in them. */
#include "transport/shm/shm.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/status.h"
#include "base/waypoint.h"
#include "control/vote/council.h"
#include "transport/shm/remains.h"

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

static size_t trade_stride(void) {
    return round_up(trade_bytes(), PART_UNIT);
}

/* The trades follow the boxes. `higher` is the other rank's index. */
static size_t trade_offset(const shm *self, int higher) {
    return box_offset(self, self->count, 0) + (size_t)higher * trade_stride();
}

static size_t segment_bytes(const shm *self) {
    return trade_offset(self, self->count);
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
    *self = (shm){.first_broadcast = first_broadcast,
                  .hub = shared,
                  .job = membership,
                  .origins = job_origins(membership)};
    TRY(find_group(self, job_members(membership), rank, size));
    job_share *own = &self->peers[self->index].segment;
    if (self->count > 1)
        TRY(heap_reserve(segment_bytes(self), &own->offset));
    own->fd = self->count > 1 ? heap_descriptor() : -1;
    return ALLFOLD_OK;
}

allfold_status shm_stay_apart(shm *self) {
    void *common =
        mmap(NULL, common_bytes(self), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (common == MAP_FAILED)
        return error_no_memory();
    self->common = common;
    self->is_apart = true;
    return ALLFOLD_OK;
}

allfold_status shm_join_group(shm *self) {
    if (self->count == 1)
        return shm_stay_apart(self);
    void *common = NULL;
    TRY(map_part(self, 0, 0, common_bytes(self), &common));
    self->common = common;
    self->common->desks[self->index].has_joined = true;
    return ALLFOLD_OK;
}

static void close_link(const shm *self, link_end *end) {
    if (end)
        munmap((char *)end->box.shared - end->box.shift, box_stride(self));
    free(end);
}

static bool has_joined(const shm *self) {
    return self->common && !self->is_apart;
}

/* A rank that died has no bell. */
static bool is_present(const shm *self, int index) {
    return !(has_joined(self) && self->common->desks[index].left) &&
           belfry_stands(&self->hub->bells, shm_origin(self, index));
}

/* Marks the ranks that may still read what this one has sent. Those that have healed do not. */
static bool find_lingering(shm *self, bool is_superseded) {
    bool any = false;
    for (int i = 0; i < self->count && (is_superseded || !any); i++)
        any |= self->peers[i].lingers =
            !(is_superseded && job_keeps(self->job, self->ranks[i])) && is_present(self, i);
    return any;
}

static void discard(const shm *self, int owner, size_t first, size_t end) {
    const job_share *segment = &self->peers[owner].segment;
    heap_discard(segment->fd, segment->offset + first, end - first);
}

static unsigned find_unread_trades(const shm *self, int reader) {
    const shm_peer *peer = &self->peers[reader];
    unsigned unread = 0;
    for (int id = 0; peer->lingers && id < SHM_LINK_IDS; id++) {
        link_end *end = (id < self->first_broadcast ? peer : &self->peers[self->index])->to[id];
        if (end && end->box.trade)
            unread |= box_find_unread_trades(&end->box);
    }
    return unread;
}

/* What the peer has written to a slot, or writes when it wakes, is read by nobody. */
static void discard_trade(const shm *self, int higher) {
    const trade *with = &self->peers[higher].trade;
    size_t base = trade_offset(self, higher), first = base;
    for (unsigned unread = find_unread_trades(self, higher); unread; unread &= unread - 1) {
        char *slot = trade_address(with, (uint32_t)__builtin_ctz(unread));
        size_t kept = base + (size_t)(slot - (char *)with->memory);
        discard(self, self->index, first, kept);
        first = kept + TRADE_SLOT_BYTES;
    }
    discard(self, self->index, first, base + trade_stride());
}

/* A rank that wakes reads its messages without looking at any flag, so they have to be true. */
static void discard_what_is_read(const shm *self) {
    for (int reader = 0; reader < self->count; reader++) {
        if (reader > self->index)
            discard_trade(self, reader);
        for (int id = 0; id < SHM_LINK_IDS; id++) {
            link_end *end = self->peers[reader].to[id];
            if (!end)
                continue;
            size_t base = box_offset(self, reader, id);
            if (id < self->first_broadcast && !self->peers[reader].lingers) {
                discard(self, self->index, base, base + box_stride(self));
                continue;
            }
            box_range unread = box_find_unread(&end->box);
            size_t start = base + end->box.shift;
            discard(self, self->index, start + end->box.ring, start + unread.first);
            discard(self, self->index, start + unread.end, base + box_stride(self));
        }
    }
}

/* Returns whether nobody needs the segments any more. Another rank may find that, and free the
 * desks, while this one still reads them. That takes a page again, so it frees them once more. */
static bool leave(shm *self) {
    if (self->count < 2 || self->peers[self->index].segment.fd < 0)
        return false;
    shm_desk *own = has_joined(self) ? &self->common->desks[self->index] : NULL;
    bool is_superseded = job_is_superseded(self->job);
    if (own) {
        own->left = true;
        waypoint("shm.left");
    }
    if (!find_lingering(self, is_superseded) || (own && !own->has_joined))
        return true;
    if (is_superseded) {
        discard_what_is_read(self);
        remains_keep_segment(self, segment_bytes(self));
    }
    return false;
}

/* A rank that has not joined knows only where its own segment is. Each starts with its own, so that
 * those that have healed share the work. */
void shm_close_group(shm *self) {
    bool is_last = leave(self);
    if (self->common)
        munmap(self->common, common_bytes(self));
    for (int i = 0; i < self->count; i++) {
        shm_peer *peer = &self->peers[i];
        for (int id = 0; id < SHM_LINK_IDS; id++) {
            close_link(self, peer->to[id]);
            close_link(self, peer->from[id]);
        }
        if (peer->trade.memory)
            munmap(peer->trade.memory, trade_stride());
        mapping_clear(&peer->buffers);
    }
    for (int turn = 0; turn < self->count; turn++) {
        int i = (self->index + turn) % self->count;
        if (is_last && (has_joined(self) || i == self->index))
            discard(self, i, 0, segment_bytes(self));
        hub_release_heap(self->hub, shm_origin(self, i));
    }
    free(self->peers);
    free(self->indexes);
    free(self->ranks);
}

/* Sets `*found` to NULL for a link that several ranks read. */
static allfold_status find_trade(shm *self, int other, int id, trade **found) {
    *found = NULL;
    if (id >= self->first_broadcast && self->count != 2)
        return ALLFOLD_OK;
    int peer = self->count == 2 ? !self->index : other;
    trade *known = &self->peers[peer].trade;
    if (!known->memory) {
        void *memory = NULL;
        TRY(map_part(self, MIN(self->index, peer), trade_offset(self, MAX(self->index, peer)),
                     trade_stride(), &memory));
        *known = trade_open(memory, self->index, peer);
    }
    *found = known;
    return ALLFOLD_OK;
}

static allfold_status open_link(shm *self, int other, int id, bool outgoing, link_end **opened) {
    int writer = outgoing ? self->index : other, reader = outgoing ? other : self->index;
    void *memory = NULL;
    trade *traded = NULL;
    TRY(find_trade(self, other, id, &traded));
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
    end->box.trade = traded;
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
