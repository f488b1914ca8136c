/* Tells a rank's proxy where the kernel has the far links of a call. */
#include <stdlib.h>

#include "exec/gpu/collective/collective.h"

typedef struct kept_order {
    keepsake kept;
    proxy *captured_for;
    proxy_order *order;
} kept_order;

static void release(keepsake *kept) {
    kept_order *self = CONTAINER_OF(kept, kept_order, kept);
    if (self->captured_for)
        proxy_count_graphs(self->captured_for, -1);
    proxy_order_free(self->order);
    free(self);
}

/* Each end of a link has its own block of a direct call in the slot of the other. */
static size_t count_private(const collectives *self, const task *work, const far_link *link) {
    const allfold_buffer buffer = link->outgoing ? ALLFOLD_BUFFER_INPUT : ALLFOLD_BUFFER_OUTPUT;
    const int slot = work->tables[buffer].counts ? link->peer : 0;
    return self->tables[(int)buffer * self->owner->comm.size + slot].count;
}

static proxy_link describe_link(const collectives *self, const task *work, const gpu_shape *of,
                                uint32_t rounds, size_t index) {
    const course *way = &of->courses[COURSE_PLAIN];
    const far_link *link = &of->plain->far[index];
    const size_t stride = wharf_stride((size_t)of->plain->far_count);
    cell *cells = (cell *)self->site->wharf + 2 * index * stride;
    proxy_link made = {.peer = link->peer,
                       .id = link->id,
                       .outgoing = link->outgoing,
                       .per_tile = link->per_tile,
                       .tiles = (uint64_t)rounds * way->tiles,
                       .sent = cells,
                       .taken = cells + stride,
                       .slots = self->site->wharf + WHARF_HEAD_BYTES +
                                index * way->channels * LINK_SLOTS * way->slot_bytes};
    if (collective_rows[work->signature.collective].counts == COUNTS_PRIVATE) {
        made.count = count_private(self, work, link);
        made.tiles = MAX(divide_up(made.count, way->piece), 1);
    }
    return made;
}

allfold_status order_make(collectives *self, const task *work, const gpu_shape *of, const turn *now,
                          descriptor *part) {
    const course *way = &of->courses[COURSE_PLAIN];
    const size_t links = (size_t)of->plain->far_count;
    kept_order *made = malloc(sizeof *made);
    proxy_order *order = malloc(sizeof *order + links * sizeof(proxy_link));
    if (!made || !order) {
        free(order);
        free(made);
        return error_no_memory();
    }
    *order = (proxy_order){.call = part->call,
                           .channels = (int)way->channels,
                           .slot_bytes = way->slot_bytes,
                           .link_count = (int)links};
    for (size_t i = 0; i < links; i++)
        order->links[i] = describe_link(self, work, of, part->rounds, i);
    *made = (kept_order){{.release = release}, now->is_captured ? self->site->proxy : NULL, order};
    turn_keep(self->owner, now, &made->kept);
    if (now->is_captured)
        proxy_count_graphs(self->site->proxy, 1);
    else
        proxy_expect(self->site->proxy, now->number);
    part->order = (uintptr_t)order;
    return ALLFOLD_OK;
}
