/* The connections between this rank and one other: making them, and making them again.
 *
 * The higher rank dials, and numbers the connections. The lower one knocks: it dials too, says what
 * it wants, and is declined. So both ends can ask, and both find out when nobody listens. */
#ifndef ALLFOLD_CONTROL_CONNECT_CONTACT_H
#define ALLFOLD_CONTROL_CONNECT_CONTACT_H

#include "base/text.h"
#include "control/job_state.h"

typedef struct approach approach;
typedef struct search search;

/* The connection of one purpose and path. It outlasts its sockets, which follow one another. */
typedef struct connection {
    contact *contact;
    approach *approach; /* NULL unless an attempt is under way */
    uint8_t purpose, path;
    uint8_t rail;        /* of the last that was made */
    bool is_misplaced;   /* path 0 has since moved to that rail */
    bool wanted;         /* a newer one */
    int parked;          /* a data connection that waits for an acceptor, or -1 */
    uint32_t generation; /* of the last that was made */
    uint32_t spent;      /* the highest that the other end may have seen */
    int failures;
    int starvations; /* the last so many found no descriptor */
    int64_t retry_at, refused_since;
    int64_t wanted_at, made_at;
    int flaps;        /* the last so many ended at once */
    bool is_suspect;  /* the one that is to be replaced has fallen silent, or keeps failing */
    bool is_on_trial; /* the last one replaced such a one */
    int via;          /* the third rank that the last one went through, or -1 */
    search *search;   /* for such a rank, or NULL */
    uint32_t asks;    /* so many have been asked */
    int64_t ask_at;
    int64_t unreached_since; /* no direct way has answered since then */
    int departures;          /* from the direct way, each soon after it had been taken back */
    /* Only for a leg of a detour, in place of contact_establish and contact_fail. */
    void (*ended)(struct connection *self, dial_outcome outcome, channel *line);
    uint8_t causes[MOST_OUTLETS]; /* an errno for each of the peer's addresses that has failed */
} connection;

typedef enum fate {
    FATE_NONE,
    FATE_PARTED,
    FATE_DIED,
    FATE_REFUSES /* connections, and has never had one */
} fate;

struct contact {
    overlay *overlay;
    int peer;        /* its origin */
    auth_digest key; /* of its gate */
    uint32_t proven; /* bit i: it has been at its outlet i */
    connection control;
    connection *paths[MOST_PATHS]; /* NULL until it is asked for */
    channel *line;                 /* the control connection, while there is one */
    fate fate;
    int64_t ended_at;
    int64_t heard_at; /* 0 until there has been a control connection */
    bool warned;      /* of its silence */
    bool is_detoured;
    bool is_spare;   /* no job has it */
    bool is_retired; /* and nothing is kept up for it, until either end asks again */
    contact *next;
};

/* Whether this rank is the one that dials. */
static inline bool contact_is_dialled(const contact *self) {
    return self->overlay->rank > self->peer;
}

/* Each makes it on first use. Without memory, they fail every job and return NULL. */
contact *contact_get(overlay *owner, int peer);
connection *contact_path(contact *self, int path);
void contact_free(contact *self);

/* Keeps up a control connection from now on. The first attempt comes after `delay`. */
void contact_befriend(contact *self, int64_t delay);

/* Asks for a connection newer than `generation`. */
void contact_want(connection *way, uint32_t generation);

/* The same, from the next tick on. */
void contact_renew(connection *way, uint32_t generation, bool is_suspect);

/* Closes its connections, and seeks no more. */
void contact_retire(contact *self);

/* The first end stays. */
void contact_seal(contact *self, fate end);

/* How long a rank that is well may go unheard. */
int64_t contact_patience(const overlay *owner);

/* One direct connection, which serves a detour to or from `third`. */
connection contact_leg(contact *self, int purpose, int third,
                       void (*ended)(connection *leg, dial_outcome outcome, channel *line));

/* Starts an approach over the direct ways. */
void contact_dial(connection *way);

/* Retries what is due. */
void contact_tick(contact *self);

/* Whether the control connection or path 0 is wanted and missing, and what was tried. */
bool contact_is_missing(const contact *self);
text contact_explain(const contact *self);

/* Gives parked data connections to the acceptor, if there is one. */
void contact_deliver(contact *self);

/* Each rank's gate has a key of its own, so that one is never taken for another at its address. */
allfold_status contact_derive_key(const overlay *owner, int origin, auth_digest *key);

/* What an approach says, and how it ends. `cause` is an errno that it could not get past, or 0. */
greeting contact_greeting(const connection *way);
void contact_establish(connection *way, const greeting *said, channel *line);
void contact_fail(connection *way, dial_outcome outcome, int cause);

/* The callbacks of the overlay's gate, in admission.c. */
bool contact_judge(gate *door, const frame *body);
void contact_admit(gate *door, const frame *body, channel *line);

#endif
