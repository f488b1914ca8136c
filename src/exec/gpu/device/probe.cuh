/* Writes or checks a seeded pattern, by every kind of access that crosses a path. It never waits:
 * the hosts meet between the two launches. */
#include "exec/gpu/device/ptx.cuh"
#include "exec/gpu/seat.h"
#include "exec/gpu/site/patch.h"

enum { PROBE_PACKETS = PATCH_BYTES / PACKET_BYTES, PROBE_WIDE_PACKETS = PROBE_PACKETS * 7 / 8 };

static DEVICE uint64_t probe_word(uint64_t seed, uint32_t index) {
    uint64_t word = (seed + index) * 0x9e3779b97f4a7c15ULL;
    return (word ^ word >> 29) * 0xbf58476d1ce4e5b9ULL;
}

static DEVICE void probe_write(uint64_t *to, uint32_t packet, uint64_t low, uint64_t high) {
    uint4 both = {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)};
    if (packet < PROBE_WIDE_PACKETS) {
        store_packet(to, both);
        return;
    }
    store_relaxed((uint32_t *)to, both.x);
    store_relaxed((uint32_t *)to + 1, both.y);
    if (packet % 16 == 0)
        store_release(to + 1, high);
    else
        store_relaxed(to + 1, high);
}

static DEVICE bool probe_finds(const uint64_t *at, uint32_t packet, uint64_t low, uint64_t high) {
    uint4 got;
    if (packet < PROBE_WIDE_PACKETS) {
        got = load_packet(at);
        return ((uint64_t)got.y << 32 | got.x) == low && ((uint64_t)got.w << 32 | got.z) == high;
    }
    uint64_t last = packet % 16 == 0 ? load_acquire(at + 1) : load_relaxed(at + 1);
    got.x = load_relaxed((const uint32_t *)at);
    got.y = load_relaxed((const uint32_t *)at + 1);
    return ((uint64_t)got.y << 32 | got.x) == low && last == high;
}

/* `list` is the address of a patch for each block. */
KERNEL(KERNEL_THREADS, 2) allfold_probe_kernel(ARGUMENTS uint64_t list) {
    patch *mine = (patch *)list + blockIdx.x;
    uint64_t *words = (uint64_t *)mine->address, seed = mine->seed;
    bool checks = mine->checks;
    for (uint32_t packet = threadIdx.x; packet < PROBE_PACKETS; packet += blockDim.x) {
        uint64_t low = probe_word(seed, 2 * packet), high = probe_word(seed, 2 * packet + 1);
        if (!checks)
            probe_write(words + 2 * packet, packet, low, high);
        else if (!probe_finds(words + 2 * packet, packet, low, high))
            store_relaxed(&mine->verdict, (uint32_t)PATCH_WRONG);
    }
    fence();
    __syncthreads();
    if (threadIdx.x == 0 && load_relaxed(&mine->verdict) == 0)
        store_release(&mine->verdict, (uint32_t)PATCH_RIGHT);
}
