/* Plays scenes of the matrix on a device, many at a time. */
#include "rehearsal.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"

enum { ROOM = 1 << 20, ALIGNMENT = 256, MOST_SKEW = 17 };

static uint64_t number_of(const char *variable, uint64_t otherwise) {
    const char *value = getenv(variable);
    return value ? strtoull(value, NULL, 10) : otherwise;
}

uint64_t rehearsal_seed(uint64_t salt) {
    uint64_t job = number_of("MATRIX_SEED", 0) << 16 | placed()->size << 8 | placed()->where;
    return hash_mix(hash_mix(job) + text_hash(placed()->setting ? placed()->setting : "") + salt);
}

int rehearsal_effort(int usual) {
    int least = TEST_SANITIZED ? MAX(usual / 4, MIN(usual, 16)) : usual;
    return getenv("MATRIX_EFFORT") ? usual * (int)number_of("MATRIX_EFFORT", 1) : least;
}

void rehearsal_vary(scene *self, uint64_t *state) {
    static const struct {
        allfold_dtype dtype;
        allfold_op op;
    } pairs[] = {{ALLFOLD_U32, ALLFOLD_SUM}, {ALLFOLD_U32, ALLFOLD_SUM},
                 {ALLFOLD_F32, ALLFOLD_SUM}, {ALLFOLD_BF16, ALLFOLD_SUM},
                 {ALLFOLD_U8, ALLFOLD_SUM},  {ALLFOLD_F8E4M3, ALLFOLD_SUM},
                 {ALLFOLD_I64, ALLFOLD_MAX}, {ALLFOLD_F64_INDEX, ALLFOLD_MINLOC}};
    size_t pair = test_random(state) % COUNT_OF(pairs);
    /* Partial sums may cross a network rounded, and fp8 has too few bits for that to be exact. */
    if (pairs[pair].dtype == ALLFOLD_F8E4M3 && placed()->size > 4)
        pair = 0;
    self->dtype = pairs[pair].dtype;
    self->op = pairs[pair].op;
    scene_vary(self, placed()->size, state);
}

static bool is_scarce(buffer_kind kind) {
    return kind == POOLED || kind == MANAGED || kind == PINNED;
}

rehearsal *rehearsal_open(allfold_comm *comm, size_t bytes) {
    rehearsal *self = calloc(1, sizeof *self);
    CHECK(self);
    /* Fresh pages cost more than the calls do, so scenes reuse those of earlier ones. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    self->comm = comm;
    self->rank = allfold_comm_rank(comm);
    self->size = allfold_comm_size(comm);
    self->call = call_on(stream_new());
    for (buffer_kind kind = 0; kind < BUFFER_KINDS; kind++) {
        struct arena *arena = &self->arenas[kind];
        arena->bytes = is_scarce(kind) ? ROOM / 2 : 2 * bytes + ROOM;
        arena->device = buffer_new(kind, arena->bytes);
        CHECK(arena->image = malloc(arena->bytes));
    }
    placed_meet();
    return self;
}

void rehearsal_close(rehearsal *self) {
    rehearsal_play(self);
    for (buffer_kind kind = 0; kind < BUFFER_KINDS; kind++)
        free(self->arenas[kind].image);
    free(self);
}

static size_t room_for(const stage_side *side) {
    return round_up(side->bytes + MOST_SKEW, ALIGNMENT);
}

static bool has_room(const rehearsal *self, buffer_kind kind, const stage *it) {
    size_t both = room_for(&it->sides[SEND]) + room_for(&it->sides[RECV]);
    return self->arenas[kind].used + both <= self->arenas[kind].bytes;
}

static buffer_kind draw_kind(const rehearsal *self, const stage *it, int which, uint64_t bits) {
    static const buffer_kind mapped[] = {SHARED, SHARED, REGISTERED, SEGMENTED_REGISTERED},
                             others[] = {PLAIN, PLAIN, PLAIN, SEGMENTED, POOLED, MANAGED, PINNED};
    buffer_kind kind = it->scene.shared[which] >> self->rank & 1 ? mapped[bits % COUNT_OF(mapped)]
                                                                 : others[bits % COUNT_OF(others)];
    return is_scarce(kind) && !has_room(self, kind, it) ? PLAIN : kind;
}

/* A stage's askew buffer starts one byte early. Half of them become aligned to their elements. */
static void place(rehearsal *self, struct cue *cue, int which, buffer_kind kind, uint64_t bits) {
    stage *it = &cue->stage;
    struct arena *arena = cue->arenas[which] = &self->arenas[kind];
    size_t skew = bits % 2 ? bits / 2 % 16 : 1 + allfold_dtype_size(it->scene.dtype);
    bool is_askew = it->scene.askew >> self->rank & 1;
    it->sides[which].twin = arena->device + arena->used + (is_askew ? skew : 0);
    arena->used += room_for(&it->sides[which]);
    CHECK(arena->used <= arena->bytes);
    text_add(&it->remark, ", %s is %s + %zu", which == SEND ? "send" : "recv",
             buffer_kind_name(kind), is_askew ? (skew + 15) % 16 : 0);
}

void rehearsal_add(rehearsal *self, scene wanted) {
    if (!jobs_want(wanted.algorithm, wanted.collective))
        return;
    struct cue cue = {.stage.on_device = &self->call};
    uint64_t state = wanted.seed + ((uint64_t)self->rank << 32);
    bool fits = self->count < (getenv("MATRIX_SINGLY") ? 1 : REHEARSAL_MOST_SCENES);
    buffer_kind kinds[2];
    wanted.requested = 0;
    stage_set(&cue.stage, self->comm, &wanted);

    for (int which = SEND; which <= RECV; which++) {
        kinds[which] = draw_kind(self, &cue.stage, which, test_random(&state));
        fits = fits && has_room(self, kinds[which], &cue.stage);
    }
    if (!fits)
        rehearsal_play(self);
    text_add(&cue.stage.remark, ", call %d of a batch", self->count);
    for (int which = SEND; which <= RECV; which++)
        place(self, &cue, which, kinds[which], test_random(&state));
    self->cues[self->count++] = cue;
}

static char *image_of(const struct cue *cue, int which) {
    return cue->arenas[which]->image + (cue->stage.sides[which].twin - cue->arenas[which]->device);
}

void rehearsal_load(rehearsal *self, uint64_t salt) {
    for (struct cue *cue = self->cues; cue < self->cues + self->count; cue++) {
        scene salted = cue->stage.scene;
        salted.salt = salt;
        if (salt != cue->stage.scene.salt)
            stage_set(&cue->stage, self->comm, &salted);
        for (int which = SEND; which <= RECV; which++)
            memcpy(image_of(cue, which), cue->stage.sides[which].memory,
                   cue->stage.sides[which].bytes);
    }
    for (struct arena *arena = self->arenas; arena < self->arenas + BUFFER_KINDS; arena++)
        device_copy(arena->device, arena->image, arena->used);
}

/* A stream is held for a few calls only, since the driver's queue has an end. */
static void dawdle(const rehearsal *self, int index) {
    uint64_t bits = hash_mix(self->cues[index].stage.scene.seed ^ (uint64_t)self->rank);
    if (bits % 8 == 0)
        clock_sleep((int64_t)(bits >> 8) % (3 * MILLISECOND));
    if (index % 8 == 0)
        stream_let_go();
    if (index % 8 == 1 && bits % 3 == 0)
        stream_hold(self->call.stream);
}

void rehearsal_queue(rehearsal *self) {
    for (int i = 0; i < self->count; i++) {
        if (self->dawdles)
            dawdle(self, i);
        allfold_status status = stage_call(&self->cues[i].stage);
        if (status != ALLFOLD_OK)
            stage_check(&self->cues[i].stage, status);
    }
    stream_let_go();
}

/* After a failure, the first scene that is wrong is the one to tell of. */
void rehearsal_check(rehearsal *self) {
    for (struct arena *arena = self->arenas; arena < self->arenas + BUFFER_KINDS; arena++)
        device_copy(arena->image, arena->device, arena->used);
    allfold_status status = allfold_comm_status(self->comm);
    for (struct cue *cue = self->cues; cue < self->cues + self->count; cue++) {
        bool is_right = true;
        for (int which = SEND; which <= RECV; which++) {
            stage_side *side = &cue->stage.sides[which];
            memcpy(side->memory, image_of(cue, which), side->bytes);
            is_right = is_right && memcmp(side->memory, side->wanted, side->bytes) == 0;
        }
        if (!is_right)
            stage_check(&cue->stage, status);
    }
    CHECK_OK(status);
}

void rehearsal_forget(rehearsal *self) {
    while (self->count > 0)
        stage_free(&self->cues[--self->count].stage);
    for (buffer_kind kind = 0; kind < BUFFER_KINDS; kind++)
        self->arenas[kind].used = 0;
}

void rehearsal_play(rehearsal *self) {
    if (self->count == 0)
        return;
    rehearsal_load(self, 0);
    rehearsal_queue(self);
    stream_finish(self->call.stream);
    rehearsal_check(self);
    rehearsal_forget(self);
}
