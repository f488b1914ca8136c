/* The device memory that may be lent to other processes: allfold_register and its undoing. */
#include "memory/share.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/settings.h"
#include "base/util.h"
#include "cuda/vmm.h"
#include "memory/ranges.h"

enum { BUCKETS = 2048, MOST_REGISTRATIONS = 1 << 20 };

/* A single borrower is waited for less: see transport/cuda/client.c. */
#define LONGEST_WAIT (200 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static range_set registered;
static share *live[BUCKETS]; /* by the id of the first piece */
static size_t live_count;
static share *retired;

void shares_lock(void) {
    pthread_mutex_lock(&lock);
}

void shares_unlock(void) {
    pthread_mutex_unlock(&lock);
}

static void forget_in_child(void) {
    if (live_count > 0)
        memset(live, 0, sizeof live);
    live_count = 0;
    retired = NULL;
    shares_unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(shares_lock, shares_unlock, forget_in_child);
}

static cuda_address end_of(const share_piece *piece) {
    return piece->start + piece->bytes;
}

static bool overlaps(const share *self, cuda_address start, cuda_address end) {
    return self->pieces[0].start < end && start < end_of(&self->pieces[self->count - 1]);
}

/* ---- Retiring ---- */

static recall_outcome recall(void *subject, bool is_urgent) {
    recall_outcome worst = RECALL_DONE;
    for (share_loan *loan = ((share *)subject)->loans, *next; loan; loan = next) {
        next = loan->next;
        recall_outcome outcome = loan->recall(loan, is_urgent);
        worst = MAX(worst, outcome);
    }
    return worst;
}

static void retire(share *self) {
    share **link = &live[self->pieces[0].id % BUCKETS];
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    live_count--;
    self->is_retired = true;
    self->next = retired;
    retired = self;
}

recall_outcome shares_sweep(void) {
    recall_outcome worst = RECALL_DONE;
    for (share **link = &retired, *each; (each = *link);) {
        recall_outcome outcome = recall(each, false);
        worst = MAX(worst, outcome);
        if (each->loans || each->is_owned) {
            link = &each->next;
        } else {
            *link = each->next;
            free(each);
        }
    }
    return worst;
}

recall_outcome shares_await(recall_outcome (*step)(void *subject, bool is_urgent), void *subject) {
    int64_t deadline = clock_now() + LONGEST_WAIT;
    for (bool is_first = true;; is_first = false) {
        shares_lock();
        recall_outcome outcome = step(subject, is_first);
        shares_unlock();
        if (outcome != RECALL_SOON || clock_now() >= deadline)
            return outcome;
        clock_sleep(20 * MICROSECOND);
    }
}

/* ---- Finding ---- */

static share *add(uint32_t way, const share_piece *pieces, size_t count) {
    share *self = malloc(sizeof *self + count * sizeof *pieces);
    if (!self)
        return NULL;
    share **bucket = &live[pieces[0].id % BUCKETS];
    *self = (share){.way = way, .next = *bucket, .count = count};
    memcpy(self->pieces, pieces, count * sizeof *pieces);
    *bucket = self;
    live_count++;
    return self;
}

/* Whether the share has other memory at some address of these pieces. */
static bool is_replaced(const share *self, const share_piece *pieces, size_t count) {
    for (const share_piece *old = self->pieces, *now = pieces;
         old < self->pieces + self->count && now < pieces + count;) {
        if (old->start < end_of(now) && now->start < end_of(old) && old->id != now->id)
            return true;
        if (end_of(old) < end_of(now))
            old++;
        else
            now++;
    }
    return false;
}

/* Retires what was freed while registered. Returns false while another process has an old
 * cuda_ipc mapping of these addresses, with which the driver might confuse a new one. */
static bool clear_addresses(const share_piece *pieces, size_t count) {
    for (size_t i = 0; i < BUCKETS; i++)
        for (share *each = live[i], *next; each; each = next) {
            next = each->next;
            if (is_replaced(each, pieces, count))
                retire(each);
        }
    bool is_clear = true;
    for (share *each = retired; each; each = each->next)
        if (is_replaced(each, pieces, count) && recall(each, true) != RECALL_DONE)
            is_clear &= each->way != ALLOW_CUDA_IPC;
    shares_sweep();
    return is_clear;
}

static share *find_or_add(uint32_t way, const share_piece *pieces, size_t count) {
    for (share *each = live[pieces[0].id % BUCKETS]; each; each = each->next)
        if (each->count == count && memcmp(each->pieces, pieces, count * sizeof *pieces) == 0)
            return each;
    return clear_addresses(pieces, count) ? add(way, pieces, count) : NULL;
}

/* Lists the VMM mappings of a range, or returns 0. Only a new id shows that a mapping has been
 * replaced, so none is trusted unless each has its own. */
static size_t list_mappings(cuda_address start, cuda_address end, share_piece *pieces) {
    size_t count = 0;
    for (cuda_address at = start; at < end; at = end_of(&pieces[count++])) {
        if (count == SHARE_MOST_PIECES)
            return 0;
        share_piece *piece = &pieces[count];
        piece->id = allocation_of((void *)at).id;
        if (piece->id == 0 || (count > 0 && piece->id == pieces[count - 1].id) ||
            cuda.address_range(&piece->start, &piece->bytes, at) != CUDA_OK)
            return 0;
    }
    return count;
}

__attribute__((noinline)) static share *find_mapped(const context_ref *context, cuda_address start,
                                                    cuda_address end) {
    share_piece pieces[SHARE_MOST_PIECES];
    size_t count = 0;
    shares_unlock();
    if (context_try_enter(context)) {
        int mode = CUDA_CAPTURE_RELAXED;
        cuda.swap_capture_mode(&mode);
        count = vmm_is_mapped(start) ? list_mappings(start, end, pieces) : 0;
        cuda.swap_capture_mode(&mode);
        context_leave();
    }
    shares_lock();
    return count > 0 && ranges_cover(&registered, start, end)
               ? find_or_add(ALLOW_CUDA_VMM, pieces, count)
               : NULL;
}

/* `*whole` is the share of one piece that has the range, if there is one already. */
static bool may_lend(const allocation *found, cuda_address start, cuda_address end, share **whole) {
    if (start == end || !found->is_reachable || found->device == ANY_DEVICE)
        return false;
    share *each = live[found->id % BUCKETS];
    while (each && !(each->count == 1 && each->pieces[0].id == found->id &&
                     each->pieces[0].start <= start && end <= end_of(each->pieces)))
        each = each->next;
    *whole = each;
    return (each && each->is_owned) || ranges_cover(&registered, start, end);
}

bool share_is_likely(const allocation *found, cuda_address at) {
    share *whole = NULL;
    shares_lock();
    bool is_likely = may_lend(found, at, at + 1, &whole);
    shares_unlock();
    return is_likely;
}

share *share_find(const context_ref *context, const allocation *found, cuda_address start,
                  size_t bytes) {
    cuda_address end = start + bytes;
    share *whole = NULL;
    if (!may_lend(found, start, end, &whole))
        return NULL;
    if (whole)
        return whole;
    if (!found->is_plain)
        return find_mapped(context, start, end);
    if (!allocation_holds(found, (void *)start, bytes))
        return NULL;
    return find_or_add(ALLOW_CUDA_IPC, &(share_piece){found->id, found->start, found->bytes}, 1);
}

/* ---- allfold_alloc's ---- */

share *share_own(uint32_t way, share_piece whole) {
    shares_lock();
    share *self = add(way, &whole, 1);
    if (self)
        self->is_owned = true;
    shares_unlock();
    return self;
}

bool share_try_disown(share *self, bool is_urgent) {
    shares_lock();
    if (!self->is_retired)
        retire(self);
    recall_outcome outcome = recall(self, false);
    shares_unlock();
    if (outcome != RECALL_DONE && (!is_urgent || shares_await(recall, self) != RECALL_DONE))
        return false;
    shares_lock();
    self->is_owned = false;
    shares_sweep();
    shares_unlock();
    return true;
}

/* ---- Registering ---- */

allfold_status allfold_register(void *buffer, size_t bytes) {
    uintptr_t start = (uintptr_t)buffer;
    if ((!buffer && bytes > 0) || bytes > UINTPTR_MAX - start)
        return error_set(ALLFOLD_ERR_ARGUMENT, "allfold_register: no buffer has %zu bytes from %p",
                         bytes, buffer);
    shares_lock();
    bool is_full = registered.count == MOST_REGISTRATIONS;
    bool is_added = !buffer || (!is_full && ranges_add(&registered, start, start + bytes));
    shares_unlock();
    if (!is_added && is_full)
        return error_set(ALLFOLD_ERR_NO_MEMORY,
                         "allfold_register: a process may have %d ranges registered at once",
                         MOST_REGISTRATIONS);
    return is_added ? ALLFOLD_OK : error_no_memory();
}

static bool is_registered(const share *self) {
    for (size_t i = 0; i < self->count; i++)
        if (!ranges_touch(&registered, self->pieces[i].start, end_of(&self->pieces[i])))
            return false;
    return true;
}

/* Returns whether there was any such share. */
static bool retire_unregistered(cuda_address start, cuda_address end) {
    bool any = false;
    for (size_t i = 0; live_count > 0 && i < BUCKETS; i++)
        for (share *each = live[i], *next; each; each = next) {
            next = each->next;
            if (each->is_owned || !overlaps(each, start, end) || is_registered(each))
                continue;
            retire(each);
            recall(each, true);
            any = true;
        }
    return any;
}

static recall_outcome sweep(void *subject, bool is_urgent) {
    (void)subject, (void)is_urgent;
    return shares_sweep();
}

allfold_status allfold_deregister(void *buffer) {
    if (!buffer)
        return ALLFOLD_OK;
    uint64_t end = 0;
    shares_lock();
    bool is_known = ranges_remove(&registered, (uintptr_t)buffer, &end);
    bool was_shared = is_known && retire_unregistered((uintptr_t)buffer, end);
    shares_unlock();
    if (!is_known)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "allfold_deregister: %p is not the start of a registered range", buffer);
    if (was_shared)
        shares_await(sweep, NULL);
    return ALLFOLD_OK;
}
