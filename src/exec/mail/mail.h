/* One rank's sends and receives. Like the executor, it returns whenever it would have to wait, and
 * one thread at a time uses it. docs/internals.md describes the protocol. */
#ifndef ALLFOLD_EXEC_MAIL_MAIL_H
#define ALLFOLD_EXEC_MAIL_MAIL_H

#include "exec/message.h"
#include "reduce/reduce.h"
#include "transport/transports.h"

typedef enum mail_load {
    MAIL_NONE,
    MAIL_SHARED,  /* none either, but the engine has to be locked: see engine_share */
    MAIL_BACKLOG, /* all calls have ended, but not all that they sent is on its way */
    MAIL_OPEN
} mail_load;

typedef struct exchange exchange;

typedef struct mail {
    transports *links;
    job *job;
    const logger *log;
    reduce_kernel copy;
    size_t streaming_bytes;
    uint64_t allowance;   /* of eager messages to one peer that it has not received */
    exchange **exchanges; /* by rank; made when first needed */
    exchange *active;     /* those that have work */
    int open;             /* messages that have not ended */
    int owing;            /* exchanges in which not all that ended calls sent is on its way */
    unsigned passes;      /* since the last patrol */
    int64_t patrolled_at;
    atomic_bool closing; /* the rank waits to leave, so a backlog is bundled and may time out */
} mail;

void mail_open(mail *self, transports *links, job *membership, const logger *log,
               size_t streaming_bytes);
void mail_close(mail *self);

static inline mail_load mail_get_load(const mail *self) {
    return self->open > 0 ? MAIL_OPEN : self->active ? MAIL_BACKLOG : MAIL_NONE;
}

/* Whether the next two are for this message. */
bool mail_may_sprint(const mail *self, const message *work);

/* With no load, these do all of a small message through shared memory, if that takes at most
 * `spins` spins. Otherwise they return false, and have done nothing. */
bool mail_sprint_send(mail *self, const message *sent, int spins);
bool mail_sprint_receive(mail *self, const message *wanted, int spins);

/* Whether a message to or from this rank itself would end without a later call. */
bool mail_ends_alone(const mail *self, const message *own);

/* Makes a message stand for the question of engine_enquire. */
void mail_mark_enquiry(message *asking);

/* A failure of these two is for the communicator, and mail_abandon has to follow. */
allfold_status mail_post(mail *self, message *posted);
allfold_status mail_advance(mail *self, bool *moved);

/* The driver is about to sleep, so the next pass looks at the clock. */
static inline void mail_note_sleep(mail *self) {
    self->passes = 0;
}

/* Ends every message with `status`. Afterwards nothing uses their buffers. */
void mail_abandon(mail *self, allfold_status status);

#endif
