/* Makes a rank's inboxes, staging and wharf, and maps those of its neighbours. */
#include "exec/gpu/site/estate.h"

#include <sched.h>

_Static_assert(sizeof(inbox) <= INBOX_HEAD_BYTES, "the slots follow the head");
_Static_assert(sizeof(seat) % 4096 != 0, "a seat's last page has room for the count of guests");

#define YIELD_TIME (2 * MILLISECOND)

enum { WHARF_BYTES = WHARF_HEAD_BYTES + WHARF_SLOT_BYTES };

static size_t inbox_bytes(const estate *self) {
    return INBOX_HEAD_BYTES + self->site.slot_area_bytes;
}

/* Among the near ranks before `end`. */
static size_t count_crew(const estate *self, int station, int end) {
    size_t count = 0;
    for (int i = 0; i < end; i++)
        count += self->site.near[i].station == station;
    return count;
}

static size_t offered_bytes(const estate *self, int index, bool on_device) {
    const site *at = &self->site;
    if (estate_is_station(self, index))
        return count_crew(self, at->near[index].rank, at->near_count) * inbox_bytes(self);
    return on_device ? STAGING_BYTES : (size_t)PINNED_STAGING_DEPTH * PINNED_STAGING_BYTES;
}

static bool is_guest(const estate *self, int index, bool on_device) {
    return estate_visits(self, index, self->site.index) &&
           estate_meet_on_device(self, index, self->site.index) == on_device;
}

static bool has_guests(const estate *self, bool on_device) {
    for (int i = 0; i < self->site.near_count; i++)
        if (is_guest(self, i, on_device))
            return true;
    return false;
}

static bool has_far_ranks(const estate *self) {
    return self->site.near_count < self->owner->comm.size;
}

/* Streams may share a hardware queue, so this one can stand behind another communicator's wait. */
allfold_status estate_settle(estate *self) {
    for (int64_t start = clock_now();;) {
        cuda_result result = cuda.stream_query(self->owner->own_stream);
        self->is_unsettled = result == CUDA_NOT_READY;
        if (!self->is_unsettled)
            return cuda_check(result, "run a kernel");
        TRY(watch_status(self->owner->comm.watch));
        if (clock_now() - start < YIELD_TIME)
            sched_yield();
        else
            clock_sleep(100 * MICROSECOND);
    }
}

/* ---- This rank's own ---- */

static allfold_status explain_shortage(allfold_status status, size_t bytes) {
    if (status != ALLFOLD_ERR_NO_MEMORY)
        return status;
    return error_set(status, "out of device memory for the %zu MiB that collectives need: %s",
                     bytes / MIB, allfold_last_error());
}

static allfold_status make_block(size_t bytes, uint32_t way, device_block **made) {
    return explain_shortage(block_create(bytes, way, made), bytes);
}

static bool is_stranger(const estate *self, const survey *paths, int index) {
    return is_guest(self, index, true) &&
           !survey_in_one_process(paths, self->owner->comm.rank, self->site.near[index].rank);
}

static allfold_status offer_device(estate *self, survey *paths) {
    const site *at = &self->site;
    holding_set *own = &self->of[at->index];
    uint32_t way = 0;
    for (int i = 0; i < at->near_count; i++)
        way |= is_stranger(self, paths, i) ? paths->way : 0;
    allfold_status status = make_block(offered_bytes(self, at->index, true), way, &own->device);
    if (status == ALLFOLD_OK && has_guests(self, true))
        status = block_issue_pass(own->device, &paths->talk->mine->device);
    if (status == ALLFOLD_OK || status == ALLFOLD_ERR_NO_MEMORY || !way)
        return status;
    for (int i = 0; i < at->near_count; i++)
        if (is_stranger(self, paths, i))
            TRY(survey_blame(paths, at->near[i].rank, true, status));
    return ALLFOLD_OK;
}

static allfold_status offer_host(estate *self, survey *paths) {
    const site *at = &self->site;
    pinned **own = &self->of[at->index].host;
    TRY(pinned_create(&self->owner->place.context, offered_bytes(self, at->index, false), own));
    paths->talk->mine->host = (*own)->range.offset;
    allfold_status status = pinned_pin(*own);
    for (int i = 0; status != ALLFOLD_OK && i < at->near_count; i++)
        if (is_guest(self, i, false))
            TRY(survey_blame(paths, at->near[i].rank, false, status));
    return ALLFOLD_OK;
}

/* Only its leader's kernel reaches a follower's. */
static allfold_status offer_wharf(estate *self, slate *mine) {
    pinned **own = &self->of[self->site.index].wharf;
    TRY(pinned_create(&self->owner->place.context, WHARF_BYTES, own));
    mine->wharf = (*own)->range.offset;
    return estate_is_station(self, self->site.index) ? pinned_pin(*own) : ALLFOLD_OK;
}

static allfold_status clear(const estate *self, cuda_address start, size_t bytes) {
    return cuda_check(cuda.stream_fill(start, 0, bytes, self->owner->own_stream),
                      "clear device memory");
}

static allfold_status equip_station(estate *self) {
    cuda_address inboxes = estate_address(self, self->site.index, true);
    TRY(make_block(STATION_BYTES, 0, &self->station_block));
    TRY(clear(self, block_address(self->station_block), STATION_BYTES));
    for (int i = 0; inboxes && i < self->site.crew_count; i++)
        TRY(clear(self, inboxes + (size_t)i * inbox_bytes(self), INBOX_HEAD_BYTES));
    return estate_settle(self);
}

allfold_status estate_make(estate *self, survey *paths) {
    bool is_station = estate_is_station(self, self->site.index);
    paths->talk->mine->seat = self->owner->seat_range.offset;
    if (is_station || has_guests(self, true))
        TRY(offer_device(self, paths));
    if (has_guests(self, false))
        TRY(offer_host(self, paths));
    if (has_far_ranks(self))
        TRY(offer_wharf(self, paths->talk->mine));
    return is_station ? equip_station(self) : ALLFOLD_OK;
}

/* ---- Its neighbours' ---- */

static allfold_status visit(estate *self, int rank, uint64_t offset, size_t bytes, pinned **made) {
    int heap = engine_peer_heap(self->owner->comm.engine, rank);
    TRY(pinned_visit(&self->owner->place.context, heap, offset, bytes, made));
    return pinned_pin(*made);
}

static allfold_status map_pinned(estate *self, int index, const slate *theirs) {
    holding_set *held = &self->of[index];
    int rank = self->site.near[index].rank;
    if (!estate_meet_on_device(self, self->site.index, index))
        TRY(visit(self, rank, theirs->host, offered_bytes(self, index, false), &held->host));
    if (estate_is_station(self, index))
        return ALLFOLD_OK;
    TRY(visit(self, rank, theirs->seat, sizeof(seat), &held->seat));
    return has_far_ranks(self) ? visit(self, rank, theirs->wharf, WHARF_BYTES, &held->wharf)
                               : ALLFOLD_OK;
}

static allfold_status map_one(estate *self, survey *paths, int index) {
    int rank = self->site.near[index].rank;
    bool on_device = estate_meet_on_device(self, self->site.index, index);
    slate theirs;
    TRY(meeting_read(paths->talk, rank, &theirs));
    allfold_status status =
        on_device ? block_map(&theirs.device, &self->of[index].device) : ALLFOLD_OK;
    if (status == ALLFOLD_ERR_NO_MEMORY)
        return status;
    if (status != ALLFOLD_OK)
        return survey_blame(paths, rank, true, status);
    status = map_pinned(self, index, &theirs);
    if (status != ALLFOLD_OK)
        return survey_blame(paths, rank, false, status);
    paths->talk->mine->stagings[index] = estate_address(self, index, on_device);
    return ALLFOLD_OK;
}

allfold_status estate_map(estate *self, survey *paths) {
    for (int i = 0; i < self->site.near_count; i++)
        if (estate_visits(self, self->site.index, i))
            TRY(map_one(self, paths, i));
    return ALLFOLD_OK;
}

/* ---- Addresses ---- */

static void publish_crew(estate *self, int station) {
    site *at = &self->site;
    cuda_address device = estate_address(self, station, true);
    cuda_address host = estate_address(self, station, false);
    for (int i = station; i < at->near_count; i++) {
        if (at->near[i].station != at->near[station].rank)
            continue;
        size_t offset = count_crew(self, at->near[i].station, i) * inbox_bytes(self);
        at->near[i].inbox = device ? device + offset : 0;
        at->near[i].host_inbox = host ? host + offset : 0;
    }
}

static void publish_station(estate *self) {
    site *at = &self->site;
    at->station_memory = block_address(self->station_block);
    for (int i = 0; i < at->near_count; i++)
        if (estate_is_station(self, i))
            publish_crew(self, i);
    for (const int *index = at->crew; index < at->crew + at->crew_count; index++) {
        const holding_set *held = &self->of[*index];
        near_rank *one = &at->near[*index];
        one->seat = held->seat ? held->seat->range.base : self->owner->seat;
        one->seat_address = held->seat ? held->seat->address : self->owner->seat_address;
        one->wharf = held->wharf ? held->wharf->address : 0;
    }
}

static allfold_status publish_follower(estate *self, const meeting *talk) {
    site *at = &self->site;
    bool on_device = estate_meet_on_device(self, at->crew[0], at->index);
    slate leader;
    TRY(meeting_read(talk, at->near[at->index].station, &leader));
    at->staging = estate_address(self, at->index, on_device);
    at->staging_at_leader = leader.stagings[at->index];
    at->staging_bytes = (on_device ? STAGING_BYTES : PINNED_STAGING_BYTES) - STAGING_SPARE_BYTES;
    at->staging_depth = on_device ? 1 : PINNED_STAGING_DEPTH;
    return ALLFOLD_OK;
}

allfold_status estate_publish(estate *self, const meeting *talk) {
    if (!estate_is_station(self, self->site.index))
        return publish_follower(self, talk);
    publish_station(self);
    return ALLFOLD_OK;
}

void estate_clear(estate *self) {
    for (holding_set *held = self->of; held < self->of + NEAR_MOST_RANKS; held++) {
        block_destroy(held->device);
        pinned_destroy(held->host);
        pinned_destroy(held->seat);
        pinned_destroy(held->wharf);
        *held = (holding_set){0};
    }
    block_destroy(self->station_block);
    self->station_block = NULL;
}
