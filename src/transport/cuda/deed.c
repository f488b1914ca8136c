/* What another process needs to map device memory, by either way. */
#include "transport/cuda/deed.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/settings.h"
#include "net/descriptor.h"

static allfold_status export_pieces(const share_piece *pieces, size_t count, locker_item *items,
                                    size_t *done) {
    /* The program's own descriptors come first. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && count > limit.rlim_cur / 4)
        return error_set(ALLFOLD_ERR_SYSTEM, "too few descriptors for %zu mappings", count);
    for (; *done < count; ++*done) {
        int fd = -1;
        TRY(cuda_check(vmm_export(pieces[*done].start, &fd), "export device memory by cuda_vmm"));
        items[*done] = (locker_item){descriptor_track(fd), pieces[*done].bytes};
    }
    return ALLFOLD_OK;
}

static allfold_status lock_up(const share_piece *pieces, size_t count, locker_key *key,
                              locker **kept) {
    locker_item *items = calloc(count, sizeof *items);
    if (!items)
        return error_no_memory();
    size_t done = 0;
    allfold_status status = export_pieces(pieces, count, items, &done);
    if (status == ALLFOLD_OK)
        status = locker_create(items, count, key, kept);
    while (status != ALLFOLD_OK && done > 0)
        descriptor_close(items[--done].fd);
    free(items);
    return status;
}

allfold_status deed_issue(uint32_t way, const share_piece *pieces, size_t count, deed *made,
                          locker **kept) {
    const share_piece *last = &pieces[count - 1];
    deed self = {.way = way, .pieces = count, .bytes = last->start + last->bytes - pieces->start};
    if (way == ALLOW_CUDA_VMM)
        TRY(lock_up(pieces, count, &self.key, kept));
    else
        TRY(cuda_check(cuda.ipc_export(&self.handle, pieces->start),
                       "export device memory by cuda_ipc"));
    *made = self;
    return ALLFOLD_OK;
}

static allfold_status open_by_vmm(const deed *self, int64_t patience, vmm_range *range) {
    const char *action = "map another process's device memory by cuda_vmm";
    TRY(cuda_check(vmm_reserve(self->bytes, range), action));
    for (uint32_t i = 0; i < self->pieces; i++) {
        locker_item piece;
        TRY(locker_fetch(&self->key, i, patience, &piece));
        cuda_result result = vmm_import(range, piece.fd, piece.label);
        descriptor_close(piece.fd);
        TRY(cuda_check(result, action));
    }
    return cuda_check(vmm_allow(range), action);
}

allfold_status deed_open(const deed *self, int64_t patience, holding *mapped) {
    if (self->way == ALLOW_CUDA_VMM) {
        mapped->kind = HOLDING_VMM;
        return open_by_vmm(self, patience, &mapped->range);
    }
    cuda_address start = 0;
    /* The driver counts a second opening of a handle, but refuses one that overlaps the first. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    cuda_result result = cuda.ipc_open(&start, self->handle, CUDA_IPC_LAZY_PEER_ACCESS);
    pthread_mutex_unlock(&lock);
    TRY(cuda_check(result, "map another process's device memory by cuda_ipc"));
    *mapped = (holding){HOLDING_IPC, {start, self->bytes, self->bytes}};
    return ALLFOLD_OK;
}
