/* Gathers what ranks know of their GPUs, and steers the atlas around the paths that have failed. */
#include "exec/gpu/site/survey.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

static const int *hosts_of(const survey *self) {
    return self->comm->choices->fabric->memory_groups;
}

/* ---- Cards and reaches ---- */

static uint64_t process_salt;

static void draw_salt(void) {
    if (getrandom(&process_salt, sizeof process_salt, GRND_NONBLOCK) < 0)
        process_salt = (uint64_t)clock_now();
}

/* Containers repeat process ids, and a fork repeats the salt. */
static uint64_t process_name(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_salt);
    return process_salt + (uint64_t)getpid();
}

static allfold_status swap_cards(survey *self) {
    const gpu *owner = self->talk->owner;
    const setting *values = self->comm->settings->of;
    gpu_card *mine = &self->cards[self->comm->rank];
    int has_waits = 0;
    cuda.device_attribute(&has_waits, CUDA_DEVICE_HAS_64_BIT_OPS, owner->place.device);
    *mine = (gpu_card){.process = process_name(),
                       .transports = (uint32_t)values[SETTING_TRANSPORTS].number,
                       .may_follow = has_waits && values[SETTING_GPU_LEADER].number,
                       .most_blocks = owner->kernels[KERNEL_COLLECTIVE].most_blocks,
                       .blocks = (uint32_t)values[SETTING_GPU_BLOCKS].number};
    TRY(cuda_check(cuda.device_uuid(&mine->gpu, owner->place.device), "identify the GPU"));
    return meeting_gather(self->talk, self->cards, sizeof *mine);
}

/* Memory is made for one way, whoever maps it. So the ranks of a host that allow any keep those
 * that they all allow. `forbidden` starts as zeros. */
static void agree_on_ways(survey *self, uint32_t *forbidden) {
    const int *hosts = hosts_of(self);
    for (int rank = 0; rank < self->comm->size; rank++)
        if (self->cards[rank].transports & ALLOW_WAYS)
            forbidden[hosts[rank]] |= ALLOW_WAYS & ~self->cards[rank].transports;
    for (int rank = 0; rank < self->comm->size; rank++)
        self->cards[rank].transports &= ~forbidden[hosts[rank]];
}

/* Returns how many entries of a reach are in use on the fullest host. `counts` starts as zeros. */
static size_t number_places(survey *self, uint32_t *counts) {
    int width = 1;
    for (int rank = 0; rank < self->comm->size; rank++) {
        self->places[rank] = (int)counts[hosts_of(self)[rank]]++;
        width = MAX(width, self->places[rank] + 1);
    }
    return (size_t)MIN(width, ATLAS_MOST_NEAR);
}

/* Only `width` entries travel: an eighth of a reach, where hosts have 8 ranks. */
static allfold_status swap_reaches(survey *self, size_t width) {
    const gpu_context *comm = self->comm;
    gpu_reach *mine = &self->reaches[comm->rank];
    size_t rate_bytes = width * sizeof *mine->rates, bytes = width + rate_bytes;
    TRY(atlas_discover(comm->choices->fabric, self->cards, comm->rank, comm->settings, mine));
    char *packed = malloc((size_t)comm->size * bytes);
    if (!packed)
        return error_no_memory();
    memcpy(packed + (size_t)comm->rank * bytes, mine->paths, width);
    memcpy(packed + (size_t)comm->rank * bytes + width, mine->rates, rate_bytes);
    *mine = (gpu_reach){0};
    allfold_status status = meeting_gather(self->talk, packed, bytes);
    for (size_t rank = 0; status == ALLFOLD_OK && rank < (size_t)comm->size; rank++) {
        memcpy(self->reaches[rank].paths, packed + rank * bytes, width);
        memcpy(self->reaches[rank].rates, packed + rank * bytes + width, rate_bytes);
    }
    free(packed);
    return status;
}

static allfold_status gather(survey *self, uint32_t *zeros) {
    TRY(swap_cards(self));
    agree_on_ways(self, zeros);
    return swap_reaches(self, number_places(self, zeros + self->comm->size));
}

allfold_status survey_open(survey *self, const meeting *talk) {
    size_t size = (size_t)talk->owner->comm.size;
    *self = (survey){.talk = talk,
                     .comm = &talk->owner->comm,
                     .cards = calloc(size, sizeof *self->cards),
                     .reaches = calloc(size, sizeof *self->reaches),
                     .places = calloc(size, sizeof *self->places),
                     .known = calloc(size, sizeof *self->known),
                     .nonce = hash_mix(job_name(talk->owner->comm.job)),
                     .speaker = -1};
    uint32_t *zeros = calloc(2 * size, sizeof *zeros);
    allfold_status status = self->cards && self->reaches && self->places && self->known && zeros
                                ? gather(self, zeros)
                                : error_no_memory();
    free(zeros);
    return status;
}

void survey_close(survey *self) {
    free(self->known);
    free(self->places);
    free(self->reaches);
    free(self->cards);
}

/* ---- Drawing ---- */

typedef struct host_record {
    uint32_t ways;
    int faults[WAY_PINNED];
} host_record;

/* The way with fewer faults; one that has not been tried has none. So a host goes back to the first
 * way if a pair fails by both, and only that pair takes another path. */
static gpu_way choose_way(const host_record *host) {
    if (host->ways != ALLOW_WAYS)
        return host->ways == ALLOW_CUDA_IPC ? WAY_IPC : WAY_VMM;
    return host->faults[WAY_IPC] < host->faults[WAY_VMM] ? WAY_IPC : WAY_VMM;
}

static void worsen(gpu_reach *reach, uint64_t places, gpu_path path) {
    for (; places; places &= places - 1) {
        uint8_t *entry = &reach->paths[__builtin_ctzll(places)];
        *entry = MAX(*entry, (uint8_t)path);
    }
}

static void keep_ways(survey *self, const host_record *host) {
    gpu_way chosen = choose_way(host);
    self->way = host->ways & way_bit(chosen);
    self->sound_ways = 0;
    for (gpu_way way = WAY_VMM; way < WAY_PINNED; way++)
        if (host->faults[way] <= host->faults[chosen])
            self->sound_ways |= self->cards[self->comm->rank].transports & way_bit(way);
}

static void avoid_faults(survey *self, host_record *records, gpu_reach *reaches) {
    const int *hosts = hosts_of(self);
    for (int rank = 0; rank < self->comm->size; rank++) {
        records[hosts[rank]].ways |= self->cards[rank].transports & ALLOW_WAYS;
        for (gpu_way way = WAY_VMM; way < WAY_PINNED; way++)
            records[hosts[rank]].faults[way] += __builtin_popcountll(self->known[rank].by[way]);
    }
    for (int rank = 0; rank < self->comm->size; rank++) {
        const faults *known = &self->known[rank];
        reaches[rank] = self->reaches[rank];
        worsen(&reaches[rank], known->by[choose_way(&records[hosts[rank]])], PATH_HOST_STAGED);
        worsen(&reaches[rank], known->by[WAY_PINNED], PATH_PROXY);
    }
    keep_ways(self, &records[hosts[self->comm->rank]]);
}

allfold_status survey_draw(survey *self, atlas *made) {
    host_record *records = calloc((size_t)self->comm->size, sizeof *records);
    gpu_reach *reaches = calloc((size_t)self->comm->size, sizeof *reaches);
    self->nonce++;
    if (records && reaches)
        avoid_faults(self, records, reaches);
    allfold_status status =
        records && reaches ? atlas_draw(self->comm->choices->fabric, self->cards, reaches, made)
                           : error_no_memory();
    free(reaches);
    free(records);
    return status;
}

/* ---- Faults ---- */

allfold_status survey_blame(survey *self, int peer, bool in_device_memory, allfold_status status) {
    gpu_way used = !in_device_memory ? WAY_PINNED : self->way == ALLOW_CUDA_IPC ? WAY_IPC : WAY_VMM;
    uint64_t bit = UINT64_C(1) << self->places[peer] % ATLAS_MOST_NEAR;
    if (self->known[self->comm->rank].by[used] & bit)
        return status;
    /* Within a process the other way would do the very same. */
    bool is_direct = in_device_memory && survey_in_one_process(self, self->comm->rank, peer);
    if (!faults_by_any(&self->fresh)) {
        const char *name = in_device_memory ? transport_name_of(way_bit(used)) : "pinned memory";
        self->first = (complaint){.peer = peer, .used = used};
        snprintf(self->first.cause, sizeof self->first.cause,
                 "%s failed between rank %d and rank %d: %.170s", is_direct ? "peer access" : name,
                 self->comm->rank, peer, allfold_last_error());
    }
    self->fresh.by[used] |= bit;
    if (is_direct)
        self->fresh.by[used == WAY_VMM ? WAY_IPC : WAY_VMM] |= bit;
    return ALLFOLD_OK;
}

static allfold_status hear_cause(survey *self, int rank) {
    const complaint *heard = &self->first;
    TRY(meeting_hear(self->talk, rank, &self->first, sizeof self->first));
    if (self->speaker < 0) {
        self->speaker = rank;
        self->blamed = heard->peer;
    }
    if (!(self->told & 1U << heard->used))
        text_add(&self->causes, "%s%s", self->told ? "; " : "", heard->cause);
    self->told |= 1U << heard->used;
    return ALLFOLD_OK;
}

static allfold_status learn_faults(survey *self, faults *found) {
    int lowest = 0;
    found[self->comm->rank] = self->fresh;
    self->fresh = (faults){0};
    TRY(meeting_gather(self->talk, found, sizeof *found));
    for (int rank = self->comm->size - 1; rank >= 0; rank--) {
        lowest = faults_by_any(&found[rank]) ? rank : lowest;
        for (gpu_way each = WAY_VMM; each <= WAY_PINNED; each++)
            self->known[rank].by[each] |= found[rank].by[each];
    }
    return hear_cause(self, lowest);
}

allfold_status survey_vote(survey *self, bool *has_faults) {
    *has_faults = faults_by_any(&self->fresh) != 0;
    TRY(meeting_any(self->talk, has_faults));
    if (!*has_faults)
        return ALLFOLD_OK;
    faults *found = calloc((size_t)self->comm->size, sizeof *found);
    allfold_status status = found ? learn_faults(self, found) : error_no_memory();
    free(found);
    return status;
}
