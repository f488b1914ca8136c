/* Runs sends and receives on copies of their buffers, which lie one after another. */
#include "exec/gpu/mirror/errand.h"

/* 0 if it needs no copy. */
static size_t room_for(const message *work) {
    return work->bytes && errand_needs_copy(work->buffer) ? round_up(work->bytes, CACHE_LINE) : 0;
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
        trip->messages[i] = (message){.label = list[i].label,
                                      .buffer = room ? place : list[i].buffer,
                                      .bytes = list[i].bytes,
                                      .timeout = list[i].timeout,
                                      .peer = list[i].peer,
                                      .receives = list[i].receives};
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
