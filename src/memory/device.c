/* The CUDA buffers of allfold_alloc. */
#include "memory/device.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/settings.h"
#include "base/util.h"
#include "cuda/chores.h"
#include "memory/holding.h"
#include "memory/share.h"

/* Closing a mapping stalls the process that has it, so that is left to a moment of its choosing
 * until freed buffers amount to this. */
enum { URGENT_BYTES = 256 << 20, URGENT_BUFFERS = 256 };

typedef struct device_buffer {
    chore release;
    holding memory;
    share *share; /* NULL once nobody maps it */
    struct device_buffer *next;
} device_buffer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static device_buffer *buffers;

/* Freed, but not yet given back to the driver. */
static atomic_size_t freed_bytes, freed_buffers;

static atomic_bool is_ipc_refused;

static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    buffers = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* Chores start only when the process has been quiet, so the calls on this buffer have ended. CUDA
 * leaves it undefined to free memory that another process still maps. */
static bool try_release(chore *release, bool in_context) {
    device_buffer *buffer = CONTAINER_OF(release, device_buffer, release);
    bool is_urgent =
        freed_bytes >= URGENT_BYTES || freed_buffers >= URGENT_BUFFERS || holding_is_starved();
    if (buffer->share && !share_try_disown(buffer->share, is_urgent))
        return false;
    buffer->share = NULL;
    if (!quiet_enter())
        return false;
    freed_bytes -= buffer->memory.range.bytes;
    freed_buffers--;
    holding_release(&buffer->memory, in_context);
    quiet_leave();
    free(buffer);
    return true;
}

static void discard(device_buffer *buffer) {
    freed_bytes += buffer->memory.range.bytes;
    freed_buffers++;
    chores_add(&buffer->release);
}

static allfold_status create(const context_ref *context, holding_kind kind, size_t bytes,
                             device_buffer **made) {
    device_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return error_no_memory();
    buffer->release = (chore){.attempt = try_release, .context = *context};
    allfold_status status = holding_allocate(kind, bytes, &buffer->memory);
    if (status != ALLFOLD_OK) {
        free(buffer);
        return status;
    }
    const vmm_range *range = &buffer->memory.range;
    share_piece whole = {allocation_of((void *)range->start).id, range->start, range->bytes};
    buffer->share = share_own(kind == HOLDING_VMM ? ALLOW_CUDA_VMM : ALLOW_CUDA_IPC, whole);
    if (!buffer->share) {
        discard(buffer);
        return error_no_memory();
    }
    *made = buffer;
    return ALLFOLD_OK;
}

/* A wrong setting is for the communicator to report. */
static int64_t allowed_transports(void) {
    settings values;
    return settings_load(&values, NULL) == ALLFOLD_OK ? values.of[SETTING_TRANSPORTS].number : -1;
}

/* Plain memory comes first: it is not rounded up to 2 MiB, and other GPUs of the process reach it
 * as they do any of cudaMalloc. */
static allfold_status create_mappable(const context_ref *context, size_t bytes,
                                      device_buffer **made) {
    int64_t allowed = allowed_transports();
    if (!(allowed & ALLOW_CUDA_VMM))
        return create(context, HOLDING_PLAIN, bytes, made);
    if ((allowed & ALLOW_CUDA_IPC) && !is_ipc_refused) {
        cuda_ipc_handle handle;
        TRY(create(context, HOLDING_PLAIN, bytes, made));
        if (cuda.ipc_export(&handle, (*made)->memory.range.start) == CUDA_OK)
            return ALLFOLD_OK;
        is_ipc_refused = true;
        discard(*made);
    }
    allfold_status status = create(context, HOLDING_VMM, bytes, made);
    return status == ALLFOLD_ERR_CUDA ? create(context, HOLDING_PLAIN, bytes, made) : status;
}

allfold_status device_allocate(size_t bytes, void **buffer) {
    cuda_context handle = NULL;
    context_ref context;
    device_buffer *made = NULL;
    TRY(cuda_start());
    TRY(context_choose(ANY_DEVICE, &handle));
    TRY(context_keep(handle, &context));
    TRY(context_enter(&context));
    allfold_status status = create_mappable(&context, bytes, &made);
    context_leave();
    TRY(status);
    *buffer = (void *)made->memory.range.start;
    pthread_mutex_lock(&lock);
    made->next = buffers;
    buffers = made;
    pthread_mutex_unlock(&lock);
    return ALLFOLD_OK;
}

bool device_free(void *buffer) {
    pthread_mutex_lock(&lock);
    /* After a device reset, a live buffer may have a dead one's address. The oldest goes first. */
    device_buffer **link = NULL;
    for (device_buffer **each = &buffers; *each; each = &(*each)->next)
        if ((*each)->memory.range.start == (uintptr_t)buffer)
            link = each;
    device_buffer *found = link ? *link : NULL;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&lock);
    if (found)
        discard(found);
    return found != NULL;
}
