/* Logs which paths a communicator's CUDA calls take, and why not better ones. */
#include <stdlib.h>

#include "exec/gpu/site/survey.h"

static bool is_mapped_across(const survey *self, const atlas *drawn, int peer) {
    return atlas_path(drawn, self->comm->rank, peer) < PATH_HOST_STAGED &&
           !survey_in_one_process(self, self->comm->rank, peer);
}

/* Both ends of every fault. */
static void add_troubled(const survey *self, text *out) {
    const int *hosts = self->comm->choices->fabric->memory_groups;
    int size = self->comm->size;
    uint64_t *places = calloc((size_t)size, sizeof *places);
    bool *chosen = calloc((size_t)size, sizeof *chosen);
    for (int rank = 0; places && chosen && rank < size; rank++) {
        const uint64_t peers = faults_by_any(&self->known[rank]);
        chosen[rank] = peers != 0;
        places[hosts[rank]] |= peers;
    }
    for (int rank = 0; places && chosen && rank < size; rank++)
        if (self->places[rank] < ATLAS_MOST_NEAR)
            chosen[rank] |= places[hosts[rank]] >> self->places[rank] & 1;
    if (places && chosen)
        text_add_ranks(out, chosen, size);
    else
        text_add(out, "some ranks");
    free(chosen);
    free(places);
}

/* The parts of a split meet what their parent met, so only a process's first line is a warning. */
static void tell_faults(const survey *self, const atlas *drawn) {
    static atomic_bool has_warned;
    text out = {0};
    add_troubled(self, &out);
    text_add(&out, " fall back to %s",
             gpu_path_name(atlas_path(drawn, self->comm->rank, self->blamed)));
    if (is_mapped_across(self, drawn, self->blamed))
        text_add(&out, " by %s", transport_name_of(self->way));
    log_write(self->comm->log, atomic_exchange(&has_warned, true) ? LOG_INFO : LOG_WARN,
              "CUDA calls of %s, since %s", out.chars, self->causes.chars);
}

static void add_peers(const survey *self, const atlas *drawn, gpu_path path, text *out) {
    int size = self->comm->size;
    bool *chosen = calloc((size_t)size, sizeof *chosen), is_used = false, is_across = false;
    for (int peer = 1; chosen && peer < size; peer++) {
        chosen[peer] = atlas_path(drawn, 0, peer) == path;
        is_used |= chosen[peer];
        is_across |= chosen[peer] && is_mapped_across(self, drawn, peer);
    }
    if (is_used) {
        text_add(out, "; %s%s%s to ", gpu_path_name(path), is_across ? " by " : "",
                 is_across ? transport_name_of(self->way) : "");
        text_add_ranks(out, chosen, size);
    }
    free(chosen);
}

static void tell_outcome(const survey *self, const atlas *drawn) {
    text out = {0};
    int stations = 0;
    for (int rank = 0; rank < self->comm->size; rank++)
        stations += drawn->stations[rank] == rank;
    for (gpu_path path = 0; path <= PATH_PROXY; path++)
        add_peers(self, drawn, path, &out);
    log_write(self->comm->log, LOG_INFO,
              "CUDA calls: %d of %d ranks launch kernels, with up to %d blocks a rank%s", stations,
              self->comm->size, drawn->channels, out.chars);
}

void survey_tell(const survey *self, const atlas *drawn) {
    if (self->comm->rank == self->speaker)
        tell_faults(self, drawn);
    if (self->comm->rank == 0 && self->comm->log->level >= LOG_INFO)
        tell_outcome(self, drawn);
}
