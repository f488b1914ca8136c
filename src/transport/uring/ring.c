/* An io_uring with a table of registered buffers. */
#include "transport/uring/ring.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "base/status.h"
#include "net/descriptor.h"

#define FUNCTIONS(X)                                                                               \
    X(queue_init)                                                                                  \
    X(queue_exit) X(submit_and_wait) X(register_buffers_sparse) X(register_buffers_update_tag)

static struct {
#define DECLARE(name) __typeof__(&io_uring_##name) name; // NOLINT(bugprone-macro-parentheses)
    FUNCTIONS(DECLARE)
    bool is_whole;
} library;

static void load(void) {
    void *handle = dlopen("liburing.so.2", RTLD_NOW | RTLD_LOCAL);
    library.is_whole = handle != NULL;
#define FIND(name)                                                                                 \
    library.is_whole = library.is_whole && (library.name = dlsym(handle, "io_uring_" #name));
    FUNCTIONS(FIND)
}

static allfold_status refuse(const char *action, int result) {
    errno = -result;
    return error_system("%s", action);
}

/* One operation shows whether a filter lets the ring be entered too. */
static allfold_status try_out(ring *self) {
    int result = library.register_buffers_sparse(&self->queues, RING_BUFFERS);
    if (result < 0)
        return refuse("cannot register buffers with io_uring", result);
    io_uring_prep_nop(io_uring_get_sqe(&self->queues));
    result = ring_run(self, 1);
    if (result != 0)
        return refuse("cannot submit to io_uring", -result);
    io_uring_cq_advance(&self->queues, 1);
    return ALLFOLD_OK;
}

allfold_status ring_open(ring *self) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!library.is_whole)
        return error_set(ALLFOLD_ERR_UNSUPPORTED, "liburing 2.2 or later is not installed");
    *self = (ring){0};
    int result = library.queue_init(RING_ENTRIES, &self->queues, IORING_SETUP_SUBMIT_ALL);
    if (result < 0)
        return refuse("cannot set up io_uring", result);
    descriptor_track(self->queues.ring_fd);
    allfold_status status = try_out(self);
    if (status != ALLFOLD_OK)
        ring_close(self);
    return status;
}

void ring_close(ring *self) {
    descriptor_close(self->queues.ring_fd);
    self->queues.ring_fd = -1;
    library.queue_exit(&self->queues);
}

static bool set_buffer(ring *self, int index, struct iovec range) {
    return library.register_buffers_update_tag(&self->queues, (unsigned)index, &range, NULL, 1) ==
           1;
}

int ring_register(ring *self, void *start, size_t bytes) {
    const bool *vacant = memchr(self->is_registered, false, RING_BUFFERS);
    int index = vacant ? (int)(vacant - self->is_registered) : -1;
    if (index < 0 || !set_buffer(self, index, (struct iovec){start, bytes}))
        return -1;
    self->is_registered[index] = true;
    return index;
}

void ring_unregister(ring *self, int index) {
    if (index >= 0 && set_buffer(self, index, (struct iovec){0}))
        self->is_registered[index] = false;
}

int ring_run(ring *self, unsigned count) {
    while (io_uring_cq_ready(&self->queues) < count) {
        int result = library.submit_and_wait(&self->queues, count);
        if (result < 0 && result != -EINTR)
            return -result;
    }
    return 0;
}
