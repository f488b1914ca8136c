/* A box keeps its messages whole and in order, whatever their sizes and its readers' pace. */
#include <stdlib.h>

#include "support/harness.h"
#include "transport/shm/box.h"

enum { READERS = 2, MESSAGES = 3000 };

static size_t size_of(uint32_t number) {
    uint64_t bits = hash_mix(number);
    return (bits >> 8) % (BOX_SLOT_BYTES + 1) >> (bits % 4 ? bits % 16 : 0);
}

static bool write_next(box_end *writer) {
    size_t bytes = size_of(writer->next);
    char *room = box_reserve(writer, bytes);
    if (!room)
        return false;
    char *start = writer->taken ? writer->trade->memory : (char *)writer->shared - writer->shift;
    CHECK(room >= start &&
          room + bytes <= start + (writer->taken ? trade_bytes() : box_bytes(READERS + 1)));
    memset(room, (char)writer->next, bytes);
    box_commit(writer, &(signature){.count = bytes, .sequence = writer->next}, bytes);
    return true;
}

static void read_next(box_end *reader) {
    const void *data = NULL;
    const signature *call = box_peek(reader, &data);
    if (!call)
        return;
    CHECK(call->sequence == reader->next && call->count == size_of(reader->next));
    for (size_t at = 0; at < call->count; at += 1 + at / 8)
        CHECK(((const char *)data)[call->count - 1 - at] == (char)reader->next &&
              ((const char *)data)[at] == (char)reader->next);
    box_release(reader);
}

static void *make_zeros(size_t bytes) {
    void *memory = aligned_alloc(BOX_PADDING, bytes);
    CHECK(memory);
    return memset(memory, 0, bytes);
}

static void exchange(int ranks) {
    void *memory = make_zeros(box_bytes(READERS + 1));
    box_end ends[READERS + 1];
    for (int i = 0; i <= READERS; i++)
        ends[i] = box_open(memory, READERS + 1, i, 0, ranks);
    uint64_t state = (uint64_t)ranks;
    while (ends[0].next < MESSAGES) {
        uint64_t who = test_random(&state) % (READERS + 2);
        if (who >= 1 && who <= READERS)
            read_next(&ends[who]);
        else if (!write_next(&ends[0]))
            CHECK_THAT(ends[0].next - MIN(ends[1].next, ends[2].next) >= 2,
                       "a link must hold two messages");
    }
    free(memory);
}

TEST(messages_of_any_size_share_the_ring) {
    exchange(2);
    exchange(64);
}

/* ---- Slots that change hands ---- */

enum { LINKS = 4 };

/* Link i is written by rank i % 2. */
typedef struct pair {
    trade trades[2];
    box_end writers[LINKS], readers[LINKS];
} pair;

static void open_pair(pair *self) {
    void *slots = make_zeros(trade_bytes());
    for (int rank = 0; rank < 2; rank++)
        self->trades[rank] = trade_open(slots, rank, !rank);
    for (int i = 0; i < LINKS; i++) {
        void *memory = make_zeros(box_bytes(READERS + 1));
        self->writers[i] = box_open(memory, 1, -1, i % 2, 2);
        self->readers[i] = box_open(memory, 1, 0, i % 2, 2);
        self->writers[i].trade = &self->trades[i % 2];
        self->readers[i].trade = &self->trades[!(i % 2)];
    }
}

static void close_pair(pair *self) {
    for (int i = 0; i < LINKS; i++)
        free((char *)self->writers[i].shared - self->writers[i].shift);
    free(self->trades[0].memory);
}

/* A step may reserve room and then wait for something else, while other lanes go on. */
TEST(no_slot_is_lost_or_held_twice_whichever_way_messages_flow) {
    pair ends;
    open_pair(&ends);
    uint64_t state = 1;
    for (int turn = 0; turn < MESSAGES; turn++) {
        uint64_t bits = test_random(&state);
        int link = (int)(bits % LINKS) & (turn / 200 % 2 ? ~1 : ~0);
        box_end *writer = &ends.writers[link];
        if (bits / LINKS % 5 == 0)
            box_reserve(writer, size_of(writer->next));
        else if (bits / LINKS % 5 < 3)
            read_next(&ends.readers[link]);
        else if (!write_next(writer))
            CHECK_THAT(writer->next - ends.readers[link].next >= 2,
                       "a link must hold two messages");
    }
    for (int i = 0; i < LINKS; i++) {
        CHECK(!ends.writers[i].taken || write_next(&ends.writers[i]));
        while (ends.readers[i].next != ends.writers[i].next)
            read_next(&ends.readers[i]);
    }
    unsigned held = 0;
    for (const trade *own = ends.trades; own < ends.trades + 2; own++)
        for (int i = 0; i < own->count; i++)
            held += 1U << own->held[i];
    CHECK(held == (1U << TRADE_SLOTS) - 1);
    close_pair(&ends);
}

TEST(an_answer_is_written_where_the_last_message_was_read) {
    pair ends;
    open_pair(&ends);
    const void *read_at = NULL;
    for (int turn = 0; turn < 4 * TRADE_SLOTS; turn++) {
        box_end *writer = &ends.writers[turn % LINKS], *reader = &ends.readers[turn % LINKS];
        size_t bytes = 2 * KIB << turn % 8;
        void *room = box_reserve(writer, bytes);
        CHECK(room && (turn == 0 || room == read_at));
        box_commit(writer, &(signature){0}, bytes);
        CHECK(box_peek(reader, &read_at) && read_at == room);
        box_release(reader);
    }
    close_pair(&ends);
}
