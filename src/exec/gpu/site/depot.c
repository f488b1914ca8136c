/* Gives every rank a depot (proxy/proxy.h), if all can have one and it passes a probe. */
#include <stdlib.h>

#include "exec/gpu/site/estate.h"
#include "transport/transports.h"

enum { PROBE_BYTES = 64 << 10, PROBED_BYTES = (1 + MOST_PATHS) * PROBE_BYTES };

#define PROBE_PATIENCE (15 * SECOND)

/* A kernel learns of a NIC's writes from a word in host memory, with no flush. So the GPU must keep
 * them in order by itself, and must reach the host by PCIe as it does the NIC. */
static bool keeps_order(int device) {
    int ordering = 0;
#if defined(__x86_64__)
    cuda.device_attribute(&ordering, CUDA_DEVICE_RDMA_WRITES_ORDERING, device);
#endif
    return ordering >= CUDA_RDMA_ORDERED_FOR_OWNER && device >= 0;
}

/* A kernel does not ask where a link leads, so all of them must have windows. */
static bool is_fit(const estate *self, const transports *links) {
    int others = 0;
    for (int peer = 0; peer < links->size; peer++)
        others += peer == links->rank || !transports_has_windows(links, peer);
    return !self->site.has_followers && others == self->site.near_count &&
           keeps_order(self->owner->place.device);
}

static uint64_t pattern_at(int rank, size_t word) {
    return hash_mix((uint64_t)rank << 32 | word);
}

static uint64_t *wharf_words(const estate *self) {
    return (void *)(self->site.wharf + WHARF_HEAD_BYTES);
}

static allfold_status copy_probe(estate *self, bool to_depot) {
    cuda_address depot = block_address(self->depot), wharf = (uintptr_t)wharf_words(self);
    TRY(cuda_check(cuda.stream_copy(to_depot ? depot : wharf, to_depot ? wharf : depot,
                                    PROBED_BYTES, self->owner->own_stream),
                   "copy a probe"));
    return estate_settle(self);
}

/* The depot starts with the rank's pattern. Zeros follow, for each path to fetch into. */
static allfold_status offer(estate *self, transports *links, window *opened) {
    TRY(block_create(WHARF_SLOT_BYTES, 0, &self->depot));
    for (size_t word = 0; word < PROBED_BYTES / 8; word++)
        wharf_words(self)[word] = word < PROBE_BYTES / 8 ? pattern_at(links->rank, word) : 0;
    TRY(copy_probe(self, true));
    char *start = (char *)(uintptr_t)block_address(self->depot);
    *opened = (window){start, WHARF_SLOT_BYTES, .buffer_id = allocation_of(start).id};
    return branch_open_window(links->far, opened);
}

static allfold_status await_fetch(const estate *self, transports *links, int peer, fetch *wanted) {
    fetch_state state = FETCH_WAITING;
    bool moved = false;
    for (int64_t waited = 0;
         (state = branch_fetch(links->far, peer, wanted)) < FETCH_DONE && waited < PROBE_PATIENCE &&
         !watch_failed(self->owner->comm.watch) && transports_progress(links, &moved) == ALLFOLD_OK;
         waited += 200 * MICROSECOND)
        clock_sleep(200 * MICROSECOND);
    branch_drop_fetch(links->far, wanted);
    if (state != FETCH_DONE)
        return error_set(ALLFOLD_ERR_SYSTEM, "a probe's data did not arrive from rank %d", peer);
    return ALLFOLD_OK;
}

/* Where hosts have equal numbers of ranks, each rank is read by one other. */
static allfold_status probe(estate *self, transports *links, const window *own,
                            const window_pass *passes) {
    int peer = (links->rank + self->site.near_count) % links->size;
    while (transports_is_near(links, peer))
        peer = (peer + 1) % links->size;
    size_t paths = MIN(own->pass.paths, passes[peer].paths), words = PROBE_BYTES / 8;
    for (size_t path = 0; path < paths; path++) {
        fetch wanted =
            fetch_make(own, (1 + path) * PROBE_BYTES, &passes[peer], 0, PROBE_BYTES, path);
        TRY(await_fetch(self, links, peer, &wanted));
    }
    TRY(copy_probe(self, false));
    for (size_t word = 0; word < paths * words; word++)
        if (wharf_words(self)[words + word] != pattern_at(peer, word % words))
            return error_set(ALLFOLD_ERR_SYSTEM, "a probe's data arrived corrupted from rank %d",
                             peer);
    return ALLFOLD_OK;
}

static bool has_failed(const estate *self, allfold_status status) {
    if (status != ALLFOLD_OK)
        log_write(self->owner->comm.log, status == ALLFOLD_ERR_UNSUPPORTED ? LOG_INFO : LOG_WARN,
                  "CUDA calls reach the network through host memory: %s", allfold_last_error());
    return status != ALLFOLD_OK;
}

static allfold_status try_depots(estate *self, const meeting *talk, window_pass *passes,
                                 bool *fails) {
    transports *links = proxy_links(self->site.proxy);
    window *own = proxy_window(self->site.proxy);
    if (!has_failed(self, offer(self, links, own)))
        passes[links->rank] = own->pass;
    TRY(meeting_gather(talk, passes, sizeof *passes));
    for (int rank = 0; rank < links->size; rank++)
        *fails |= passes[rank].paths == 0;
    if (*fails)
        return ALLFOLD_OK;
    *fails = has_failed(self, probe(self, links, own, passes));
    return meeting_any(talk, fails);
}

allfold_status estate_open_depot(estate *self, const meeting *talk) {
    site *at = &self->site;
    transports *links = proxy_links(at->proxy);
    bool fails = !is_fit(self, links);
    TRY(meeting_any(talk, &fails));
    if (fails)
        return ALLFOLD_OK;
    window_pass *passes = calloc((size_t)links->size, sizeof *passes);
    allfold_status status = passes ? try_depots(self, talk, passes, &fails) : error_no_memory();
    free(passes);
    TRY(status);
    if (fails) {
        branch_close_window(links->far, proxy_window(at->proxy));
        block_destroy(self->depot);
        self->depot = NULL;
        return ALLFOLD_OK;
    }
    at->depot = block_address(self->depot);
    word_write(&self->owner->seat->ferry.fills_depot, 1);
    if (links->rank == 0)
        log_write(self->owner->comm.log, LOG_INFO,
                  "NICs read and write device memory for CUDA calls");
    return ALLFOLD_OK;
}
