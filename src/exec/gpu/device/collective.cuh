/* The kernel that runs a crew's plans. The last block to be done with a round ends it. */
#ifndef ALLFOLD_EXEC_GPU_DEVICE_COLLECTIVE_CUH
#define ALLFOLD_EXEC_GPU_DEVICE_COLLECTIVE_CUH

#include "exec/gpu/device/entry.cuh"
#include "exec/gpu/device/lanes.cuh"

/* A near kernel looks whether the run is closed before each move, and a move takes milliseconds at
 * most. So after this long, one that is not stuck for good has let go of this crew's buffers. */
constexpr uint64_t LINGER = 250 * MILLISECONDS;

/* Followers that stage have the kernel do one round at a time. Otherwise it does them all. */
static DEVICE bool work(const collective_args &args, Block &self, uint32_t round) {
    const course &way = args.courses[self.course];
    const uint32_t rounds = way.is_whole ? 1 : self.parts[self.near].rounds;
    if (self.channel >= way.channels || round >= (self.rounds ? rounds : 1))
        return true;
    return run_lanes(args, self, round, self.rounds ? round + 1 : rounds);
}

/* Tells the station's other blocks, and once the notices are out every station that may use the
 * crew's buffers. */
static DEVICE void close_run(const collective_args &args, const Block &self) {
    __syncthreads();
    const bool is_exposed =
        is_of_run(load_relaxed(notice_in(args.inbox, self.run, self.ranks.crew[0])), self.run);
    EACH_OF(near, args.near_count) {
        const neighbour &peer = self.ranks.near[near];
        if (peer.post && (peer.seat || (is_exposed && peer.is_mapped)))
            store_release(&((inbox *)peer.post)->closed[self.run % 2], self.run);
    }
}

/* The last block has seen the stores of all. */
static DEVICE bool is_last_to_leave(const collective_args &args) {
    __syncthreads();
    if (gridDim.x == 1)
        return true;
    uint32_t *left = &station_of(args)->left;
    const bool is_last = threadIdx.x == 0 && add_on_gpu(left, 1) == gridDim.x - 1;
    if (is_last)
        store_relaxed(left, 0U);
    return __syncthreads_or(is_last);
}

/* ---- Ending well ---- */

static DEVICE bool stages_more(const Block &self, int near, uint32_t round) {
    return self.parts[near].flags & PART_STAGES_ANY && round + 1 < self.parts[near].rounds;
}

/* A follower's host waits only so long for a kernel. If that ran out, its program may have changed
 * what this has read since. */
static DEVICE bool is_still_valid(const collective_args &args, const Block &self) {
    bool is_valid = (args.flag && gridDim.x == 1) || threadIdx.x > 0 || !is_closed(args, self);
    EACH_OF(i, args.crew_count)
    if (i > 0 && time_now() - self.started_at > GRACE)
        is_valid &=
            !(load_relaxed(&seat_of(self, self.ranks.crew[i])->gate.forced) & GATE_RELEASED);
    return __syncthreads_and(is_valid);
}

static DEVICE bool await_proxies(const collective_args &args, const Block &self) {
    return await(args, [&] {
        bool is_ready = true;
        EACH_OF(i, args.crew_count)
        is_ready &= load_acquire(&seat_of(self, self.ranks.crew[i])->ferry.finished) == self.run;
        return is_ready;
    });
}

static DEVICE void release_crew(const collective_args &args, const Block &self, uint32_t round,
                                bool is_final) {
    const bool has_reported = load_relaxed(&station_of(args)->reported);
    __syncthreads();
    if (threadIdx.x == 0) {
        store_relaxed(&station_of(args)->reported, 0U);
        if (is_final)
            station_of(args)->runs = self.run;
    }
    __syncthreads();
    EACH_OF(i, args.crew_count) {
        const int near = self.ranks.crew[i];
        const descriptor &part = self.parts[near];
        const bool is_numbered = is_final && part.flags & PART_NUMBERED;
        seat *place = seat_of(self, near);
        if (has_reported)
            store_relaxed(&place->hold_up.is_on, 0U);
        if (has_reported || args.crew_count > 1)
            store_relaxed(&place->hold_up.beats, uint32_t(time_now() + self.run));
        if (is_numbered && args.crew_count > 1)
            store_relaxed(&place->served, part.number);
        if (i == 0 && is_final && args.crew_count > 1)
            store_relaxed(&place->gate.state, 0U);
        /* The leader's next turn may be on another stream, and starts as soon as it sees this. It
         * must not find a follower's gate as this run has left it, so it goes last. */
        if (i > 0 && (is_final || stages_more(self, near, round)))
            store_release(&place->gate.state, uint32_t(GATE_RELEASED));
    }
    __syncthreads();
    if (threadIdx.x == 0 && is_final && args.own.flags & PART_NUMBERED)
        store_release(&seat_of(self, self.ranks.crew[0])->ended, args.own.number);
}

/* The leader queued too few kernels, so this one waits on the device, which is slow where the GPU
 * has to change process. */
static DEVICE bool admit_next_round(const collective_args &args, Block &self, uint32_t round) {
    bool is_well = await(args, [&] {
        bool is_ready = true;
        EACH_OF(i, args.crew_count) {
            const int near = self.ranks.crew[i];
            if (!(load_acquire(&seat_of(self, near)->gate.state) & GATE_ARRIVED)) {
                self.blocker = self.ranks.near[near].rank;
                is_ready = false;
            }
        }
        return is_ready;
    });
    EACH_OF(i, args.crew_count)
    is_well &= i == 0 || !load_relaxed(&seat_of(self, self.ranks.crew[i])->failed);
    if (!__syncthreads_and(is_well))
        return false;
    if (threadIdx.x == 0) {
        store_relaxed(&seat_of(self, self.ranks.crew[0])->has_looped, 1U);
        store_release(&station_of(args)->admitted, mark_make(self.run, round + 2));
    }
    return true;
}

static DEVICE bool end_round(const collective_args &args, Block &self, uint32_t round,
                             bool goes_on) {
    const bool is_final = args.is_last && !goes_on;
    if (!is_still_valid(args, self) || (is_final && args.own.order && !await_proxies(args, self)))
        return false;
    if (is_final) {
        leave_copy(args.roster);
        leave_copy(args.courses[self.course].programs);
    }
    release_crew(args, self, round, is_final);
    return !goes_on || admit_next_round(args, self, round);
}

/* For the blocks that were not last. Returns false if the run was given up. */
static DEVICE bool await_next_round(const collective_args &args, const Block &self,
                                    uint32_t round) {
    const station_state *station = station_of(args);
    bool has_stopped = false;
    while (threadIdx.x == 0 && !has_stopped &&
           !mark_has(load_acquire(&station->admitted), self.run, round + 2)) {
        has_stopped = load_relaxed(&station->stopped);
        pause_for(1000);
    }
    return !__syncthreads_or(has_stopped);
}

/* ---- Giving up ---- */

/* No block touches a buffer any more. Nobody is released: each stream stays where it is until its
 * own host knows of the failure. */
static DEVICE_APART void stop(const collective_args &args, bool is_news) {
    const Block &self = block_memory<Block>();
    if (threadIdx.x > 0)
        return;
    seat *own = seat_of(self, self.ranks.crew[0]);
    const uint64_t since = time_now();
    const bool lingers = is_news && !args.flag && args.near_count > args.crew_count;
    store_release(&station_of(args)->stopped, 1U);
    report_hold_up(args, self, self.ranks.crew[0]);
    while (lingers && time_now() - since < LINGER)
        pause_for(20000);
    for (int i = 1; i < args.crew_count; i++)
        store_release(&seat_of(self, self.ranks.crew[i])->halted, 1U);
    if (!load_relaxed(&own->spoiled_by_kernel))
        store_relaxed(&own->spoiled_by_kernel, SPOILED | load_relaxed(&own->ended));
    while (!load_acquire(&own->failed))
        pause_for(20000);
    if (args.is_last && args.own.flags & PART_NUMBERED)
        store_release(&own->ended, args.own.number);
}

KERNEL(KERNEL_THREADS, 2) allfold_collective_kernel(ARGUMENTS collective_args args) {
    Block &self = block_memory<Block>();
    const bool is_running = start_block(args, self);
    bool is_well = is_running && enter(args, self);
    for (uint32_t round = args.round;; round++) {
        is_well = is_well && work(args, self, round);
        if (is_running && !is_well)
            close_run(args, self);
        const bool goes_on = is_well && args.is_last && round + 1 < self.rounds;
        if (!is_last_to_leave(args)) {
            if (goes_on && await_next_round(args, self, round))
                continue;
            return;
        }
        if (is_well && end_round(args, self, round, goes_on)) {
            if (goes_on)
                continue;
            return;
        }
        if (is_running)
            close_run(args, self);
        return stop(args, is_running);
    }
}

#endif
