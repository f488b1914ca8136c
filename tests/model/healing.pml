/* Membership, and the end of a call in survive mode: see docs/internals.md. test_model.py runs it.
 *
 * The network is not spelt out. All that a rank has ever sent stays in the state, and another may
 * act on it at any later step, or never. That covers every delay, loss, route and partition. A
 * rank may also put any other out at any step, which covers merged ballots and false suspicion.
 * A crash is a rank that takes no more steps. So that it costs no states, a crash with a witness or
 * a resignation is put off until a quorum depends on it; the rank could have done nothing since.
 *
 * Define RANKS (2 to 4), HEALS (1 or 2), CALLS and, to bound the votes of all ranks together, VOTES.
 * A name that starts with BUG_ breaks one rule, and one with REACH_ asserts that something good
 * never happens. Each must make the check fail. */

#ifndef VOTES
#define VOTES 255
#endif

/* Sets of ranks are bits. */
#define ALL ((1 << RANKS) - 1)
#define HAS(set, r) (((set) >> (r)) & 1)
#define WITHIN(a, b) (((a) & ~(b)) == 0)
#define SIZE(s) (HAS(s, 0) + HAS(s, 1) + HAS(s, 2) + HAS(s, 3))
#define LOWEST(set) ((set) & -(set))
#define IF_RANK(r, P) (r < RANKS && (P(r % RANKS)) -> 1 << r : 0)
#define THOSE(P) (IF_RANK(0, P) | IF_RANK(1, P) | IF_RANK(2, P) | IF_RANK(3, P))

/* A job is named by its parent's name, followed by the set of its members. */
#define CHILD(parent, set) ((parent) << RANKS | (set))
#define DESCENDS(a, b) ((a) == (b) || (a) >> RANKS == (b) || (a) >> 2 * RANKS == (b))

typedef Part { /* of one rank in one job */
    short job;
    byte stage;    /* 2k in call k, and 2k+1 with all of its output; a vote freezes it */
    byte returned; /* calls */
    int votes      /* bit g: it has voted that exactly the set g goes on */
}

typedef Rank {
    Part in_epoch[HEALS + 1];
    byte epoch;
    byte out;    /* of its ballot in this epoch */
    byte record; /* whom it has ever voted against */
    byte calls   /* that it has returned from, in all epochs */
}

Rank rank[RANKS];
byte votes_cast;
byte gone;               /* seen to exit, or resigned */
short live = ALL;        /* the youngest job that all of its members have entered */
short result[CALLS + 1]; /* the job whose inputs make up the result of each call */

#define me rank[_pid]
#define part(r) rank[r].in_epoch[me.epoch]
#define mine part(_pid)
#define members (mine.job & ALL)
#define still_in (members & ~me.out)
#define is_running (!HAS(gone, _pid))
#define has_output (mine.stage == 2 * mine.returned + 1)

#define IS_HERE(r) (part(r).job == mine.job)
#define HAS_CAUGHT_UP(r) (IS_HERE(r) && part(r).stage >= mine.stage)
#define HAS_RETURNED(r) (IS_HERE(r) && part(r).returned > mine.returned)
#define ruling_of(r) rank[r].in_epoch[me.epoch + 1].job

#ifdef BUG_VOTES_OUTLAST_A_CHANGE
#define HAS_VOTED(r) (IS_HERE(r) && part(r).votes != 0)
#else
#define HAS_VOTED(r) (IS_HERE(r) && HAS(part(r).votes, still_in))
#endif

#ifdef BUG_RECORD_IS_NOT_READ
#define RECORD_IS_CLEAN(r) true
#else
#define RECORD_IS_CLEAN(r) ((rank[r].record & still_in) == 0)
#endif

#ifdef BUG_SILENCE_EXCUSES
#define WAS_WITNESSED(r) RECORD_IS_CLEAN(r)
#else
#define WAS_WITNESSED(r) (HAS(gone, r) && RECORD_IS_CLEAN(r))
#endif

/* A rank resigns only from the job that it is in, and sends its last ballot. */
#define LEFT_BALLOT(r) (HAS(gone, r) && IS_HERE(r) && rank[r].epoch == me.epoch && \
                        (rank[r].out & still_in) == 0)
#ifdef BUG_MOVING_ON_IS_RESIGNING
#define HAS_RESIGNED(r) (LEFT_BALLOT(r) || rank[r].epoch > me.epoch && RECORD_IS_CLEAN(r))
#else
#define HAS_RESIGNED(r) LEFT_BALLOT(r)
#endif

#define IS_EXCUSED(r) (HAS(me.out, r) && (WAS_WITNESSED(r) || HAS_RESIGNED(r)))

#ifdef BUG_ANY_HALF_WILL_DO
#define IS_QUORUM(set, of) (2 * SIZE(set) >= SIZE(of))
#else
#define IS_QUORUM(set, of) (2 * SIZE(set) + ((set) & LOWEST(of) -> 1 : 0) > SIZE(of))
#endif

#ifdef BUG_THOSE_OUT_ARE_HEARD
#define HEEDS(r) true
#else
#define HEEDS(r) (!HAS(me.out, r))
#endif

#ifdef BUG_NO_CLOSING_BARRIER
#define barrier_is_over true
#else
#define barrier_is_over (THOSE(HAS_CAUGHT_UP) == members)
#endif

#ifdef BUG_ONE_OUTPUT_IS_SAFE
#define IS_SAFE(group) true
#else
#define IS_SAFE(group) WITHIN(group, THOSE(HAS_CAUGHT_UP))
#endif

#define OFFERS_RULING(r) (IS_HERE(r) && HEEDS(r) && HAS(ruling_of(r), _pid))

hidden byte counted, one_result, one_live_group, unreached;

inline choose_within(set) {
    choice = set;
    do
    :: choice > 0 -> choice = (choice - 1) & (set)
    :: break
    od
}

inline return_from_call() {
    if
    :: result[me.calls] == 0 -> result[me.calls] = mine.job
    :: else
    fi;
    one_result = result[me.calls] == mine.job;
    assert(one_result);
#ifdef REACH_A_RETRIED_CALL
    unreached = !(members != ALL && me.in_epoch[0].stage == 1 && me.calls == 0);
    assert(unreached);
#endif
    mine.returned++;
    me.calls++
}

inline vote_for(group) {
    me.out = members & ~group;
    me.record = me.record | me.out;
    votes_cast = votes_cast + !HAS(mine.votes, group);
    mine.votes = mine.votes | 1 << group
}

inline enter_successor(group) {
    if
    :: has_output && IS_SAFE(group) -> return_from_call()
    :: else
    fi;
    ruling_of(_pid) = CHILD(mine.job, group);
    me.epoch++;
    me.out = 0;
#ifdef BUG_RECORD_IS_PER_EPOCH
    me.record = 0;
#endif
    if
    :: THOSE(IS_HERE) == members ->
        one_live_group = DESCENDS(mine.job, live) || DESCENDS(live, mine.job);
        assert(one_live_group);
#ifdef REACH_A_LONE_SURVIVOR
        unreached = !(me.epoch == HEALS && members == 1 << (RANKS - 1));
        assert(unreached);
#endif
        live = (mine.job > live -> mine.job : live)
    :: else
    fi
}

active [RANKS] proctype member() {
    byte choice;
    d_step { mine.job = ALL }
end:
    do
    :: d_step { is_running && !mine.votes && !has_output && me.calls < CALLS -> mine.stage++ }
    :: d_step { is_running && !mine.votes && has_output && barrier_is_over ->
        mine.stage++;
        return_from_call() }
    :: d_step { is_running && mine.votes && has_output && THOSE(HAS_RETURNED) ->
        return_from_call() }
    :: atomic { is_running && me.epoch < HEALS && votes_cast < VOTES ->
        choose_within(still_in & ~(1 << _pid));
        d_step { choice = choice | 1 << _pid; vote_for(choice); choice = 0 } }
    :: atomic { is_running && mine.votes && WITHIN(still_in, THOSE(HAS_VOTED)) ->
        choose_within((IS_QUORUM(still_in, members) -> 0 : me.out & ~gone));
        d_step {
            gone = gone | choice;
            counted = members & ~THOSE(IS_EXCUSED);
            if
            :: IS_QUORUM(still_in, counted) -> choice = still_in; enter_successor(choice)
            :: else -> gone = gone & ~choice
            fi;
            choice = 0 } }
    :: atomic { is_running && mine.votes && THOSE(OFFERS_RULING) ->
        select(choice : 0 .. RANKS - 1);
        d_step {
            if
            :: OFFERS_RULING(choice) -> choice = ruling_of(choice) & ALL; enter_successor(choice)
            :: else
            fi;
            choice = 0 } }
    od
}
