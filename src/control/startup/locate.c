/* Finds which rank of how many this process is, from the settings or a launcher's variables. */
#include <stdio.h>

#include "base/util.h"
#include "control/job.h"
#include "control/launch/launchers.h"

/* How strongly it shows a job. Several tasks outweigh one, whichever launcher is the inner. */
static int weight(const sighting *seen) {
    if (seen->size > 1)
        return seen->rank >= 0 ? 5 : 4;
    if (seen->rank > 0)
        return 3;
    if (seen->size == 1)
        return 2;
    return seen->rank == 0 && seen->by->distinctive;
}

static allfold_status find_launcher(sighting *found) {
    *found = (sighting){NULL, -1, -1};
    for (size_t i = 0; i < LAUNCHER_COUNT; i++) {
        sighting seen;
        TRY(launcher_sight(&launchers[i], &seen));
        if (weight(&seen) > (found->by ? weight(found) : 0))
            *found = seen;
    }
    return ALLFOLD_OK;
}

static allfold_status fill_in(settings *values, setting_id id, int64_t number) {
    char typed[32];
    snprintf(typed, sizeof typed, "%d", (int)number);
    return values->of[id].number < 0 ? settings_set(values, id, typed, FROM_DEFAULT) : ALLFOLD_OK;
}

allfold_status job_locate(settings *values) {
    int64_t rank = values->of[SETTING_RANK].number, size = values->of[SETTING_SIZE].number;
    const char *rank_from = "ALLFOLD_RANK", *size_from = "ALLFOLD_SIZE";
    sighting seen = {NULL, -1, -1};
    if (size != 1 && (rank < 0 || size < 0))
        TRY(find_launcher(&seen));
    if (rank < 0 && seen.rank >= 0) {
        rank = seen.rank;
        rank_from = seen.by->rank;
    }
    if (size < 0 && seen.by && seen.by->find_size)
        seen.by->find_size(values, &seen.size);
    if (size < 0 && seen.size >= 0) {
        size = seen.size;
        size_from = seen.by->size ? seen.by->size : "the launcher's size";
    }
    if (size < 0 && rank >= 0)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "%s is %d, but the job's size is unknown; set ALLFOLD_SIZE", rank_from,
                         (int)rank);
    if (size > 1 && rank < 0)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "%s is %d, but this process's rank is unknown; set ALLFOLD_RANK",
                         size_from, (int)size);
    rank = MAX(rank, 0);
    size = MAX(size, 1);
    if (rank >= size)
        return error_set(ALLFOLD_ERR_ARGUMENT, "%s is %d, but must be below %s, which is %d",
                         rank_from, (int)rank, size_from, (int)size);
    TRY(fill_in(values, SETTING_RANK, rank));
    return fill_in(values, SETTING_SIZE, size);
}
