/* Each transport of the table that joins hosts carries calls under its own name. */
#include <stdio.h>
#include <stdlib.h>

#include "base/transports.h"
#include "support/checked.h"
#include "support/harness.h"
#include "support/ranks.h"

static transport_id tried;

/* Where this build or this host lacks the transport, tcp stands in. */
static void work(allfold_comm *comm, int rank, int size) {
    for (size_t count = 1; count <= 1000000; count *= 100)
        checked_run(comm, count, "ring", false, false);
    const char *used = allfold_comm_transport(comm, (rank + 1) % size);
    bool is_there = strcmp(used, transport_names[tried]) == 0;
    CHECK_THAT(is_there || strcmp(used, "tcp") == 0, "%s is used", used);
    if (!is_there && rank == 0)
        printf("%s is not at hand\n", transport_names[tried]);
}

TEST(every_network_carries_an_allreduce) {
    ranks_per_host = 1;
    for (tried = 0; tried < TRANSPORT_COUNT; tried++) {
        char list[64];
        if (!(ALLOW_NETWORKS >> tried & 1))
            continue;
        snprintf(list, sizeof list, "%s%s", transport_names[tried],
                 ALLOW_FABRICS >> tried & 1 ? ",tcp" : "");
        setenv("ALLFOLD_TRANSPORTS", list, 1);
        ranks_run_comm(3, work);
    }
}
