/* What a block of the collectives' kernel knows, and how it waits.
 *
 * Block b is channel b / crew_count of the crew's rank b % crew_count, so the blocks that start
 * first are whole channels, which can end without the rest. All threads of a block take the same
 * way through the functions of these files. */
#ifndef ALLFOLD_EXEC_GPU_DEVICE_BLOCK_CUH
#define ALLFOLD_EXEC_GPU_DEVICE_BLOCK_CUH

#include "exec/gpu/collective/abi.h"
#include "exec/gpu/device/ptx.cuh"

constexpr uint64_t MILLISECONDS = 1000000;

/* As WATCH_GRACE: a rank may fail just after it has finished a call that others are still in. */
constexpr uint64_t GRACE = 100 * MILLISECONDS;

constexpr int DESCRIPTOR_WORDS = sizeof(descriptor) / 4, SIGNATURE_WORDS = sizeof(signature) / 4;
static_assert(DESCRIPTOR_WORDS == NOTICE_WORDS, "a notice is a descriptor");

struct Cursor {
    uint32_t tile; /* counted within the channel */
    uint32_t position, chunk;
};

struct Block {
    roster ranks;
    descriptor parts[NEAR_MOST_RANKS]; /* once they are resolved, with addresses that hold here */
    uint64_t run;
    uint64_t started_at, waiting_since, beat_at;
    const program *plan;
    const block_range *tables;
    int near; /* the place of the rank that it works for */
    uint32_t channel;
    int course;
    uint32_t rounds;  /* of the crew; 0 unless one of it stages */
    uint32_t blocker; /* a rank that it waits for */
    Cursor lanes[ALLFOLD_PLAN_LANES];
    block_range table_room[2 * NEAR_MOST_RANKS];
    uint4 plan_room[512];
    uint4 buffers[FLAGGED_BUFFER_BYTES / sizeof(uint4)];
};

#define EACH_OF(index, count)                                                                      \
    for (uint32_t index = threadIdx.x; index < (count); index += blockDim.x)

static DEVICE station_state *station_of(const collective_args &args) {
    return (station_state *)args.station;
}

static DEVICE seat *seat_of(const Block &self, int near) {
    return (seat *)self.ranks.near[near].seat;
}

static DEVICE bool is_closed(const collective_args &args, const Block &self) {
    return load_relaxed(&((inbox *)args.inbox)->closed[self.run % 2]) == self.run;
}

/* ---- Blobs ---- */

static DEVICE bool is_copied(const blob &of) {
    return of.copy && *(const uint32_t *)(of.copy - PACKET_BYTES);
}

/* A barrier must follow. */
static DEVICE void fetch(const blob &of, uint64_t offset, uint32_t bytes, void *to) {
    EACH_OF(i, bytes / PACKET_BYTES) {
        const uint64_t at = offset + i * PACKET_BYTES;
        const uint4 packet = of.copy ? *(const uint4 *)(of.copy + at) : uint4{};
        ((uint4 *)to)[i] = is_copied(of) ? packet : *(const uint4 *)(of.master + at);
    }
}

/* For the last block, so that no other is reading. */
static DEVICE void leave_copy(const blob &of) {
    if (!of.copy || __syncthreads_or(is_copied(of)))
        return;
    EACH_OF(i, of.bytes / PACKET_BYTES)
    ((uint4 *)of.copy)[i] = ((const uint4 *)of.master)[i];
    if (threadIdx.x == 0)
        *(uint32_t *)(of.copy - PACKET_BYTES) = 1;
}

/* ---- Notices ---- */

/* Each word has 32 bits of the descriptor and the low bits of the run. It last had those of the run
 * before the last, so none can be mistaken. */
static DEVICE uint64_t *notice_in(uint64_t place, uint64_t run, int near) {
    return ((inbox *)place)->notices[run % 2][near];
}

static DEVICE bool is_of_run(uint64_t word, uint64_t run) {
    return word >> 32 == uint32_t(run);
}

/* ---- Trouble ---- */

/* Only the first is told, so that the host reads one whole. */
static DEVICE_APART void report_quarrel(const collective_args &args, int near, uint32_t kind,
                                        uint32_t peer, const signature &mine,
                                        const signature &theirs) {
    if (add_on_gpu(&station_of(args)->quarrels, 1) > 0)
        return;
    quarrel *told = &seat_of(block_memory<Block>(), near)->quarrel;
    told->peer = peer;
    told->mine = mine;
    told->theirs = theirs;
    store_release(&told->kind, kind);
}

static DEVICE bool differ(const signature &a, const signature &b) {
    uint64_t x[3], y[3];
    memcpy(x, &a, sizeof x);
    memcpy(y, &b, sizeof y);
    return x[0] != y[0] || x[1] != y[1] || x[2] != y[2];
}

/* Ranks that made different calls may exchange nothing but their notices. */
static DEVICE bool check_notice(const collective_args &args, const Block &self, int near) {
    const uint64_t *notice = notice_in(self.ranks.near[near].heard, self.run, near);
    uint32_t words[SIGNATURE_WORDS];
    bool is_there = true;
#pragma unroll
    for (int i = 0; i < SIGNATURE_WORDS; i++) {
        const uint64_t word = load_relaxed(notice + i);
        is_there &= is_of_run(word, self.run);
        words[i] = uint32_t(word);
    }
    signature theirs;
    memcpy(&theirs, words, sizeof theirs);
    if (!is_there || !differ(theirs, args.own.call))
        return true;
    report_quarrel(args, self.ranks.crew[0], QUARREL_SIGNATURES, self.ranks.near[near].rank,
                   args.own.call, theirs);
    return false;
}

/* For one thread. A follower's host knows its own call from its gate. */
static DEVICE void report_hold_up(const collective_args &args, const Block &self, int near) {
    hold_up *told = &seat_of(self, near)->hold_up;
    store_relaxed(&told->sequence, args.own.call.sequence);
    store_relaxed(&told->timeout, args.own.timeout);
    store_relaxed(&told->peer, self.blocker);
    store_release(&told->is_on, 1U);
    store_relaxed(&station_of(args)->reported, 1U);
}

/* Returns false if the run must be given up. */
static DEVICE_APART bool look_around(const collective_args &args, bool is_first_look) {
    Block &self = block_memory<Block>();
    bool is_well = true;
    __syncthreads();
    EACH_OF(near, args.near_count)
    is_well &= check_notice(args, self, int(near));
    if (threadIdx.x == 0) {
        if (is_first_look)
            self.waiting_since = time_now();
        const uint64_t waited = time_now() - self.waiting_since;
        is_well &= !is_closed(args, self);
        if (waited > 2 * MILLISECONDS)
            report_hold_up(args, self, self.near);
        for (int i = 0; waited > GRACE && i < args.crew_count; i++)
            is_well &= !load_relaxed(&seat_of(self, self.ranks.crew[i])->failed);
    }
    return __syncthreads_and(is_well);
}

/* One wait. Start from {}. */
struct Patience {
    uint32_t passes;

    /* After a pass that found nothing to do. Returns false if the run must be given up. */
    DEVICE bool holds(const collective_args &args) {
        constexpr uint32_t between_looks = 256;
        passes += passes == ~0U ? 2 * between_looks + 1 : 1;
        pause_for(passes < 4 * between_looks ? 0 : 2000);
        return passes % between_looks != 0 || look_around(args, passes == between_looks);
    }
};

/* Waits until `is_ready`, in which each thread looks at its share, holds for all. */
template <class Ready> static DEVICE bool await(const collective_args &args, Ready is_ready) {
    for (Patience patience = {}; !__syncthreads_and(is_ready());)
        if (!patience.holds(args))
            return false;
    return true;
}

#endif
