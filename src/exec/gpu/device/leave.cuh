/* How a round ends. The last block to be done with it releases the crew, or gives the run up. */
#ifndef ALLFOLD_EXEC_GPU_DEVICE_LEAVE_CUH
#define ALLFOLD_EXEC_GPU_DEVICE_LEAVE_CUH

#include "exec/gpu/device/block.cuh"

/* A near kernel looks whether the run is closed before each move, and a move takes milliseconds at
 * most. So after this long, one that is not stuck for good has let go of this crew's buffers. */
constexpr uint64_t LINGER = 250 * MILLISECONDS;

/* Tells the station's other blocks, and once the notices are out every station that may use the
 * crew's buffers. */
static DEVICE_APART void close_run(const collective_args &args) {
    const Block &self = block_memory<Block>();
    __syncthreads();
    const bool is_exposed =
        is_of_run(load_relaxed(notice_in(args.inbox, self.run, self.ranks.crew[0])), self.run);
    EACH_OF (near, args.near_count) {
        const neighbour &peer = self.ranks.near[near];
        if (peer.post && (peer.seat || (is_exposed && peer.is_mapped)))
            store_release(&((inbox *)peer.post)->closed[self.run % 2], self.run);
    }
}

/* The last block has seen the stores of all, and `*is_well` then speaks for all. One word counts
 * the blocks, those that have reported a hold-up and those that have failed. */
static DEVICE bool is_last_to_leave(const collective_args &args, Block &self, bool *is_well) {
    constexpr uint32_t reported = 1 << 10, failed = 1 << 20;
    __syncthreads();
    if (gridDim.x == 1)
        return true;
    bool is_last = false, any_failed = false;
    if (threadIdx.x == 0) {
        uint32_t *left = &station_of(args)->left;
        const uint32_t own = 1 + (self.has_reported ? reported : 0) + (*is_well ? 0 : failed);
        const uint32_t sum = add_on_gpu(left, own) + own;
        is_last = sum % reported == gridDim.x;
        any_failed = sum >= failed;
        self.has_reported = is_last && sum % failed >= reported;
        if (is_last)
            store_relaxed(left, 0U);
    }
    if (!__syncthreads_or(is_last))
        return false;
    *is_well = !__syncthreads_or(any_failed);
    return true;
}

/* A follower's host waits only so long for a kernel. If that ran out, its program may have changed
 * what this has read since. The time counts from the admission, since this block may have started
 * long after that. */
static DEVICE bool is_crew_still_there(const collective_args &args, const Block &self) {
    const uint32_t &admitted_at = self.parts[self.ranks.crew[0]].admitted_at;
    bool is_there = true;
    EACH_OF (i, args.crew_count)
        if (i > 0 && uint32_t(time_now() / TICKS) - admitted_at > GRACE / TICKS)
            is_there &=
                !(load_relaxed(&seat_of(self, self.ranks.crew[i])->gate.forced) & GATE_RELEASED);
    return args.crew_count == 1 || __syncthreads_and(is_there);
}

static DEVICE bool stages_more(const Block &self, int near, uint32_t round) {
    return self.parts[near].flags & PART_STAGES_ANY && round + 1 < self.parts[near].rounds;
}

/* The leader's next turn may be on another stream, and starts as soon as it sees `ended`. It must
 * not find a follower's gate as this run has left it, so that goes last. */
static DEVICE void release_crew(const collective_args &args, Block &self, uint32_t round,
                                bool is_final) {
    if (is_final && self.lacks_roster)
        leave_copy(args.roster);
    if (is_final && self.lacks_program)
        leave_copy(args.courses[self.course].programs);
    if (is_final && threadIdx.x == 0)
        station_of(args)->runs = self.run;
    EACH_OF (i, args.crew_count > 1 || self.has_reported ? args.crew_count : 0U) {
        const int near = self.ranks.crew[i];
        seat *place = seat_of(self, near);
        if (self.has_reported)
            store_relaxed(&place->hold_up.is_on, 0U);
        store_relaxed(&place->hold_up.beats, uint32_t(self.started_at + self.run + round));
        if (i > 0 && is_final && self.parts[near].flags & PART_NUMBERED)
            store_relaxed(&place->served, self.parts[near].number);
        if (i == 0 && is_final)
            store_relaxed(&place->gate.state, 0U);
        if (i > 0 && (is_final || stages_more(self, near, round)))
            store_release(&place->gate.state, uint32_t(GATE_RELEASED));
    }
    __syncthreads();
    if (threadIdx.x > 0)
        return;
    self.has_reported = false;
    if (is_final && args.own.flags & PART_NUMBERED)
        store_release(&seat_of(self, self.ranks.crew[0])->ended, args.own.number);
}

/* No block touches a buffer any more. Nobody is released: each stream stays where it is until its
 * own host knows of the failure. */
static DEVICE_APART void stop(const collective_args &args, bool lingers) {
    Block &self = block_memory<Block>();
    if (threadIdx.x > 0)
        return;
    seat *own = seat_of(self, self.ranks.crew[0]);
    const uint64_t since = time_now();
    store_release(&station_of(args)->stopped, 1U);
    report_hold_up(args, self, self.ranks.crew[0], self.blocker);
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

#endif
