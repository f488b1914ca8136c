/* Makes a part at a communicator's first collective, and frees it with the communicator. */
#include "parts.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "device.h"
#include "job.h"
#include "report.h"

/* Each takes memory and mappings. Communicators beyond these are left to MPI. */
enum { MOST_PARTS = 256 };

part *_Atomic parts_recent[1 << PART_BITS];

static part parts[MOST_PARTS];
static atomic_bool is_taken[MOST_PARTS];
static int error_codes[MOST_PARTS]; /* MPI has few, and never takes one back */
static int error_class;
static int part_key = MPI_KEYVAL_INVALID;
static bool has_started;

static part *take(void) {
    for (int i = 0; i < MOST_PARTS; i++)
        if (!is_taken[i] && !atomic_exchange(&is_taken[i], true))
            return &parts[i];
    return NULL;
}

static void release(part *self) {
    if (!self || !is_taken[self - parts])
        return;
    self->key = 0;
    allfold_comm_destroy(self->comm);
    free(self->tables);
    report_count_served(self->served);
    self->comm = self->gpu_context = self->tables = NULL;
    for (int i = 0; i < COLLECTIVES; i++)
        self->served[i] = 0;
    is_taken[self - parts] = false;
}

static int on_comm_free(MPI_Comm handle, int key, void *value, void *unused) {
    (void)handle, (void)key, (void)unused;
    release(value);
    return MPI_SUCCESS;
}

/* MPI_Finalize begins with the attributes of MPI_COMM_SELF, the newest first. So this comes after
 * the program's own, which may still make calls. */
static int on_finalize(MPI_Comm handle, int key, void *value, void *unused) {
    (void)handle, (void)key, (void)value, (void)unused;
    for (int i = 0; i < MOST_PARTS; i++)
        release(&parts[i]);
    report_counts();
    job_finish();
    return PMPI_Comm_free_keyval(&part_key);
}

void parts_start(void) {
    int final_key = MPI_KEYVAL_INVALID;
    has_started = true;
    job_start();
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_comm_free, &part_key, NULL);
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &final_key, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, final_key, NULL);
    PMPI_Comm_free_keyval(&final_key);
}

/* Some Fortran bindings start MPI behind the layer's back. Were threads free, one rank might have
 * started when another had not, in a call on some other communicator. */
static void start_late(void) {
    int is_initialized = 0, is_finalized = 0, level = MPI_THREAD_MULTIPLE;
    PMPI_Initialized(&is_initialized);
    PMPI_Finalized(&is_finalized);
    if (is_initialized && !is_finalized)
        PMPI_Query_thread(&level);
    if (level != MPI_THREAD_MULTIPLE)
        parts_start();
}

/* False if any rank is of another MPI_COMM_WORLD, which all then find. `ranks` may be NULL. */
static bool list_ranks(MPI_Comm handle, int size, int *ranks) {
    MPI_Group group, world;
    PMPI_Comm_group(handle, &group);
    PMPI_Comm_group(job.quiet, &world);
    int in_world = 0;
    for (int rank = 0; rank < size && in_world != MPI_UNDEFINED; rank++) {
        PMPI_Group_translate_ranks(group, 1, &rank, world, &in_world);
        if (ranks)
            ranks[rank] = in_world;
    }
    PMPI_Group_free(&world);
    PMPI_Group_free(&group);
    return in_world != MPI_UNDEFINED;
}

static void tell_of_limit(void) {
    static atomic_bool has_told;
    if (!atomic_exchange(&has_told, true))
        report(REPORT_INFO, "%d communicators are in use; MPI runs further ones itself",
               MOST_PARTS);
}

/* The tag tells apart communicators of the same ranks that threads begin to use at once. */
static bool join(part *self, MPI_Comm handle, int size, const int *ranks) {
    enum { TAG, IS_SHORT, HAS_GPU, WORDS };
    int rank = 0;
    PMPI_Comm_rank(handle, &rank);
    bool is_ready = self && ranks && (self->tables = calloc(4 * (size_t)size, sizeof(size_t)));
    int words[WORDS] = {rank == 0 ? gettid() : 0, !is_ready, device_has_context()};
    if (!self)
        tell_of_limit();
    if (PMPI_Allreduce(MPI_IN_PLACE, words, WORDS, MPI_INT, MPI_MAX, handle) != MPI_SUCCESS ||
        !is_ready || words[IS_SHORT])
        return false;
    self->comm = job_derive(handle, ranks, size, words[TAG]);
    self->handle = handle;
    self->rank = rank;
    self->size = size;
    self->has_gpus = words[HAS_GPU];
    return self->comm != NULL;
}

static part *create(MPI_Comm handle) {
    int is_inter = 0, size = 0;
    PMPI_Comm_test_inter(handle, &is_inter);
    PMPI_Comm_size(handle, &size);
    if (is_inter || size == 1)
        return NULL;
    int *ranks = calloc(size, sizeof *ranks);
    part *self = take();
    bool has_joined = list_ranks(handle, size, ranks) && join(self, handle, size, ranks);
    free(ranks);
    if (!has_joined) {
        release(self);
        return NULL;
    }
    self->key = ~(uintptr_t)handle;
    return self;
}

part *parts_look_up(MPI_Comm handle) {
    if (!has_started && handle == MPI_COMM_WORLD)
        start_late();
    part *found = NULL;
    int is_known = 0;
    if (!job.comm || handle == MPI_COMM_NULL ||
        PMPI_Comm_get_attr(handle, part_key, &found, &is_known) != MPI_SUCCESS)
        return NULL;
    if (!is_known) {
        found = create(handle);
        PMPI_Comm_set_attr(handle, part_key, found);
    }
    if (found)
        parts_recent[HASH_HANDLE(handle, PART_BITS)] = found;
    return found;
}

/* MPICH loses the string of a code that is added to a predefined class. */
static void add_error_class(void) {
    PMPI_Add_error_class(&error_class);
}

int parts_raise(part *self, const char *sentence) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int *kept = &error_codes[self - parts], code = MPI_ERR_OTHER;
    char text[MPI_MAX_ERROR_STRING];
    snprintf(text, sizeof text, "allfold: %s", sentence);
    pthread_once(&once, add_error_class);
    if (*kept != MPI_SUCCESS || PMPI_Add_error_code(error_class, kept) == MPI_SUCCESS) {
        code = *kept;
        PMPI_Add_error_string(code, text);
    }
    PMPI_Comm_call_errhandler(self->handle, code);
    return code;
}
