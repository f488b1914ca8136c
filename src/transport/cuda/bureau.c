/* The porter's bell, and whether anyone is there to answer it. */
#include "transport/cuda/bureau.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

void lodge_prepare(lodge *self) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&self->presence, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

uint32_t lodge_ring(lodge *self) {
    uint32_t rung = ++self->bell;
    syscall(SYS_futex, &self->bell, FUTEX_WAKE, 1, NULL, NULL, 0);
    return rung;
}

void lodge_await_ring(lodge *self, uint32_t heard, int64_t longest) {
    struct timespec length = clock_timespec(longest);
    syscall(SYS_futex, &self->bell, FUTEX_WAIT, heard, longest == NEVER ? NULL : &length, NULL, 0);
}

bool lodge_is_staffed(lodge *self) {
    int outcome = pthread_mutex_trylock(&self->presence);
    if (outcome == EOWNERDEAD)
        pthread_mutex_consistent(&self->presence);
    if (outcome == 0 || outcome == EOWNERDEAD)
        pthread_mutex_unlock(&self->presence);
    return outcome == EBUSY;
}
