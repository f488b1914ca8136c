/* Sets up a rank's site: tries paths until all hold, and then starts lending and the proxy. */
#include <stdlib.h>

#include "exec/gpu/site/estate.h"

_Static_assert((int)ATLAS_MOST_NEAR == (int)NEAR_MOST_RANKS, "a site has room for a group");

/* A rank that is alone has no links, and slots serve it only as scratch. */
enum { LONE_SLOT_AREA_BYTES = 2 << 20 };

/* ---- What follows from the atlas ---- */

static bool are_mapped(const atlas *drawn, int station, int other) {
    return station == other || atlas_path(drawn, station, other) < PATH_HOST_STAGED;
}

static void size_memory(site *at, const atlas *drawn, int size) {
    size_t least = STAGING_BYTES;
    for (int rank = 0; rank < size; rank++) {
        at->has_followers |= drawn->stations[rank] != rank;
        if (!are_mapped(drawn, drawn->stations[rank], rank))
            least = PINNED_STAGING_BYTES;
    }
    at->round_bytes = at->has_followers ? least - STAGING_SPARE_BYTES : 0;
    at->slot_area_bytes = size == 1 ? LONE_SLOT_AREA_BYTES
                                    : SLOT_AREA_BYTES - (at->has_followers ? STAGING_BYTES : 0);
}

static void list_near(site *at, const atlas *drawn, const survey *paths) {
    const int *groups = drawn->fabric->memory_groups;
    int own = paths->comm->rank, own_station = drawn->stations[own];
    for (int rank = groups[own]; rank < paths->comm->size; rank++) {
        int station = drawn->stations[rank];
        if (groups[rank] != groups[own])
            continue;
        if (rank == own)
            at->index = at->near_count;
        if (station == own_station)
            at->crew[at->crew_count++] = at->near_count;
        at->near[at->near_count++] = (near_rank){
            .rank = rank,
            .station = station,
            .is_here = station == rank && survey_in_one_process(paths, rank, own_station),
            .is_mapped = are_mapped(drawn, own_station, station)};
    }
}

static void lay_out(estate *self, const survey *paths) {
    site *at = &self->site;
    *at = (site){.fabric = self->atlas.fabric, .channels = self->atlas.channels};
    size_memory(at, &self->atlas, paths->comm->size);
    list_near(at, &self->atlas, paths);
    at->all_are_mapped = true;
    for (int i = 0; i < at->near_count; i++)
        for (int j = 0; j < i; j++)
            at->all_are_mapped &=
                are_mapped(&self->atlas, at->near[i].station, at->near[j].station);
}

static bool has_twin(const survey *paths) {
    int own = paths->comm->rank;
    for (int rank = 0; rank < paths->comm->size; rank++)
        if (rank != own && survey_in_one_process(paths, rank, own) &&
            memcmp(&paths->cards[rank].gpu, &paths->cards[own].gpu, sizeof(cuda_uuid)) == 0)
            return true;
    return false;
}

/* ---- Paths ---- */

static void forget_paths(estate *self) {
    estate_clear(self);
    atlas_destroy(&self->atlas);
}

static allfold_status try_paths(estate *self, survey *paths, bool *has_faults) {
    static estate_step *const steps[] = {estate_make, estate_map, probe_write, probe_check};
    forget_paths(self);
    atlas drawn;
    TRY(survey_draw(paths, &drawn));
    self->atlas = drawn;
    lay_out(self, paths);
    *has_faults = false;
    for (size_t i = 0; i < COUNT_OF(steps) && !*has_faults; i++) {
        TRY(steps[i](self, paths));
        TRY(survey_vote(paths, has_faults));
    }
    return ALLFOLD_OK;
}

/* ---- Lending ---- */

static bool lends_to(const estate *self, const survey *paths, int lender, int borrower) {
    const near_rank *from = &self->site.near[lender], *to = &self->site.near[borrower];
    return estate_is_station(self, borrower) &&
           !survey_in_one_process(paths, from->rank, to->rank) &&
           are_mapped(&self->atlas, from->station, to->rank);
}

static allfold_status open_lending(estate *self, const survey *paths) {
    site *at = &self->site;
    bool lends = false, borrows = false;
    for (int i = 0; i < at->near_count; i++) {
        lends |= lends_to(self, paths, at->index, i);
        borrows |= lends_to(self, paths, i, at->index);
    }
    if (!lends && !borrows)
        return ALLFOLD_OK;
    /* A leader that cannot map a follower's staging cannot map its buffers either. */
    uint32_t ways = at->staging_depth == PINNED_STAGING_DEPTH ? 0 : paths->sound_ways;
    const gpu *owner = self->owner;
    TRY(lending_create(&owner->place.context, at->index, at->near_count, ways, borrows,
                       &paths->talk->mine->bureau, &at->lending));
    lending_serve(at->lending,
                  (lending_user){owner->comm.log, &owner->turns.newest, &owner->seat->ended});
    return ALLFOLD_OK;
}

static allfold_status connect_lending(estate *self, const survey *paths) {
    site *at = &self->site;
    for (int i = 0; i < at->near_count; i++) {
        near_rank *peer = &at->near[i];
        slate theirs;
        if (lends_to(self, paths, i, at->index))
            peer->directory = lending_directory(at->lending, i);
        if (!lends_to(self, paths, at->index, i))
            continue;
        TRY(meeting_read(paths->talk, peer->rank, &theirs));
        TRY(lending_connect(at->lending, i, engine_peer_heap(paths->comm->engine, peer->rank),
                            theirs.bureau, i == at->crew[0]));
    }
    return ALLFOLD_OK;
}

/* ---- Life ---- */

static void tidy(gpu_part *part) {
    site *at = CONTAINER_OF(part, site, part);
    if (at->lending)
        lending_tidy(at->lending);
}

static void destroy(gpu_part *part) {
    estate *self = CONTAINER_OF(part, estate, site.part);
    gpu_visit visit;
    /* Unmapping does not wait for kernels. This is a chore, so what held the stream up has ended.
     */
    if (self->is_unsettled && gpu_enter(self->owner, &visit) == ALLFOLD_OK) {
        cuda.stream_synchronize(self->owner->own_stream);
        gpu_leave(&visit);
    }
    lending_destroy(self->site.lending);
    selector_close(&self->site.choices);
    forget_paths(self);
    block_destroy(self->depot);
    pinned_destroy(self->patches);
    free(self);
}

/* After the last meeting a peer's kernel may be waiting for this rank's, and from then on a call to
 * the driver could block. */
static allfold_status set_up(estate *self, const meeting *talk, survey *paths) {
    const gpu_context *comm = &self->owner->comm;
    site *at = &self->site;
    TRY(survey_open(paths, talk));
    self->owner->has_twin = has_twin(paths);
    for (bool has_faults = true; has_faults;)
        TRY(try_paths(self, paths, &has_faults));
    TRY(estate_publish(self, talk));
    TRY(selector_open(&at->choices, comm->choices->rules, comm->settings, at->fabric, comm->log));
    TRY(open_lending(self, paths));
    TRY(meeting_any(talk, NULL));
    TRY(connect_lending(self, paths));
    const pinned *wharf = self->of[at->index].wharf;
    at->wharf = wharf ? wharf->range.base : NULL;
    if (wharf) {
        TRY(proxy_create(self->owner, talk->first, at->wharf, &at->proxy));
        TRY(estate_open_depot(self, talk));
    }
    survey_tell(paths, &self->atlas);
    return meeting_any(talk, NULL);
}

allfold_status site_create(gpu *owner, const task *first, site **made) {
    estate *self = calloc(1, sizeof *self);
    if (!self)
        return watch_fail(owner->comm.watch, error_no_memory());
    self->owner = owner;
    meeting talk;
    survey paths = {0};
    allfold_status status = meeting_open(&talk, owner, first);
    if (status == ALLFOLD_OK)
        status = set_up(self, &talk, &paths);
    /* Peers must hear the cause before they miss the slate. */
    if (status != ALLFOLD_OK)
        status = watch_fail(owner->comm.watch, status);
    survey_close(&paths);
    meeting_close(&talk);
    /* After a failure too: a proxy may be using the wharf. */
    self->site.part = (gpu_part){.tidy = tidy, .destroy = destroy};
    gpu_add_part(owner, &self->site.part);
    if (status == ALLFOLD_OK)
        *made = &self->site;
    return status;
}

const char *site_transport(const gpu *owner, int peer) {
    if (!owner->is_set_up)
        return NULL;
    if (peer == owner->comm.rank)
        return "self";
    if (!owner->site)
        return gpu_path_name(PATH_PROXY);
    const estate *self = CONTAINER_OF(owner->site, estate, site);
    return gpu_path_name(atlas_path(&self->atlas, owner->comm.rank, peer));
}
