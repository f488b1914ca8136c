/* Whether a call goes through the aggregation service.
 *
 * The service comes and goes, so ranks agree for each call whether it is on offer. A call to which
 * it is says so in place of naming an algorithm. Its plans end well even if the service is gone. */
#ifndef ALLFOLD_SELECT_OFFER_H
#define ALLFOLD_SELECT_OFFER_H

#include "select/select.h"

/* With `insists`, aggregate has been named, and no rate or measurement counts. */
static inline recipe offer_make(bool insists) {
    return (recipe){ALGORITHM_AUTO, insists ? ALGORITHM_AGGREGATE : 0, ALGORITHM_AGGREGATE};
}

static inline bool offer_is_made(recipe named) {
    return named.algorithm == ALGORITHM_AUTO && named.outer == ALGORITHM_AGGREGATE;
}

static inline bool offer_insists(recipe named) {
    return offer_is_made(named) && named.inner == ALGORITHM_AGGREGATE;
}

/* For a fabric to which the service applies. `bytes` are as a call_shape has them. */
bool offer_streams(const fabric *joined, allfold_collective collective, size_t bytes);

/* Whether the library takes up the offer, where no rule, measurement or stated rate decides. */
bool offer_pays(const selector *self, const call_shape *call);

/* What has decided. The first that has anything to say does. */
typedef enum ground {
    GROUND_NAME,
    GROUND_TUNING,
    GROUND_OPTIMISER,
    GROUND_BLOCKS,
    GROUND_RATES,
    GROUND_NONE
} ground;

typedef struct offer_ruling {
    bool accepts;
    ground ground;
    recipe own;                  /* what the optimiser has found faster, or zeros */
    double seconds, own_seconds; /* by the rates */
} offer_ruling;

/* For a call to which an offer is made. */
allfold_status offer_judge(const selector *self, const call_shape *call, offer_ruling *made);

/* The call as the library's own algorithms get it. */
static inline call_shape offer_decline(const call_shape *call, recipe own) {
    call_shape plain = *call;
    plain.named = own;
    return plain;
}

/* The choice for a call that is aggregated. */
choice offer_accept(const selector *self, const call_shape *call);

#endif
