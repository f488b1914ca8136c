/* Maps the buffers that other processes offer at a bureau, on the porter's thread. */
#include "transport/cuda/borrower.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/util.h"
#include "cuda/chores.h"
#include "memory/heap.h"
#include "memory/unpin.h"
#include "transport/cuda/bureau.h"

/* With a lender that has been stopped, while all others wait. */
#define FETCH_PATIENCE SECOND

/* How often the porter looks for a quiet moment in which to close what is wanted back. */
#define RETRY_PAUSE (10 * MILLISECOND)

struct borrower {
    context_ref context;
    int books;
    heap_range bureau_range, directory_range;
    bureau *bureau;
    _Atomic uint64_t *directory;
    cuda_address directory_address;
    struct borrower *next;
};

/* Over opening and closing, and the list. It is taken after quiet_enter. */
static pthread_mutex_t visit_lock = PTHREAD_MUTEX_INITIALIZER;
static borrower *borrowers;
static atomic_bool is_any_urged; /* as of the last visit */

/* Over the porter's coming and going. The porter never takes it. */
static pthread_mutex_t staff_lock = PTHREAD_MUTEX_INITIALIZER;
static heap_range lodge_range;
static pthread_t porter;
static atomic_int open_bureaus;

static void forget_in_child(void) {
    pthread_mutex_init(&visit_lock, NULL);
    pthread_mutex_init(&staff_lock, NULL);
    borrowers = NULL;
    is_any_urged = false;
    lodge_range.base = NULL;
    open_bureaus = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* ---- Opening and closing ---- */

typedef void entry_visit(book_entry *entry, _Atomic uint64_t *listed, bool in_context);

static void open_offered(book_entry *entry, _Atomic uint64_t *listed, bool in_context) {
    uint32_t offered = LOAN_OFFERED;
    if (entry->state != offered)
        return;
    bool is_mapped =
        in_context && deed_open(&entry->deed, FETCH_PATIENCE, &entry->mapped) == ALLFOLD_OK;
    *listed = is_mapped ? entry->mapped.range.start : 0;
    /* It stays recalled if that happened meanwhile. */
    atomic_compare_exchange_strong(&entry->state, &offered, is_mapped ? LOAN_MAPPED : LOAN_REFUSED);
}

static void close_any(book_entry *entry, _Atomic uint64_t *listed, bool in_context) {
    *listed = 0;
    holding_release(&entry->mapped, in_context);
}

static void close_recalled(book_entry *entry, _Atomic uint64_t *listed, bool in_context) {
    if (entry->state != LOAN_RECALLED)
        return;
    close_any(entry, listed, in_context);
    entry->state = LOAN_FREE;
}

static void visit_entries(const borrower *self, entry_visit *visit) {
    bool in_context = context_try_enter(&self->context);
    for (int book = 0; book < self->books; book++)
        for (uint32_t i = 0, used = self->bureau->books[book].used; i < used; i++)
            visit(&self->bureau->books[book].entries[i], &self->directory[book * BOOK_LOANS + i],
                  in_context);
    if (in_context)
        context_leave();
}

static void close_all_recalled(const borrower *self) {
    self->bureau->is_urged = false;
    if (atomic_exchange(&self->bureau->has_recalls, false))
        visit_entries(self, close_recalled);
}

void borrower_give_back(borrower *self) {
    if (!self->bureau->has_recalls)
        return;
    pthread_mutex_lock(&visit_lock);
    close_all_recalled(self);
    pthread_mutex_unlock(&visit_lock);
}

/* ---- The porter ---- */

static void visit_bureaus(bool is_quiet) {
    bool is_urged = false;
    pthread_mutex_lock(&visit_lock);
    for (const borrower *each = borrowers; each; each = each->next) {
        if (is_quiet && each->bureau->is_urged)
            close_all_recalled(each);
        if (!is_quiet && atomic_exchange(&each->bureau->has_offers, false))
            visit_entries(each, open_offered);
        is_urged |= each->bureau->is_urged;
    }
    is_any_urged = is_urged;
    pthread_mutex_unlock(&visit_lock);
}

void borrowers_heed(void) {
    if (is_any_urged && quiet_enter()) {
        visit_bureaus(true);
        quiet_leave();
    }
}

static void *serve(void *present) {
    lodge *post = lodge_range.base;
    /* Or this thread's calls would spoil a graph that another thread is capturing. */
    int mode = CUDA_CAPTURE_RELAXED;
    cuda.swap_capture_mode(&mode);
    /* A lender may have died while it looked whether anyone is here. */
    if (pthread_mutex_lock(&post->presence) == EOWNERDEAD)
        pthread_mutex_consistent(&post->presence);
    sem_post(present);
    for (uint32_t heard = post->bell; open_bureaus > 0; heard = post->bell) {
        visit_bureaus(false);
        borrowers_heed();
        post->answered = heard;
        lodge_await_ring(post, heard, is_any_urged ? RETRY_PAUSE : NEVER);
    }
    pthread_mutex_unlock(&post->presence);
    return NULL;
}

static allfold_status start_porter(void) {
    if (!lodge_range.base) {
        TRY(heap_allocate(sizeof(lodge), &lodge_range));
        lodge_prepare(lodge_range.base);
    }
    sem_t present;
    sem_init(&present, 0, 0);
    allfold_status status = thread_start(&porter, "allfold-porter", serve, &present);
    while (status == ALLFOLD_OK && sem_wait(&present) != 0)
        continue;
    sem_destroy(&present);
    return status;
}

static allfold_status engage_porter(void) {
    pthread_mutex_lock(&staff_lock);
    allfold_status status = open_bureaus++ == 0 ? start_porter() : ALLFOLD_OK;
    if (status != ALLFOLD_OK)
        open_bureaus--;
    pthread_mutex_unlock(&staff_lock);
    return status;
}

static void dismiss_porter(void) {
    pthread_mutex_lock(&staff_lock);
    if (--open_bureaus == 0) {
        lodge_ring(lodge_range.base);
        pthread_join(porter, NULL);
    }
    pthread_mutex_unlock(&staff_lock);
}

/* ---- Desks ---- */

static void dispose(borrower *self) {
    heap_free(&self->directory_range);
    heap_free(&self->bureau_range);
    free(self);
}

/* Pinning comes last, since undoing it would wait for streams. */
static allfold_status prepare(borrower *self) {
    size_t directory_bytes = (size_t)self->books * BOOK_LOANS * sizeof *self->directory;
    TRY(heap_allocate(bureau_bytes(self->books), &self->bureau_range));
    TRY(heap_allocate(directory_bytes, &self->directory_range));
    self->bureau = self->bureau_range.base;
    self->directory = self->directory_range.base;
    TRY(engage_porter());
    allfold_status status = context_pin(self->directory_range.base, self->directory_range.bytes,
                                        &self->directory_address);
    if (status != ALLFOLD_OK)
        dismiss_porter();
    return status;
}

allfold_status borrower_create(const context_ref *context, int books, uint64_t *place,
                               borrower **made) {
    borrower *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    *self = (borrower){.context = *context, .books = books};
    allfold_status status = prepare(self);
    if (status != ALLFOLD_OK) {
        dispose(self);
        return status;
    }
    self->bureau->lodge = lodge_range.offset;
    self->bureau->is_open = true;
    pthread_mutex_lock(&visit_lock);
    self->next = borrowers;
    borrowers = self;
    pthread_mutex_unlock(&visit_lock);
    *place = self->bureau_range.offset;
    *made = self;
    return ALLFOLD_OK;
}

cuda_address borrower_directory(const borrower *self, int book) {
    return self->directory_address + (size_t)book * BOOK_LOANS * sizeof *self->directory;
}

bool borrower_try_destroy(borrower *self, bool in_context) {
    if (!quiet_enter())
        return false;
    pthread_mutex_lock(&visit_lock);
    borrower **link = &borrowers;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    pthread_mutex_unlock(&visit_lock);
    visit_entries(self, close_any);
    self->bureau->is_open = false;
    if (in_context)
        unpin(self->directory_range.base);
    quiet_leave();
    dismiss_porter();
    dispose(self);
    return true;
}
