/* Lets the stations of other processes map a rank's registered and allfold_alloc buffers. */
#include "transport/cuda/lending.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/settings.h"
#include "base/util.h"
#include "cuda/chores.h"
#include "transport/cuda/borrower.h"
#include "transport/cuda/client.h"

_Static_assert(BOOK_LOANS < 1 << (64 - TICKET_OFFSET_BITS), "a ticket names any loan");

/* It has the same number in every client's book. */
typedef struct loan {
    share_loan link;
    lending *lender;
    share *share;
    uint32_t number;
    uint32_t holds; /* of graphs, and of the thread that offers it */
    uint32_t last_turn;
    bool is_everywhere;     /* these two are set once every client has answered */
    cuda_address at_leader; /* of the share's start */
} loan;

/* All that changes is under the lock of the shares. */
struct lending {
    chore teardown;
    int index, count;
    uint32_t ways;
    lending_user user;
    bool has_overdue; /* loans that were recalled while a turn was using them */
    bool has_warned;
    borrower *borrower;
    /* One offer at a time is open, so that a stuck borrower ties up few descriptors. */
    loan *offered;
    bool is_issuing; /* it is not yet at the bureaus */
    locker *locker;
    loan **loans;
    uint32_t room, first_free; /* no number below it is free */
    const client *leader;
    int client_count;
    client clients[];
};

static void end_offer(lending *self) {
    locker_destroy(self->locker);
    self->locker = NULL;
    self->offered = NULL;
}

/* ---- Recalling ---- */

static void forget(loan *lent) {
    lending *self = lent->lender;
    share_loan **link = &lent->share->loans;
    while (*link != &lent->link)
        link = &(*link)->next;
    *link = lent->link.next;
    self->loans[lent->number] = NULL;
    self->first_free = MIN(self->first_free, lent->number);
    free(lent);
}

/* A borrower that has not yet queued the call is quiet, and would close the mapping under it. */
static bool is_in_use(const loan *lent) {
    const lending_user *user = &lent->lender->user;
    if (!user->ended)
        return false;
    const uint32_t ended = __atomic_load_n(user->ended, __ATOMIC_SEQ_CST);
    return lent->last_turn - ended - 1 < *user->newest - ended;
}

static recall_outcome recall(share_loan *link, bool is_urgent) {
    loan *lent = CONTAINER_OF(link, loan, link);
    lending *self = lent->lender;
    if (lent->holds > 0)
        return RECALL_LATER;
    if (is_in_use(lent)) {
        self->has_overdue = true;
        return RECALL_LATER;
    }
    if (self->offered == lent)
        end_offer(self);
    recall_outcome worst = RECALL_DONE;
    for (int i = 0; i < self->client_count; i++) {
        recall_outcome outcome = client_recall(&self->clients[i], lent->number, is_urgent);
        worst = MAX(worst, outcome);
    }
    if (worst == RECALL_DONE)
        forget(lent);
    return worst;
}

static recall_outcome recall_all(void *subject, bool is_urgent) {
    lending *self = subject;
    recall_outcome worst = RECALL_DONE;
    for (uint32_t i = 0; i < self->room; i++) {
        recall_outcome outcome =
            self->loans[i] ? recall(&self->loans[i]->link, is_urgent) : RECALL_DONE;
        worst = MAX(worst, outcome);
    }
    return worst;
}

static void recall_overdue(lending *self) {
    if (!self->has_overdue)
        return;
    self->has_overdue = false;
    for (uint32_t i = 0; i < self->room; i++)
        if (self->loans[i] && self->loans[i]->share->is_retired)
            recall(&self->loans[i]->link, !self->loans[i]->share->is_owned);
}

/* ---- Offering ---- */

static void tell_refusal(lending *self, const loan *lent, const char *why) {
    if (self->user.log)
        log_write(self->user.log, self->has_warned ? LOG_INFO : LOG_WARN,
                  "the device buffer at %p is staged, since %s %s",
                  (void *)lent->share->pieces[0].start, why, transport_name_of(lent->share->way));
    self->has_warned = true;
}

/* Ends the open offer if every client has answered. Returns whether an answer is on its way. */
static bool collect_answers(lending *self) {
    loan *lent = self->offered;
    if (!lent || self->is_issuing)
        return false;
    bool is_everywhere = true;
    cuda_address at_leader = 0;
    for (client *each = self->clients; each < self->clients + self->client_count; each++) {
        cuda_address mapped = 0;
        bool is_expected = client_is_expected(each);
        if (!client_has_answered(each, lent->number, &mapped))
            return is_expected;
        is_everywhere &= mapped != 0;
        at_leader = each == self->leader ? mapped : at_leader;
    }
    lent->is_everywhere = is_everywhere;
    lent->at_leader = at_leader;
    end_offer(self);
    if (!is_everywhere)
        tell_refusal(self, lent, "another process could not map it by");
    return false;
}

static bool make_room(lending *self) {
    while (self->first_free < self->room && self->loans[self->first_free])
        self->first_free++;
    if (self->first_free < self->room || self->room == BOOK_LOANS)
        return self->first_free < self->room;
    uint32_t room = MAX(2 * self->room, 16);
    loan **larger = realloc(self->loans, room * sizeof(loan *));
    if (!larger)
        return false;
    for (self->loans = larger; self->room < room; self->room++)
        larger[self->room] = NULL;
    return true;
}

static bool issue(const lending *self, const share *what, deed *terms, locker **kept) {
    if (!context_try_enter(&self->teardown.context))
        return false;
    int mode = CUDA_CAPTURE_RELAXED;
    cuda.swap_capture_mode(&mode);
    allfold_status status = deed_issue(what->way, what->pieces, what->count, terms, kept);
    cuda.swap_capture_mode(&mode);
    context_leave();
    return status == ALLFOLD_OK;
}

/* A loan that the driver will not export is kept all the same, so that it is not tried again. */
static void present(lending *self, loan *lent) {
    deed terms;
    locker *kept = NULL;
    self->offered = lent;
    self->is_issuing = true;
    shares_unlock();
    bool is_issued = issue(self, lent->share, &terms, &kept);
    shares_lock();
    self->is_issuing = false;
    self->locker = kept;
    if (!is_issued) {
        end_offer(self);
        tell_refusal(self, lent, "the driver will not export it by");
        return;
    }
    for (int i = 0; i < self->client_count; i++)
        client_offer(&self->clients[i], lent->number, &terms);
    while (collect_answers(self)) {
        shares_unlock();
        clock_sleep(20 * MICROSECOND);
        shares_lock();
    }
}

static loan *offer(lending *self, share *what) {
    if (self->offered)
        return NULL;
    shares_sweep();
    loan *lent = make_room(self) ? malloc(sizeof *lent) : NULL;
    if (!lent)
        return NULL;
    *lent = (loan){.link = {recall, what->loans},
                   .lender = self,
                   .share = what,
                   .number = self->first_free,
                   .holds = 1};
    self->loans[lent->number] = lent;
    what->loans = &lent->link;
    present(self, lent);
    lent->holds--;
    return what->is_retired ? NULL : lent;
}

static loan *lend(lending *self, share *what) {
    collect_answers(self);
    for (share_loan *link = what->loans; link; link = link->next)
        if (CONTAINER_OF(link, loan, link)->lender == self)
            return CONTAINER_OF(link, loan, link);
    return offer(self, what);
}

static loan_terms terms_of(const loan *lent, const void *pointer) {
    uint64_t offset = (uintptr_t)pointer - lent->share->pieces[0].start;
    return (loan_terms){.ticket = lent->is_everywhere ? ticket_make(lent->number, offset) : 0,
                        .at_leader = lent->at_leader ? lent->at_leader + offset : 0};
}

loan_terms lending_find(lending *self, const allocation *found, const void *pointer, size_t bytes) {
    if (self->client_count == 0)
        return (loan_terms){0};
    shares_lock();
    recall_overdue(self);
    share *what = share_find(&self->teardown.context, found, (uintptr_t)pointer, bytes);
    loan *lent = what && (what->way & self->ways) ? lend(self, what) : NULL;
    if (lent && self->user.newest)
        lent->last_turn = *self->user.newest;
    loan_terms terms = lent ? terms_of(lent, pointer) : (loan_terms){0};
    shares_unlock();
    return terms;
}

/* ---- Holding ---- */

static bool is_behind(const loan *lent, const void *pointer, loan_terms terms) {
    if (!lent || lent->share->is_retired)
        return false;
    loan_terms own = terms_of(lent, pointer);
    return terms.ticket ? own.ticket == terms.ticket : own.at_leader == terms.at_leader;
}

void lending_hold(lending *self, const void *pointer, loan_terms terms, uint32_t *hold) {
    *hold = 0;
    shares_lock();
    for (uint32_t i = 0; (terms.ticket || terms.at_leader) && !*hold && i < self->room; i++)
        if (is_behind(self->loans[i], pointer, terms)) {
            self->loans[i]->holds++;
            *hold = i + 1;
        }
    shares_unlock();
}

void lending_let_go(lending *self, uint32_t hold) {
    if (hold == 0)
        return;
    shares_lock();
    loan *lent = self->loans[hold - 1];
    if (--lent->holds == 0 && lent->share->is_retired)
        recall(&lent->link, !lent->share->is_owned);
    shares_unlock();
}

/* ---- Making and ending ---- */

/* Borrowing ends first, since two ranks that lend to each other would wait for each other. The
 * loans stay on record until they are back, so that allfold_free knows of them. */
static bool try_teardown(chore *teardown, bool in_context) {
    lending *self = CONTAINER_OF(teardown, lending, teardown);
    if (self->borrower && !borrower_try_destroy(self->borrower, in_context))
        return false;
    self->borrower = NULL;
    if (shares_await(recall_all, self) != RECALL_DONE)
        return false;
    for (int i = 0; i < self->client_count; i++)
        client_disconnect(&self->clients[i]);
    free(self->loans);
    free(self);
    return true;
}

allfold_status lending_create(const context_ref *context, int index, int count, uint32_t ways,
                              bool borrows, uint64_t *bureau_place, lending **made) {
    lending *self = calloc(1, sizeof *self + (size_t)count * sizeof *self->clients);
    if (!self)
        return error_no_memory();
    *self = (lending){.teardown = {.attempt = try_teardown, .context = *context},
                      .index = index,
                      .count = count,
                      .ways = ways};
    allfold_status status =
        borrows ? borrower_create(context, count - 1, bureau_place, &self->borrower) : ALLFOLD_OK;
    if (status == ALLFOLD_OK)
        *made = self;
    else
        free(self);
    return status;
}

void lending_serve(lending *self, lending_user user) {
    self->user = user;
}

allfold_status lending_connect(lending *self, int index, int heap, uint64_t bureau_place,
                               bool is_leader) {
    if (self->room > 0 || index == self->index || self->client_count == self->count)
        return error_set(ALLFOLD_ERR_ARGUMENT, "a borrower was connected out of turn");
    client *added = &self->clients[self->client_count];
    TRY(client_connect(heap, bureau_place, self->count - 1, bureau_book_of(self->index, index),
                       added));
    self->client_count++;
    if (is_leader)
        self->leader = added;
    return ALLFOLD_OK;
}

cuda_address lending_directory(const lending *self, int index) {
    if (!self->borrower || index == self->index)
        return 0;
    return borrower_directory(self->borrower, bureau_book_of(index, self->index));
}

void lending_tidy(lending *self) {
    if (self->borrower)
        borrower_give_back(self->borrower);
    shares_lock();
    recall_overdue(self);
    shares_unlock();
}

void lending_destroy(lending *self) {
    if (!self)
        return;
    shares_lock();
    self->user = (lending_user){0};
    shares_unlock();
    chores_add(&self->teardown);
}
