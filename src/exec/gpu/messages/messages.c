/* Puts a batch of messages on its streams, as one turn. */
#include <stdlib.h>

#include "exec/gpu/messages/messenger.h"
#include "exec/gpu/mirror/mirror.h"

/* Each takes two places in the driver's queue. */
enum { MOST_ATTEMPTS = 48 };

typedef enum carrier { BY_COPY, BY_RINGS, BY_MIRROR } carrier;

typedef struct sorted_message {
    const message *work;
    carrier by;
} sorted_message;

/* A batch, by carrier, peer, direction and the order of the calls. */
typedef struct sorting {
    messenger *of;
    sorted_message *list;
    int item_count; /* those that the kernel moves */
    message *mirrored;
    int mirrored_count;
    errand errand;
    uint64_t copied_bytes;
    size_t hand_overs; /* about how often the kernel may have to wait for a peer */
    bool takes_turns;  /* every peer does */
    bool is_relayed;   /* some peer is */
} sorting;

/* ---- Sorting ---- */

bool messages_are_mirrored(const gpu *owner, int peer) {
    const pair *with = owner->messenger ? owner->messenger->pairs[peer] : NULL;
    return with && with->way == WAY_MIRRORED;
}

static int compare(const void *left, const void *right) {
    const sorted_message *a = left, *b = right;
    if (a->by != b->by)
        return (int)a->by - (int)b->by;
    if (a->by != BY_MIRROR && a->work->peer != b->work->peer)
        return a->work->peer - b->work->peer;
    if (a->by != BY_MIRROR && a->work->receives != b->work->receives)
        return a->work->receives - b->work->receives;
    return (a->work > b->work) - (a->work < b->work);
}

static bool starts_strand(const sorting *self, int index) {
    const message *now = self->list[index].work, *before = self->list[MAX(index, 1) - 1].work;
    return index == 0 || now->peer != before->peer || now->receives != before->receives;
}

static void tally(sorting *self, int index) {
    const message *each = self->list[index].work;
    if (self->list[index].by == BY_COPY) {
        self->errand.copies += each->receives;
        self->copied_bytes = MAX(self->copied_bytes, each->bytes);
        return;
    }
    const pair *with = self->of->pairs[each->peer];
    uint32_t channels = channels_for(each->bytes, pair_count_channels(with));
    self->errand.width = MAX(self->errand.width, channels);
    self->errand.strand_count += starts_strand(self, index);
    self->hand_overs += 1 + 2 * each->bytes / with->area_bytes;
    self->takes_turns &= with->takes_turns;
    self->is_relayed |= with->way == WAY_RELAYED;
}

static allfold_status sort(sorting *self, const message_batch *work) {
    self->list = malloc((size_t)work->count * sizeof *self->list);
    if (!self->list)
        return error_no_memory();
    for (int i = 0; i < work->count; i++) {
        const pair *with = self->of->pairs[work->list[i].peer];
        carrier by = !with ? BY_COPY : with->way == WAY_MIRRORED ? BY_MIRROR : BY_RINGS;
        self->list[i] = (sorted_message){&work->list[i], by};
        self->item_count += by != BY_MIRROR;
    }
    qsort(self->list, (size_t)work->count, sizeof *self->list, compare);
    for (int i = 0; i < self->item_count; i++)
        tally(self, i);
    return ALLFOLD_OK;
}

static allfold_status gather_mirrored(sorting *self, const message_batch *work) {
    self->mirrored_count = work->count - self->item_count;
    if (self->mirrored_count == 0)
        return ALLFOLD_OK;
    self->mirrored = malloc((size_t)self->mirrored_count * sizeof *self->mirrored);
    if (!self->mirrored)
        return error_no_memory();
    for (int i = self->item_count; i < work->count; i++)
        self->mirrored[i - self->item_count] = *self->list[i].work;
    return ALLFOLD_OK;
}

static allfold_status match_copies(const sorting *self) {
    const gpu *owner = self->of->owner;
    for (uint32_t i = 0; i < self->errand.copies; i++) {
        wrapper sent = wrapper_of(self->list[i].work);
        wrapper wanted = wrapper_of(self->list[self->errand.copies + i].work);
        if (memcmp(&sent, &wanted, sizeof sent) != 0)
            return error_set(ALLFOLD_ERR_MISMATCH, "%s",
                             vigil_tell_mismatch(owner, owner->comm.rank, &wanted, &sent).chars);
    }
    return ALLFOLD_OK;
}

/* ---- The kernel ---- */

static void describe(const sorting *self, strand *strands, item *items) {
    for (int i = 0, count = 0; i < self->item_count; i++) {
        const message *each = self->list[i].work;
        items[i] =
            (item){(uintptr_t)each->buffer, each->bytes, (uint64_t)each->timeout, wrapper_of(each)};
        if (self->list[i].by == BY_COPY)
            continue;
        const pair *with = self->of->pairs[each->peer];
        bool is_relayed = with->way == WAY_RELAYED;
        if (starts_strand(self, i))
            strands[count++] = (strand){.mine = with->mine.address,
                                        .theirs = with->theirs.address,
                                        .page = with->page->address,
                                        .bell = with->bell && !is_relayed ? with->bell->address : 0,
                                        .ring_bytes = (uint32_t)pair_ring_bytes(with),
                                        .first = (uint32_t)i,
                                        .channels = (uint8_t)pair_count_channels(with),
                                        .receives = each->receives,
                                        .is_relayed = is_relayed};
        strands[count - 1].count++;
    }
}

/* The kernel reads its argument much sooner than pinned memory. */
static allfold_status write_errand(sorting *self, const turn *now) {
    gpu *owner = self->of->owner;
    errand *work = &self->errand;
    work->seat = owner->seat_address;
    if (work->strand_count <= FEW_STRANDS && self->item_count <= FEW_ITEMS) {
        describe(self, work->few_strands, work->few_items);
        return ALLFOLD_OK;
    }
    size_t strand_bytes = work->strand_count * sizeof(strand);
    uint32_t first = 0;
    TRY(turn_take_notes(owner, now, strand_bytes + (size_t)self->item_count * sizeof(item),
                        &first));
    char *notes = (char *)owner->seat->notes + (size_t)first * NOTE_BYTES;
    describe(self, (strand *)notes, (item *)(notes + strand_bytes));
    work->strands = seat_address_of(owner, notes) + (size_t)first * NOTE_BYTES;
    work->items = work->strands + strand_bytes;
    return ALLFOLD_OK;
}

/* Between processes of one GPU, a kernel that spins holds the GPU for a time slice, 2.2 ms, and a
 * stream that waits does not hold it at all. So the first attempts leave when nothing can move. */
static void launch(sorting *self, turn *now) {
    const messenger *of = self->of;
    cuda_function function = of->owner->kernels[KERNEL_MESSAGES].function;
    errand *work = &self->errand;
    uint32_t chains = work->strand_count * work->width;
    uint32_t shares = channels_for(self->copied_bytes, of->most_blocks);
    unsigned blocks = MIN(MAX(chains, shares), of->most_blocks);
    bool yields = self->takes_turns && chains > 0 && of->has_stream_waits;
    work->bell = of->bell->address;
    for (size_t i = 0; yields && i < MIN(self->hand_overs + 1, MOST_ATTEMPTS); i++) {
        batch_write(&now->ops, work->bell + offsetof(doorbell, is_done), 1);
        batch_write(&now->ops, work->bell + offsetof(doorbell, is_rung), 0);
        batch_launch(&now->ops, function, blocks, KERNEL_THREADS, work);
        batch_wait_bits(&now->ops, work->bell, UINT64_C(1) << 32 | 1);
        work->resumes = true;
    }
    work->bell = 0;
    work->number = now->number;
    work->finished = now->is_captured || self->mirrored ? 0 : of->finished;
    batch_launch(&now->ops, function, blocks, KERNEL_THREADS, work);
}

/* ---- The turn ---- */

static allfold_status follow(const messenger *self, cuda_stream later, cuda_stream earlier) {
    TRY(cuda_check(cuda.event_record(self->junction, earlier, 0), "join streams"));
    return cuda_check(cuda.stream_wait_event(later, self->junction, 0), "join streams");
}

/* The caller waits in the place of a stream that blocks, which must be given no wait. */
static allfold_status join(const messenger *self, const message_batch *work,
                           const gpu_stream *chief, turn *now, bool is_after) {
    for (int i = 0; i < work->count; i++) {
        const gpu_stream *each = &work->streams[i];
        if (each->handle == chief->handle || (i > 0 && each->handle == each[-1].handle) ||
            (is_after && each->blocks))
            continue;
        TRY(batch_flush(&now->ops));
        TRY(is_after ? follow(self, each->handle, now->ops.stream)
                     : follow(self, now->ops.stream, each->handle));
    }
    return ALLFOLD_OK;
}

static allfold_status fill_turn(sorting *self, const message_batch *work, const gpu_stream *chief,
                                turn *now) {
    gpu *owner = work->owner;
    TRY(write_errand(self, now));
    if (self->is_relayed)
        TRY(relay_expect(self->of, now));
    TRY(join(self->of, work, chief, now, false));
    if (self->mirrored)
        TRY(mirror_start_messages(owner, now, self->mirrored, self->mirrored_count));
    if (self->item_count > 0)
        launch(self, now);
    if (self->mirrored) {
        mirror_finish_messages(owner, now, self->mirrored, self->mirrored_count);
        batch_write(&now->ops, seat_address_of(owner, ended), now->number);
    }
    return join(self->of, work, chief, now, true);
}

static allfold_status take_turn(sorting *self, const message_batch *work, uint32_t *number) {
    TRY(sort(self, work));
    TRY(gather_mirrored(self, work));
    TRY(match_copies(self));
    const gpu_stream *chief = work->streams;
    for (int i = 1; i < work->count && !chief->blocks; i++)
        if (work->streams[i].blocks)
            chief = &work->streams[i];
    turn now;
    TRY(turn_begin(work->owner, chief, NULL, &now));
    *number = now.number;
    return turn_end(work->owner, &now, fill_turn(self, work, chief, &now));
}

allfold_status messages_enqueue(const message_batch *work, uint32_t *number) {
    watch *guard = work->owner->comm.watch;
    TRY(watch_status(guard));
    sorting sorted = {.of = work->owner->messenger, .takes_turns = true};
    allfold_status status = take_turn(&sorted, work, number);
    free(sorted.mirrored);
    free(sorted.list);
    return status == ALLFOLD_OK ? status : watch_fail(guard, status);
}
