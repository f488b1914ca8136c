/* The table of all ranks, in the compact form in which it travels.
 *
 * The rows of a host come together, and each has only the words that differ from the row before.
 * So what ranks share travels once, whichever fields that is. */
#include "control/startup/table.h"

#include <stdlib.h>
#include <string.h>

enum { ENTRY_WORDS = sizeof(table_entry) / sizeof(uint32_t) };

_Static_assert(ENTRY_WORDS <= UINT8_MAX && MAX_RANKS <= UINT16_MAX + 1, "a row's fields fit");

typedef struct __attribute__((packed)) row_head {
    uint16_t rank;
    uint8_t changes;
} row_head;

typedef struct __attribute__((packed)) change {
    uint8_t index;
    uint32_t word;
} change;

typedef union entry_words {
    uint32_t words[ENTRY_WORDS];
    table_entry entry;
} entry_words;

size_t table_limit(int size) {
    return (size_t)size * (sizeof(row_head) + ENTRY_WORDS * sizeof(change));
}

static int compare(const void *left, const void *right) {
    const table_row *a = left, *b = right;
    if (a->entry->member.host != b->entry->member.host)
        return a->entry->member.host < b->entry->member.host ? -1 : 1;
    return a->rank - b->rank;
}

size_t table_pack(table_row *rows, int size, uint8_t *packed) {
    entry_words last = {{0}};
    size_t length = 0;
    qsort(rows, (size_t)size, sizeof *rows, compare);
    for (const table_row *row = rows; row < rows + size; row++) {
        entry_words next = {.entry = *row->entry};
        row_head head = {.rank = (uint16_t)row->rank};
        change *changes = (change *)(packed + length + sizeof head);
        for (int i = 0; i < ENTRY_WORDS; i++)
            if (next.words[i] != last.words[i])
                changes[head.changes++] = (change){(uint8_t)i, next.words[i]};
        memcpy(packed + length, &head, sizeof head);
        length += sizeof head + head.changes * sizeof(change);
        last = next;
    }
    return length;
}

/* Takes a row from the front of `rest`. Returns its rank, or -1. */
static int read_row(frame *rest, entry_words *current) {
    row_head head;
    if (rest->length < sizeof head)
        return -1;
    memcpy(&head, rest->bytes, sizeof head);
    size_t length = sizeof head + head.changes * sizeof(change);
    if (rest->length < length)
        return -1;
    const change *changes = (const change *)(rest->bytes + sizeof head);
    for (int i = 0; i < head.changes; i++) {
        if (changes[i].index >= ENTRY_WORDS)
            return -1;
        current->words[changes[i].index] = changes[i].word;
    }
    rest->bytes += length;
    rest->length -= (uint32_t)length;
    return head.rank;
}

bool table_unpack(const frame *packed, int size, void (*take)(void *owner, table_row row),
                  void *owner) {
    uint8_t seen[MAX_RANKS / 8] = {0};
    entry_words current = {{0}};
    frame rest = *packed;
    for (int i = 0; i < size; i++) {
        int rank = read_row(&rest, &current);
        if (rank < 0 || rank >= size || (seen[rank / 8] >> rank % 8 & 1))
            return false;
        seen[rank / 8] |= 1 << rank % 8;
        take(owner, (table_row){rank, &current.entry});
    }
    return rest.length == 0;
}
