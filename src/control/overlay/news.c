/* News between neighbours: batches it in envelopes, and hands it to the job that it is for. */
#include <stdlib.h>

#include "base/util.h"
#include "control/connect/contact.h"
#include "control/overlay/overlay.h"
#include "control/status/inquiry.h"
#include "control/vote/council_state.h"
#include "control/watch/health.h"
#include "control/watch/watch_state.h"

/* A rank that asks after an older job hears nothing, and so times out. */
enum { MOST_EPITAPHS = 256 };

/* The goodbye or the failure with which this rank left a job. A neighbour whose connection was cut
 * may still be in the roll call, so the answers are kept too. */
struct epitaph {
    epitaph *next;
    envelope cover;
    frame_type type;
    uint32_t length;
    uint32_t ballot_length;
    int answer_count;
    answer answers[]; /* and then `length` bytes, and its last ballot */
};

static void send_to(const contact *other, const outbox *box) {
    if (other->line)
        channel_send(other->line, FRAME_NEWS, box->bytes, box->length);
}

void news_send(overlay *self) {
    outbox *box = &self->news;
    if (box->length == 0)
        return;
    if (box->among)
        bonds_send(box->among, box->bytes, box->length);
    else if (box->to)
        send_to(box->to, box);
    else
        for (const contact *other = self->contacts; other; other = other->next)
            send_to(other, box);
    box->length = 0;
}

static void append(outbox *box, const void *bytes, size_t length) {
    memcpy(box->bytes + box->length, bytes, length);
    box->length += length;
}

static void post(overlay *self, envelope cover, const contact *to, const job *among,
                 const frame *item) {
    outbox *box = &self->news;
    frame_header header = {item->type, item->length};
    if (box->to != to || box->among != among || memcmp(box->bytes, &cover, sizeof cover) != 0 ||
        box->length + sizeof header + item->length > sizeof box->bytes)
        news_send(self);
    box->to = to;
    box->among = among;
    if (box->length == 0)
        append(box, &cover, sizeof cover);
    append(box, &header, sizeof header);
    append(box, item->bytes, item->length);
}

static envelope envelope_of(const job *self) {
    return (envelope){.job = self->name, .from = self->rank};
}

void news_post(job *self, const contact *to, frame_type type, const void *payload, size_t length) {
    post(self->overlay, envelope_of(self), to, to ? NULL : self,
         &(frame){type, (uint32_t)length, payload});
}

void news_spread(overlay *self, frame_type type, const void *payload, size_t length) {
    post(self, (envelope){0}, NULL, NULL, &(frame){type, (uint32_t)length, payload});
}

void news_tell(overlay *self, const contact *to, frame_type type, const void *payload,
               size_t length) {
    post(self, (envelope){0}, to, NULL, &(frame){type, (uint32_t)length, payload});
}

static void free_from(epitaph **link) {
    while (*link) {
        epitaph *first = *link;
        *link = first->next;
        free(first);
    }
}

void news_bury(job *self) {
    const watch *calls = self->watch;
    bool failed = watch_failed(calls);
    size_t length = failed ? protocol_failure_bytes(&calls->failure) : sizeof(goodbye);
    int count = failed || !job_is_formed(self) ? 0 : self->size;
    size_t answer_bytes = (size_t)count * sizeof(answer);
    size_t ballot_length = self->council ? ballot_bytes(self->size) : 0;
    epitaph *made = malloc(sizeof *made + answer_bytes + length + ballot_length);
    epitaph **link = &self->overlay->epitaphs;
    if (!made)
        return;
    *made = (epitaph){*link,
                      envelope_of(self),
                      failed ? FRAME_FAILURE : FRAME_GOODBYE,
                      (uint32_t)length,
                      (uint32_t)ballot_length,
                      count};
    memcpy(made->answers, self->answers + (size_t)ROLL_SEGMENTS * self->size, answer_bytes);
    memcpy(made->answers + count,
           failed ? (const void *)&calls->failure : &calls->goodbyes[self->rank], length);
    if (self->council)
        memcpy((char *)(made->answers + count) + length, self->council->own, ballot_length);
    *link = made;
    for (int kept = 0; *link && kept < MOST_EPITAPHS; kept++)
        link = &(*link)->next;
    free_from(link);
}

void news_forget(overlay *self) {
    free_from(&self->epitaphs);
}

/* A job without an epitaph has not been made here yet, and will greet its neighbours itself. */
static void read_epitaph(contact *to, uint64_t name, bool is_voting) {
    const epitaph *found = to->overlay->epitaphs;
    while (found && found->cover.job != name)
        found = found->next;
    if (!found)
        return;
    const uint8_t *words = (const uint8_t *)(found->answers + found->answer_count);
    if (is_voting || found->ballot_length > 0)
        post(to->overlay, found->cover, to, NULL,
             &(frame){FRAME_LAST_BALLOT, found->ballot_length, words + found->length});
    if (is_voting)
        return;
    for (int left = found->answer_count; left > 0; left -= MOST_ANSWERS) {
        answer_run out = {.roll = ROLL_SEGMENTS, .top = (uint32_t)left - 1};
        size_t length = roll_pack(found->answers, found->answer_count, left, &out);
        post(to->overlay, found->cover, to, NULL,
             &(frame){FRAME_ANSWER, (uint32_t)length, (const uint8_t *)&out});
    }
    post(to->overlay, found->cover, to, NULL, &(frame){found->type, found->length, words});
}

static void hear_in(job *self, int from, const frame *item) {
    if (item->type == FRAME_JOIN || item->type == FRAME_JOINED)
        bond_hear(self, from, item);
    else if (item->type == FRAME_ANSWER || item->type == FRAME_HOLDUP)
        roll_hear(self, item);
    else if (item->type == FRAME_MEMORY_POLL)
        memory_poll_hear(self, from, item);
    else if (item->type == FRAME_ACCORD)
        accord_hear(self, from, item);
    else if (item->type == FRAME_BALLOT || item->type == FRAME_LAST_BALLOT)
        council_hear(self, from, item);
    else
        watch_hear(self->watch, item);
}

void news_hear(contact *from, const frame *got) {
    envelope cover;
    if (got->length < sizeof cover)
        return;
    memcpy(&cover, got->bytes, sizeof cover);
    job *found = from->overlay->jobs;
    while (found && found->name != cover.job)
        found = found->next;
    if (found &&
        (cover.from < 0 || cover.from >= found->size || found->origins[cover.from] != from->peer))
        return;
    frame rest = {got->type, got->length - (uint32_t)sizeof cover, got->bytes + sizeof cover}, item;
    while (frame_take(&rest, &item)) {
        if (item.type == FRAME_BALLOT || item.type == FRAME_LAST_BALLOT)
            council_hear_predecessor(from->overlay, cover.job, &item);
        if (item.type == FRAME_SILENCE)
            silence_hear(from->overlay, &item);
        else if (item.type == FRAME_HEALTH)
            health_hear(from->overlay, &item);
        else if (item.type == FRAME_PID_SPACE)
            pulse_hear(from, &item);
        else if (item.type == FRAME_INQUIRY || item.type == FRAME_REPLY)
            inquiry_hear(from, &item);
        else if (found)
            hear_in(found, cover.from, &item);
        else if (item.type == FRAME_JOIN || item.type == FRAME_BALLOT)
            read_epitaph(from, cover.job, item.type == FRAME_BALLOT);
    }
}
