/* Offers calls the aggregation service, while the ranks agree that they have it. */
#ifndef ALLFOLD_COMM_AGGREGATION_H
#define ALLFOLD_COMM_AGGREGATION_H

#include "comm/comm.h"

/* For a call that has been checked and is yet to be recorded in `comm`. An offer that another
 * communicator has made is withdrawn. A graph gets none: it would replay the call under one number,
 * whatever later votes decide. */
void aggregation_offer(allfold_comm *comm, task *work, bool is_captured);

/* Whether such a call would be offered it now. `bytes` are as a call_shape has them. */
bool aggregation_is_offered(allfold_comm *comm, allfold_collective collective, size_t bytes);

#endif
