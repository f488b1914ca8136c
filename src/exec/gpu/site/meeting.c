/* How ranks talk while they set up: by host tasks among all, and by slates among near ones. */
#include "exec/gpu/site/meeting.h"

#include <stdlib.h>
#include <unistd.h>

_Static_assert(sizeof(slate) <= 4096, "a slate is one page, which goes away all at once");

/* The executor goes by the signature, so the first call's own lives on only in the digest. Ranks
 * that differ in it take the same steps, see each other's messages, and compare their calls. */
static allfold_status run(const meeting *self, allfold_collective collective, const void *send,
                          void *recv, size_t bytes) {
    const signature *call = &self->first->signature;
    task work = {.signature = {.count = bytes,
                               .sequence = call->sequence,
                               .digest = watch_chain(call),
                               .epoch = call->epoch,
                               .collective = collective,
                               .memory = ALLFOLD_HOST,
                               .dtype = ALLFOLD_U8,
                               .op = ALLFOLD_MAX},
                 .send = send,
                 .recv = recv,
                 .count = bytes,
                 .timeout = self->first->timeout,
                 .dtype = ALLFOLD_U8,
                 .op = ALLFOLD_MAX,
                 .scale = 1};
    return engine_run(self->owner->comm.engine, &work);
}

allfold_status meeting_gather(const meeting *self, void *all, size_t bytes) {
    const char *mine = (char *)all + (size_t)self->owner->comm.rank * bytes;
    return run(self, ALLFOLD_ALLGATHER, mine, all, bytes);
}

allfold_status meeting_any(const meeting *self, bool *flag) {
    uint8_t word = flag && *flag;
    TRY(run(self, ALLFOLD_ALLREDUCE, &word, &word, sizeof word));
    if (flag)
        *flag = word;
    return ALLFOLD_OK;
}

allfold_status meeting_hear(const meeting *self, int speaker, void *words, size_t bytes) {
    if (self->owner->comm.rank != speaker)
        memset(words, 0, bytes);
    return run(self, ALLFOLD_ALLREDUCE, words, words, bytes);
}

allfold_status meeting_open(meeting *self, gpu *owner, const task *first) {
    *self = (meeting){.owner = owner, .first = first};
    self->slates = calloc((size_t)owner->comm.size, sizeof *self->slates);
    if (!self->slates)
        return error_no_memory();
    TRY(heap_allocate(sizeof(slate), &self->range));
    self->mine = self->range.base;
    self->mine->is_valid = true;
    self->slates[owner->comm.rank] = self->range.offset;
    return meeting_gather(self, self->slates, sizeof *self->slates);
}

void meeting_close(meeting *self) {
    heap_free(&self->range);
    free(self->slates);
}

allfold_status meeting_read(const meeting *self, int rank, slate *theirs) {
    int heap = engine_peer_heap(self->owner->comm.engine, rank);
    if (pread(heap, theirs, sizeof *theirs, (off_t)self->slates[rank]) != (ssize_t)sizeof *theirs)
        return error_system("cannot read the shared memory of rank %d", rank);
    if (theirs->is_valid)
        return ALLFOLD_OK;
    /* It has spread its failure first, so this ends in that. */
    TRY(meeting_any(self, NULL));
    return error_set(ALLFOLD_ERR_PEER_LOST, "rank %d left while CUDA calls were set up", rank);
}
