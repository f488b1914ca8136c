/* The table of rows, with their targets. */
#include "rows.h"

#include <stdio.h>

enum { LARGE, UNREGISTERED, SMALL, GRAPHS, STAGED, MESSAGES, MEMORY };

typedef struct list {
    row *rows;
    int count;
    team team;
    size_t large;
} list;

static void add(list *self, const char *label, row made) {
    static const char *const names[] = {"allreduce", "allgather", "reduce_scatter",
                                        "alltoall",  "broadcast", "sendrecv"};
    char what[40] = "";
    bool is_whole = made.bytes % MIB == 0;
    if (made.style < MEMORY_HELD)
        snprintf(what, sizeof what, " %s %zu%s", names[made.operation],
                 made.bytes / (is_whole ? MIB : KIB), is_whole ? "M" : "K");
    made.team = self->team;
    made.dtype = made.dtype == ALLFOLD_BF16 ? ALLFOLD_BF16 : ALLFOLD_F32;
    snprintf(made.name, sizeof made.name, "%d %s%s%s%s%s%s", made.team.ranks,
             made.team.are_streams ? "streams" : "procs", what,
             made.dtype == ALLFOLD_BF16 ? " bf16" : "", *label ? " " : "", label,
             made.is_unregistered ? " unreg" : "");
    self->rows[self->count++] = made;
}

static void add_large(list *self, bool is_unregistered) {
    row made = {.family = is_unregistered ? UNREGISTERED : LARGE,
                .bytes = self->large,
                .is_unregistered = is_unregistered,
                .limit = COPY_RATE};
    for (made.operation = ALLREDUCE; made.operation <= BROADCAST; made.operation++) {
        double of_allreduce = self->team.ranks == 8 ? 0.75 : self->team.are_streams ? 0.9 : 0.85;
        made.target = is_unregistered ? 0 : made.operation == ALLREDUCE ? of_allreduce : 0.8;
        add(self, "", made);
        row narrow = made;
        narrow.dtype = ALLFOLD_BF16;
        if (made.operation == ALLREDUCE)
            add(self, "", narrow);
    }
}

static void add_small(list *self, const char *label, style how, double target) {
    int family = how == GRAPH_OF_MANY || how == GRAPH_OF_ONE ? GRAPHS : SMALL;
    add(self, label, (row){.family = family, .bytes = KIB, .style = how, .target = target});
}

static void add_latencies(list *self) {
    bool are_streams = self->team.are_streams, is_pair = self->team.ranks == 2;
    double target = are_streams && is_pair ? 12 : 0;
    add_small(self, "", BACK_TO_BACK, target);
    if (are_streams)
        add_small(self, "thread each", THREAD_EACH, target);
    if (is_pair || !are_streams)
        add_small(self, "kernel first", KERNEL_FIRST, 0);
    if (is_pair)
        add(self, "", (row){.family = SMALL, .bytes = KIB, .is_unregistered = true});
    add_small(self, are_streams ? "queue" : "queue leader", QUEUE_FIRST, 8);
    if (!are_streams)
        add_small(self, "queue follower", QUEUE_LAST, 8);
    add_small(self, "graph of many", GRAPH_OF_MANY, target);
    if (is_pair)
        add_small(self, "graph of one", GRAPH_OF_ONE, target);
}

static void add_messages(list *self) {
    row made = {.family = MESSAGES, .operation = SENDRECV, .bytes = KIB};
    add(self, "", made);
    made.bytes = self->large;
    made.limit = COPY_RATE;
    add(self, "", made);
    made.is_unregistered = true;
    add(self, "", made);
}

static void add_team(list *self) {
    row memory = {.family = MEMORY, .bytes = MIN(self->large, 4 * MIB), .target = 64};
    add_large(self, false);
    add_latencies(self);
    add_large(self, true);
    if (self->team.ranks <= 4)
        add(self, "host_staged",
            (row){.family = STAGED, .bytes = self->large, .limit = PCIE_RATE, .target = 0.7});
    if (self->team.ranks == 2)
        add_messages(self);
    memory.style = MEMORY_HELD;
    add(self, "memory", memory);
    memory.style = MEMORY_WITH_MESSAGES;
    add(self, "memory with messages", memory);
}

int rows_list(size_t large, row *rows) {
    list self = {.rows = rows, .large = large};
    for (int ranks = 2; ranks <= MOST_RANKS; ranks *= 2)
        for (int kind = 0; kind < 2; kind++) {
            self.team = (team){ranks, .are_streams = kind == 0};
            add_team(&self);
        }
    return self.count;
}

double row_traffic(const row *self) {
    int ranks = self->team.ranks;
    bool has_small_side = self->operation == ALLGATHER || self->operation == REDUCE_SCATTER ||
                          self->operation == BROADCAST;
    if (self->limit == PCIE_RATE)
        return (double)self->bytes * ranks;
    return (double)self->bytes * (has_small_side ? ranks + 1 : 2 * ranks);
}
