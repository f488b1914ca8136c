/* Sends real data both ways over every mapping, since a driver may grant one that loses data.
 *
 * A guest has two patches in the memory that it visits. It writes one and the host the other; once
 * all ranks have written, each checks what the other wrote. */
#include "cuda/batch.h"
#include "exec/gpu/site/estate.h"
#include "exec/gpu/site/patch.h"

enum { MOST_PATCHES = 2 * NEAR_MOST_RANKS };

_Static_assert(INBOX_HEAD_BYTES + MOST_PATCHES * PATCH_BYTES <= PINNED_STAGING_BYTES,
               "the patches fit in slots and in staging");

typedef struct probe_round {
    bool checks;
    unsigned count;
    patch patches[MOST_PATCHES];
    int peers[MOST_PATCHES];
} probe_round;

static void add_patch(const estate *self, const survey *paths, int guest, int host,
                      probe_round *list) {
    if (!estate_visits(self, guest, host))
        return;
    bool is_guest = guest == self->site.index;
    size_t place = 2 * (size_t)guest + (is_guest != list->checks);
    cuda_address start = estate_address(self, host, estate_meet_on_device(self, guest, host));
    /* Memory is reused, so what an earlier probe left there must not pass. */
    uint64_t seed = hash_mix(hash_mix(paths->nonce) + (uint64_t)host * MOST_PATCHES + place);
    list->peers[list->count] = is_guest ? host : guest;
    list->patches[list->count++] =
        (patch){start + INBOX_HEAD_BYTES + place * PATCH_BYTES, seed, list->checks, 0};
}

static allfold_status launch(estate *self, probe_round *list) {
    gpu *owner = self->owner;
    if (!self->patches) {
        TRY(pinned_create(&owner->place.context, sizeof list->patches, &self->patches));
        TRY(pinned_pin(self->patches));
    }
    memcpy(self->patches->range.base, list->patches, sizeof list->patches);
    batch ops;
    batch_begin(&ops, owner->own_stream);
    batch_launch(&ops, owner->kernels[KERNEL_PROBE].function, list->count, KERNEL_THREADS,
                 &self->patches->address);
    TRY(batch_flush(&ops));
    TRY(estate_settle(self));
    memcpy(list->patches, self->patches->range.base, sizeof list->patches);
    return ALLFOLD_OK;
}

static allfold_status run_round(estate *self, survey *paths, bool checks) {
    const site *at = &self->site;
    probe_round list = {.checks = checks};
    for (int i = 0; i < at->near_count; i++) {
        add_patch(self, paths, at->index, i, &list);
        add_patch(self, paths, i, at->index, &list);
    }
    if (list.count > 0)
        TRY(launch(self, &list));
    for (unsigned i = 0; i < list.count; i++) {
        int peer = list.peers[i];
        if (list.patches[i].verdict != PATCH_RIGHT)
            TRY(survey_blame(paths, at->near[peer].rank,
                             estate_meet_on_device(self, at->index, peer),
                             error_set(ALLFOLD_ERR_CUDA, "a probe's data arrived corrupted")));
    }
    return ALLFOLD_OK;
}

allfold_status probe_write(estate *self, survey *paths) {
    return run_round(self, paths, false);
}

allfold_status probe_check(estate *self, survey *paths) {
    return run_round(self, paths, true);
}
