/* Finds the best way between two ranks that carries real data, and makes their rings. */
#include "exec/gpu/messages/parley.h"

#include <stdio.h>
#include <sys/stat.h>

#define LEAST_AREA_BYTES (2 * MIB) /* the driver hands out no less */
#define RELAYED_BYTES (64 * MIB)   /* of rings for all peers, while that leaves each enough */

static const char *way_name(gpu_way way) {
    if (way_bit(way))
        return transport_name_of(way_bit(way));
    return way == WAY_IN_PROCESS ? "device memory"
                                 : gpu_path_name(way == WAY_PINNED ? PATH_HOST_STAGED : PATH_PROXY);
}

static const gpu_context *comm_of(const parley *self) {
    return &self->of->owner->comm;
}

static int peer_heap(const parley *self) {
    return engine_peer_heap(comm_of(self)->engine, self->with->peer);
}

/* ---- Cards ---- */

/* Containers repeat process ids, but no two processes have one heap. */
static allfold_status write_card(parley *self) {
    const gpu_context *comm = comm_of(self);
    struct stat heap;
    if (fstat(heap_descriptor(), &heap) != 0)
        return error_system("cannot identify the shared memory");
    gpu_card *card = &self->mine.card;
    card->process = hash_mix(job_members(comm->job)[comm->rank].machine) + heap.st_ino;
    card->transports = (uint32_t)comm->settings->of[SETTING_TRANSPORTS].number;
    self->mine.bell = self->of->bell->range.offset;
    TRY(cuda_check(cuda.device_uuid(&card->gpu, self->of->owner->place.device),
                   "identify the GPU"));
    return messenger_pin(self->of, sizeof(pair_page), &self->with->page);
}

static allfold_status survey_path(parley *self) {
    const gpu_context *comm = comm_of(self);
    fabric *two = NULL;
    gpu_reach reach;
    TRY(fabric_subset(comm->choices->fabric, (int[]){comm->rank, self->with->peer}, 2, &two));
    allfold_status status = atlas_discover(two, (gpu_card[]){self->mine.card, self->theirs.card}, 0,
                                           comm->settings, &reach);
    fabric_destroy(two);
    if (status == ALLFOLD_OK)
        self->path = reach.paths[1];
    return status;
}

static allfold_status read_cards(parley *self) {
    const gpu_card *mine = &self->mine.card, *theirs = &self->theirs.card;
    uint32_t allowed = mine->transports & theirs->transports;
    bool is_here = mine->process == theirs->process;
    bool shares_gpu = memcmp(&mine->gpu, &theirs->gpu, sizeof mine->gpu) == 0;
    self->with->takes_turns = shares_gpu && !is_here;
    self->ways = 1U << WAY_RELAYED;
    if (peer_heap(self) < 0)
        return ALLFOLD_OK;
    if (allowed & ALLOW_HOST_STAGED)
        self->ways |= 1U << WAY_PINNED;
    if (!(allowed & ALLOW_GPU_PATHS))
        return ALLFOLD_OK;
    for (gpu_way way = WAY_IN_PROCESS; way <= WAY_IPC; way++)
        if (is_here ? way == WAY_IN_PROCESS : allowed & way_bit(way))
            self->ways |= 1U << way;
    return shares_gpu ? ALLFOLD_OK : survey_path(self);
}

/* ---- Trying a way ---- */

/* What only this end knows: the path, and how much device memory its other pairs have left. */
static bool may_use_device(const parley *self) {
    uint32_t allowed = self->mine.card.transports & self->theirs.card.transports;
    bool has_path = self->path == PATH_SAME_GPU ||
                    (self->path == PATH_NVLINK && allowed & ALLOW_NVLINK) ||
                    (self->path == PATH_PCIE_P2P && allowed & ALLOW_PCIE_P2P);
    return has_path && self->of->device_bytes + self->with->area_bytes <= MOST_DEVICE_BYTES;
}

static allfold_status pin_area(const parley *self, ring_area *area) {
    TRY(messenger_pin(self->of, self->with->area_bytes, &area->pages));
    area->address = area->pages->address;
    return ALLFOLD_OK;
}

static allfold_status offer(parley *self) {
    pair *with = self->with;
    if (with->way == WAY_PINNED) {
        TRY(pin_area(self, &with->mine));
        self->mine.area = with->mine.pages->range.offset;
        return ALLFOLD_OK;
    }
    TRY(block_create(with->area_bytes, way_bit(with->way), &with->mine.block));
    self->of->device_bytes += with->area_bytes;
    with->mine.address = block_address(with->mine.block);
    return block_issue_pass(with->mine.block, &self->mine.pass);
}

static allfold_status visit(const parley *self, uint64_t offset, size_t bytes, pinned **made) {
    TRY(pinned_visit(&self->of->owner->place.context, peer_heap(self), offset, bytes, made));
    return pinned_pin(*made);
}

static allfold_status map_offer(const parley *self) {
    pair *with = self->with;
    if (with->way == WAY_PINNED) {
        TRY(visit(self, self->theirs.area, with->area_bytes, &with->theirs.pages));
        with->theirs.address = with->theirs.pages->address;
    } else {
        TRY(block_map(&self->theirs.pass, &with->theirs.block));
        with->theirs.address = block_address(with->theirs.block);
    }
    return ALLFOLD_OK;
}

static allfold_status run_probe(const parley *self, cuda_stream stream, bool checks) {
    const pair *with = self->with;
    int writer = checks ? with->peer : comm_of(self)->rank;
    int reader = checks ? comm_of(self)->rank : with->peer;
    /* Memory is reused, so what an earlier probe left there must not pass. */
    uint64_t seed = hash_mix(job_name(comm_of(self)->job) +
                             ((uint64_t)writer << 40 | (uint64_t)reader << 8 | with->way));
    cuda_address area = checks ? with->mine.address : with->theirs.address;
    cuda_address list = with->page->address + offsetof(pair_page, probe);
    patch *probe = &pair_get_page(with)->probe;
    *probe = (patch){area + sizeof(ring_head), seed, checks, 0};
    if (checks && with->mine.block)
        TRY(cuda_check(cuda.stream_fill(area, 0, sizeof(ring_head), stream), "clear memory"));
    batch ops;
    batch_begin(&ops, stream);
    batch_launch(&ops, self->of->owner->kernels[KERNEL_PROBE].function, 1, KERNEL_THREADS, &list);
    TRY(batch_flush(&ops));
    TRY(cuda_check(cuda.stream_synchronize(stream), "probe a path"));
    if (probe->verdict != PATCH_RIGHT)
        return error_set(ALLFOLD_ERR_CUDA, "a probe's data arrived corrupted");
    return ALLFOLD_OK;
}

/* On a stream of its own, since the rank's others may be waiting for peers. */
static allfold_status probe(const parley *self, bool checks) {
    cuda_stream stream = NULL;
    TRY(cuda_check(cuda.stream_create(&stream, CUDA_STREAM_NON_BLOCKING), "create a stream"));
    allfold_status status = run_probe(self, stream, checks);
    cuda.stream_destroy(stream);
    return status;
}

/* Tells the peer how this end's part of a round went. Only a lack of memory ends the search. */
static allfold_status tell(parley *self, parley_round round, allfold_status status) {
    self->round = round;
    self->mine.goes_on = status == ALLFOLD_OK;
    snprintf(self->mine.trouble, sizeof self->mine.trouble, "%s",
             status == ALLFOLD_OK ? "" : allfold_last_error());
    return status == ALLFOLD_ERR_NO_MEMORY ? status : ALLFOLD_OK;
}

/* ---- Choosing ---- */

/* Of the two ends, the lower warns. */
static void announce(const parley *self) {
    const gpu_context *comm = comm_of(self);
    const pair *with = self->with;
    text how = {0};
    if (with->way <= WAY_IPC)
        text_add(&how, "%s by ", gpu_path_name(self->path));
    text_add(&how, "%s%s", way_name(with->way), self->trouble.chars);
    bool warns = self->trouble.length > 0 && comm->rank < with->peer && !self->of->has_warned;
    self->of->has_warned |= warns;
    log_write(comm->log, warns ? LOG_WARN : LOG_INFO,
              "messages on CUDA memory with rank %d take %s", with->peer, how.chars);
}

static allfold_status succeed(parley *self) {
    messenger *of = self->of;
    pair *with = self->with;
    if (with->way == WAY_RELAYED) {
        size_t share = RELAYED_BYTES / (size_t)comm_of(self)->size / (4 * KIB) * (4 * KIB);
        with->area_bytes = sizeof(ring_head) + MAX(MIN(share, 2 * MIB), 256 * KIB);
        TRY(pin_area(self, &with->mine));
        TRY(pin_area(self, &with->theirs));
        TRY(relay_start(of));
    }
    if (with->mine.block)
        of->finished = with->mine.address + offsetof(ring_head, finished);
    with->is_ready = true;
    with->next = of->ready;
    of->ready = with;
    announce(self);
    return ALLFOLD_OK;
}

/* Few peers share all the device memory; of many, the first get some. */
static allfold_status try_next(parley *self) {
    pair *with = self->with;
    pair_clear(self->of, with);
    with->way = (gpu_way)__builtin_ctz(self->ways);
    self->ways &= self->ways - 1;
    if (with->way == WAY_RELAYED)
        return succeed(self);
    size_t units = MOST_DEVICE_BYTES / LEAST_AREA_BYTES / (size_t)(comm_of(self)->size - 1);
    with->area_bytes = MAX(units, 1) * LEAST_AREA_BYTES;
    if (with->way == WAY_PINNED || may_use_device(self))
        return tell(self, ROUND_OFFERS, offer(self));
    tell(self, ROUND_OFFERS, ALLFOLD_OK);
    self->mine.goes_on = false;
    return ALLFOLD_OK;
}

static allfold_status fall_back(parley *self) {
    bool is_mine = *self->mine.trouble;
    const greeting *cause = is_mine ? &self->mine : &self->theirs;
    if (*cause->trouble && self->trouble.length == 0)
        text_add(&self->trouble, ", since %s failed on rank %d: %.*s", way_name(self->with->way),
                 is_mine ? comm_of(self)->rank : self->with->peer, (int)sizeof cause->trouble,
                 cause->trouble);
    return try_next(self);
}

/* The peer's bell is visited here, while the peer still waits for this end. */
static allfold_status write_to_peer(parley *self) {
    pair *with = self->with;
    if (with->takes_turns && !with->bell)
        TRY(visit(self, self->theirs.bell, sizeof(doorbell), &with->bell));
    allfold_status status = map_offer(self);
    return tell(self, ROUND_WRITTEN, status == ALLFOLD_OK ? probe(self, false) : status);
}

static allfold_status advance(parley *self) {
    if (self->round == ROUND_NONE) {
        self->round = ROUND_CARDS;
        return write_card(self);
    }
    if (self->round == ROUND_CARDS) {
        TRY(read_cards(self));
        return try_next(self);
    }
    if (!self->mine.goes_on || !self->theirs.goes_on)
        return fall_back(self);
    if (self->round == ROUND_OFFERS)
        return write_to_peer(self);
    return self->round == ROUND_WRITTEN ? tell(self, ROUND_CHECKED, probe(self, true))
                                        : succeed(self);
}

allfold_status parley_advance(parley *self) {
    gpu_visit visit;
    TRY(gpu_enter(self->of->owner, &visit));
    allfold_status status = advance(self);
    gpu_leave(&visit);
    return status;
}
