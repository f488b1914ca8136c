/* Chooses the algorithms of a shape of call, and cuts it for each course. All ranks find the same
 * cuts, from what they have agreed on. */
#include "algorithms/registry.h"
#include "exec/gpu/collective/collective.h"
#include "select/on_gpu.h"
#include "transport/link.h"

/* Parts and pieces are whole lines of the GPU's cache. */
#define GRAIN_BYTES ((size_t)128)

/* A block is worth starting for this much, and a slot this large pays for its marks. */
#define CHANNEL_BYTES (16 * KIB)
#define GOOD_SLOT_BYTES (32 * KIB)
enum { FEWEST_CHANNELS = 4 };

/* It bounds how long a move takes, and so how long a block may miss that its run is closed. */
#define MOST_PIECE_BYTES (4 * MIB)

/* A piece that is shared out: small enough to even out the end of a call, and large enough to hide
 * what claiming it costs. */
#define SHARED_OUT_BYTES (32 * KIB)

/* Up to this, for the message or a block, latency counts for more than rate. A crew's call has one
 * block, whose threads take two packets at most. */
#define SMALL_BYTES (64 * KIB)
enum { SMALL_THREADS = 256, WARP_THREADS = 32, MOST_CREW_PACKETS = 2 * KERNEL_THREADS };

typedef struct cutter {
    const site *site;
    const collective_row *row;
    gpu_shape *shape;
    size_t count;
    size_t grain; /* elements */
} cutter;

static size_t slot_element_bytes(const cutter *self, const demand *needs) {
    return needs->has_partials ? self->shape->partial_bytes : self->shape->element_bytes;
}

static size_t find_part(const cutter *self, const score *of, size_t count) {
    return round_up(MAX(divide_up(count, (size_t)of->parts), 1), self->grain);
}

static course begin_course(const score *of, size_t round_count, size_t part) {
    return (course){.programs = of->programs,
                    .program_bytes = of->program_bytes,
                    .round_count = round_count,
                    .part = part};
}

/* ---- Small calls ---- */

/* A thread takes a packet of each chunk, and the course's piece is a whole part. */
static size_t cut_small(const cutter *self, const score *of, course *made) {
    const size_t element = self->shape->element_bytes;
    const size_t part =
        round_up(MAX(divide_up(self->count, (size_t)of->parts), 1), PACKET_BYTES / element);
    *made = begin_course(of, MAX(self->count, 1), part);
    made->piece = part;
    made->slot_bytes = (uint32_t)(part * slot_element_bytes(self, &of->needs));
    made->channels = made->tiles = 1;
    return part * element / PACKET_BYTES;
}

static bool may_be_small(const cutter *self, const score *of) {
    return of->is_scheduled && self->row->counts == COUNTS_EQUAL &&
           self->count * self->shape->element_bytes <= SMALL_BYTES;
}

/* One more warp posts the notices. All ranks of a GPU must fit it at once, and a block of this
 * kernel may take the registers of two channels. */
static bool try_flagged(const cutter *self, const score *of) {
    const demand *needs = &of->needs;
    course *made = &self->shape->courses[COURSE_PLAIN];
    if (self->site->has_followers || !may_be_small(self, of) ||
        needs->program_bytes > PROGRAM_ROOM_BYTES)
        return false;
    const size_t packets = cut_small(self, of, made);
    made->channels =
        (uint32_t)MIN(divide_up(packets, SMALL_THREADS), MAX((size_t)self->site->channels / 2, 1));
    self->shape->small_threads =
        (unsigned)MIN(round_up(packets, WARP_THREADS), SMALL_THREADS) + WARP_THREADS;
    return 2 * needs->messages * made->slot_bytes <= INBOX_FLAGGED_BYTES &&
           needs->units * made->slot_bytes <= self->site->slot_area_bytes;
}

/* For a leader whose crew is all there is. Its followers need not know: to them the call is one
 * round either way. An all-to-all is left out, since its ranks may not offer. */
static void try_small_crew(const cutter *self, const score *mapped) {
    const size_t crew = (size_t)self->site->crew_count;
    course made;
    if (!mapped->is_unlinked || !may_be_small(self, mapped) ||
        self->shape->round_count != self->count || self->row->pattern == ALLFOLD_ALLTOALL ||
        mapped->programs.bytes > PROGRAM_ROOM_BYTES)
        return;
    const size_t packets = crew * cut_small(self, mapped, &made);
    if (packets > MOST_CREW_PACKETS)
        return;
    self->shape->is_small = true;
    self->shape->courses[COURSE_PLAIN] = made;
    self->shape->small_threads =
        (unsigned)MIN(round_up(MAX(packets, crew * NOTICE_WORDS), WARP_THREADS), KERNEL_THREADS);
}

/* ---- In slots ---- */

/* For the slots of one turn of all channels. */
static size_t find_room(const cutter *self, const demand *needs) {
    size_t near = needs->units ? self->site->slot_area_bytes / needs->units : SIZE_MAX;
    size_t far = needs->far_links ? WHARF_SLOT_BYTES / needs->far_links : SIZE_MAX;
    return MIN(near, far) / LINK_SLOTS;
}

/* Sets the channels, and returns the most elements that a piece may have. */
static size_t find_channels(const cutter *self, const demand *needs, size_t most, size_t part,
                            course *made) {
    const size_t element = slot_element_bytes(self, needs), room = find_room(self, needs);
    size_t channels = MIN(most, divide_up(part, CHANNEL_BYTES / element));
    channels = MIN(channels, MAX(room / GOOD_SLOT_BYTES, FEWEST_CHANNELS));
    channels = MAX(MIN(channels, room / (self->grain * element)), 1);
    made->channels = (uint32_t)channels;
    size_t slot = MIN(room / channels, needs->far_links ? LINK_MOST_BYTES : MOST_PIECE_BYTES);
    return slot / element / self->grain * self->grain;
}

/* Every channel gets as many tiles as any other. Private counts must not change the pieces, so
 * their rounds are as many whole pieces as the staging holds, or one for each channel. */
static allfold_status cut(const cutter *self, const score *of, const demand *needs, size_t most,
                          size_t round_count, course *made) {
    const bool is_private = self->row->counts == COUNTS_PRIVATE;
    *made = begin_course(of, round_count, find_part(self, of, round_count));
    size_t piece = find_channels(self, needs, most, made->part, made);
    if (piece == 0)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         "the plan has more links or scratch than a GPU's slots hold; name another "
                         "algorithm");
    if (is_private) {
        size_t share = made->part / made->channels / self->grain * self->grain;
        piece = MIN(MIN(piece, 8 * GOOD_SLOT_BYTES / self->shape->element_bytes),
                    MAX(share, self->grain));
        made->round_count = made->part = made->part / piece * piece;
    } else {
        size_t tiles = round_up(divide_up(made->part, piece), made->channels);
        piece = round_up(divide_up(made->part, tiles), self->grain);
    }
    made->piece = piece;
    made->tiles = (uint32_t)divide_up(made->part, piece);
    made->slot_bytes = (uint32_t)(piece * slot_element_bytes(self, needs));
    return ALLFOLD_OK;
}

/* The elements of the message, or of each block, that followers stage at once. */
static allfold_status find_round_count(const cutter *self, size_t *found) {
    const site *place = self->site;
    const bool is_private = self->row->counts == COUNTS_PRIVATE;
    size_t blocks = collective_has_blocks(self->row) ? (size_t)place->fabric->size : 1;
    size_t bytes = place->round_bytes / blocks / (self->row->pattern == ALLFOLD_ALLTOALL ? 2 : 1);
    size_t most = (place->has_followers ? bytes : 64 * MIB) / GRAIN_BYTES * self->grain;
    if (most == 0)
        return error_set(ALLFOLD_ERR_UNSUPPORTED, "the staging is too small for so many ranks");
    if (is_private)
        *found = most;
    else if (!place->has_followers || self->count <= most)
        *found = MAX(self->count, 1);
    else
        *found = round_up(divide_up(self->count, divide_up(self->count, most)), self->grain);
    return ALLFOLD_OK;
}

static demand larger(demand a, const demand *b) {
    a.units = MAX(a.units, b->units);
    a.has_partials |= b->has_partials;
    return a;
}

/* Far ranks have not seen the offers, so with any of those all courses are cut alike. Otherwise an
 * algorithm that cuts freely runs whole when nobody stages. */
static allfold_status cut_courses(const cutter *self, const score *mapped) {
    gpu_shape *made = self->shape;
    const score *plain = made->plain;
    const bool is_alike = mapped && self->site->fabric->networked;
    size_t round_count = 0;
    TRY(find_round_count(self, &round_count));
    demand needs = is_alike ? larger(plain->needs, &mapped->needs) : plain->needs;
    size_t most = is_alike ? MIN(plain->cell_stride, mapped->cell_stride) : plain->cell_stride;
    TRY(cut(self, plain, &needs, most, round_count, &made->courses[COURSE_PLAIN]));
    made->round_count = made->courses[COURSE_PLAIN].round_count;
    if (!mapped)
        return ALLFOLD_OK;
    const bool is_whole = !is_alike && algorithm_get(mapped->request.recipe.algorithm)->cuts_freely;
    if (!is_alike) {
        needs = mapped->needs;
        most = mapped->cell_stride;
    }
    TRY(cut(self, mapped, &needs, most, round_count, &made->courses[COURSE_MAPPED_STAGED]));
    TRY(cut(self, mapped, &needs, most, is_whole ? self->count : round_count,
            &made->courses[COURSE_MAPPED]));
    course *whole = &made->courses[COURSE_MAPPED];
    const size_t share = SHARED_OUT_BYTES / made->element_bytes;
    whole->is_whole = is_whole;
    whole->is_shared_out =
        is_whole && mapped->is_unlinked && mapped->most_moves == 1 && whole->piece > 4 * share;
    if (whole->is_shared_out) {
        whole->piece = share;
        whole->tiles = whole->channels;
    }
    return ALLFOLD_OK;
}

static allfold_status learn(collectives *self, const task *work, gpu_shape *made) {
    site *place = self->site;
    const collective_row *row = &collective_rows[work->signature.collective];
    reducer found;
    choice chosen;
    TRY(task_find_reducer(work, row, &found));
    const call_shape call = task_shape(work, &found, place->choices.reproducible);
    TRY(select_on_gpu(&place->choices, &call, &chosen));
    plan_request request = {.collective = call.collective,
                            .size = self->owner->comm.size,
                            .root = call.root,
                            .ordered = call.ordered,
                            .narrow = chosen.narrow,
                            .recipe = chosen.recipe,
                            .fabric = place->fabric};
    *made = (gpu_shape){.element_bytes = found.element_bytes, .partial_bytes = found.partial_bytes};
    const cutter cuts = {place, row, made, work->count, GRAIN_BYTES / found.element_bytes};
    TRY(score_find(self, &request, false, &made->plain));
    made->is_small = try_flagged(&cuts, made->plain);
    if (made->is_small)
        return ALLFOLD_OK;
    const score *mapped = NULL;
    request.recipe = chosen.mapped;
    if (chosen.offers && row->counts == COUNTS_EQUAL && work->count > 0 &&
        (place->all_are_mapped || place->fabric->networked))
        TRY(score_find(self, &request, true, &mapped));
    made->may_map = mapped && place->all_are_mapped;
    TRY(cut_courses(&cuts, mapped));
    if (mapped && place->all_are_mapped)
        try_small_crew(&cuts, mapped);
    return ALLFOLD_OK;
}

allfold_status gpu_shape_find(collectives *self, const task *work, const gpu_shape **found) {
    const signature *call = &work->signature;
    const recipe *named = &work->named;
    const bool is_private = collective_rows[call->collective].counts == COUNTS_PRIVATE;
    const uint64_t key[3] = {
        is_private ? 0 : work->count,
        (uint64_t)call->root << 32 | (uint32_t)call->collective << 16 | (uint32_t)call->dtype << 8 |
            (uint32_t)reduce_may_round(work->dtype, work->op) << 1 | 1,
        (uint32_t)named->outer << 16 | (uint32_t)named->inner << 8 | named->algorithm};
    gpu_shape *of = &self->shapes[hash_mix(key[0] ^ key[1] << 20 ^ key[1] ^ key[2] << 40) >>
                                  (64 - GPU_SHAPE_BITS)];
    if (memcmp(of->key, key, sizeof key) != 0) {
        of->key[1] = 0;
        TRY(learn(self, work, of));
        memcpy(of->key, key, sizeof key);
    }
    *found = of;
    return ALLFOLD_OK;
}
