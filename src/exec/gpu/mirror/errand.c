/* Keeps the mirror's pinned memory, and passes errands between a rank's streams and its engine.
 *
 * The engine's hooks touch only words of memory, never the driver, whose lock a thread that waits
 * for the stream may be holding. */
#include "exec/gpu/mirror/errand.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/util.h"
#include "memory/unpin.h"

#define LEAST_AREA_BYTES (256 * KIB)
#define PAGE_BYTES (64 * KIB) /* a multiple of any system's */

/* Serials, which wrap around. */
typedef struct counters {
    _Alignas(CACHE_LINE) uint32_t filled; /* by the stream */
    _Alignas(CACHE_LINE) uint32_t done;   /* well or not, by the engine */
} counters;

typedef struct area {
    char *memory;
    cuda_address address;
    size_t bytes;
    struct area *next;
} area;

/* Those that have not been freed, oldest first. */
typedef struct errand_list {
    errand *first, *last;
    _Atomic uint32_t issued;
} errand_list;

struct mirror {
    gpu_part part;
    gpu *owner;
    chore teardown;
    area *words; /* counters for each kind */
    area *areas; /* the newest is in use, and the rest have been outgrown */
    errand_list lists[ERRAND_KINDS];
};

/* ---- Memory ---- */

/* The pages are not the driver's, so that they outlast a reset of the device. Shared ones stay the
 * same pages across a fork. */
static allfold_status pin(area *self) {
    self->memory =
        mmap(NULL, self->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (self->memory == MAP_FAILED)
        return error_no_memory();
    allfold_status status = context_pin(self->memory, self->bytes, &self->address);
    if (status != ALLFOLD_OK)
        munmap(self->memory, self->bytes);
    return status;
}

static allfold_status add_area(area **list, size_t bytes) {
    area *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory();
    *made = (area){.bytes = round_up(bytes, PAGE_BYTES), .next = *list};
    allfold_status status = pin(made);
    if (status == ALLFOLD_OK) {
        *list = made;
        return status;
    }
    free(made);
    return error_set(status, "cannot copy a call through %zu bytes of host memory: %s", bytes,
                     allfold_last_error());
}

static void free_areas(area **list, bool in_context) {
    while (*list) {
        area *first = *list;
        *list = first->next;
        if (in_context)
            unpin(first->memory);
        munmap(first->memory, first->bytes);
        free(first);
    }
}

/* Growing by half at least keeps all outgrown areas under twice the newest. */
static allfold_status make_room(mirror *self, size_t bytes) {
    size_t held = self->areas ? self->areas->bytes : 0;
    if (self->areas && bytes <= held)
        return ALLFOLD_OK;
    return add_area(&self->areas, MAX(bytes, MAX(held + held / 2, LEAST_AREA_BYTES)));
}

static counters *counters_of(const mirror *self, errand_kind kind) {
    return (counters *)self->words->memory + kind;
}

static cuda_address address_of(const mirror *self, const uint32_t *word) {
    return self->words->address + (size_t)((const char *)word - self->words->memory);
}

/* ---- The engine's hooks ---- */

/* After a failure an earlier turn may have been left undone, and what it left must reach no peer.
 * The engine is about to hear of that too. */
static bool is_filled(const errand *self) {
    uint32_t filled = word_read(&counters_of(self->keeper, self->kind)->filled);
    return !serial_before(filled, self->serial) && !word_read(&self->keeper->owner->seat->failed);
}

/* Every errand ends, so this is also what lets the stream go after a failure. The watch has that by
 * now, but may not have sounded its alarms yet. */
static void let_stream_go(const errand *self, allfold_status status) {
    if (status != ALLFOLD_OK) {
        turn_spoil(self->keeper->owner);
        word_write(&self->keeper->owner->seat->failed, 1);
    }
    word_write(&counters_of(self->keeper, self->kind)->done, self->serial);
}

static bool is_task_ready(queued_task *queued) {
    return is_filled(CONTAINER_OF(queued, errand, task));
}

static void finish_task(queued_task *queued) {
    let_stream_go(CONTAINER_OF(queued, errand, task), queued->outcome.status);
}

static bool is_mail_ready(queued_mail *queued) {
    return is_filled(CONTAINER_OF(queued, errand, mail));
}

static void finish_mail(queued_mail *queued, allfold_status status) {
    let_stream_go(CONTAINER_OF(queued, errand, mail), status);
}

/* ---- The gpu's part ---- */

static const atomic_bool *end_flag(const errand *self) {
    return self->kind == ERRAND_TASK ? &self->task.ended : &self->mail.ended;
}

void errand_free(errand *self) {
    free(self->tables);
    free(self);
}

static void forget_ended(errand_list *list) {
    while (list->first && *end_flag(list->first)) {
        errand *first = list->first;
        list->first = first->next;
        errand_free(first);
    }
}

static void help_engine(gpu_part *part) {
    engine_poke(CONTAINER_OF(part, mirror, part)->owner->comm.engine);
}

/* A turn that could not be queued whole may have ended before its errand. */
static void free_outgrown(gpu_part *part) {
    mirror *self = CONTAINER_OF(part, mirror, part);
    if (!self->areas || !self->areas->next)
        return;
    for (errand_kind kind = 0; kind < ERRAND_KINDS; kind++)
        if (word_read(&counters_of(self, kind)->done) != self->lists[kind].issued)
            return;
    bool in_context = context_try_enter(&self->teardown.context);
    free_areas(&self->areas->next, in_context);
    if (in_context)
        context_leave();
}

static void await_errands(gpu_part *part) {
    mirror *self = CONTAINER_OF(part, mirror, part);
    for (errand_list *list = self->lists; list < self->lists + ERRAND_KINDS; list++) {
        if (list->first)
            engine_await(self->owner->comm.engine, end_flag(list->last));
        forget_ended(list);
    }
}

static bool try_teardown(chore *teardown, bool in_context) {
    mirror *self = CONTAINER_OF(teardown, mirror, teardown);
    if (!quiet_enter())
        return false;
    free_areas(&self->areas, in_context);
    free_areas(&self->words, in_context);
    quiet_leave();
    free(self);
    return true;
}

static void destroy(gpu_part *part) {
    chores_add(&CONTAINER_OF(part, mirror, part)->teardown);
}

static allfold_status open_mirror(gpu *owner) {
    mirror *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    *self = (mirror){.part = {.poll = help_engine,
                              .tidy = free_outgrown,
                              .close = await_errands,
                              .destroy = destroy},
                     .owner = owner,
                     .teardown = {.attempt = try_teardown, .context = owner->place.context}};
    allfold_status status = add_area(&self->words, ERRAND_KINDS * sizeof(counters));
    if (status != ALLFOLD_OK) {
        free(self);
        return status;
    }
    owner->mirror = self;
    gpu_add_part(owner, &self->part);
    return ALLFOLD_OK;
}

/* ---- Errands ---- */

bool errand_needs_copy(const void *buffer) {
    static const int attributes[] = {CUDA_POINTER_MEMORY_TYPE, CUDA_POINTER_IS_MANAGED};
    unsigned type = 0, managed = 0;
    void *answers[] = {&type, &managed};
    cuda.pointer_attributes(COUNT_OF(attributes), attributes, answers, (uintptr_t)buffer);
    return type != CUDA_MEMORY_HOST || managed;
}

allfold_status errand_create(gpu *owner, const turn *now, errand_kind kind, size_t bytes,
                             int messages, errand **made) {
    if (now->is_captured)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         "the call cannot be captured in a graph, since another rank makes it on "
                         "host memory and would not replay it");
    if (!owner->mirror)
        TRY(open_mirror(owner));
    mirror *keeper = owner->mirror;
    forget_ended(&keeper->lists[kind]);
    TRY(make_room(keeper, bytes));
    errand *self = calloc(1, sizeof *self + (size_t)messages * sizeof(message));
    if (!self)
        return error_no_memory();
    self->kind = kind;
    self->keeper = keeper;
    self->serial = keeper->lists[kind].issued + 1;
    self->memory = keeper->areas->memory;
    self->address = keeper->areas->address;
    *made = self;
    return ALLFOLD_OK;
}

static allfold_status submit(errand *self, engine *runner) {
    if (self->kind == ERRAND_TASK) {
        self->task.ready = is_task_ready;
        self->task.finish = finish_task;
        return engine_submit(runner, &self->task);
    }
    self->mail.ready = is_mail_ready;
    self->mail.finish = finish_mail;
    return engine_submit_mail(runner, &self->mail);
}

allfold_status errand_start(errand *self) {
    errand_list *list = &self->keeper->lists[self->kind];
    allfold_status status = submit(self, self->keeper->owner->comm.engine);
    if (status != ALLFOLD_OK) {
        errand_free(self);
        return status;
    }
    *(list->first ? &list->last->next : &list->first) = self;
    list->last = self;
    list->issued = self->serial;
    return ALLFOLD_OK;
}

void errand_release(const errand *self, batch *ops) {
    const mirror *keeper = self->keeper;
    batch_write(ops, address_of(keeper, &counters_of(keeper, self->kind)->filled), self->serial);
}

const errand *errand_await(const gpu *owner, errand_kind kind, batch *ops) {
    const mirror *keeper = owner->mirror;
    const errand *newest = keeper->lists[kind].last;
    batch_wait_count(ops, address_of(keeper, &counters_of(keeper, kind)->done), newest->serial);
    return newest;
}
