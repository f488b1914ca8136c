/* Works out paths, crews, channels and the fabric of a communicator's GPUs. It uses only integers,
 * so that all ranks agree whatever their rounding modes. */
#include "topology/atlas.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "topology/fabric_parts.h"

_Static_assert((int)ATLAS_MOST_NEAR == (int)WIRING_PLACES, "a row of wiring has all near ranks");

/* Nominal, in WIRING_UNIT: within a GPU, where a path's own is unknown, and of pinned memory. */
enum { LOCAL_RATE = 10000, NVLINK_RATE = 250, PCIE_RATE = 157, PINNED_RATE = 250 };

#define LOCAL_LATENCY 2e-6
#define PEER_LATENCY 3e-6
#define PROXY_LATENCY 1e-5

/* So many blocks fill NVLink, or a network, and leave most of a GPU to the program. */
enum { NEAR_CHANNELS = 32, FAR_CHANNELS = 8 };

/* What is kept of each rank. Its fellows are the ranks that share host memory with it. */
typedef struct atlas_paths {
    gpu_card card;
    gpu_reach reach;
    int place, next; /* among its fellows; the next of them, or the communicator's size */
    int last;        /* of the lowest fellow: the highest */
    int crew_size;   /* of a station */
    bool may_share;  /* it can lead or follow */
    int near_group;  /* the lowest near rank */
} entry;

const char *gpu_path_name(gpu_path path) {
    static const char *const names[] = {"same_gpu", "nvlink", "pcie_p2p", "host_staged", "proxy"};
    return names[path];
}

/* ---- Paths ---- */

static bool share_gpu(const gpu_card *a, const gpu_card *b) {
    return memcmp(&a->gpu, &b->gpu, sizeof a->gpu) == 0;
}

static bool is_usable(gpu_path path, const gpu_card *a, const gpu_card *b) {
    static const uint32_t bits[] = {ALLOW_GPU_PATHS, ALLOW_NVLINK, ALLOW_PCIE_P2P,
                                    ALLOW_HOST_STAGED};
    if (!(a->transports & bits[path]) || !(b->transports & bits[path]))
        return false;
    bool maps = a->process == b->process || (a->transports & b->transports & ALLOW_WAYS);
    return path == PATH_HOST_STAGED || (maps && share_gpu(a, b) == (path == PATH_SAME_GPU));
}

/* Between two fellows that are among the first ATLAS_MOST_NEAR. */
static gpu_path direct_path(const entry *a, const entry *b) {
    if (a == b)
        return PATH_SAME_GPU;
    int path = MAX(a->reach.paths[b->place], b->reach.paths[a->place]);
    while (path < PATH_PROXY && !is_usable((gpu_path)path, &a->card, &b->card))
        path++;
    return (gpu_path)MIN(path, PATH_PROXY);
}

gpu_path atlas_path(const atlas *self, int from, int to) {
    const entry *all = self->paths;
    const entry *first = &all[self->stations[from]], *second = &all[self->stations[to]];
    if (first->near_group != second->near_group)
        return PATH_PROXY;
    if (first != second)
        return direct_path(first, second);
    gpu_path one = direct_path(first, &all[from]), other = direct_path(first, &all[to]);
    return MAX(one, other);
}

/* Of two near ranks. */
static uint16_t rate_between(const atlas *self, int from, int to) {
    const entry *a = &self->paths[self->stations[from]], *b = &self->paths[self->stations[to]];
    gpu_path path = direct_path(a, b);
    if (path == PATH_SAME_GPU)
        return LOCAL_RATE;
    int there = a->reach.rates[b->place], back = b->reach.rates[a->place];
    int rate = there && back ? MIN(there, back) : MAX(there, back);
    if (rate == 0)
        rate = path == PATH_NVLINK ? NVLINK_RATE : PCIE_RATE;
    if (path == PATH_HOST_STAGED)
        rate = MAX(rate * PINNED_RATE / (rate + PINNED_RATE), 1);
    return (uint16_t)rate;
}

/* ---- Crews and near ranks ---- */

static void list_fellows(entry *all, const fabric *hosts) {
    for (int rank = 0; rank < hosts->size; rank++) {
        entry *lowest = &all[hosts->memory_groups[rank]];
        all[rank].next = hosts->size;
        if (lowest != &all[rank]) {
            all[rank].place = all[lowest->last].place + 1;
            all[lowest->last].next = rank;
        }
        lowest->last = rank;
    }
}

static bool may_share(const entry *all, int size, int lowest, int rank) {
    if (!all[rank].card.may_follow || all[rank].place >= ATLAS_MOST_NEAR)
        return false;
    for (int peer = lowest; peer < size; peer = all[peer].next)
        if (peer != rank && all[peer].card.process == all[rank].card.process)
            return false;
    return true;
}

static int find_station(const entry *all, int lowest, int rank) {
    const entry *own = &all[rank];
    for (int peer = lowest; own->may_share && peer < rank; peer = all[peer].next) {
        const entry *leader = &all[peer];
        bool has_room = leader->crew_size > 0 && leader->crew_size < (int)leader->card.most_blocks;
        if (leader->may_share && has_room && share_gpu(&own->card, &leader->card) &&
            direct_path(own, leader) != PATH_PROXY)
            return peer;
    }
    return rank;
}

static bool are_all_near(const entry *all, int size, int lowest) {
    if (all[all[lowest].last].place >= ATLAS_MOST_NEAR)
        return false;
    for (int a = lowest; a < size; a = all[a].next)
        for (int b = all[a].next; all[a].crew_size && b < size; b = all[b].next)
            if (all[b].crew_size && direct_path(&all[a], &all[b]) == PATH_PROXY)
                return false;
    return true;
}

static void group_fellows(const atlas *self, int size, int lowest) {
    entry *all = self->paths;
    for (int rank = lowest; rank < size; rank = all[rank].next) {
        all[rank].may_share = may_share(all, size, lowest, rank);
        self->stations[rank] = find_station(all, lowest, rank);
        all[self->stations[rank]].crew_size++;
    }
    bool together = are_all_near(all, size, lowest);
    for (int rank = lowest; rank < size; rank = all[rank].next)
        all[rank].near_group = together ? lowest : self->stations[rank];
}

/* ---- Channels ---- */

static int by_gpu_and_process(const void *left, const void *right, void *cards) {
    const gpu_card *a = (gpu_card *)cards + *(const int *)left;
    const gpu_card *b = (gpu_card *)cards + *(const int *)right;
    int order = memcmp(&a->gpu, &b->gpu, sizeof a->gpu);
    order = order ? order : (a->process > b->process) - (a->process < b->process);
    return order ? order : *(const int *)left - *(const int *)right;
}

/* `room` is the blocks that each rank can have while all ranks of its GPU run at once. Those of
 * other processes count too, since under MPS their kernels run side by side. */
static allfold_status count_tenants(const gpu_card *cards, const int *order, int size, int *room) {
    *room = INT32_MAX;
    for (int at = 0, tenants = 0, twins = 0, most = 0; at < size; at++) {
        const gpu_card *own = &cards[order[at]], *before = &cards[order[MAX(at - 1, 0)]];
        bool same = at > 0 && share_gpu(own, before);
        tenants = same ? tenants + 1 : 1;
        twins = same && own->process == before->process ? twins + 1 : 1;
        most = same ? MIN(most, (int)own->most_blocks) : (int)own->most_blocks;
        *room = MIN(*room, most / tenants);
        if (twins > MAX(most, 1))
            return error_set(ALLFOLD_ERR_UNSUPPORTED,
                             "rank %d is in a process that has more ranks on one GPU than the %d "
                             "that this GPU can run side by side",
                             order[at], most);
    }
    return ALLFOLD_OK;
}

static allfold_status find_room(const gpu_card *cards, int size, int *room) {
    int *order = malloc((size_t)size * sizeof *order);
    if (!order)
        return error_no_memory();
    for (int rank = 0; rank < size; rank++)
        order[rank] = rank;
    qsort_r(order, (size_t)size, sizeof *order, by_gpu_and_process, (void *)cards);
    allfold_status status = count_tenants(cards, order, size, room);
    free(order);
    return status;
}

/* Where a GPU's own memory is the limit, it takes all of the GPU to reach that. Separate kernels
 * leave room for another communicator's, since each waits for its peers to start. */
static int usual_channels(const atlas *self, int size, int room) {
    if (self->fabric->networked)
        return MIN(FAR_CHANNELS, room / 2);
    for (int a = 0; a < size; a++)
        for (int b = 0; b < a; b++)
            if (atlas_path(self, a, b) != PATH_SAME_GPU)
                return MIN(NEAR_CHANNELS, room / 2);
    return self->paths[0].crew_size == size ? room : room / 2;
}

static int choose_channels(const atlas *self, int size, int room) {
    uint32_t asked = 0;
    for (const entry *own = self->paths; own < self->paths + size; own++)
        if (own->card.blocks && (!asked || own->card.blocks < asked))
            asked = own->card.blocks;
    int wanted = asked ? (int)asked : usual_channels(self, size, room);
    return MAX(MIN(wanted, room), 1);
}

/* ---- The fabric ---- */

/* The slowest and the fastest links between near ranks: on one GPU, and on two. */
typedef struct spread {
    int least[2], most[2];
} spread;

static void wire_rank(const atlas *self, int size, int rank, wiring *row, spread *rates) {
    const entry *all = self->paths, *own = &all[rank];
    row->place = own->place % ATLAS_MOST_NEAR;
    for (int peer = own->near_group; peer < size && all[peer].place < ATLAS_MOST_NEAR;
         peer = all[peer].next) {
        if (peer == rank || all[peer].near_group != own->near_group)
            continue;
        int rate = row->rates[all[peer].place] = rate_between(self, rank, peer);
        int apart = !share_gpu(&own->card, &all[peer].card);
        rates->least[apart] = rates->most[apart] ? MIN(rates->least[apart], rate) : rate;
        rates->most[apart] = MAX(rates->most[apart], rate);
    }
}

static place place_rank(const entry *own, const fabric *hosts, int rank, bool any_share) {
    uint64_t halves[2];
    memcpy(halves, &own->card.gpu, sizeof halves);
    return (place){{any_share ? hash_mix(halves[0]) ^ halves[1] : 0,
                    (uint64_t)hosts->groups[ALLFOLD_LEVEL_HOST][rank],
                    (uint64_t)hosts->groups[ALLFOLD_LEVEL_SWITCH][rank],
                    (uint64_t)own->near_group}};
}

static allfold_status weave(atlas *self, const fabric *hosts, place *places, wiring *rows) {
    spread rates = {0};
    for (int rank = 0; rank < hosts->size; rank++)
        wire_rank(self, hosts->size, rank, &rows[rank], &rates);
    bool any_share = rates.most[0] > 0;
    for (int rank = 0; rank < hosts->size; rank++)
        places[rank] = place_rank(&self->paths[rank], hosts, rank, any_share);
    fabric_link tiers[FABRIC_TIERS];
    memcpy(tiers, hosts->tiers, sizeof tiers);
    fabric_link local = {LOCAL_LATENCY, WIRING_UNIT * (any_share ? rates.most[0] : LOCAL_RATE),
                         false};
    fabric_link peer = {PEER_LATENCY, WIRING_UNIT * rates.most[1], false};
    tiers[TIER_HOST] = rates.most[1] ? peer : local;
    tiers[TIER_SOCKET] = any_share ? local : tiers[TIER_HOST];
    tiers[TIER_NETWORK].latency = MAX(tiers[TIER_NETWORK].latency, PROXY_LATENCY);
    bool even = memcmp(rates.least, rates.most, sizeof rates.most) == 0;
    return fabric_of_gpus(hosts, places, any_share, tiers, even ? NULL : rows, &self->fabric);
}

static allfold_status draw(atlas *self, const fabric *hosts, const gpu_card *cards,
                           const gpu_reach *reaches) {
    int size = hosts->size;
    int room = 0;
    TRY(find_room(cards, size, &room));
    for (int rank = 0; rank < size; rank++)
        self->paths[rank] = (entry){.card = cards[rank], .reach = reaches[rank]};
    list_fellows(self->paths, hosts);
    for (int rank = 0; rank < size; rank++)
        if (hosts->memory_groups[rank] == rank)
            group_fellows(self, size, rank);
    place *places = calloc((size_t)size, sizeof *places);
    wiring *rows = calloc((size_t)size, sizeof *rows);
    allfold_status status = places && rows ? weave(self, hosts, places, rows) : error_no_memory();
    free(rows);
    free(places);
    if (status == ALLFOLD_OK)
        self->channels = choose_channels(self, size, room);
    return status;
}

allfold_status atlas_draw(const fabric *hosts, const gpu_card *cards, const gpu_reach *reaches,
                          atlas *made) {
    atlas self = {.stations = calloc((size_t)hosts->size, sizeof(int)),
                  .paths = calloc((size_t)hosts->size, sizeof(entry))};
    allfold_status status =
        self.stations && self.paths ? draw(&self, hosts, cards, reaches) : error_no_memory();
    if (status == ALLFOLD_OK)
        *made = self;
    else
        atlas_destroy(&self);
    return status;
}

void atlas_destroy(atlas *self) {
    fabric_destroy(self->fabric);
    free(self->stations);
    free(self->paths);
    *self = (atlas){0};
}
