/* Calls that copy. Each rank describes the same doubles in a way of its own, on each side. */
#include "copies.h"

/* A unit is six doubles. No shape spreads one over more than SPREAD bytes. */
enum { UNIT = 6, SPREAD = 2 * UNIT * sizeof(double) };

typedef enum shape {
    PLAIN,
    CONTIGUOUS,
    VECTOR,
    REVERSED,
    PACKED,
    ABSOLUTE,
    BACKWARDS,
    SHIFTED,
    SHAPES
} shape;

/* Both libraries' own allgatherv can hang where ranks pass different types. */
static void gather_everywhere(const side *in, const side *out) {
    side own = *in;
    if (in->address == MPI_IN_PLACE) {
        MPI_Aint lower, extent;
        MPI_Type_get_extent(out->type, &lower, &extent);
        own = (side){.address = (char *)out->address + out->places[rank] * extent,
                     .type = out->type,
                     .count = out->counts[rank]};
    }
    for (int root = 0; root < size; root++)
        PMPI_Gatherv(root == rank ? in->address : own.address, own.count, own.type, out->address,
                     out->counts, out->places, out->type, root, MPI_COMM_WORLD);
}

void copy_call(bool is_own, copy_kind kind, const side *in, const side *out, int root) {
#define EVEN(s) (s)->address, (s)->count, (s)->type
#define VARIED(s) (s)->address, (s)->counts, (s)->places, (s)->type
    MPI_Comm comm = MPI_COMM_WORLD;
    if (kind == BCAST)
        EITHER(is_own, Bcast)(EVEN(out), root, comm);
    else if (kind == GATHER)
        EITHER(is_own, Gather)(EVEN(in), EVEN(out), root, comm);
    else if (kind == GATHERV)
        EITHER(is_own, Gatherv)(EVEN(in), VARIED(out), root, comm);
    else if (kind == SCATTER)
        EITHER(is_own, Scatter)(EVEN(in), EVEN(out), root, comm);
    else if (kind == SCATTERV)
        EITHER(is_own, Scatterv)(VARIED(in), EVEN(out), root, comm);
    else if (kind == ALLGATHER)
        EITHER(is_own, Allgather)(EVEN(in), EVEN(out), comm);
    else if (kind == ALLGATHERV && is_own)
        gather_everywhere(in, out);
    else if (kind == ALLGATHERV)
        MPI_Allgatherv(EVEN(in), VARIED(out), comm);
    else if (kind == ALLTOALL)
        EITHER(is_own, Alltoall)(EVEN(in), EVEN(out), comm);
    else
        EITHER(is_own, Alltoallv)(VARIED(in), VARIED(out), comm);
}

/* A type for one unit, which for ABSOLUTE lies at `address`. */
static MPI_Datatype make_type(shape form, void *address) {
    const MPI_Aint unit = UNIT * sizeof(double);
    MPI_Datatype inner, type;
    MPI_Aint place = sizeof(double), lower = 0;
    if (form == ABSOLUTE)
        MPI_Get_address(address, &place);
    if (form == VECTOR)
        MPI_Type_vector(UNIT, 1, 2, MPI_DOUBLE, &inner);
    else if (form == REVERSED)
        MPI_Type_create_indexed_block(2, UNIT / 2, (int[]){UNIT / 2, 0}, MPI_DOUBLE, &inner);
    else if (form == ABSOLUTE || form == SHIFTED)
        MPI_Type_create_hindexed_block(1, UNIT, &place, MPI_DOUBLE, &inner);
    else
        MPI_Type_contiguous(UNIT, MPI_DOUBLE, &inner);
    MPI_Type_create_resized(inner, lower,
                            form == VECTOR      ? SPREAD
                            : form == BACKWARDS ? -unit
                                                : unit,
                            &type);
    MPI_Type_free(&inner);
    MPI_Type_commit(&type);
    return type;
}

typedef struct trial {
    copy_kind kind;
    int units, root;
    bool in_place;
    shape forms[2];
} trial;

/* Some are empty. It is symmetric, as a call in place needs. */
static int units_between(const trial *self, int from, int to) {
    if (self->kind == GATHERV || self->kind == ALLGATHERV)
        return self->units * ((from + self->root) % 3);
    if (self->kind == SCATTERV || self->kind == ALLTOALLV)
        return self->units * ((from + to) % 3);
    return self->units;
}

static size_t half_bytes(const trial *self) {
    return (size_t)(2 * self->units + 1) * (size + 1) * SPREAD;
}

/* It starts in the middle of `memory`. Blocks that vary descend, with gaps, to below that. */
static side describe(const trial *self, bool is_output, char *memory) {
    shape form = self->forms[is_output];
    int per_unit = form == PLAIN ? UNIT : form == PACKED ? UNIT * sizeof(double) : 1;
    char *middle = memory + half_bytes(self);
    side made = {.address = form == ABSOLUTE ? MPI_BOTTOM : middle};
    made.type = form == PLAIN ? MPI_DOUBLE : form == PACKED ? MPI_PACKED : make_type(form, middle);
    made.count = per_unit * (is_output ? units_between(self, self->root, rank)
                                       : units_between(self, rank, self->root));
    for (int peer = 0; peer < size; peer++) {
        made.counts[peer] = per_unit * (is_output ? units_between(self, peer, rank)
                                                  : units_between(self, rank, peer));
        made.places[peer] = per_unit * (1 - peer) * (2 * self->units + 1);
    }
    return made;
}

static void forget(side *self) {
    if (self->type != MPI_DOUBLE && self->type != MPI_PACKED)
        MPI_Type_free(&self->type);
}

/* Returns both buffers as the call has left them. */
static char *play(const trial *self, bool is_own) {
    const side nonsense = {NULL, MPI_DATATYPE_NULL, -7, {-1}, {-1}};
    const side in_place = {MPI_IN_PLACE, MPI_DATATYPE_NULL, -7, {-1}, {-1}};
    char *memory = make_bytes(4 * half_bytes(self), rank + 1);
    side in = describe(self, false, memory),
         out = describe(self, true, memory + 2 * half_bytes(self));
    const side *send = &in, *recv = &out;
    bool gathers = self->kind == GATHER || self->kind == GATHERV;
    bool scatters = self->kind == SCATTER || self->kind == SCATTERV;
    if (rank != self->root && (gathers || scatters))
        *(gathers ? &recv : &send) = &nonsense;
    else if (self->in_place && self->kind != BCAST)
        *(scatters ? &recv : &send) = &in_place;
    copy_call(is_own, self->kind, send, recv, self->root);
    forget(&in);
    forget(&out);
    return memory;
}

/* Open MPI 4.1 overruns its own temporary buffers for a negative extent. */
static void spare_library(trial *self) {
    for (int i = 0; i < 2; i++)
        if (self->forms[i] == BACKWARDS && self->kind != BCAST && self->kind != GATHERV &&
            self->kind != SCATTERV)
            self->forms[i] = VECTOR;
}

static void compare(trial self) {
    spare_library(&self);
    snprintf(note, sizeof note, "call %d of %d units, root %d, in place %d, shapes %d and %d",
             self.kind, self.units, self.root, self.in_place, self.forms[0], self.forms[1]);
    char *got = play(&self, false), *expected = play(&self, true);
    CHECK(memcmp(got, expected, 4 * half_bytes(&self)) == 0);
    free(expected);
    free(got);
}

SCENE(copies) {
    for (copy_kind kind = 0; kind < COPY_KINDS; kind++) {
        for (int in_place = 0; in_place < 2; in_place++) {
            compare((trial){kind, 3, size - 1, in_place, {PLAIN, PLAIN}});
            for (int turn = 0; turn < SHAPES; turn++)
                compare((trial){kind,
                                1 + turn % 3,
                                turn % size,
                                in_place,
                                {(turn + 3 * rank) % SHAPES, (turn + 2 * rank + 1) % SHAPES}});
        }
        compare((trial){kind, 0, 0, false, {rank % SHAPES, VECTOR}});
        compare((trial){kind,
                        kind == BCAST || kind == SCATTER ? 22000 : 1500,
                        1,
                        false,
                        {rank == 1 ? VECTOR : PLAIN, rank == 0 ? VECTOR : CONTIGUOUS}});
    }
}

/* As programs send more than an int can count: one element of a huge type. */
SCENE(huge) {
    enum { PIECE = 1 << 20, PIECES = 2049 };
    MPI_Datatype piece, whole;
    MPI_Type_contiguous(PIECE, MPI_BYTE, &piece);
    MPI_Type_contiguous(PIECES, piece, &whole);
    MPI_Type_commit(&whole);
    char *data = calloc(PIECES, PIECE);
    CHECK(data);
    for (size_t i = 0; rank == 0 && i < PIECES; i++)
        data[i * PIECE + PIECE - 1 - i] = (char)(i % 100 + 1);
    MPI_Bcast(data, 1, whole, 0, MPI_COMM_WORLD);
    for (size_t i = 0; i < PIECES; i++)
        CHECK(data[i * PIECE + PIECE - 1 - i] == (char)(i % 100 + 1));
    free(data);
    MPI_Type_free(&whole);
    MPI_Type_free(&piece);
}

SCENE(large_counts) {
#if MPI_VERSION >= 4
    MPI_Count counts[MOST_RANKS];
    MPI_Aint places[MOST_RANKS];
    int input[64], outputs[2][4][64] = {0};
    for (int i = 0; i < 64; i++)
        input[i] = 100 * rank + i;
    for (int peer = 0; peer < size; peer++) {
        counts[peer] = peer + 1;
        places[peer] = 8 * (size - 1 - peer);
    }
    for (int is_own = 0; is_own < 2; is_own++) {
        int(*out)[64] = outputs[is_own];
        MPI_Comm comm = MPI_COMM_WORLD;
        EITHER(is_own, Allreduce_c)(input, out[0], 64, MPI_INT, MPI_SUM, comm);
        EITHER(is_own, Allgatherv_c)
        (input, rank + 1, MPI_INT, out[1], counts, places, MPI_INT, comm);
        EITHER(is_own, Scatterv_c)
        (input, counts, places, MPI_INT, out[2], rank + 1, MPI_INT, 1, comm);
        EITHER(is_own, Reduce_scatter_c)(input, out[3], counts, MPI_INT, MPI_MAX, comm);
    }
    CHECK(memcmp(outputs[0], outputs[1], sizeof outputs[0]) == 0);
#endif
}
