/* Runs sends and receives on copies of their buffers, which lie one after another. */
#include <stdlib.h>

#include "exec/gpu/mirror/errand.h"

/* 0 if it needs no copy. */
static size_t room_for(const message *work) {
    return work->bytes && errand_needs_copy(work->buffer) ? round_up(work->bytes, CACHE_LINE) : 0;
}

static message bare(const message *work) {
    return (message){.label = work->label,
                     .timeout = work->timeout,
                     .peer = work->peer,
                     .receives = work->receives};
}

static void copy_all(const errand *trip, const message *list, int count, bool receives,
                     batch *ops) {
    for (int i = 0; i < count; i++) {
        const char *used = trip->messages[i].buffer;
        if (list[i].receives != receives || used == list[i].buffer)
            continue;
        cuda_address given = (uintptr_t)list[i].buffer;
        cuda_address mirrored = trip->address + (size_t)(used - trip->memory);
        batch_copy(ops, receives ? given : mirrored, receives ? mirrored : given, list[i].bytes);
    }
}

allfold_status mirror_start_messages(gpu *owner, turn *now, const message *list, int count) {
    size_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += room_for(&list[i]);
    errand *trip = NULL;
    TRY(errand_create(owner, now, ERRAND_MAIL, bytes, count, &trip));
    trip->mail = (queued_mail){.list = trip->messages, .count = count};
    char *place = trip->memory;
    for (int i = 0; i < count; i++) {
        size_t room = room_for(&list[i]);
        trip->messages[i] = bare(&list[i]);
        trip->messages[i].buffer = room ? place : list[i].buffer;
        trip->messages[i].bytes = list[i].bytes;
        place += room;
    }
    TRY(errand_start(trip));
    copy_all(trip, list, count, false, &now->ops);
    errand_release(trip, &now->ops);
    return ALLFOLD_OK;
}

void mirror_finish_messages(gpu *owner, turn *now, const message *list, int count) {
    copy_all(errand_await(owner, ERRAND_MAIL, &now->ops), list, count, true, &now->ops);
}

allfold_status mirror_enqueue_messages(gpu *owner, const gpu_stream *stream, const message *list,
                                       int count, uint32_t *number) {
    turn now;
    TRY(turn_begin(owner, stream, NULL, &now));
    allfold_status status = mirror_start_messages(owner, &now, list, count);
    if (status == ALLFOLD_OK)
        mirror_finish_messages(owner, &now, list, count);
    return errand_end_turn(owner, &now, status, number);
}

allfold_status mirror_meet(gpu *owner, const message *list, int count, bool *on_host) {
    message *asked = calloc((size_t)count, sizeof *asked);
    if (!asked)
        return watch_fail(owner->comm.watch, error_no_memory());
    for (int i = 0; i < count; i++) {
        asked[i] = bare(&list[i]);
        engine_enquire(owner->comm.engine, &asked[i]);
    }
    bool has_failed = false;
    for (int i = 0; i < count; i++) {
        engine_await(owner->comm.engine, &asked[i].ended);
        has_failed |= asked[i].status != ALLFOLD_OK;
        on_host[i] = asked[i].label.memory == ALLFOLD_HOST;
    }
    free(asked);
    return has_failed ? watch_status(owner->comm.watch) : ALLFOLD_OK;
}
