/* How a run begins: the crew is admitted, stations swap notices, and each block takes a course.
 *
 * A station posts its crew's notices once all near stations have begun the run before. Those have
 * therefore left the one before that, whose notices and flagged words may now be overwritten. A run
 * in slots also waits for all notices of its own, since it carves up the cells and slots anew. */
#ifndef ALLFOLD_EXEC_GPU_DEVICE_ENTRY_CUH
#define ALLFOLD_EXEC_GPU_DEVICE_ENTRY_CUH

#include <stddef.h>

#include "exec/gpu/device/block.cuh"

#include "transport/cuda/ticket.h"

static DEVICE uint32_t *words_of(descriptor &part) {
    return (uint32_t *)&part;
}

/* The leader's stream has waited at every gate. A follower's host sets `failed` before it looks
 * whether its stream has arrived, and this looks the other way round: see crew.c. */
static DEVICE bool is_admitted(const Block &self, int near, uint32_t *note) {
    const seat *place = seat_of(self, near);
    const bool has_failed = load_relaxed(&place->failed);
    const uint32_t state = load_acquire(&place->gate.state);
    *note = state % SEAT_NOTES;
    return state & GATE_ARRIVED && !has_failed;
}

static DEVICE bool admit_crew(const collective_args &args, Block &self) {
    bool is_well = true;
    EACH_OF (i, uint32_t(args.crew_count * DESCRIPTOR_WORDS)) {
        const int member = i / DESCRIPTOR_WORDS, word = i % DESCRIPTOR_WORDS;
        const int near = self.ranks.crew[member];
        uint32_t note = 0;
        if (member == 0 && word == offsetof(descriptor, admitted_at) / 4)
            self.parts[near].admitted_at = uint32_t(self.started_at / TICKS);
        else if (member == 0)
            words_of(self.parts[near])[word] = ((const uint32_t *)&args.own)[word];
        else if (is_admitted(self, near, &note))
            words_of(self.parts[near])[word] =
                load_relaxed((const uint32_t *)seat_of(self, near)->notes[note] + word);
        else
            is_well = false;
    }
    return __syncthreads_and(is_well);
}

static DEVICE bool await_last_run(const collective_args &args, Block &self) {
    return await(args, [&] {
        bool is_ready = true;
        EACH_OF (near, args.near_count) {
            const neighbour &peer = self.ranks.near[near];
            if (!peer.post || peer.seat)
                continue;
            /* One that needs nothing of this block may have begun the next run. */
            const uint64_t seen = load_acquire(notice_in(peer.heard, self.run - 1, near));
            if (!is_of_run(seen, self.run - 1) && !is_of_run(seen, self.run + 1)) {
                self.blocker = peer.rank;
                is_ready = false;
            }
        }
        return is_ready;
    });
}

/* For the last `threads` of the block. The fence releases all that the station's streams did
 * before, the buffers' contents among it. */
static DEVICE void post_notices(const collective_args &args, Block &self, uint32_t threads) {
    const uint32_t words = args.crew_count * DESCRIPTOR_WORDS, first = blockDim.x - 1 - threadIdx.x;
    if (first >= threads || first >= words * args.near_count)
        return;
    fence();
    for (uint32_t i = first; i < words * args.near_count; i += threads) {
        const uint64_t to = self.ranks.near[i / words].post;
        const int near = self.ranks.crew[i % words / DESCRIPTOR_WORDS];
        const int word = i % DESCRIPTOR_WORDS;
        if (to)
            store_relaxed(notice_in(to, self.run, near) + word,
                          self.run << 32 | words_of(self.parts[near])[word]);
    }
}

static DEVICE bool take_notices(const collective_args &args, Block &self) {
    return await(args, [&] {
        bool is_ready = true;
        EACH_OF (i, uint32_t(args.near_count * DESCRIPTOR_WORDS)) {
            const int near = i / DESCRIPTOR_WORDS, word = i % DESCRIPTOR_WORDS;
            const uint64_t found =
                load_acquire(notice_in(self.ranks.near[near].heard, self.run, near) + word);
            words_of(self.parts[near])[word] = uint32_t(found);
            if (!is_of_run(found, self.run)) {
                self.blocker = self.ranks.near[near].rank;
                is_ready = false;
            }
        }
        return is_ready;
    });
}

/* A buffer that its lender has taken back gets no address. That stops only the moves that need it,
 * since the lender may have ended well without this block. */
static DEVICE void resolve(Block &self, int near, int buffer) {
    const uint64_t *directory = (const uint64_t *)self.ranks.near[near].directory;
    descriptor &part = self.parts[near];
    if (!directory || !part.tickets[buffer])
        return;
    const uint64_t start = load_relaxed(directory + ticket_loan(part.tickets[buffer]));
    part.addresses[buffer] = start ? start + ticket_offset(part.tickets[buffer]) : 0;
}

static DEVICE bool agrees(const collective_args &args, const Block &self, int near) {
    if (!differ(self.parts[near].call, args.own.call))
        return true;
    report_quarrel(args, self.ranks.crew[0], QUARREL_SIGNATURES, self.ranks.near[near].rank,
                   args.own.call, self.parts[near].call);
    return false;
}

/* All near blocks see the same notices, and so choose alike. */
static DEVICE bool choose_course(const collective_args &args, Block &self) {
    bool agree = true, all_offer = true, any_stages = false;
    EACH_OF (near, args.near_count) {
        agree &= agrees(args, self, near);
        all_offer &= (self.parts[near].flags & PART_OFFERS) != 0;
        any_stages |= self.ranks.near[near].seat && self.parts[near].flags & PART_STAGES_ANY;
    }
    if (!__syncthreads_and(agree))
        return false;
    all_offer = __syncthreads_and(all_offer);
    any_stages = __syncthreads_or(any_stages);
    EACH_OF (i, all_offer ? 2U * args.near_count : 0)
        resolve(self, i / 2, i % 2);
    if (threadIdx.x == 0) {
        self.course = !all_offer ? COURSE_PLAIN : any_stages ? COURSE_MAPPED_STAGED : COURSE_MAPPED;
        for (int i = 0; any_stages && i < args.crew_count; i++)
            if (self.rounds < self.parts[self.ranks.crew[i]].rounds)
                self.rounds = self.parts[self.ranks.crew[i]].rounds;
    }
    __syncthreads();
    return true;
}

static DEVICE void load_program(const collective_args &args, Block &self, int which) {
    const course &way = args.courses[which];
    const uint64_t offset = uint64_t(blockIdx.x % args.crew_count) * way.program_bytes;
    if (way.program_bytes <= sizeof self.plan_room) {
        fetch(way.programs, offset, way.program_bytes, self.plan_room, &self.lacks_program);
        if (threadIdx.x == 0)
            self.plan = (const program *)self.plan_room;
    } else if (threadIdx.x == 0) {
        const bool is_there = is_copied(way.programs);
        self.lacks_program = way.programs.copy && !is_there;
        self.plan =
            (const program *)((is_there ? way.programs.copy : way.programs.master) + offset);
    }
}

/* Its program is loaded before the notices are in. Both mapped courses have the same. */
static DEVICE int guess_course(const collective_args &args) {
    return args.own.flags & PART_OFFERS ? COURSE_MAPPED : COURSE_PLAIN;
}

static DEVICE void load_tables(const collective_args &args, Block &self) {
    const block_range *tables =
        (const block_range *)seat_of(self, self.near)->notes[self.parts[self.near].tables];
    const bool fits = args.size <= NEAR_MOST_RANKS;
    EACH_OF (i, fits ? 2U * args.size : 0)
        self.table_room[i] = tables[i];
    if (threadIdx.x == 0)
        self.tables = fits ? self.table_room : tables;
}

/* Asks for all that it needs of device memory at once, with whatever the caller has just fetched.
 * Returns false if an earlier run was given up. */
static DEVICE bool start_block(const collective_args &args, Block &self, uint32_t member) {
    bool has_stopped = false;
    if (threadIdx.x == blockDim.x - 1) {
        const station_state *station = station_of(args);
        self.run = station->runs + 1;
        has_stopped = station->stopped;
        self.started_at = self.beat_at = time_now();
        self.course = COURSE_PLAIN;
        self.rounds = 0;
        self.blocker = ~0U;
        self.has_reported = false;
    }
    fetch(args.roster, 0, uint32_t(args.roster.bytes), &self.ranks, &self.lacks_roster);
    has_stopped = __syncthreads_or(has_stopped);
    if (threadIdx.x == 0)
        self.near = self.ranks.crew[member];
    return !has_stopped;
}

/* A dead leader closes no run. Its notices stay, and offer buffers that its followers have since
 * had back. No rank has finished a run that this one has not begun, so nothing is lost. */
static DEVICE bool is_too_late(const collective_args &args, const Block &self) {
    return args.may_meet_orphans && args.round == 0 &&
           __syncthreads_or(threadIdx.x == 0 &&
                            load_relaxed(&seat_of(self, self.ranks.crew[0])->failed));
}

/* One block reads the seats, so that all act on one verdict and PCIe is spared. The others learn it
 * from the crew's own notices, or in a later kernel of the run from the station's mark. */
static DEVICE bool admit(const collective_args &args, Block &self) {
    uint64_t *admitted = &station_of(args)->admitted;
    if (blockIdx.x == 0 && !admit_crew(args, self))
        return false;
    if (args.round > 0) {
        if (blockIdx.x == 0 && threadIdx.x == 0)
            store_release(admitted, mark_make(self.run, args.round + 1));
        return await(args, [&] {
            return threadIdx.x > 0 || mark_has(load_acquire(admitted), self.run, args.round + 1);
        });
    }
    if (args.near_count > args.crew_count && !await_last_run(args, self))
        return false;
    if (blockIdx.x == 0) {
        if (is_too_late(args, self))
            return false;
        post_notices(args, self, blockDim.x);
        __syncthreads();
    }
    return true;
}

static DEVICE void hail_proxies(const collective_args &args, const Block &self) {
    EACH_OF (i, args.crew_count) {
        ferry *hail = &seat_of(self, self.ranks.crew[i])->ferry;
        store_relaxed(&hail->order, self.parts[self.ranks.crew[i]].order);
        store_release(&hail->begun, self.run);
    }
}

/* Returns false if the run must be given up. */
static DEVICE bool enter(const collective_args &args, Block &self) {
    if (!admit(args, self) || !take_notices(args, self) || !choose_course(args, self))
        return false;
    if ((self.course == COURSE_PLAIN) != (guess_course(args) == COURSE_PLAIN))
        load_program(args, self, self.course);
    if (args.own.order && args.round == 0 && blockIdx.x == 0)
        hail_proxies(args, self);
    if (args.counts_vary)
        load_tables(args, self);
    __syncthreads();
    return true;
}

#endif
