/* Keeps a station's blobs, for as long as the communicator lives. */
#include "exec/gpu/collective/shelf.h"

#include <stdlib.h>

#include "base/util.h"

#define BOARD_BYTES (256 * KIB)

typedef struct board {
    pinned *memory;
    size_t bytes;
    struct board *next;
} board;

static allfold_status add_board(shelf *self, size_t bytes) {
    board *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory();
    made->next = self->boards;
    self->boards = made;
    self->board_used = 0;
    TRY(pinned_create(&self->context, bytes, &made->memory));
    TRY(pinned_pin(made->memory));
    made->bytes = bytes;
    return ALLFOLD_OK;
}

allfold_status shelf_add(shelf *self, size_t bytes, blob *made, void **contents) {
    bytes = round_up(bytes, PACKET_BYTES);
    if (!self->boards || self->board_used + bytes > self->boards->bytes)
        TRY(add_board(self, MAX(bytes, BOARD_BYTES)));
    const pinned *memory = self->boards->memory;
    *made = (blob){.master = memory->address + self->board_used, .bytes = bytes};
    *contents = (char *)memory->range.base + self->board_used;
    self->board_used += round_up(bytes, 2 * CACHE_LINE);
    if (PACKET_BYTES + bytes <= self->room_end - self->room) {
        made->copy = self->room + PACKET_BYTES;
        self->room = made->copy + bytes;
    }
    return ALLFOLD_OK;
}

void shelf_destroy(shelf *self) {
    for (board *each = self->boards, *next; each; each = next) {
        next = each->next;
        pinned_destroy(each->memory);
        free(each);
    }
}
