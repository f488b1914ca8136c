/* What the ranks of a communicator agree on about the aggregation service. */
#ifndef ALLFOLD_TOPOLOGY_SERVICE_H
#define ALLFOLD_TOPOLOGY_SERVICE_H

#include "base/settings.h"

struct fabric;

typedef struct service_terms {
    bool is_named;
    bool keeps_order;
    bool is_rated;         /* the hosts' rate is stated, so the cost model can weigh the service */
    int most_teams;        /* 0 leaves it to the number of trees */
    int trees;             /* that share a message */
    int operations, depth; /* fragments that a team may have in flight: small, and streamed */
    size_t threshold, payload;
    double bandwidth; /* of one tree, for all hosts together; 0 if it is not stated */
    double latency;   /* from a host */
} service_terms;

/* Both leave the rates to links_rate_service. The second is a service with default settings. */
service_terms service_read_terms(const settings *values);
service_terms service_imagine_terms(void);

/* How many streamed fragments a team has in flight at most. */
static inline int service_window(const service_terms *terms) {
    return terms->depth * terms->trees;
}

/* Whether ranks on several hosts have named one. */
bool service_applies(const struct fabric *joined);

#endif
