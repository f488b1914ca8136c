/* The rules of a vote, on ballots that are lost, repeated and reordered at random. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "control/vote/ballot.h"
#include "support/harness.h"

enum { MOST = 6, STEPS = 150, KEPT = 16, ROOM = 16 };

typedef struct __attribute__((may_alias)) paper {
    uint64_t room[ROOM];
} paper;

typedef struct world {
    int size;
    uint64_t seed;
    paper own[MOST], sent[KEPT];
    int senders[KEPT], sent_count;
    unsigned shunned[MOST], dead;
} world;

static int draw(world *self, int below) {
    return (int)(hash_mix(++self->seed) % (uint64_t)below);
}

static ballot *of(paper *sheet) {
    return (ballot *)sheet;
}

static unsigned ranks_in(const ballot *self) {
    unsigned set = 0;
    for (int rank = 0; rank < (int)self->size; rank++)
        set |= (unsigned)!ballot_has(self, SET_OUT, rank) << rank;
    return set;
}

static void deliberate(world *self, int rank) {
    ballot *own = of(&self->own[rank]);
    if (own->is_final || ballot_has(own, SET_OUT, rank))
        return;
    for (int other = 0; other < self->size; other++)
        if (self->dead >> other & 1 && ballot_has(own, SET_OUT, other) &&
            !(self->shunned[other] & ranks_in(own)))
            ballot_add(own, SET_EXCUSED, other);
    self->shunned[rank] |= ~ranks_in(own);
    ballot_vote(own, rank, (vote){100 + (uint64_t)rank, 1U << rank}, 0);
    own->is_final = ballot_covers(own, SET_VOTED, SET_VOTED) && ballot_is_quorum(own, SET_VOTED);
}

static void take_a_step(world *self) {
    int rank = draw(self, self->size), other = draw(self, self->size), luck = draw(self, 40);
    ballot *own = of(&self->own[rank]);
    if (self->dead >> rank & 1)
        return;
    if (luck == 0)
        self->dead |= 1U << rank;
    else if (luck < 4 && other != rank && !own->is_final)
        ballot_add(own, SET_OUT, other);
    else if (self->sent_count > 0) {
        int at = draw(self, MIN(self->sent_count, KEPT));
        ballot_merge(own, rank, of(&self->sent[at]), self->senders[at]);
    }
    deliberate(self, rank);
    self->senders[self->sent_count % KEPT] = rank;
    self->sent[self->sent_count++ % KEPT] = self->own[rank];
}

/* The group with which a rank goes on, or none. */
static unsigned group_of(world *self, int rank) {
    const ballot *own = of(&self->own[rank]);
    unsigned group = own->is_final ? ranks_in(own) : 0;
    if (group)
        CHECK(own->wishes == group && own->least == 100 + (uint64_t)__builtin_ctz(group));
    return group >> rank & 1 ? group : 0;
}

TEST(groups_that_go_on_are_nested_and_only_the_smallest_is_whole) {
    int decided = 0, nested = 0;
    for (uint64_t run = 0; run < (TEST_SANITIZED ? 1500 : 15000); run++) {
        world all = {.size = 2 + (int)(run % (MOST - 1)), .seed = run << 32};
        CHECK(ballot_bytes(all.size) <= sizeof(paper));
        for (int rank = 0; rank < all.size; rank++)
            ballot_clear(of(&all.own[rank]), all.size);
        for (int step = 0; step < STEPS; step++)
            take_a_step(&all);
        for (int pair = 0; pair < all.size * all.size; pair++) {
            int rank = pair / all.size;
            unsigned mine = group_of(&all, rank), theirs = group_of(&all, pair % all.size);
            decided += mine != 0;
            if (!mine || !theirs || mine <= theirs)
                continue;
            nested++;
            CHECK_THAT((theirs & ~mine) == 0 && !(theirs >> rank & 1),
                       "run %d: rank %d goes on in %x, and another in %x", (int)run, rank, mine,
                       theirs);
        }
    }
    CHECK(decided > 0 && nested > 0);
}

TEST(a_ballot_of_another_size_or_with_a_stray_rank_is_refused) {
    paper sent, read;
    frame got = {0, (uint32_t)ballot_bytes(5), (const uint8_t *)&sent};
    ballot_clear(of(&sent), 5);
    CHECK(ballot_read(of(&read), 5, &got));
    CHECK(!ballot_read(of(&read), 6, &got));
    of(&sent)->caller = 5;
    CHECK(!ballot_read(of(&read), 5, &got));
    of(&sent)->caller = 4;
    got.length--;
    CHECK(!ballot_read(of(&read), 5, &got));
}
