/* Moves all the messages of a turn. A chain is one channel of one strand. A block visits its chains
 * in turn and waits for none, so no order of messages and no number of blocks can deadlock. Its
 * first thread decides each move, and all threads copy. */
#include "exec/gpu/device/ptx.cuh"
#include "exec/gpu/messages/rings.h"

namespace messages {

enum { KEPT_CHAINS = 32, PASSES_PER_REPORT = 128, MOST_MOVE_BYTES = 256 << 10, DEPTH = 4 };

/* ---- Copying ---- */

template <class T> union Pieces {
    uint4 whole;
    T each[PACKET_BYTES / sizeof(T)];
};

template <class T> static DEVICE uint4 load_by(const char *from) {
    Pieces<T> packet;
    _Pragma("unroll") for (unsigned i = 0; i < PACKET_BYTES / sizeof(T); i++) packet.each[i] =
        ((const T *)from)[i];
    return packet.whole;
}

template <class T> static DEVICE void store_by(char *to, uint4 whole) {
    Pieces<T> packet;
    packet.whole = whole;
    _Pragma("unroll") for (unsigned i = 0; i < PACKET_BYTES / sizeof(T); i++)((T *)to)[i] =
        packet.each[i];
}

/* A ring is always aligned, so whole packets cross the path even if the buffer is not. */
static DEVICE void copy_packet(char *to, const char *from) {
    const uint4 packet = (uint64_t)from % PACKET_BYTES == 0 ? load_packet(from)
                         : (uint64_t)from % 4 == 0          ? load_by<uint32_t>(from)
                                                            : load_by<uint8_t>(from);
    if ((uint64_t)to % PACKET_BYTES == 0)
        store_packet(to, packet);
    else if ((uint64_t)to % 4 == 0)
        store_by<uint32_t>(to, packet);
    else
        store_by<uint8_t>(to, packet);
}

static DEVICE void copy(char *to, const char *from, uint64_t bytes) {
    const uint64_t whole = bytes - bytes % PACKET_BYTES,
                   stride = uint64_t(blockDim.x) * PACKET_BYTES;
    uint64_t at = uint64_t(threadIdx.x) * PACKET_BYTES;
    if (((uint64_t)to | (uint64_t)from) % PACKET_BYTES == 0)
        for (; at + (DEPTH - 1) * stride < whole; at += DEPTH * stride) {
            uint4 packets[DEPTH];
            for (int i = 0; i < DEPTH; i++)
                packets[i] = load_packet(from + at + i * stride);
            for (int i = 0; i < DEPTH; i++)
                store_packet(to + at + i * stride, packets[i]);
        }
    for (; at < whole; at += stride)
        copy_packet(to + at, from + at);
    for (at = whole + threadIdx.x; at < bytes; at += blockDim.x)
        to[at] = from[at];
}

/* ---- One chain ---- */

struct Chain {
    strand of;
    bookmark mark;
    uint64_t seen; /* the peer's counter */
    char *data;    /* the share */
    uint64_t bytes;
    uint32_t index; /* in its block */
    uint32_t channel;
    bool is_saved;
};

struct Move {
    char *to;
    const char *from;
    uint64_t bytes;
};

static DEVICE uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static DEVICE uint64_t padded(uint64_t bytes) {
    return (bytes + PACKET_BYTES - 1) / PACKET_BYTES * PACKET_BYTES;
}

/* Share `index` of `count`: returns its bytes. */
static DEVICE uint64_t cut(uint64_t bytes, uint32_t index, uint32_t count, uint64_t *offset) {
    const uint64_t share = padded(count == 1 ? bytes : (bytes + count - 1) / count);
    *offset = least(index * share, bytes);
    return least(share, bytes - *offset);
}

static DEVICE const item *items_of(const errand &work) {
    return work.items ? (const item *)work.items : work.few_items;
}

static DEVICE pair_page *page_of(const Chain &self) {
    return (pair_page *)self.of.page;
}

static DEVICE bookmark *kept_mark(const Chain &self) {
    return &page_of(self)->marks[self.of.receives][self.channel];
}

static DEVICE uint64_t left_of(const Chain &self) {
    return PACKET_BYTES + padded(self.bytes) - self.mark.done;
}

static DEVICE void store_wrapper(wrapper *to, const wrapper &from) {
    store_relaxed(&to->count, from.count);
    store_relaxed(&to->tag, from.tag);
    store_relaxed(&to->dtype, from.dtype);
}

static DEVICE_APART void save(Chain &self) {
    if (self.is_saved)
        return;
    self.is_saved = true;
    bookmark *kept = kept_mark(self);
    store_relaxed(&kept->position, self.mark.position);
    store_relaxed(&kept->entry, self.mark.entry);
    if (self.mark.state == MARK_IDLE) {
        store_relaxed(&kept->state, self.mark.state);
        return;
    }
    store_relaxed(&kept->done, self.mark.done);
    store_relaxed(&kept->timeout, self.mark.timeout);
    store_wrapper(&kept->mine, self.mark.mine);
    store_release(&kept->state, self.mark.state);
}

/* Goes on to the first message from `mark.entry` that has a share in this channel. */
static DEVICE_APART void seek(Chain &self, const errand &work) {
    self.mark.state = MARK_IDLE;
    for (; self.mark.entry < self.of.count; self.mark.entry++) {
        const item next = items_of(work)[self.of.first + self.mark.entry];
        const uint32_t channels = channels_for(next.bytes, uint32_t(self.of.channels));
        if (self.channel >= channels)
            continue;
        uint64_t offset;
        self.bytes = cut(next.bytes, self.channel, channels, &offset);
        self.data = (char *)(next.address + offset);
        self.mark.mine = next.label;
        self.mark.timeout = next.timeout;
        self.mark.state = MARK_OPEN;
        if (self.of.is_relayed && self.of.receives)
            store_relaxed(&page_of(self)->wanted, self.mark.position + left_of(self));
        return;
    }
}

static DEVICE_APART void load(Chain &self, const errand &work, uint32_t index, bool resumes) {
    const strand *strands = work.strands ? (const strand *)work.strands : work.few_strands;
    const uint32_t place = blockIdx.x + index * gridDim.x;
    self.of = strands[place % work.strand_count];
    self.index = index;
    self.channel = place / work.strand_count;
    self.is_saved = false;
    const bookmark *kept = kept_mark(self);
    self.mark.position = load_relaxed(&kept->position);
    self.mark.entry = resumes ? load_relaxed(&kept->entry) : 0;
    self.mark.done = resumes ? load_relaxed(&kept->done) : 0;
    /* As if the ring were empty for a receiver, and full for a sender. */
    self.seen = self.mark.position - (self.of.receives ? 0 : self.of.ring_bytes);
    const uint32_t state = resumes ? load_relaxed(&kept->state) : uint32_t(MARK_IDLE);
    seek(self, work);
    if (state > MARK_OPEN)
        self.mark.state = state;
}

static DEVICE uint64_t room_of(const Chain &self) {
    return self.seen - self.mark.position + (self.of.receives ? 0 : self.of.ring_bytes);
}

/* Pairs with the release in publish: the peer has written the bytes, or has read them. */
static DEVICE void look(Chain &self) {
    const ring_head *mine = (const ring_head *)self.of.mine;
    self.seen = load_acquire(self.of.receives ? &mine->of[self.channel].written
                                              : &mine->of[self.channel].freed);
}

static DEVICE void publish(const Chain &self) {
    ring_head *theirs = (ring_head *)self.of.theirs;
    store_release(self.of.receives ? &theirs->of[self.channel].freed
                                   : &theirs->of[self.channel].written,
                  self.mark.position);
    if (self.of.bell)
        store_release(&((doorbell *)self.of.bell)->is_rung, uint32_t(1));
}

static DEVICE void complain(Chain &self, mark_state state) {
    self.mark.state = state;
    self.is_saved = false;
    save(self);
}

/* Sends the wrapper, or compares it. */
static DEVICE bool pass_wrapper(Chain &self, char *slot) {
    const wrapper &mine = self.mark.mine;
    const uint4 own = {uint32_t(mine.count), uint32_t(mine.count >> 32), mine.tag, mine.dtype};
    if (!self.of.receives) {
        store_packet(slot, own);
        return true;
    }
    const uint4 got = load_packet(slot);
    if (got.x == own.x && got.y == own.y && got.z == own.z && got.w == own.w)
        return true;
    store_wrapper(&kept_mark(self)->theirs, {uint64_t(got.y) << 32 | got.x, got.z, got.w});
    complain(self, MARK_MISMATCHED);
    return false;
}

/* Finds the next move, and counts it as made. Half a ring is read while the other is written. */
static DEVICE bool plan(Chain &self, Move &move) {
    const uint64_t ring = self.of.ring_bytes, offset = self.mark.position % ring;
    uint64_t step = least(least(left_of(self), ring - offset), least(ring / 2, MOST_MOVE_BYTES));
    if (room_of(self) < step)
        look(self);
    step = least(step, room_of(self));
    if (step == 0)
        return false;
    char *slot = (char *)(self.of.receives ? self.of.mine : self.of.theirs) + sizeof(ring_head) +
                 self.channel * ring + offset;
    const uint64_t skipped = self.mark.done == 0 ? PACKET_BYTES : 0;
    if (skipped && !pass_wrapper(self, slot))
        return false;
    const uint64_t start = self.mark.done + skipped - PACKET_BYTES;
    move.to = self.of.receives ? self.data + start : slot + skipped;
    move.from = self.of.receives ? slot + skipped : self.data + start;
    move.bytes = least(step - skipped, self.bytes - start);
    self.mark.done += step;
    self.mark.position += step;
    self.is_saved = false;
    return true;
}

/* Returns whether the share has ended. */
static DEVICE bool conclude(Chain &self, const errand &work) {
    if (left_of(self) > 0)
        return false;
    if (self.of.is_relayed && !self.of.receives) {
        look(self);
        if (self.seen != self.mark.position)
            return false;
    }
    self.mark.entry++;
    self.mark.done = 0;
    self.is_saved = false;
    seek(self, work);
    if (self.mark.state == MARK_IDLE)
        save(self);
    return true;
}

/* The look comes after the news, so it sees all that the peer ever did. */
static DEVICE_APART void report(Chain &self) {
    save(self);
    if (self.mark.state != MARK_OPEN || !load_acquire(&page_of(self)->has_left))
        return;
    look(self);
    if (left_of(self) > 0 && room_of(self) == 0)
        complain(self, MARK_DESERTED);
}

/* ---- A block ---- */

struct Block {
    Chain kept[KEPT_CHAINS];
    Move move;
    Chain *moving;
    uint32_t count, open; /* chains */
    uint32_t next, passes, idle_passes;
    uint32_t copies; /* that are done */
    bool has_failed;
    bool is_over;
};

static DEVICE Chain &fetch(Block &self, const errand &work, uint32_t index, bool resumes) {
    Chain &found = self.kept[index % KEPT_CHAINS];
    if (found.index != index) {
        save(found);
        load(found, work, index, resumes);
    }
    return found;
}

static DEVICE bool has_failed(const errand &work) {
    return load_acquire(&((const seat *)work.seat)->failed) != 0;
}

/* Reads of pinned memory are slow, so threads make them side by side. After a failure nothing may
 * move: the turn before may have left a share half sent. */
static DEVICE void begin(Block &self, const errand &work) {
    const uint32_t count =
        (work.strand_count * work.width + gridDim.x - 1 - blockIdx.x) / gridDim.x;
    for (uint32_t i = threadIdx.x; i < count && i < KEPT_CHAINS; i += blockDim.x)
        load(self.kept[i], work, i, work.resumes);
    if (threadIdx.x == blockDim.x - 1)
        self.has_failed = has_failed(work);
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    self.moving = nullptr;
    self.count = count;
    self.open = self.next = self.passes = self.idle_passes = 0;
    self.copies = work.resumes ? work.copies : 0;
    for (uint32_t i = 0; i < count; i++) {
        Chain &each = fetch(self, work, i, work.resumes);
        if (each.mark.state == MARK_IDLE)
            save(each);
        else
            self.open++;
    }
}

static DEVICE void plan_copy(Block &self, const errand &work) {
    const item *sent = items_of(work) + self.copies++;
    uint64_t offset;
    self.move.bytes = cut(sent->bytes, blockIdx.x, gridDim.x, &offset);
    self.move.from = (const char *)(sent->address + offset);
    self.move.to = (char *)(sent[work.copies].address + offset);
}

static DEVICE void settle(Block &self, Chain &chain, const errand &work) {
    if (!conclude(chain, work))
        return;
    self.idle_passes = 0;
    self.open -= chain.mark.state == MARK_IDLE;
}

/* Returns false if the block is to leave its work to a later attempt. */
static DEVICE bool end_pass(Block &self, const errand &work) {
    self.next = 0;
    const bool leaves = work.bell && self.idle_passes > 0;
    if (leaves || ++self.passes % PASSES_PER_REPORT == 0) {
        for (uint32_t i = 0; i < self.count; i++)
            report(fetch(self, work, i, true));
        self.has_failed = has_failed(work);
    }
    if (self.idle_passes > 0)
        pause_for(self.idle_passes < PASSES_PER_REPORT ? 0 : 256);
    self.idle_passes += self.idle_passes < PASSES_PER_REPORT;
    return !leaves;
}

/* Publishes the last move, and waits for the next. Returns false if the block has to leave. */
static DEVICE bool find_move(Block &self, const errand &work) {
    if (self.copies < work.copies) {
        plan_copy(self, work);
        return true;
    }
    if (self.moving) {
        publish(*self.moving);
        settle(self, *self.moving, work);
        self.moving = nullptr;
    }
    while (self.open > 0 && !self.has_failed) {
        if (self.next == self.count) {
            if (!end_pass(self, work))
                return false;
            continue;
        }
        Chain &chain = fetch(self, work, self.next++, true);
        if (chain.mark.state == MARK_OPEN)
            settle(self, chain, work);
        if (chain.mark.state == MARK_OPEN && plan(chain, self.move)) {
            self.moving = &chain;
            self.idle_passes = 0;
            return true;
        }
    }
    return false;
}

static DEVICE void leave(const Block &self, const errand &work) {
    seat *own = (seat *)work.seat;
    if (self.open > 0 && !self.has_failed)
        store_relaxed(&((doorbell *)work.bell)->is_done, uint32_t(0));
    else if (self.open > 0 && load_relaxed(&own->spoiled_by_kernel) == 0)
        store_release(&own->spoiled_by_kernel, SPOILED | load_relaxed(&own->ended));
    if (!work.finished)
        return;
    if (gridDim.x > 1) {
        if (add_on_gpu((uint32_t *)work.finished, 1) != gridDim.x - 1)
            return;
        store_relaxed((uint32_t *)work.finished, uint32_t(0));
    }
    store_release(&own->ended, work.number);
}

} // namespace messages

KERNEL(KERNEL_THREADS, 2) allfold_messages_kernel(ARGUMENTS errand work) {
    messages::Block &block = block_memory<messages::Block>();
    messages::begin(block, work);
    for (;;) {
        if (threadIdx.x == 0)
            block.is_over = !messages::find_move(block, work);
        __syncthreads();
        if (block.is_over)
            break;
        messages::copy(block.move.to, block.move.from, block.move.bytes);
        __syncthreads();
    }
    if (threadIdx.x == 0)
        messages::leave(block, work);
}
