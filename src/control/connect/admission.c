/* What a rank's gate does with the greetings of other ranks. */
#include "base/util.h"
#include "control/connect/detour.h"
#include "net/egress.h"
#include "net/socket.h"

static bool read_greeting(const overlay *owner, const frame *body, greeting *given) {
    return frame_unpack(body, given, sizeof *given) && given->to == owner->rank &&
           given->from >= 0 && given->from < owner->size && given->from != owner->rank &&
           given->path < MOST_PATHS && given->third >= -1 && given->third < owner->size;
}

static connection *find_connection(overlay *owner, const greeting *given) {
    contact *self = given->purpose <= PURPOSE_DATA ? contact_get(owner, given->from) : NULL;
    if (!self || self->fate)
        return NULL;
    return given->purpose == PURPOSE_CONTROL ? &self->control : contact_path(self, given->path);
}

bool contact_judge(gate *door, const frame *body) {
    overlay *owner = CONTAINER_OF(door, overlay, gate);
    greeting given;
    if (!read_greeting(owner, body, &given))
        return false;
    connection *way = find_connection(owner, &given);
    if (way && contact_is_dialled(way->contact)) {
        contact_renew(way, given.generation, given.is_suspect || given.third >= 0);
        contact_want(way, given.generation);
        return false;
    }
    /* Before the answer, so that the handshake shows whether the NIC leads back. */
    if (given.on_rail)
        egress_accepted(door->judged, &owner->bearings.own);
    if (given.purpose == PURPOSE_FERRY)
        return ferry_judge(owner, &given);
    return given.purpose == PURPOSE_ONWARD || (way && given.generation > way->generation);
}

/* From behind a translation of addresses, all that can be assumed is the safe one. */
static void note_source(contact *self, int fd) {
    outlet_list theirs = locator_view(self->overlay, self->peer);
    address source = socket_peer(fd);
    const outlet *listed = outlet_find(&theirs, &source);
    self->proven |= 1U << (listed ? listed - theirs.of : 0);
}

void contact_admit(gate *door, const frame *body, channel *line) {
    overlay *owner = CONTAINER_OF(door, overlay, gate);
    greeting given;
    memcpy(&given, body->bytes, sizeof given); /* it has been judged */
    connection *way = find_connection(owner, &given);
    if (way && given.third < 0)
        note_source(way->contact, channel_fd(line));
    if (way) {
        way->rail = given.on_rail ? given.on_rail - 1 : 0;
        contact_establish(way, &given, line);
    } else if (given.purpose == PURPOSE_FERRY) {
        ferry_admit(owner, &given, line);
    } else {
        gate_challenge(door, channel_release(line));
    }
}
