/* The members' side of joining: they agree on who keeps the door, and on whom it has let in. */
#include <stdlib.h>

#include "base/waypoint.h"
#include "comm/group.h"
#include "comm/growth.h"
#include "comm/heal.h"
#include "comm/survive.h"
#include "control/status/record.h"

/* The keeper speaks this often while it waits, so that the others' call never looks stalled. */
#define ROUND (50 * MILLISECOND)

typedef enum verdict {
    VERDICT_NO_KEEPER,
    VERDICT_WAIT,
    VERDICT_NOBODY,
    VERDICT_GROW,
    VERDICT_FAILED
} verdict;

enum { SET_WORDS = MOST_VOTERS / 64 };

/* The members' rounds are all-reduces of this by bitwise or. As ordinary calls, they outlive a lost
 * rank in survive mode. */
typedef struct minutes {
    uint64_t terms, inverse; /* they overlap if ranks differ */
    /* The keeper alone fills these in, or the rank that was to become it. */
    uint32_t verdict;
    int32_t count;
    veiled_id door, larger;
    failure trouble;
    /* A bit for each of 64 ranks. Only those that the size needs travel. */
    struct {
        uint64_t present, near;
    } sets[SET_WORDS];
} minutes;

typedef struct session {
    allfold_comm *comm;
    allfold_admission terms;
    int64_t timeout, deadline;
    bool surveys;     /* ranks say in this round whether the door's place is on their host */
    bool is_elected;  /* this rank opens it in this round */
    failure obstacle; /* why this rank cannot */
    venue place;
    settings values; /* the communicator's, with the address and the secret of the terms */
    minutes said;
} session;

/* ---- The door ---- */

static uint64_t hash_place(const allfold_admission *terms) {
    if (terms->unique_id)
        return 1;
    return hash_mix(text_hash(terms->addr ? terms->addr : "")) ^
           text_hash(terms->token ? terms->token : "");
}

static allfold_status survey(session *self) {
    const allfold_admission *terms = &self->terms;
    self->values = self->comm->basis->settings;
    if (terms->unique_id)
        return ALLFOLD_OK;
    TRY(settings_set(&self->values, SETTING_ADDR, terms->addr ? terms->addr : "", FROM_CONFIG));
    if (terms->token && *terms->token) {
        self->values.of[SETTING_TOKEN_FILE] = (setting){0};
        TRY(settings_set(&self->values, SETTING_TOKEN, terms->token, FROM_CONFIG));
    }
    TRY(door_locate(&self->values, NULL, &self->place));
    if (door_is_near(&self->place))
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_ARGUMENT,
                     "no rank is on the host of %s; pass the address of one that is left, or "
                     "0.0.0.0:%u for the lowest, or use a unique id",
                     self->place.name, self->place.port);
}

static allfold_status open_door(session *self) {
    growth *state = self->comm->growth;
    application keeper;
    TRY(failure_raise(&self->obstacle));
    TRY(growth_describe(self->comm->basis, &keeper));
    TRY(door_open(&self->values, self->terms.unique_id ? NULL : &self->place, &keeper,
                  &state->door));
    state->place = hash_place(&self->terms);
    waypoint("admit.opened");
    return ALLFOLD_OK;
}

/* No more than the members, who so stay a quorum if all newcomers are lost at once. */
static int count_room(const session *self) {
    int members = survive_body(self->comm)->size;
    return MIN(MIN(self->terms.most, MAX(self->terms.least, members)), MOST_VOTERS - members);
}

static allfold_status explain_absence(const session *self, int count) {
    text refusal = door_recall(self->comm->growth->door);
    return error_set(ALLFOLD_ERR_TIMEOUT, "%d of %d newcomers came within %g s%s%s", count,
                     self->terms.least, clock_seconds(self->timeout), refusal.length ? "; " : "",
                     refusal.chars);
}

static allfold_status keep_door(session *self) {
    allfold_comm *comm = self->comm;
    minutes *said = &self->said;
    if (self->is_elected)
        TRY(open_door(self));
    door *entrance = comm->growth->door;
    int least = self->terms.least;
    int64_t patience = MIN(MIN(ROUND, comm->timeout / 4), self->deadline - clock_now());
    const auth_digest *key = door_members_key(comm->job);
    if (self->terms.unique_id)
        TRY(unique_id_veil(key, door_id(entrance), &said->door));
    if (door_await(entrance, least, count_room(self), patience, &said->count) != ALLFOLD_OK)
        allfold_comm_abort(comm);
    bool is_enough = said->count >= MAX(least, 1);
    if (is_enough) {
        waypoint("admit.counted");
        allfold_unique_id larger;
        TRY(door_reserve(entrance, &comm->basis->settings, &said->count, &larger));
        TRY(unique_id_veil(key, &larger, &said->larger));
    }
    if (said->count >= MAX(least, 1)) {
        said->verdict = VERDICT_GROW;
        return ALLFOLD_OK;
    }
    if (is_enough) /* until one of them went, just now */
        door_release(entrance, NULL);
    said->verdict = least == 0 ? VERDICT_NOBODY : VERDICT_WAIT;
    return least == 0 || clock_now() < self->deadline ? ALLFOLD_OK
                                                      : explain_absence(self, said->count);
}

/* ---- Rounds ---- */

static void speak(session *self) {
    const allfold_comm *comm = self->comm;
    minutes *said = memset(&self->said, 0, sizeof self->said);
    uint64_t own = UINT64_C(1) << comm->rank % 64;
    said->terms = (uint64_t)self->terms.least << 32 | (uint64_t)self->terms.most << 1 |
                  (self->terms.unique_id != NULL);
    said->inverse = ~said->terms;
    said->sets[comm->rank / 64].present = own;
    if (self->surveys) {
        failure_keep(&self->obstacle, survey(self));
        said->sets[comm->rank / 64].near = self->obstacle.status == ALLFOLD_OK ? own : 0;
    }
    allfold_status status = comm->growth->door || self->is_elected ? keep_door(self) : ALLFOLD_OK;
    if (status != ALLFOLD_OK) {
        said->verdict = VERDICT_FAILED;
        failure_keep(&said->trouble,
                     error_set(status, "%s: %s", job_rank_name(comm->job, comm->rank).chars,
                               allfold_last_error()));
    }
}

static allfold_status confer(session *self) {
    allfold_call call = ALLFOLD_CALL_INIT;
    call.memory = ALLFOLD_HOST;
    minutes *said = &self->said;
    size_t bytes =
        offsetof(minutes, sets) + divide_up((size_t)self->comm->size, 64) * sizeof *said->sets;
    TRY(allfold_allreduce(self->comm, said, said, bytes, ALLFOLD_U8, ALLFOLD_BOR, &call));
    if (said->terms & said->inverse)
        return error_set(ALLFOLD_ERR_ARGUMENT, "the ranks differ in least, in most, or in whether "
                                               "they ask for a unique id; all must pass the same");
    return ALLFOLD_OK;
}

/* The lowest rank on the door's host, or else the lowest of all, which then says why it cannot. */
static int elect(const minutes *heard) {
    int lowest = -1;
    for (int word = 0; word < SET_WORDS; word++) {
        if (heard->sets[word].near)
            return 64 * word + __builtin_ctzll(heard->sets[word].near);
        if (heard->sets[word].present && lowest < 0)
            lowest = 64 * word + __builtin_ctzll(heard->sets[word].present);
    }
    return lowest;
}

static allfold_status raise_trouble(const minutes *heard) {
    failure told;
    frame sent = {FRAME_FAILURE, sizeof heard->trouble, (const uint8_t *)&heard->trouble};
    return protocol_read_failure(&sent, &told)
               ? failure_raise(&told)
               : error_set(ALLFOLD_ERR_MISMATCH, "some rank has made another call");
}

/* It is all zeros if the keeper could not open the door. */
static allfold_status hand_out_id(const session *self) {
    static const veiled_id none;
    allfold_unique_id *id = self->terms.unique_id;
    *id = none.id;
    return memcmp(&self->said.door, &none, sizeof none) == 0
               ? ALLFOLD_OK
               : unique_id_unveil(door_members_key(self->comm->job), &self->said.door, id);
}

/* OK leaves VERDICT_GROW in the minutes if there are newcomers. */
static allfold_status negotiate(session *self) {
    const minutes *heard = &self->said;
    for (;;) {
        speak(self);
        TRY(confer(self));
        if (self->terms.most == 0)
            return ALLFOLD_OK;
        if (self->terms.unique_id && heard->verdict != VERDICT_NO_KEEPER)
            TRY(hand_out_id(self));
        if (heard->verdict == VERDICT_NOBODY || heard->verdict == VERDICT_GROW)
            return ALLFOLD_OK;
        if (heard->verdict > VERDICT_WAIT)
            return raise_trouble(heard);
        self->is_elected = self->surveys && elect(heard) == self->comm->rank;
        self->surveys = heard->verdict == VERDICT_NO_KEEPER && !self->surveys;
    }
}

/* ---- The outcome ---- */

static allfold_status list_members(const session *self, admittance *word) {
    const allfold_comm *comm = self->comm;
    *word = (admittance){.old_size = comm->size};
    for (int i = 0; i < SET_WORDS; i++)
        word->kept[i] = self->said.sets[i].present;
    for (int rank = 0; rank < comm->size; rank++)
        word->members += admittance_keeps(word, rank);
    if (self->said.count < 1 || self->said.count > MOST_VOTERS - word->members ||
        !admittance_keeps(word, comm->rank))
        return error_set(ALLFOLD_ERR_MISMATCH, "some rank has made another call");
    return ALLFOLD_OK;
}

/* Start-up may succeed on some ranks and fail on others, so a heal decides where all go on. */
static allfold_status grow(session *self, allfold_heal_report *report) {
    allfold_comm *comm = self->comm;
    waypoint("admit.announced");
    allfold_status status =
        growth_prepare(comm, survive_body(comm), &self->said.larger, self->said.count);
    if (status == ALLFOLD_ERR_ABORTED)
        allfold_comm_abort(comm);
    if (comm->aborted)
        return error_set(ALLFOLD_ERR_ABORTED, "the call was aborted on this rank");
    if (status != ALLFOLD_OK)
        log_write(&comm->basis->log, LOG_WARN, "no newcomer is admitted this time: %s",
                  allfold_last_error());
    return allfold_comm_heal(comm, report);
}

static allfold_status report_no_change(allfold_comm *comm, allfold_heal_report *report) {
    growth *state = comm->growth;
    if (!report)
        return ALLFOLD_OK;
    for (int rank = state->counted; rank < comm->size; rank++)
        state->numbers[state->counted++] = rank;
    uint64_t calls = survive_count(comm, record_count_completed(comm->watch, NULL));
    *report = (allfold_heal_report){.struct_size = report->struct_size,
                                    .rank = comm->rank,
                                    .size = comm->size,
                                    .old_rank = comm->rank,
                                    .old_size = comm->size,
                                    .lost = state->numbers,
                                    .old_ranks = state->numbers,
                                    .epoch = comm->epoch,
                                    .last_call = calls,
                                    .own_last_call = calls};
    return ALLFOLD_OK;
}

static allfold_status admit(session *self, allfold_heal_report *report) {
    growth *state = self->comm->growth;
    if (self->terms.most == 0 || state->place != hash_place(&self->terms))
        growth_close_door(state);
    allfold_status status = negotiate(self);
    if (status == ALLFOLD_OK && self->said.verdict != VERDICT_GROW)
        return report_no_change(self->comm, report);
    if (status == ALLFOLD_OK)
        status = list_members(self, &state->word);
    if (status == ALLFOLD_OK)
        return grow(self, report);
    if (status == ALLFOLD_ERR_NO_QUORUM)
        growth_retreat(self->comm, survive_body(self->comm));
    else if (state->door)
        door_release(state->door, NULL);
    return status;
}

static allfold_status check(const allfold_comm *comm, const allfold_admission *terms,
                            const allfold_heal_report *report) {
    TRY(comm_check_struct(terms, sizeof *terms, "ALLFOLD_ADMISSION_INIT"));
    if (report)
        TRY(comm_check_struct(report, sizeof *report, "ALLFOLD_HEAL_REPORT_INIT"));
    if (terms->least < 0 || terms->least > terms->most)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "least is %d and most is %d; pass 0 <= least <= most", terms->least,
                         terms->most);
    if (terms->timeout_ms < ALLFOLD_TIMEOUT_NEVER)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "timeout_ms is negative; pass 0 or more, or ALLFOLD_TIMEOUT_NEVER");
    if (terms->unique_id && (terms->addr || terms->token))
        return error_set(ALLFOLD_ERR_ARGUMENT, "a unique id stands in for addr and token; leave "
                                               "those NULL, or do not ask for one");
    if (terms->least > MOST_VOTERS - comm->size)
        return error_set(ALLFOLD_ERR_UNSUPPORTED, "a communicator grows to at most %d ranks",
                         MOST_VOTERS);
    if (group_is_open())
        return error_set(ALLFOLD_ERR_ARGUMENT, "it cannot be part of a group");
    if (!comm->growth || !comm->growth->larger)
        return ALLFOLD_OK;
    /* The vote of the last call stands, and only a heal takes it up. */
    TRY(watch_status(comm->watch));
    return error_set(ALLFOLD_ERR_ARGUMENT, "the last call did not end; call allfold_comm_heal");
}

static allfold_status run(allfold_comm *comm, const allfold_admission *terms,
                          allfold_heal_report *report) {
    TRY(check(comm, terms, report));
    if (!comm->growth && !(comm->growth = calloc(1, sizeof *comm->growth)))
        return error_no_memory();
    session *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    int64_t given = terms->timeout_ms;
    self->comm = comm;
    self->terms = *terms;
    self->timeout = given == 0                                 ? comm->timeout
                    : given < 0 || given > NEVER / MILLISECOND ? NEVER
                                                               : given * MILLISECOND;
    self->deadline = clock_now() + self->timeout;
    self->surveys = self->is_elected = false;
    allfold_status status = admit(self, report);
    free(self);
    return status;
}

allfold_status allfold_comm_admit(allfold_comm *comm, const allfold_admission *terms,
                                  allfold_heal_report *report) {
    static const allfold_admission usual = ALLFOLD_ADMISSION_INIT;
    TRY(comm_check(comm));
    allfold_status status = run(comm, terms ? terms : &usual, report);
    return status == ALLFOLD_OK ? status
                                : error_set(status, "allfold_comm_admit: %s", allfold_last_error());
}
