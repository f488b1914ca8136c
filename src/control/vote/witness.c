/* What the ranks of a host can testify of each other.
 *
 * A record is a file of its own: a mapping of a part of a dead rank's heap would keep all of it. */
#include "control/vote/witness.h"

#include <errno.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "control/job_state.h"

struct testament {
    uint64_t seal; /* tells the overlay and the rank */
    /* The namespace in which `pid` counts. Zeros if /proc does not tell. */
    uint64_t space_device, space_inode;
    int64_t pid;
    _Atomic uint64_t shunned[]; /* a bit for each origin */
};

static size_t record_bytes(const overlay *self) {
    return sizeof(testament) + divide_up((size_t)self->size, 64) * sizeof(uint64_t);
}

static uint64_t seal_of(const overlay *self, int origin) {
    return hash_mix(self->name + (uint64_t)origin) | 1;
}

static testament *map(const overlay *self, int fd, int protection) {
    void *base = mmap(NULL, record_bytes(self), protection, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED)
        return NULL;
    madvise(base, record_bytes(self), MADV_DONTFORK);
    return base;
}

/* Past the limit on file size the kernel would send SIGXFSZ. */
static bool extend(int fd, size_t bytes) {
    struct rlimit limit;
    errno = EFBIG;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur &&
           ftruncate(fd, (off_t)bytes) == 0;
}

int witness_open(overlay *self) {
    int fd = descriptor_track(memfd_create("votes-of-allfold", MFD_CLOEXEC));
    testament *own =
        fd >= 0 && extend(fd, record_bytes(self)) ? map(self, fd, PROT_READ | PROT_WRITE) : NULL;
    if (!own) {
        log_write(&self->log, LOG_INFO,
                  "cannot share a record of its votes (%s), so it counts towards the quorum of a "
                  "heal even once it has died",
                  strerror(errno));
        descriptor_close(fd);
        return -1;
    }
    struct stat space;
    if (stat("/proc/self/ns/pid", &space) == 0) {
        own->space_device = space.st_dev;
        own->space_inode = space.st_ino;
    }
    own->pid = getpid();
    own->seal = seal_of(self, self->rank);
    self->endpoints[self->rank].record = own;
    return fd;
}

void witness_meet(overlay *self, int origin, int fd) {
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0 || file.st_size != (off_t)record_bytes(self))
        return;
    testament *theirs = map(self, fd, PROT_READ);
    if (theirs && theirs->seal == seal_of(self, origin))
        self->endpoints[origin].record = theirs;
    else if (theirs)
        munmap(theirs, record_bytes(self));
}

/* A forked child has none of the mappings. */
static testament *find_record(const overlay *self, int origin) {
    return overlay_is_inherited(self) ? NULL : self->endpoints[origin].record;
}

void witness_close(overlay *self) {
    for (int origin = 0; self->endpoints && origin < self->size; origin++)
        if (find_record(self, origin))
            munmap(find_record(self, origin), record_bytes(self));
}

void witness_record(overlay *self, int origin) {
    testament *own = find_record(self, self->rank);
    if (own)
        own->shunned[origin / 64] |= UINT64_C(1) << origin % 64;
}

/* A pidfd is readable once the last thread has ended. A process that has taken over the number
 * can only make one that has ended seem alive. */
static bool has_ended(pid_t pid) {
    struct pollfd handle = {.fd = descriptor_track((int)syscall(SYS_pidfd_open, pid, 0)),
                            .events = POLLIN};
    if (handle.fd < 0)
        return errno == ESRCH;
    bool ended = poll(&handle, 1, 0) == 1 && (handle.revents & POLLIN);
    descriptor_close(handle.fd);
    return ended;
}

bool witness_saw_exit(overlay *self, int origin) {
    const testament *own = find_record(self, self->rank), *theirs = find_record(self, origin);
    if (!own || !theirs || own->space_inode == 0 || own->space_inode != theirs->space_inode ||
        own->space_device != theirs->space_device)
        return false;
    endpoint *other = &self->endpoints[origin];
    other->has_exited = other->has_exited || has_ended((pid_t)theirs->pid);
    return other->has_exited;
}

bool witness_has_shunned(const overlay *self, int origin, int other) {
    const testament *theirs = find_record(self, origin);
    return !theirs || theirs->shunned[other / 64] >> other % 64 & 1;
}
