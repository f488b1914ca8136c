/* Measures one row. A batch is timed by the host, from a meeting of the ranks until the last stream
 * is empty; the limit is measured before each batch, and the last batch is checked. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "crew.h"

enum { BATCHES = 5, QUEUED_CALLS = 32, QUEUED_BATCHES = 15, GRAPH_CALLS = 50, MOST_CALLS = 4000 };

#define BATCH_TIME (15 * MILLISECOND)

/* One thread's share of a batch. */
typedef struct driver {
    const crew *crew;
    const trial *trial;
    int first, end, parties, repeats;
} driver;

static void *drive(void *argument) {
    const driver *self = argument;
    const member *members = self->crew->members;
    cuda_context popped = NULL;
    CHECK_CUDA(cuda.context_push(self->crew->context));
    crew_meet(self->parties);
    int64_t began = clock_now();
    for (int i = 0; i < self->repeats; i++)
        calls_repeat(self->crew, self->trial, self->first, self->end);
    int64_t queued = (clock_now() - began) / (self->end - self->first);
    for (int rank = self->first; rank < self->end; rank++) {
        CHECK_CUDA(cuda.stream_synchronize(members[rank].stream));
        shared->ended[rank] = clock_now();
        shared->began[rank] = began;
        shared->queued[rank] = queued;
    }
    for (int rank = self->first; rank < self->end; rank++)
        CHECK_OK(allfold_comm_sync(members[rank].comm));
    crew_meet(self->parties);
    CHECK_CUDA(cuda.context_pop(&popped));
    return NULL;
}

static void drive_with_threads(const driver *whole) {
    driver parts[MOST_RANKS];
    pthread_t threads[MOST_RANKS];
    for (int rank = 0; rank < whole->end; rank++) {
        parts[rank] =
            (driver){whole->crew, whole->trial, rank, rank + 1, whole->end, whole->repeats};
        CHECK(pthread_create(&threads[rank], NULL, drive, &parts[rank]) == 0);
    }
    for (int rank = 0; rank < whole->end; rank++)
        pthread_join(threads[rank], NULL);
}

/* The nanoseconds of one repeat, which are the same in every process. */
static double run_batch(const crew *self, const trial *now, int repeats) {
    driver whole = {self, now, self->first, self->end, crew_processes(self), repeats};
    if (now->row->style == THREAD_EACH)
        drive_with_threads(&whole);
    else
        drive(&whole);
    int64_t began = INT64_MAX, ended = 0;
    for (int rank = 0; rank < self->team.ranks; rank++) {
        began = MIN(began, shared->began[rank]);
        ended = MAX(ended, shared->ended[rank]);
    }
    return (double)(ended - began) / repeats;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, by_value);
    return values[count / 2];
}

static void summarise(double *nanoseconds, int count, int calls, finding *found) {
    double middle = median(nanoseconds, count);
    found->value = middle / 1e3 / calls;
    found->spread = (nanoseconds[count - 1 - count / 4] - nanoseconds[count / 4]) / middle;
}

/* Few calls at a time, so that the driver's queue is never full. */
static void time_queueing(const crew *self, const trial *now, finding *found) {
    double times[QUEUED_BATCHES];
    int rank = now->row->style == QUEUE_FIRST ? 0 : self->team.ranks - 1;
    data_spoil(self, now);
    for (int i = 0; i < QUEUED_BATCHES; i++) {
        run_batch(self, now, QUEUED_CALLS);
        times[i] = (double)shared->queued[rank];
    }
    summarise(times, QUEUED_BATCHES, QUEUED_CALLS, found);
}

static int repeats_for(double time) {
    return (int)MIN(MAX(BATCH_TIME / time, 2), MOST_CALLS);
}

static void time_calls(const crew *self, const trial *now, int calls, finding *found) {
    double times[BATCHES], copy[BATCHES], to_device[BATCHES], to_host[BATCHES], both[BATCHES];
    int repeats = repeats_for(run_batch(self, now, 2));
    if (repeats > 2)
        repeats = repeats_for(run_batch(self, now, repeats));
    for (int i = 0; i < BATCHES; i++) {
        rates limits = {0};
        if (self->first == 0 && now->row->limit != NO_LIMIT)
            limits = limits_measure(self, now->row->limit);
        if (i == BATCHES - 1) {
            crew_meet(crew_processes(self));
            data_spoil(self, now);
        }
        times[i] = run_batch(self, now, repeats);
        copy[i] = limits.copy;
        to_device[i] = limits.to_device;
        to_host[i] = limits.to_host;
        both[i] = limits.both;
    }
    summarise(times, BATCHES, calls, found);
    found->limits = (rates){median(copy, BATCHES), median(to_device, BATCHES),
                            median(to_host, BATCHES), median(both, BATCHES)};
}

static void checked_call(const crew *self, const trial *now) {
    data_spoil(self, now);
    run_batch(self, now, 1);
    data_check(self, now);
}

static size_t settled_free_bytes(const crew *self) {
    crew_meet(crew_processes(self));
    size_t bytes = device_free_bytes();
    crew_meet(crew_processes(self));
    return bytes;
}

/* Of a second communicator, since the first also loads the kernels. Messages join every pair. */
static void weigh(crew *self, trial *now, finding *found) {
    size_t before = settled_free_bytes(self);
    crew_connect(self, now->row);
    crew_note_phase(self, "in a new communicator's first calls");
    checked_call(self, now);
    now->operation = SENDRECV;
    for (; now->row->style == MEMORY_WITH_MESSAGES && now->shift < self->team.ranks; now->shift++)
        checked_call(self, now);
    found->value = ((double)before - (double)settled_free_bytes(self)) / MIB / self->team.ranks;
}

static void time_row(crew *self, const trial *now, finding *found) {
    style how = now->row->style;
    bool has_graph = how == GRAPH_OF_MANY || how == GRAPH_OF_ONE;
    int calls = how == GRAPH_OF_MANY ? GRAPH_CALLS : 1;
    const char *transport = allfold_comm_gpu_transport(self->members[self->first].comm, 1);
    snprintf(found->transport, sizeof found->transport, "%s", transport ? transport : "no path");
    if (has_graph) {
        crew_note_phase(self, "capturing, or in the first replay");
        calls_capture(self, now, calls);
        run_batch(self, now, 1);
    }
    crew_note_phase(self, "in the timed calls");
    if (how == QUEUE_FIRST || how == QUEUE_LAST)
        time_queueing(self, now, found);
    else
        time_calls(self, now, calls, found);
    crew_note_phase(self, "checking");
    data_check(self, now);
    if (has_graph)
        calls_drop_graphs(self);
}

void measure_row(crew *self, const row *what, finding *found) {
    trial now = {what, what->operation, .shift = 1, .seed = text_hash(what->name)};
    crew_connect(self, what->style >= MEMORY_HELD ? &(row){0} : what);
    crew_note_phase(self, "in the first call");
    data_fill(self, &now);
    run_batch(self, &now, 1);
    if (what->style >= MEMORY_HELD)
        weigh(self, &now, found);
    else
        time_row(self, &now, found);
}
