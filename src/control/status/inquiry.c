/* Floods the question of `allfold status`, and carries the replies back. */
#include "control/status/inquiry.h"

#include "base/util.h"
#include "control/connect/contact.h"
#include "control/overlay/overlay.h"

/* Replies are dropped beyond this, so that they never cost a job a control connection. */
#define LONGEST_QUEUE (4 * MIB)

enum { MOST_HOPS = 255, LONGEST_REPLY = sizeof(snapshot) + ERROR_BYTES };

/* What comes before a reply's payload. */
typedef struct reply_head {
    inquiry asked;
    uint32_t type, hops;
} reply_head;

static void pass_back(overlay *self, reply_head head, const void *payload, size_t length) {
    if (head.asked.origin == self->rank) {
        window_show(self, head.asked.number, &(frame){head.type, (uint32_t)length, payload});
        return;
    }
    const contact *to = self->endpoints[head.asked.origin].inquirer;
    if (!to || !to->line || channel_backlog(to->line) > LONGEST_QUEUE || head.hops++ >= MOST_HOPS)
        return;
    uint8_t out[sizeof head + LONGEST_REPLY];
    memcpy(out, &head, sizeof head);
    memcpy(out + sizeof head, payload, length);
    news_tell(self, to, FRAME_REPLY, out, sizeof head + length);
}

void inquiry_reply(overlay *self, const inquiry *asked, frame_type type, const void *payload,
                   size_t length) {
    pass_back(self, (reply_head){*asked, type, 0}, payload, length);
}

void inquiry_serve(overlay *self, const inquiry *asked) {
    news_spread(self, FRAME_INQUIRY, asked, sizeof *asked);
    snapshot_tell(self, asked);
}

static void hear_question(contact *from, const inquiry *asked) {
    overlay *self = from->overlay;
    endpoint *source = &self->endpoints[asked->origin];
    if (asked->origin == self->rank || !serial_before(source->inquiries, asked->number))
        return;
    source->inquiries = asked->number;
    source->inquirer = from;
    inquiry_serve(self, asked);
}

void inquiry_hear(contact *from, const frame *got) {
    overlay *self = from->overlay;
    reply_head head = {0};
    memcpy(&head, got->bytes, MIN(got->length, sizeof head));
    if (self->leaving || head.asked.origin < 0 || head.asked.origin >= self->size)
        return;
    if (got->type == FRAME_INQUIRY && got->length == sizeof head.asked)
        hear_question(from, &head.asked);
    else if (got->type == FRAME_REPLY && got->length >= sizeof head &&
             got->length <= sizeof head + LONGEST_REPLY &&
             (head.type == FRAME_SNAPSHOT || head.type == FRAME_PRESENCE))
        pass_back(self, head, got->bytes + sizeof head, got->length - sizeof head);
}
