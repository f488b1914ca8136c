/* Settles, once for each pair of ranks, whether its messages on CUDA memory go through the host.
 *
 * A rank that has such a message asks its peer, and each end votes at most once: for the host if a
 * message on host memory is the match of one on CUDA memory, or else for the device if both are
 * asking. It takes both votes to choose the device, so the ends cannot differ. */
#include "exec/mail/exchange.h"

/* In the `root` of NOTE_ASK. */
enum { ASKS_TO_RECEIVE, ASKS_TO_SEND };

static allfold_memory outcome_of(const exchange *self) {
    if (self->vote == ALLFOLD_HOST || self->peer_vote == ALLFOLD_HOST)
        return ALLFOLD_HOST;
    return self->vote && self->peer_vote ? ALLFOLD_CUDA : ALLFOLD_MEMORY_AUTO;
}

/* It goes behind all earlier sends, which have therefore met their receives when it is read. */
static allfold_status tell(exchange *self, const message *about, note kind, int word) {
    signature label = note_label(about, kind);
    label.root = (uint16_t)word;
    message *told = message_copy(&label, NULL, 0);
    if (!told)
        return error_no_memory();
    told->timeout = about->timeout;
    exchange_push(self, STAGE_OUTBOX, told);
    send_envelopes(self);
    return ALLFOLD_OK;
}

/* One of this rank's calls that shows that the two ends use different memory, or NULL. */
static const message *find_mixed_match(exchange *self) {
    for (const message *each = exchange_first(self, STAGE_ENQUIRING); each; each = each->next)
        if (each->receives && message_queue_find(&self->queues[STAGE_ARRIVED], &each->label))
            return each;
    const message *found = NULL;
    for (message *each = exchange_first(self, STAGE_ASKED); each && !found; each = each->next)
        if (each->label.root == ASKS_TO_SEND)
            found = message_queue_find(&self->queues[STAGE_POSTED], &each->label);
    return found;
}

static allfold_status vote_if_able(exchange *self) {
    const message *mixed = find_mixed_match(self), *own = exchange_first(self, STAGE_ENQUIRING);
    if (!mixed && !(own && exchange_first(self, STAGE_ASKED)))
        return ALLFOLD_OK;
    self->vote = mixed ? ALLFOLD_HOST : ALLFOLD_CUDA;
    return tell(self, mixed ? mixed : own, NOTE_VOTE, (int)self->vote);
}

allfold_status enquiry_advance(exchange *self) {
    if (!self->vote && !outcome_of(self))
        TRY(vote_if_able(self));
    allfold_memory outcome = outcome_of(self);
    while ((self->vote || outcome) && exchange_first(self, STAGE_ASKED))
        free(exchange_pop(self, STAGE_ASKED));
    while (outcome && exchange_first(self, STAGE_ENQUIRING)) {
        message *answered = exchange_pop(self, STAGE_ENQUIRING);
        answered->label.memory = outcome;
        exchange_end(self, answered, ALLFOLD_OK);
    }
    return ALLFOLD_OK;
}

void mail_mark_enquiry(message *asking) {
    asking->label.op = NOTE_ASK;
}

/* A host rank that only sends reads nothing, so receives ask once between them. */
allfold_status enquiry_post(exchange *self, message *asking) {
    bool is_first = !exchange_first(self, STAGE_ENQUIRING);
    exchange_push(self, STAGE_ENQUIRING, asking);
    if (!self->envelopes_out)
        self->vote = self->peer_vote = ALLFOLD_CUDA;
    if (self->vote || outcome_of(self))
        return enquiry_advance(self);
    if (asking->receives && !is_first)
        return ALLFOLD_OK;
    return tell(self, asking, NOTE_ASK, asking->receives ? ASKS_TO_RECEIVE : ASKS_TO_SEND);
}

allfold_status enquiry_hear(exchange *self, const signature *label) {
    self->moved = true;
    if (label->op == NOTE_VOTE) {
        self->peer_vote = label->root == ALLFOLD_CUDA ? ALLFOLD_CUDA : ALLFOLD_HOST;
        return ALLFOLD_OK;
    }
    message *kept = message_copy(label, NULL, 0);
    if (!kept)
        return error_no_memory();
    exchange_push(self, STAGE_ASKED, kept);
    return ALLFOLD_OK;
}
