/* Puts the replies of a job's ranks together. */
#include <stdlib.h>

#include "base/util.h"
#include "cli/status/status.h"

static void *insist(void *memory) {
    if (!memory)
        exit(cli_fail("out of memory"));
    return memory;
}

void *status_allocate(size_t count, size_t size) {
    return insist(calloc(count, size));
}

void *status_grow(void *array, size_t count, size_t size) {
    return insist(reallocarray(array, count, size));
}

void view_clean(char *string, size_t size) {
    string[size - 1] = '\0';
    for (; *string; string++)
        if ((unsigned char)*string < ' ' || (unsigned char)*string > '~')
            *string = '?';
}

void view_open(job_view *self, uint64_t name, int size) {
    *self = (job_view){.name = name, .size = size, .unheard = size};
    self->ranks = status_allocate(size, sizeof *self->ranks);
}

void view_close(job_view *self) {
    for (int i = 0; i < self->comm_count; i++) {
        free(self->comms[i].seats);
        free(self->comms[i].error);
    }
    free(self->comms);
    free(self->ranks);
}

static bool is_origin(const job_view *self, int origin) {
    return origin >= 0 && origin < self->size;
}

void view_note(job_view *self, int origin, presence_kind kind) {
    rank_view *rank = &self->ranks[origin];
    self->unheard -= rank->presence == PRESENCE_SILENT && kind != PRESENCE_SILENT;
    rank->presence = MAX(rank->presence, kind);
}

static comm_view *get_comm(job_view *self, uint64_t name, int size, bool is_derived) {
    for (int i = 0; i < self->comm_count; i++)
        if (self->comms[i].name == name && self->comms[i].size == size)
            return &self->comms[i];
    self->comms = status_grow(self->comms, self->comm_count + 1, sizeof *self->comms);
    comm_view *made = &self->comms[self->comm_count++];
    *made = (comm_view){.name = name, .size = size, .is_derived = is_derived};
    made->seats = status_allocate(size, sizeof *made->seats);
    for (int rank = 0; rank < size; rank++)
        made->seats[rank].said.origin = is_derived ? -1 : rank;
    return made;
}

static void hear_snapshot(job_view *self, const frame *got) {
    snapshot said;
    if (got->length < sizeof said)
        return;
    memcpy(&said, got->bytes, sizeof said);
    if (!is_origin(self, said.origin) || said.rank < 0 || said.rank >= said.size ||
        said.size > self->size || said.stance >= STANCE_COUNT)
        return;
    for (int i = 0; i < MOST_AWAITED; i++)
        if (!is_origin(self, said.awaited[i]))
            said.awaited[i] = -1;
    comm_view *comm = get_comm(self, said.job, said.size, said.is_derived);
    comm->seats[said.rank] = (seat_view){.said = said, .is_told = true};
    for (int i = 0; i < FOLLOWERS; i++) {
        seat_view *next = &comm->seats[(said.rank + 1 + i) % said.size];
        if (!next->is_told && is_origin(self, said.followers[i]))
            next->said.origin = said.followers[i];
    }
    size_t length = got->length - sizeof said;
    if (length > 0 && !comm->error) {
        comm->error = status_allocate(length + 1, 1);
        memcpy(comm->error, got->bytes + sizeof said, length);
        view_clean(comm->error, length + 1);
    }
}

static void hear_names(job_view *self, const frame *got) {
    identity who;
    for (size_t at = 0; at + sizeof who <= got->length; at += sizeof who) {
        memcpy(&who, got->bytes + at, sizeof who);
        if (!is_origin(self, who.rank))
            continue;
        view_clean(who.host, sizeof who.host);
        memcpy(self->ranks[who.rank].host, who.host, sizeof who.host);
        self->ranks[who.rank].pid = MAX(who.pid, 0);
    }
}

void view_hear(job_view *self, const frame *got) {
    presence told;
    if (got->type == FRAME_PANE && got->length == sizeof self->version) {
        memcpy(&self->version, got->bytes, sizeof self->version);
    } else if (got->type == FRAME_NAMES) {
        hear_names(self, got);
    } else if (got->type == FRAME_SNAPSHOT) {
        hear_snapshot(self, got);
    } else if (got->type == FRAME_PRESENCE && got->length == sizeof told) {
        memcpy(&told, got->bytes, sizeof told);
        if (!is_origin(self, told.origin) || told.kind > PRESENCE_ANSWERED)
            return;
        view_note(self, told.origin, told.kind);
        self->ranks[told.origin].untold = MAX(self->ranks[told.origin].untold, told.untold);
    }
}

static int compare(const void *left, const void *right) {
    const comm_view *a = left, *b = right;
    if (a->is_derived != b->is_derived)
        return a->is_derived - b->is_derived;
    if (a->seats->said.origin != b->seats->said.origin)
        return a->seats->said.origin - b->seats->said.origin;
    return a->size != b->size ? b->size - a->size : (a->name > b->name) - (a->name < b->name);
}

void view_settle(job_view *self) {
    /* Even if no rank has told of it, the job's own communicator has a row for each. */
    get_comm(self, self->name, self->size, false);
    qsort(self->comms, self->comm_count, sizeof *self->comms, compare);
}

const rank_view *view_rank(const job_view *self, const seat_view *seat) {
    static const rank_view unknown;
    return seat->said.origin < 0 ? &unknown : &self->ranks[seat->said.origin];
}

const char *view_state(const job_view *self, const seat_view *seat) {
    static const char *const stances[STANCE_COUNT] = {[STANCE_OUTSIDE] = "outside",
                                                      [STANCE_RUNNING] = "running",
                                                      [STANCE_WAITING] = "waiting",
                                                      [STANCE_QUEUED] = "queued",
                                                      [STANCE_MESSAGING] = "messaging",
                                                      [STANCE_FAILED] = "failed",
                                                      [STANCE_LEFT] = "left"};
    static const char *const presences[] = {[PRESENCE_SILENT] = "silent",
                                            [PRESENCE_STOPPED] = "stopped",
                                            [PRESENCE_DEAD] = "dead",
                                            [PRESENCE_LEFT] = "left",
                                            [PRESENCE_ANSWERED] = "absent"};
    return seat->is_told ? stances[seat->said.stance] : presences[view_rank(self, seat)->presence];
}

const signature *view_call(const seat_view *seat) {
    const snapshot *said = &seat->said;
    return said->has_pending ? &said->pending : said->has_last ? &said->last : NULL;
}

bool view_is_timed(const seat_view *seat) {
    return seat->is_told && seat->said.stance != STANCE_LEFT;
}
