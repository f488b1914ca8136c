/* Jobs on hosts whose firewalls allow one range of ports. */
#include "startup_helpers.h"
#include "support/checked.h"
#include "support/cluster.h"

enum { HOSTS = 3, LOW_PORT = 21000, HIGH_PORT = 21007 };

/* What becomes of other connections, as nftables puts it. */
static void raise_walls(int hosts, const char *fate) {
    for (int host = 0; host < hosts; host++)
        cluster_shell(host,
                      "nft 'flush ruleset; table inet wall { chain in {"
                      "type filter hook input priority 0; iif lo accept;"
                      "ct state established,related accept; tcp dport %d-%d accept;"
                      "tcp flags syn counter %s; }; }'",
                      LOW_PORT, HIGH_PORT, fate);
}

static allfold_unique_id *id;

/* More ranks than wait at the rendezvous itself, and as many listeners as the range has ports. */
enum { RANKS = HOSTS * 6 };

static void work_behind_the_walls(int rank) {
    SET_ENV("ALLFOLD_ADDR", "host0:%d", LOW_PORT);
    if (rank == 1)
        CHECK_OK(allfold_unique_id_create(id));
    allfold_comm *comm = join_with(NULL), *part = NULL;
    checked_run(comm, MIB / sizeof(uint32_t), NULL, false, false);
    CHECK_OK(allfold_comm_split(comm, rank % 5, 0, &part));
    check_sum(part);
    allfold_comm_destroy(part);
    allfold_comm_destroy(comm);

    meet_at(0, RANKS);
    allfold_config config = ALLFOLD_CONFIG_INIT;
    config.unique_id = id;
    comm = join_with(&config);
    check_sum(comm);
    allfold_comm_destroy(comm);
}

TEST(a_job_never_knocks_outside_its_range) {
    cluster_start("--hosts %d --rails 2 --ip both", HOSTS);
    raise_walls(HOSTS, "drop");
    id = mmap(NULL, sizeof *id, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(id != MAP_FAILED);
    SET_ENV("ALLFOLD_PORT_RANGE", " %d - %d\r", LOW_PORT, HIGH_PORT);
    setenv("ALLFOLD_CONNECTIONS", "2", 1);
    setenv("ALLFOLD_TIMEOUT", "20s", 1);
    ranks_per_host = RANKS / HOSTS;
    ranks_run(RANKS, work_behind_the_walls);
    for (int host = 0; host < HOSTS; host++) {
        cluster_shell(host, "nft list ruleset | grep -q 'counter packets 0 '");
        CHECK(cluster_sent(host, 1) > 0);
    }
}

static void forget_the_range(int rank) {
    (void)rank;
    capture_log();
    SET_ENV("ALLFOLD_ADDR", "host0:%d", LOW_PORT);
    setenv("ALLFOLD_HEARTBEAT_TIMEOUT", "300ms", 1);
    allfold_comm *comm = NULL;
    CHECK(allfold_comm_create(NULL, &comm) != ALLFOLD_OK);
    CHECK_ERROR_HAS("tried 10.9.0.");
    CHECK_ERROR_HAS("set ALLFOLD_PORT_RANGE");
}

TEST(without_the_range_the_error_says_to_set_it) {
    static const char *const fates[] = {"drop", "reject", "reject with tcp reset"};
    cluster_start("--hosts 2");
    for (size_t i = 0; i < COUNT_OF(fates); i++) {
        raise_walls(2, fates[i]);
        ranks_run(2, forget_the_range);
    }
}

static void make_an_id_first(int rank) {
    (void)rank;
    allfold_unique_id made;
    SET_ENV("ALLFOLD_ADDR", "host0:%d", LOW_PORT);
    CHECK_OK(allfold_unique_id_create(&made));
    struct sockaddr_in named = loopback_at(LOW_PORT);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK_THAT(bind(fd, (struct sockaddr *)&named, sizeof named) == 0, "the id has taken its port");
}

TEST(a_unique_id_leaves_rank_0_the_port_that_it_was_given) {
    cluster_start("--hosts 1");
    SET_ENV("ALLFOLD_PORT_RANGE", "%d-%d", LOW_PORT, LOW_PORT + 1);
    for (int trial = 0; trial < 12; trial++)
        ranks_run(1, make_an_id_first);
}
