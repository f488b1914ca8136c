/* Seeded messages in device memory, with guard bytes on both sides. */
#ifndef ALLFOLD_TESTS_GPU_PARCELS_H
#define ALLFOLD_TESTS_GPU_PARCELS_H

#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "placements.h"

enum { GUARD_BYTES = 32, GUARD = 0xa5 };

typedef struct parcel {
    char *data;
    size_t bytes;
} parcel;

/* With seed 0 there are only guard bytes. */
static inline unsigned char *parcel_image(size_t bytes, uint64_t seed) {
    unsigned char *image = malloc(bytes + 2 * GUARD_BYTES);
    CHECK(image);
    memset(image, GUARD, bytes + 2 * GUARD_BYTES);
    for (size_t at = 0; seed != 0 && at < bytes; at += 8) {
        uint64_t word = hash_mix(hash_mix(seed) + at);
        memcpy(image + GUARD_BYTES + at, &word, MIN(bytes - at, 8));
    }
    return image;
}

static inline void parcel_write(parcel self, uint64_t seed) {
    unsigned char *image = parcel_image(self.bytes, seed);
    device_copy(self.data - GUARD_BYTES, image, self.bytes + 2 * GUARD_BYTES);
    free(image);
}

/* It starts `skew` bytes past an aligned address. */
static inline parcel parcel_new(size_t bytes, size_t skew, uint64_t seed) {
    parcel self = {buffer_new(PLAIN, bytes + skew + 2 * GUARD_BYTES) + GUARD_BYTES + skew, bytes};
    parcel_write(self, seed);
    return self;
}

static inline void parcel_check(parcel self, uint64_t seed) {
    size_t all = self.bytes + 2 * GUARD_BYTES, at = 0;
    unsigned char *expected = parcel_image(self.bytes, seed), *got = malloc(all);
    CHECK(got);
    device_copy(got, self.data - GUARD_BYTES, all);
    bool differs = memcmp(got, expected, all) != 0;
    while (differs && got[at] == expected[at])
        at++;
    CHECK_THAT(!differs, "byte %td of %zu, of seed %llu, is %#x and not %#x",
               (ptrdiff_t)at - GUARD_BYTES, self.bytes, (unsigned long long)seed, got[at],
               expected[at]);
    free(got);
    free(expected);
}

static inline allfold_status parcel_send(allfold_comm *comm, parcel self, int peer, int tag,
                                         const allfold_call *call) {
    return allfold_send(comm, self.data, self.bytes, ALLFOLD_U8, peer, tag, call);
}

static inline allfold_status parcel_recv(allfold_comm *comm, parcel self, int peer, int tag,
                                         const allfold_call *call) {
    return allfold_recv(comm, self.data, self.bytes, ALLFOLD_U8, peer, tag, call);
}

/* Queues a send and a receive as a group. */
static inline void parcel_swap(allfold_comm *comm, parcel out, int to, parcel in, int from,
                               const allfold_call *call) {
    CHECK_OK(allfold_group_start());
    CHECK_OK(parcel_send(comm, out, to, 0, call));
    CHECK_OK(parcel_recv(comm, in, from, 0, call));
    CHECK_OK(allfold_group_end(NULL));
}

/* Sets the pair up. */
static inline void parcel_greet(allfold_comm *comm, int peer) {
    parcel out = parcel_new(8, 0, 1), in = parcel_new(8, 0, 0);
    parcel_swap(comm, out, peer, in, peer, NULL);
    parcel_check(in, 1);
}

/* More than all the rings of a pair hold, in a communicator of `size` ranks. Sanitizers get
 * only enough for every channel. */
static inline size_t parcel_overflowing(int size) {
    bool is_far = placed()->where == ON_HOSTS;
    if (TEST_SANITIZED)
        return 600003;
    return (is_far ? 3 : size == 2 ? 15 : size == 3 ? 7 : 5) * MIB + 3;
}

#endif
