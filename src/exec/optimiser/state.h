/* What the optimiser's files share. Each stage starts a task in the executor, and names the stage
 * that follows its end. */
#ifndef ALLFOLD_EXEC_OPTIMISER_STATE_H
#define ALLFOLD_EXEC_OPTIMISER_STATE_H

#include "base/text.h"
#include "exec/optimiser/optimiser.h"
#include "select/lesson.h"
#include "select/playoff.h"
#include "select/soundings.h"
#include "select/trend.h"

typedef allfold_status (*stage)(optimiser *self);

/* The measurement of one link, which both its ends make alike. */
typedef struct probe {
    int place; /* in the round */
    int peer;
    size_t bytes;
    int repeats;
    uint64_t best;
    uint64_t own_time, peer_time;
} probe;

struct optimiser {
    executor *runner;
    const job *job;
    task call; /* the program's */
    stage next;
    int64_t started;    /* the task that runs */
    uint64_t took;      /* the one before */
    call_kind *counted; /* of the program's call, if that is large */
    bool is_asked;
    bool has_service; /* it is on offer for the program's call */
    trend trend;
    lesson lesson;
    uint64_t *words; /* to exchange: TREND_WORDS, and one for each host */

    /* Of a survey: */
    int64_t survey_started;
    char *buffers[2];
    text changes;
    soundings links;
    probe probe;
    playoff playoff;
    const call_kind *played;
    unsigned played_kinds; /* a bit for each */
};

/* The part of a task that ties it to the program's call. */
task optimiser_task(const task *call, allfold_collective collective, allfold_dtype dtype,
                    allfold_op op, size_t count);

allfold_status optimiser_run(optimiser *self, const task *work, stage next);
allfold_status optimiser_share(optimiser *self, size_t words, stage next);

/* Makes both buffers so long, and zero. 0 frees them. */
allfold_status optimiser_reserve(optimiser *self, size_t bytes);

/* Puts `lesson` into effect. */
allfold_status optimiser_apply(optimiser *self);

/* Starts another clause of `changes`. */
text *optimiser_tell(optimiser *self);

/* The stages of a survey, in their order. */
allfold_status optimiser_probe_links(optimiser *self);
allfold_status optimiser_time_algorithms(optimiser *self);
allfold_status optimiser_end_survey(optimiser *self);

#endif
