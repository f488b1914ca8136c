/* For allfold doctor: tries what the transports need, in one process and with no peer. */
#include "transport/checkup.h"

#include <errno.h>
#include <sys/mman.h>

#include "memory/heap.h"
#include "net/auth.h"
#include "net/descriptor.h"
#include "net/rights.h"
#include "net/socket.h"
#include "transport/networks.h"
#ifdef ALLFOLD_HAS_RDMA
#include "transport/rdma/nic.h"
#endif
#ifdef ALLFOLD_HAS_URING
#include "transport/uring/ring.h"
#endif

/* By a socket with an abstract name, as between ranks. */
static allfold_status pass_heap(uint64_t name, int *received) {
    int listener = socket_listen_local(name);
    int sender = listener < 0 ? -1 : socket_dial_local(name);
    int receiver = sender < 0 ? -1 : socket_accept(listener);
    int cause = receiver < 0 ? errno : rights_send(sender, heap_descriptor(), name);
    if (cause == 0)
        cause = rights_receive(receiver, received, &name);
    descriptor_close(receiver);
    descriptor_close(sender);
    descriptor_close(listener);
    errno = cause;
    return cause ? error_system("cannot pass a descriptor over a Unix socket") : ALLFOLD_OK;
}

static allfold_status share(const heap_range *range) {
    uint64_t word = 0;
    void *view = NULL;
    int fd = -1;
    TRY(auth_random(&word, sizeof word));
    TRY(pass_heap(word, &fd));
    allfold_status status = heap_map(fd, range->offset, range->bytes, &view);
    descriptor_close(fd);
    TRY(status);
    size_t last = range->bytes / sizeof word - 1;
    ((volatile uint64_t *)range->base)[last] = word;
    bool is_same = ((volatile uint64_t *)view)[last] == word;
    munmap(view, range->bytes);
    return is_same ? ALLFOLD_OK
                   : error_set(ALLFOLD_ERR_SYSTEM, "a second mapping of a memfd shows other data");
}

allfold_status allfold_private_try_shm(void) {
    heap_range range;
    TRY(heap_allocate(MEMBER_LEAST_HEAP, &range));
    allfold_status status = share(&range);
    heap_free(&range);
    return status;
}

allfold_status allfold_private_try_uring(void) {
#ifdef ALLFOLD_HAS_URING
    ring trial;
    TRY(ring_open(&trial));
    ring_close(&trial);
    return ALLFOLD_OK;
#else
    return error_set(ALLFOLD_ERR_UNSUPPORTED, "allfold was built without liburing");
#endif
}

bool allfold_private_offers_rdma(const settings *values) {
    return networks_claim(values) & ALLOW_RDMA;
}

allfold_status allfold_private_try_rdma(const settings *values, text *names, bool *must_copy) {
#ifdef ALLFOLD_HAS_RDMA
    logger log = settings_logger(values);
    member self;
    nic_list nics;
    member_describe(&self, values);
    TRY(nics_discover(&(carrier_brief){values, &log, &self, .origin = 0, .size = 1}, &nics));
    nics_tell(&nics, names);
    *must_copy = nic_may_mislead(nics.of);
    nics_free(&nics);
    return ALLFOLD_OK;
#else
    (void)values, (void)names, (void)must_copy;
    return error_set(ALLFOLD_ERR_UNSUPPORTED, "allfold was built without libfabric's headers");
#endif
}
