/* Calls on CUDA memory that have been checked and recorded, and will be queued together. */
#ifndef ALLFOLD_COMM_AGENDA_H
#define ALLFOLD_COMM_AGENDA_H

#include "comm/request.h"

typedef struct party party;

/* Start from {0}. */
typedef struct agenda {
    allfold_request *newest;
    size_t count;
    party *parties; /* one for each communicator */
    int party_count;
} agenda;

int agenda_count_collectives(const agenda *self, const allfold_comm *comm);

/* One turn cannot be both in a capture and out of it. This refuses the message that was checked
 * last, if it differs in that from the communicator's others. */
allfold_status agenda_check_message(const agenda *self, const allfold_comm *comm);

/* These take the call that was checked last. A collective on host memory may come too, to keep its
 * place behind others. The request must not be waited for until the agenda has been queued. */
allfold_status agenda_add(agenda *self, allfold_comm *comm, const task *work,
                          const allfold_call *call, allfold_request **made);
allfold_status agenda_add_message(agenda *self, allfold_comm *comm, const message *work,
                                  const allfold_call *call, allfold_request **made);

/* Sets up what needs it, queues every call, and empties the agenda. Failures go to the requests. */
void agenda_queue(agenda *self);

#endif
