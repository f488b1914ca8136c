/* Ranks the algorithms at one size, and says why the winner wins. */
#include <math.h>
#include <string.h>

#include "cli/sim/sim.h"

/* Closer times are a tie. */
#define TIE 1.005

const char *const cause_names[SIM_CAUSES] = {"latency", "overhead", "bandwidth", "copying",
                                             "reduction"};
const char *const resource_names[SIM_RESOURCES] = {"core",      "NIC",    "uplink",
                                                   "slow link", "switch", "service"};

size_t study_bytes(const study *self, int size) {
    size_t blocks = self->calls.collective->traits & HAS_BLOCKS ? (size_t)self->fabric->size : 1;
    return self->counts[size] * allfold_dtype_size(self->calls.dtype) * blocks;
}

/* The cause for which `of` takes longest, beyond what `less` takes. */
static sim_cause find_largest(const prediction *of, const prediction *less) {
    sim_cause best = 0;
    for (sim_cause cause = 1; cause < SIM_CAUSES; cause++)
        if (of->causes[cause] - less->causes[cause] > of->causes[best] - less->causes[best])
            best = cause;
    return best;
}

static void explain(standing *self, int size) {
    const prediction *best = &self->order[0]->predicted[size];
    if (isinf(best->seconds)) {
        text_add(&self->why, "Every algorithm needs a link that is missing.");
        return;
    }
    int rival = 1;
    while (rival < self->count &&
           self->order[rival]->predicted[size].seconds <= best->seconds * TIE)
        rival++;
    text_add(&self->why, "%s wins", self->order[0]->name.chars);
    if (rival > 1)
        text_add(&self->why, ", level with %d more", rival - 1);
    if (rival < self->count) {
        const prediction *next = &self->order[rival]->predicted[size];
        sim_cause gain = find_largest(next, best);
        text_add(&self->why, ": %s ", self->order[rival]->name.chars);
        if (isinf(next->seconds))
            text_add(&self->why, "needs a link that is missing");
        else
            text_add(&self->why, "takes %.2f times as long, chiefly for %s (%.2f us against %.2f)",
                     next->seconds / best->seconds, cause_names[gain], next->causes[gain] * 1e6,
                     best->causes[gain] * 1e6);
    }
    text_add(&self->why, ". The winner's time goes most to %s.",
             cause_names[find_largest(best, &(prediction){0})]);
}

void study_rank(const study *self, int size, standing *made) {
    *made = (standing){.chosen = allfold_private_scenario_choose(&self->scenario, size)};
    for (const entrant *each = self->entrants; each < self->entrants + self->entrant_count;
         each++) {
        if (each->obstacle.status != ALLFOLD_OK)
            continue;
        int at = made->count++;
        for (;
             at > 0 && each->predicted[size].seconds < made->order[at - 1]->predicted[size].seconds;
             at--)
            made->order[at] = made->order[at - 1];
        made->order[at] = each;
    }
    if (made->count > 0)
        explain(made, size);
}

accuracy study_judge(const study *self) {
    accuracy found = {0};
    for (const entrant *each = self->entrants; each < self->entrants + self->entrant_count;
         each++) {
        for (int size = 0; each->obstacle.status == ALLFOLD_OK && size < self->calls.size_count;
             size++) {
            if (each->measured[size] == 0 || study_bytes(self, size) < STUDY_JUDGED_BYTES)
                continue;
            double error = fabs(each->predicted[size].seconds / each->measured[size] - 1);
            found.within += error <= STUDY_TOLERANCE;
            found.mean += (error - found.mean) / ++found.count;
            found.worst = MAX(found.worst, error);
        }
    }
    return found;
}
