/* Sets up one process of a team, and takes it through its rows. */
#include "crew.h"

#include <sched.h>

int crew_processes(const crew *self) {
    return self->team.are_streams ? 1 : self->team.ranks;
}

void crew_meet(int parties) {
    int meeting = shared->meetings;
    if (++shared->arrived == parties) {
        shared->arrived = 0;
        shared->last_sign = clock_now();
        shared->meetings++;
    }
    while (shared->meetings == meeting)
        sched_yield();
}

void crew_note_phase(const crew *self, const char *phase) {
    if (self->first == 0)
        shared->phase = phase;
}

static void create_comms(const crew *self, bool is_staged, allfold_comm **comms) {
    static const char *const staged[] = {"transports=shm,tcp,host_staged", NULL};
    static const int devices[MOST_RANKS];
    allfold_config config = ALLFOLD_CONFIG_INIT;
    config.settings = is_staged ? staged : NULL;
    crew_note_phase(self, "making a communicator");
    if (self->team.are_streams) {
        CHECK_OK(allfold_comm_create_local(&config, devices, self->team.ranks, comms));
        return;
    }
    if (self->first == 0)
        CHECK_OK(allfold_unique_id_create(&shared->id));
    crew_meet(self->team.ranks);
    config.rank = self->first;
    config.size = self->team.ranks;
    config.unique_id = &shared->id;
    CHECK_OK(allfold_comm_create(&config, &comms[self->first]));
}

void crew_connect(crew *self, const row *what) {
    bool is_staged = what->limit == PCIE_RATE;
    int slot = what->style >= MEMORY_HELD ? 2 + (what->style != MEMORY_HELD) : is_staged;
    allfold_comm **comms = self->comms[slot];
    if (!comms[self->first])
        create_comms(self, is_staged, comms);
    for (int rank = self->first; rank < self->end; rank++)
        self->members[rank].comm = comms[rank];
}

static void open_member(member *one, size_t bytes) {
    one->stream = stream_new();
    one->scratch = buffer_new(PLAIN, sizeof(uint32_t));
    for (int i = 0; i < 2; i++) {
        one->inputs[i] = buffer_new(PLAIN, bytes);
        one->outputs[i] = buffer_new(PLAIN, bytes);
    }
    CHECK_OK(allfold_register(one->inputs[0], bytes));
    CHECK_OK(allfold_register(one->outputs[0], bytes));
    /* Loads the kernel, which would block while another stream waits. */
    stream_add(one->stream, one->scratch, 1, 1);
    CHECK_CUDA(cuda.stream_synchronize(one->stream));
}

void crew_run(const row *rows, int first, int end, int index, size_t large) {
    crew self = {.team = rows[first].team, .first = index, .large = large};
    self.end = self.team.are_streams ? self.team.ranks : index + 1;
    self.window_bytes = 2 * MIN(large, 16 * MIB);
    device_open();
    CHECK_CUDA(cuda.context_current(&self.context));
    self.window = buffer_new(PINNED, self.window_bytes);
    for (int rank = self.first; rank < self.end; rank++)
        open_member(&self.members[rank], large);
    self.second_stream = stream_new();
    for (int i = first; i < end; i++) {
        finding found = {0};
        crew_meet(crew_processes(&self));
        measure_row(&self, &rows[i], &found);
        crew_meet(crew_processes(&self));
        if (index == 0) {
            shared->findings[i] = found;
            shared->next = i + 1;
        }
    }
    crew_note_phase(&self, "destroying the communicators");
    for (int slot = 0; slot < MOST_COMMS; slot++)
        for (int rank = self.first; rank < self.end; rank++)
            if (self.comms[slot][rank])
                allfold_comm_destroy(self.comms[slot][rank]);
}
