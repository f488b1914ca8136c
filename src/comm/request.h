/* Non-blocking calls. */
#ifndef ALLFOLD_COMM_REQUEST_H
#define ALLFOLD_COMM_REQUEST_H

#include "comm/comm.h"

/* Queue a call on host memory on the engine. A collective has its number. */
allfold_status request_start(allfold_comm *comm, const task *work, allfold_request **made);
allfold_status request_start_message(allfold_comm *comm, const message *work,
                                     allfold_request **made);

/* Gives a request to the caller, unless it has failed already. With no `place` it waits. */
allfold_status request_hand_out(allfold_request *self, allfold_request **place);

/* Requests that are waited for as one, in the order of their calls. Start from {0}. */
typedef struct request_chain {
    allfold_request *first, *last;
    allfold_request *handed; /* the last that was handed over */
} request_chain;

void chain_append(request_chain *self, allfold_request *added);

/* These leave the work to whoever waits for the chain, or hands it over. */
allfold_status chain_add(request_chain *self, allfold_comm *comm, const task *work);
allfold_status chain_add_message(request_chain *self, allfold_comm *comm, const message *work);

/* Adds a request that has ended with `status` and the last error. False if memory has run out. */
bool chain_add_outcome(request_chain *self, allfold_status status);

/* Has the progress thread advance the calls. */
void chain_hand_over(request_chain *self);

/* Waits for every call, frees the requests, and returns the first failure. */
allfold_status chain_wait(const request_chain *self);

#endif
