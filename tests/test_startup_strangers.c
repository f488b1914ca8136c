/* Start-up among strangers, with a wrong secret, and short of ports. */
#include <poll.h>

#include "control/connect/handshake.h"
#include "control/protocol.h"
#include "startup_helpers.h"

enum { MOST_DESCRIPTORS = 1024 };

static int connect_to(int port) {
    struct sockaddr_in name = loopback_at(port);
    for (;; clock_sleep(MILLISECOND)) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(fd >= 0);
        if (connect(fd, (struct sockaddr *)&name, sizeof name) == 0 && port_of(fd) != port)
            return fd;
        close(fd);
    }
}

static int listen_at(int port) {
    struct sockaddr_in name = loopback_at(port);
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    CHECK(fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    CHECK(bind(fd, (struct sockaddr *)&name, sizeof name) == 0 && listen(fd, 16) == 0);
    return fd;
}

static int own_listener_port(void) {
    int port = 0;
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
        if (!is_listening(fd) || !port_of(fd))
            continue;
        CHECK_THAT(port == 0, "a rank has two listeners");
        port = port_of(fd);
    }
    return port;
}

/* Connections that close, stay silent, send junk, or send a frame with junk in it. */
static void scan(int port) {
    uint64_t seed = 7;
    for (int i = 0; i < 300; i++) {
        uint64_t junk[80];
        for (size_t word = 0; word < COUNT_OF(junk); word++)
            junk[word] = test_random(&seed);
        frame_header header = {FRAME_HELLO, (uint32_t)(test_random(&seed) % sizeof junk)};
        int fd = connect_to(port), kind = i % 6;
        if (kind == 1)
            send(fd, &header, sizeof header, MSG_NOSIGNAL);
        if (kind == 1 || kind == 2)
            send(fd, junk, sizeof junk, MSG_NOSIGNAL);
        if (kind <= 2)
            close(fd);
    }
}

static void start_under_a_scan(int rank) {
    if (rank == 2) {
        scan(meeting_port());
        ranks_board->words[0] = clock_now();
    }
    allfold_comm *comm = join_with(NULL);
    CHECK_WITHIN(ranks_board->words[0], SECOND);
    if (rank == 1)
        ranks_board->words[1] = own_listener_port();
    ranks_await(1, 1);
    if (rank == 2)
        scan((int)ranks_board->words[1]);
    check_sum(comm);
    allfold_comm_destroy(comm);
}

TEST(a_port_scanner_delays_nobody) {
    ranks_per_host = 1;
    ranks_run(3, start_under_a_scan);
}

static int await_challenge(in_addr_t from, int port) {
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr = {htonl(from)}};
    struct sockaddr_in name = loopback_at(port);
    char challenge[sizeof(frame_header) + NONCE_BYTES];
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(fd >= 0 && bind(fd, (struct sockaddr *)&own, sizeof own) == 0);
    CHECK(connect(fd, (struct sockaddr *)&name, sizeof name) == 0);
    CHECK(recv(fd, challenge, sizeof challenge, MSG_WAITALL) == sizeof challenge);
    return fd;
}

static bool is_dropped(int fd, int patience_ms) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, patience_ms) == 1;
}

/* The first connection stands for a rank whose hello is slow to come. */
static void flood_own_listener(allfold_comm *comm, int rank, int size) {
    (void)size;
    if (rank == 1) {
        int port = own_listener_port(), slow = await_challenge(INADDR_LOOPBACK, port), flood[300];
        for (size_t i = 0; i < COUNT_OF(flood); i++)
            flood[i] = await_challenge(INADDR_LOOPBACK + 1, port);
        CHECK(!is_dropped(slow, 0) && !is_dropped(flood[COUNT_OF(flood) - 1], 0));
        for (size_t i = 0; i < COUNT_OF(flood) - 128; i++)
            CHECK(is_dropped(flood[i], 1000));
    }
    check_sum(comm);
}

TEST(a_flood_pushes_out_only_the_handshakes_of_its_own_host) {
    ranks_per_host = 1;
    ranks_run_comm(2, flood_own_listener);
}

static void fill_own_listener(allfold_comm *comm, int rank, int size) {
    (void)size;
    if (rank == 1) {
        int port = own_listener_port(), silent[128], neighbours[8];
        for (size_t i = 0; i < COUNT_OF(silent); i++)
            silent[i] = await_challenge(INADDR_LOOPBACK + 1 + i, port);
        for (size_t i = 0; i < COUNT_OF(neighbours); i++)
            neighbours[i] = await_challenge(INADDR_LOOPBACK, port);
        for (size_t i = 0; i < COUNT_OF(neighbours); i++)
            CHECK(is_dropped(silent[i], 1000) && !is_dropped(neighbours[i], 0));
    }
    check_sum(comm);
}

TEST(strangers_with_an_address_each_give_way_to_the_ranks_of_one_host) {
    ranks_per_host = 1;
    ranks_run_comm(2, fill_own_listener);
}

static void try_wrong_secrets(int rank) {
    if (rank == 1) {
        allfold_config config = ALLFOLD_CONFIG_INIT;
        config.token = "a guess";
        check_refusal(&config, ALLFOLD_ERR_DENIED, "ALLFOLD_TOKEN");
        text secret = {0};
        text_add(&secret, "%s", getenv("ALLFOLD_TOKEN"));
        unsetenv("ALLFOLD_TOKEN");
        check_refusal(NULL, ALLFOLD_ERR_DENIED, "set ALLFOLD_TOKEN");
        setenv("ALLFOLD_TOKEN", secret.chars, 1);
    }
    join_and_sum(rank);
}

TEST(a_wrong_secret_is_denied_and_harms_nobody) {
    ranks_run(3, try_wrong_secrets);
}

#define SECRET "correct horse battery staple"

static void relay_and_look(int near, int far) {
    static char seen[2][1 << 16];
    size_t lengths[2] = {0};
    struct pollfd ends[2] = {{near, POLLIN, 0}, {far, POLLIN, 0}};
    for (ssize_t count = 1; count > 0 && poll(ends, 2, -1) > 0;) {
        int from = ends[0].revents ? 0 : 1;
        char *fresh = seen[from] + lengths[from];
        count = read(ends[from].fd, fresh, sizeof seen[from] - lengths[from]);
        if (count > 0) {
            send(ends[!from].fd, fresh, count, MSG_NOSIGNAL);
            lengths[from] += count;
        }
    }
    for (int from = 0; from < 2; from++)
        CHECK(lengths[from] > 0 && !memmem(seen[from], lengths[from], SECRET, 8));
}

/* Process 2 is no rank: it stands between rank 1 and the rendezvous. */
static void join_through_a_relay(int rank) {
    setenv("ALLFOLD_TOKEN", SECRET, 1);
    setenv("ALLFOLD_SIZE", "2", 1);
    if (rank == 2) {
        int listener = listen_at(0);
        ranks_board->words[0] = port_of(listener);
        int near = accept(listener, NULL, NULL);
        relay_and_look(near, connect_to(meeting_port()));
        return;
    }
    ranks_await(0, 1);
    if (rank == 1)
        SET_ENV("ALLFOLD_ADDR", "127.0.0.1:%d", (int)ranks_board->words[0]);
    join_and_sum(rank);
}

TEST(the_secret_never_crosses_the_wire) {
    ranks_run(3, join_through_a_relay);
}

/* It speaks the handshake and accepts everybody, but holds no secret. */
static void pose_as_the_rendezvous(int listener) {
    const struct {
        frame_header challenge;
        uint8_t nonce[16];
        frame_header accept;
        uint8_t proof[32];
    } pose = {{FRAME_CHALLENGE, 16}, {0}, {FRAME_ACCEPT, 32}, {0}};
    struct pollfd door = {listener, POLLIN, 0};
    while (ranks_board->words[1] == 0) {
        char heard[1024];
        int fd = poll(&door, 1, 10) > 0 ? accept(listener, NULL, NULL) : -1;
        if (fd < 0)
            continue;
        send(fd, &pose, sizeof pose, MSG_NOSIGNAL);
        while (read(fd, heard, sizeof heard) > 0)
            continue;
        close(fd);
    }
}

static void meet_an_impostor(int rank) {
    int listener = rank == 0 ? listen_at(meeting_port()) : -1;
    meet_at(0, 2);
    if (rank == 0) {
        pose_as_the_rendezvous(listener);
        return;
    }
    int log = capture_log();
    setenv("ALLFOLD_RANK", "0", 1);
    check_refusal(NULL, ALLFOLD_ERR_SYSTEM, "give each job a port of its own");
    setenv("ALLFOLD_RANK", "1", 1);
    setenv("ALLFOLD_TIMEOUT", "400ms", 1);
    check_refusal(NULL, ALLFOLD_ERR_TIMEOUT, "rank 0 never came");
    check_warning(log, "another service answers");
    ranks_board->words[1] = 1;
}

TEST(a_server_must_prove_the_secret_too) {
    ranks_run(2, meet_an_impostor);
}

/* Below the ports that the kernel hands out by itself. */
enum { LOW_PORT = 21400, HIGH_PORT = 21431 };

static void listen_within_a_range(int rank) {
    (void)rank;
    SET_ENV("ALLFOLD_PORT_RANGE", "%d-%d", LOW_PORT, HIGH_PORT);
    allfold_comm *comm = join_with(NULL);
    check_sum(comm);
    int port = own_listener_port();
    CHECK(port >= LOW_PORT && port <= HIGH_PORT);
    allfold_comm_destroy(comm);

    setenv("ALLFOLD_IFNAME", "lo", 1);
    allfold_unique_id id;
    CHECK_OK(allfold_unique_id_create(&id));
    port = own_listener_port();
    CHECK(port >= LOW_PORT && port <= HIGH_PORT);
}

TEST(a_port_range_holds_every_listener) {
    ranks_per_host = 2;
    ranks_run(6, listen_within_a_range);
}

static void share_one_port(int rank) {
    (void)rank;
    SET_ENV("ALLFOLD_PORT_RANGE", "%d-%d", HIGH_PORT + 1, HIGH_PORT + 1);
    check_refusal(NULL, ALLFOLD_ERR_SYSTEM, "no port of ALLFOLD_PORT_RANGE");
}

TEST(a_full_port_range_is_an_error_on_every_rank) {
    ranks_run(2, share_one_port);
}
