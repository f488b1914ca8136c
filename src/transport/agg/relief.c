/* Sends stranded fragments to their stand-ins, combines those that come here, and takes results. */
#include "transport/agg/relief.h"

#include <stdlib.h>

#include "base/waypoint.h"

enum { FRAGMENT_LINK, RESULT_LINK, MARK_LINK };

/* What starts a message on those links. */
typedef struct cover {
    agg_header header;
    uint64_t settled; /* as its sender knows */
} cover;

_Static_assert(sizeof(cover) + AGG_MOST_PAYLOAD <= LINK_MOST_BYTES, "a fragment fits in a link");

/* The counts of a team at some moment. They only grow. */
typedef struct counts {
    uint64_t committed, taken, settled, stranded;
    bool has_lines;
} counts;

static agg_client *lock(const relief *self) {
    agg_lock_client(self->team->client);
    return self->team->client;
}

static counts read_counts(const relief *self) {
    agg_client *client = lock(self);
    const team *of = self->team;
    counts now = {of->committed, of->taken, of->settled, of->stranded,
                  client->used_trees != 0 || of->is_over};
    agg_unlock_client(client);
    return now;
}

static void settle(relief *self, uint64_t mark) {
    agg_client *client = lock(self);
    team_settle(self->team, mark);
    agg_unlock_client(client);
}

/* The first of a stand-in's fragments from `number` on. */
static uint64_t find_next(const relief *self, int standin_number, uint64_t number) {
    uint64_t all = (uint64_t)self->standins;
    return number + ((uint64_t)standin_number + all - number % all) % all;
}

/* ---- Links ---- */

static link_end *find_link(relief *self, int each, int id, bool outgoing) {
    link_end *found = NULL;
    int peer = squads_member(&self->team->client->squads, each, self->team->number);
    allfold_status status = branch_link(self->links, peer, id, outgoing, &found);
    self->status = status != ALLFOLD_OK ? status : self->status;
    self->is_busy = true;
    return found;
}

/* Returns where the data goes, or NULL. The room fits any fragment, since one that is reserved
 * keeps its size. */
static cover *reserve(relief *self, link_end *to) {
    return to ? link_reserve(to, sizeof(cover) + self->team->client->terms.payload) : NULL;
}

static void commit(link_end *to, const cover *made) {
    link_commit(to, &made->header.call, sizeof *made + made->header.bytes, NULL);
}

static const cover *peek(relief *self, link_end *from) {
    const void *data = NULL;
    if (!from || !link_peek(from, &data))
        return NULL;
    const cover *got = data;
    if (from->peeked >= sizeof *got && link_has_brought(from, sizeof *got + got->header.bytes) &&
        got->header.bytes <= self->team->client->terms.payload)
        return got;
    self->status = error_set(ALLFOLD_ERR_MISMATCH, "rank %d has sent a fragment of a wrong length",
                             from->peer);
    return NULL;
}

/* ---- As a member ---- */

/* False if it has been settled meanwhile. */
static bool copy_fragment(relief *self, uint64_t number, cover *into) {
    agg_client *client = lock(self);
    bool is_kept = number >= self->team->settled;
    if (is_kept) {
        slot *kept = team_fragment(self->team, number);
        *into = (cover){kept->header, self->team->settled};
        memcpy(into + 1, slot_data(kept), kept->header.bytes);
    }
    agg_unlock_client(client);
    return is_kept;
}

static bool send_fragment(relief *self, int to) {
    counts now = read_counts(self);
    uint64_t number = find_next(self, to, MAX(self->next_to[to], now.settled));
    link_end *link = number < now.stranded ? find_link(self, to, FRAGMENT_LINK, true) : NULL;
    cover *room = reserve(self, link);
    if (!room)
        return false;
    if (copy_fragment(self, number, room)) {
        commit(link, room);
        self->next_to[to] = number + 1;
    }
    return true;
}

static void take(relief *self, const agg_header *result, const void *data) {
    agg_client *client = lock(self);
    if (result->number < self->team->stranded && team_awaits(self->team, result)) {
        memcpy(slot_data(team_result(self->team, result->number)), data, result->bytes);
        team_take(self->team, result);
    }
    team_settle(self->team, result->mark);
    agg_unlock_client(client);
}

/* Results that this member has already are taken too, or they would hold up the others'. */
static bool take_result(relief *self, int from) {
    counts now = read_counts(self);
    bool may_come = self->next_to[from] > 0 && now.settled < now.stranded;
    link_end *link = may_come ? find_link(self, from, RESULT_LINK, false) : NULL;
    const cover *got = peek(self, link);
    if (!got)
        return false;
    take(self, &got->header, got + 1);
    link_release(link);
    return true;
}

/* ---- As a stand-in ---- */

static agg_header make_result(const relief *self, int each) {
    agg_header made = self->made->header;
    made.bytes = self->takes[each] ? made.bytes : 0;
    return made;
}

/* One that has been settled is needed by nobody, and may no longer be taken off the links. */
static bool answer(relief *self) {
    agg_header result = make_result(self, self->answered);
    if (result.number < read_counts(self).settled) {
        self->answered = self->members;
        return true;
    }
    if (self->answered == self->own) {
        take(self, &result, slot_data(self->made));
    } else {
        link_end *link = find_link(self, self->answered, RESULT_LINK, true);
        cover *room = reserve(self, link);
        if (!room)
            return false;
        *room = (cover){.header = result};
        memcpy(room + 1, slot_data(self->made), result.bytes);
        commit(link, room);
    }
    self->answered++;
    return true;
}

/* A member that skips a fragment knows that it is settled, and says so with its next. */
static bool gather(relief *self) {
    link_end *link = find_link(self, self->gathered, FRAGMENT_LINK, false);
    const cover *got = peek(self, link);
    if (!got)
        return false;
    if (got->header.number < self->number) {
        link_release(link);
        return true;
    }
    settle(self, got->settled);
    if (got->header.number > self->number)
        return read_counts(self).settled > self->number;
    self->combiner.headers[self->gathered] = &got->header;
    self->combiner.data[self->gathered++] = got + 1;
    return true;
}

/* Fragments that differ are left alone: the watch then compares the ranks' calls. */
static bool combine_kept(relief *self) {
    combiner *room = &self->combiner;
    slot *kept = team_fragment(self->team, self->number);
    room->headers[self->own] = &kept->header;
    room->data[self->own] = slot_data(kept);
    if (combiner_prepare(room, self->members, self->team->client->size, true) != ALLFOLD_OK)
        return false;
    combiner_run(room, slot_data(self->made));
    self->made->header = room->made;
    self->made->header.mark = UINT64_MAX;
    for (int each = 0; each < self->members; each++) {
        self->takes[each] = room->headers[each]->takes == 1;
        self->made->header.mark = MIN(self->made->header.mark, room->headers[each]->mark);
    }
    self->answered = 0;
    self->gathered = 0;
    self->number++;
    return true;
}

/* The others' fragments leave their links when the next are gathered, being older. */
static bool stand_in(relief *self) {
    if (self->answered < self->members)
        return answer(self);
    counts now = read_counts(self);
    uint64_t number = find_next(self, self->own, MAX(self->number, now.settled));
    self->gathered = number == self->number ? self->gathered : 0;
    self->number = number;
    if (number >= now.stranded)
        return false;
    self->gathered += self->gathered == self->own;
    if (self->gathered < self->members)
        return gather(self);
    waypoint("agg.standing_in");
    agg_client *client = lock(self);
    bool moved = number < self->team->settled || combine_kept(self);
    agg_unlock_client(client);
    return moved;
}

/* ---- Marks, for members that wait to leave ---- */

static bool tell_mark(relief *self, int to, uint64_t mark) {
    link_end *link = self->told[to] < mark ? find_link(self, to, MARK_LINK, true) : NULL;
    cover *room = link ? link_reserve(link, sizeof *room) : NULL;
    if (!room)
        return false;
    *room = (cover){.header.mark = self->told[to] = mark};
    commit(link, room);
    return true;
}

static bool hear_mark(relief *self, int from, uint64_t awaited) {
    link_end *link = self->marks[from] < awaited ? find_link(self, from, MARK_LINK, false) : NULL;
    const cover *got = peek(self, link);
    if (!got)
        return false;
    self->marks[from] = MAX(self->marks[from], got->header.mark);
    link_release(link);
    return true;
}

static bool swap_marks(relief *self) {
    counts now = read_counts(self);
    if (now.has_lines)
        return false;
    uint64_t awaited = now.settled < now.taken ? now.taken : 0, least = now.taken;
    bool moved = self->own > 0 && tell_mark(self, 0, now.taken);
    for (int other = self->own == 0; other < (self->own == 0 ? self->members : 1); other++) {
        moved |= hear_mark(self, other, awaited);
        moved |= self->own == 0 && tell_mark(self, other, now.settled);
        least = MIN(least, self->marks[other]);
    }
    settle(self, least);
    return moved;
}

/* ---- The whole ---- */

allfold_status relief_advance(relief *self, bool *moved) {
    int blocker = -1;
    self->is_busy = false;
    self->status = ALLFOLD_OK;
    for (int other = 0; other < self->standins; other++) {
        *moved |= other != self->own && send_fragment(self, other);
        *moved |= other != self->own && take_result(self, other);
    }
    for (int turn = 0; self->own < self->standins && turn < self->members && stand_in(self); turn++)
        *moved = true;
    /* Also in a call: a member that waits to leave may never make it. */
    if (!*moved)
        *moved = swap_marks(self);
    TRY(self->status);
    self->is_busy |= !branch_is_settled(self->links, &blocker);
    if (self->is_busy)
        return branch_progress(self->links, moved);
    branch_end_call(self->links);
    return ALLFOLD_OK;
}

allfold_status relief_open(relief *self, team *of, const bell *ringer) {
    const agg_client *client = of->client;
    int members = client->squads.count;
    *self = (relief){.team = of,
                     .own = client->squads.of[client->rank],
                     .members = members,
                     .standins = MIN(members, MOST_STANDINS),
                     .answered = members};
    uint64_t name = hash_mix(job_name(client->job) ^ hash_mix((uint64_t)of->number + 1));
    return branch_create(client->hub->trunk, client->job, name, client->size, ringer, &self->links);
}

allfold_status relief_equip(relief *self) {
    self->takes = calloc((size_t)self->members, sizeof *self->takes);
    self->marks = calloc(2 * (size_t)self->members, sizeof *self->marks);
    self->made = aligned_alloc(CACHE_LINE, self->team->client->slot_bytes);
    if (!self->takes || !self->marks || !self->made)
        return error_no_memory();
    self->told = self->marks + self->members;
    return combiner_open(&self->combiner, self->members);
}

void relief_close(relief *self) {
    if (self->links)
        branch_destroy(self->links);
    combiner_close(&self->combiner);
    free(self->made);
    free(self->marks);
    free(self->takes);
}
