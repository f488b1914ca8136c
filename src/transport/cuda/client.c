/* A lender's view of one borrower's bureau. */
#include "transport/cuda/client.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/util.h"
#include "memory/heap.h"

/* Opening takes up to 13 ms, and the porter may have other lenders to serve first. Closing takes
 * less, unless the borrower's device is busy. */
#define PATIENCE (100 * MILLISECOND)

allfold_status client_connect(int heap, uint64_t place, int books, int book, client *made) {
    client self = {.bureau_bytes = bureau_bytes(books)};
    void *base = NULL;
    TRY(heap_map(heap, place, self.bureau_bytes, &base));
    self.bureau = base;
    self.book = &self.bureau->books[book];
    /* A bureau that is given up no longer tells where the lodge is. */
    uint64_t lodge_place = self.bureau->lodge;
    allfold_status status =
        self.bureau->is_open
            ? heap_map(heap, lodge_place, sizeof(lodge), &base)
            : error_set(ALLFOLD_ERR_PEER_LOST, "a rank has left before it could borrow memory");
    if (status != ALLFOLD_OK) {
        munmap(self.bureau, self.bureau_bytes);
        return status;
    }
    self.lodge = base;
    self.rung = self.lodge->answered;
    *made = self;
    return ALLFOLD_OK;
}

void client_disconnect(client *self) {
    /* Looking at a bureau that was given up has brought pages of it back. */
    if (!self->bureau->is_open)
        madvise(self->bureau, self->bureau_bytes, MADV_REMOVE);
    munmap(self->bureau, self->bureau_bytes);
    munmap(self->lodge, sizeof(lodge));
}

static bool is_gone(const client *self) {
    return !self->bureau->is_open || !lodge_is_staffed(self->lodge);
}

static bool is_unanswered(const client *self) {
    return serial_before(self->lodge->answered, self->rung);
}

static void ring(client *self) {
    if (!is_unanswered(self))
        self->deadline = clock_now() + PATIENCE;
    self->rung = lodge_ring(self->lodge);
}

bool client_is_expected(const client *self) {
    return is_unanswered(self) && clock_now() < self->deadline;
}

void client_offer(client *self, uint32_t loan, const deed *terms) {
    if (is_gone(self))
        return;
    book_entry *entry = &self->book->entries[loan];
    self->book->used = MAX(self->book->used, loan + 1);
    entry->deed = *terms;
    entry->state = LOAN_OFFERED;
    self->bureau->has_offers = true;
    ring(self);
}

bool client_has_answered(client *self, uint32_t loan, cuda_address *mapped) {
    const book_entry *entry = &self->book->entries[loan];
    uint32_t state = is_gone(self) ? LOAN_REFUSED : entry->state;
    *mapped = state == LOAN_MAPPED ? entry->mapped.range.start : 0;
    return state != LOAN_OFFERED;
}

recall_outcome client_recall(client *self, uint32_t loan, bool is_urgent) {
    book_entry *entry = &self->book->entries[loan];
    /* Read before the entry, so that an answer that comes between the two is not missed. */
    bool is_expected = client_is_expected(self);
    uint32_t state = is_gone(self) ? LOAN_FREE : entry->state;
    if (state == LOAN_FREE)
        return RECALL_DONE;
    /* The borrower frees only recalled loans, so this store cannot undo that. */
    if (state != LOAN_RECALLED) {
        entry->state = LOAN_RECALLED;
        self->bureau->has_recalls = true;
    }
    if (is_urgent) {
        self->bureau->is_urged = true;
        ring(self);
        is_expected = clock_now() < self->deadline;
    }
    return is_expected ? RECALL_SOON : RECALL_LATER;
}
