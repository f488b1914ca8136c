/* The quick path of a small call: its steps run as they are listed, straight on their boxes. */
#include "exec/move.h"

/* Hands the rest of the call, from `next` on, to the lanes. */
static bool stop_sprint(executor *self, const route_step *next) {
    const route *path = self->shape->route;
    executor_start_cursors(self);
    for (const route_step *done = path->steps; done < next; done++)
        cursor_advance(&self->lanes[done->step->lane], path->plan, done->step, 1);
    return false;
}

/* Returns the count of the step's block, or SIZE_MAX if its buffers differ in that. */
static inline size_t place_varied(const executor *self, const route_step *bound) {
    size_t count = self->blocks[bound->buffers->item->buffer][bound->buffers->slot].count;
    for (const port *each = bound->buffers; each < bound->end; each++) {
        extent block = self->blocks[each->item->buffer][each->slot];
        if (block.count != count)
            return SIZE_MAX;
        if (count > 0)
            *each->address = *each->base + block.first * self->shape->reducer.element_bytes;
    }
    return count;
}

/* Returns the count of the step's part of the message. */
static inline size_t place_part(const executor *self, const route_step *bound) {
    const shape *of = self->shape;
    extent part =
        layout_extent(&of->layout, of->count, step_chunk(of->route->plan, bound->step, 0), 0);
    for (const port *each = bound->buffers; part.count > 0 && each < bound->end; each++)
        *each->address = *each->base + part.first * of->reducer.element_bytes;
    return part.count;
}

ALWAYS_INLINE bool spin(executor *self, int peer, int *spins) {
    atomic_store_explicit(&self->waiting_for, peer, memory_order_relaxed);
    cpu_relax();
    return --*spins >= 0;
}

/* It looks at each message once, and leaves one of another call for the lanes to dispute. While it
 * waits for one, it has the cells of the later ones fetched as they are filled. */
ALWAYS_INLINE bool await_messages(executor *self, const route_step *bound, int *spins,
                                  bool are_tiny) {
    const signature call = self->call;
    for (const port *each = bound->receives, *end = bound->sends; each < end; each++) {
        const box_end *from = &each->link->box;
        const box_cell *next = box_next_cell(from);
        while (!box_has_filled(from, next)) {
            for (const port *later = each + 1; later < end; later++)
                __builtin_prefetch(box_next_cell(&later->link->box));
            if (!spin(self, each->link->peer, spins))
                return false;
        }
        if (UNLIKELY(!signature_equal(&next->signature, &call)))
            return false;
        *each->address = (void *)(are_tiny ? next->tiny : box_find_data(from, next));
    }
    return true;
}

ALWAYS_INLINE bool await_room(executor *self, const route_step *bound, size_t count, int *spins) {
    for (const port *each = bound->sends; each < bound->buffers; each++) {
        size_t bytes = count * self->shape->form_bytes[each->form];
        while (UNLIKELY(!(*each->address = box_reserve(&each->link->box, bytes))))
            if (!spin(self, link_blocker(each->link), spins))
                return false;
    }
    return true;
}

ALWAYS_INLINE void pass_on(executor *self, const route_step *bound, size_t count) {
    for (const port *each = bound->sends; each < bound->buffers; each++)
        box_commit(&each->link->box, &self->call, count * self->shape->form_bytes[each->form]);
    for (const port *each = bound->receives, *end = bound->sends; each < end; each++)
        box_release(&each->link->box);
}

ALWAYS_INLINE bool sprint(executor *self, int *spins, counting counts, bool is_parted) {
    const route *path = self->shape->route;
    size_t count = self->shape->count, bytes = self->shape->bytes;
    route_step *end = path->steps + path->plan->step_count;
    for (route_step *bound = path->steps; bound < end; bound++) {
        if (is_parted) {
            count = place_part(self, bound);
        } else if (counts == COUNTS_EQUAL) {
            for (const port *each = bound->buffers; each < bound->end; each++)
                *each->address = *each->base + (size_t)each->slot * bytes;
        } else {
            count = place_varied(self, bound);
            if (UNLIKELY(count == SIZE_MAX))
                return stop_sprint(self, bound);
            if (counts == COUNTS_PRIVATE)
                self->call.count = count;
        }
        if (UNLIKELY(!await_messages(self, bound, spins, false) ||
                     !await_room(self, bound, count, spins)))
            return stop_sprint(self, bound);
        move_compute(self, bound, count, 0, bound->destinations);
        pass_on(self, bound, count);
        shm_announce(&self->links->shm);
    }
    return true;
}

static bool sprint_blocks(executor *self, int *spins) {
    return self->offers_left == 0 && sprint(self, spins, COUNTS_EQUAL, false);
}

static bool sprint_parts(executor *self, int *spins) {
    return self->offers_left == 0 && sprint(self, spins, COUNTS_EQUAL, true);
}

/* Private counts stretch the layout from call to call. */
static bool sprint_varied(executor *self, int *spins) {
    return self->shape->layout.tiles == 1 && sprint(self, spins, self->shape->row->counts, false);
}

/* What sprint does for an exchange, in a third of the instructions. */
static bool sprint_exchange(executor *self, int *spins) {
    const shape *of = self->shape;
    route_step *giving = of->route->steps, *taking = giving + 1;
    box_end *to = &giving->sends->link->box;
    char *cell = box_reserve(to, 0);
    if (UNLIKELY(!cell))
        return sprint_blocks(self, spins);
    if (LIKELY(of->bytes == sizeof(uint64_t)))
        memcpy(cell, *giving->buffers->base, sizeof(uint64_t));
    else if (of->bytes > 0)
        memcpy(cell, *giving->buffers->base, of->bytes);
    box_commit(to, &self->call, 0);
    shm_announce(&self->links->shm);

    for (const port *each = taking->buffers; each < taking->end; each++)
        *each->address = *each->base;
    taking->args.count = of->count;
    taking->args.destination_count = taking->destinations;
    taking->args.streamed = 0;
    if (UNLIKELY(!await_messages(self, taking, spins, true)))
        return stop_sprint(self, taking);
    if (LIKELY(of->count > 0))
        of->reducer.kernel(&taking->args);
    for (const port *each = taking->receives, *end = taking->sends; each < end; each++)
        box_release_tiny(&each->link->box);
    shm_announce(&self->links->shm);
    return true;
}

/* One step sends the rank's input, and the other combines into its buffers. All ranks' messages lie
 * in their cells. */
static bool is_exchange(const shape *of) {
    const allfold_plan *plan = of->route->plan;
    const route_step *giving = of->route->steps, *taking = giving + 1;
    return plan->step_count == 2 && plan->chunks == 1 && !of->choice.offers &&
           of->count * of->reducer.partial_bytes <= BOX_INLINE_BYTES && giving->step->copies &&
           giving->sends == giving->receives && giving->buffers == giving->sends + 1 &&
           giving->end == giving->buffers + 1 && giving->destinations == 1 &&
           !taking->step->copies && taking->buffers == taking->sends && taking->destinations > 0;
}

sprinter sprint_choose(const shape *of) {
    const allfold_plan *plan = of->route->plan;
    if (!of->route->straight || of->layout.tiles > 1)
        return NULL;
    if (of->row->counts != COUNTS_EQUAL)
        return sprint_varied;
    if (plan->chunks > plan->blocks)
        return of->bytes < EXECUTOR_LARGE_BYTES ? sprint_parts : NULL;
    return is_exchange(of) ? sprint_exchange : sprint_blocks;
}
