/* The handshake and the rendezvous: with ranks that lie, with strangers at every listener, and with
 * another service where the rendezvous should be. */
#include <poll.h>
#include <unistd.h>

#include "control/connect/handshake.h"
#include "control/protocol.h"
#include "control/startup/lobby.h"
#include "net/descriptor.h"
#include "net/socket.h"
#include "stage/troupe.h"

static allfold_status sum_once(allfold_comm *comm, int rank) {
    (void)rank;
    return troupe_sum(comm, 1);
}

static const play plays[] = {
    {.size = 2, .act = sum_once},
    {.size = 3, .act = sum_once, .per_host = 2},
    {.size = 3, .act = sum_once, .odd = "algo=ring", .outcome = ALLFOLD_ERR_MISMATCH},
    {.size = 3, .act = sum_once, .absent = 1, .outcome = ALLFOLD_ERR_TIMEOUT},
};

static const repertory lies = {plays, COUNT_OF(plays), .from_start = true, .seed_bytes = 2048};

static void sow_lies(void) {
    troupe_sow(&lies);
}

TARGET(startup, sow_lies, 350) {
    troupe_perform(&lies, given);
}

/* The last to come waits behind relays, through which it asks who is missing. */
static const play crowd = {
    .size = FRONT_SEATS + 2, .act = sum_once, .absent = 1, .outcome = ALLFOLD_ERR_TIMEOUT};

static const repertory relayed = {&crowd, 1, .from_start = true, .sows_sparsely = true,
                                  .seed_bytes = 2048};

static void sow_relayed(void) {
    troupe_sow(&relayed);
}

TARGET(relays, sow_relayed, 40) {
    troupe_perform(&relayed, given);
}

static const play watched[] = {{.size = 2, .act = sum_once},
                               {.size = 2, .act = sum_once, .by_id = true}};

static const repertory visits = {watched, COUNT_OF(watched), .from_start = true,
                                 .of_strangers = true, .seed_bytes = 1024};

static void sow_visits(void) {
    troupe_sow(&visits);
}

TARGET(strangers, sow_visits, 150) {
    troupe_perform(&visits, given);
}

/* ---- An impostor ---- */

typedef struct impostor {
    input answer;
    int listener;
} impostor;

static void *impersonate(void *argument) {
    const impostor *self = argument;
    char heard[2 * sizeof(hello)];
    poll(&(struct pollfd){.fd = self->listener, .events = POLLIN}, 1, -1);
    int fd = socket_accept(self->listener);
    descriptor_close(self->listener);
    REQUIRE(write(fd, self->answer.bytes, self->answer.length) == (ssize_t)self->answer.length);
    clock_sleep(20 * MILLISECOND);
    REQUIRE_THAT(read(fd, heard, sizeof heard) <= (ssize_t)(sizeof(frame_header) + sizeof(hello)),
                 "it was told more than a hello");
    descriptor_close(fd);
    return NULL;
}

static void *meet_impostor(void *argument) {
    impostor *self = argument;
    address at = address_loopback(TROUPE_PORT);
    REQUIRE((self->listener = socket_listen(&at)) >= 0);
    pthread_t other = fiber_start(impersonate, self);
    address_name name = address_format(&at);
    const char *lines[] = {"timeout=30ms", "transports=tcp", NULL};
    allfold_config config = {sizeof config, 1, 2, name.chars, "secret", .settings = lines};
    allfold_comm *comm = NULL;
    allfold_status status = allfold_comm_create(&config, &comm);
    REQUIRE_THAT(status == ALLFOLD_ERR_TIMEOUT || status == ALLFOLD_ERR_DENIED, "%s: %s",
                 allfold_status_name(status), allfold_last_error());
    fiber_join(other);
    return NULL;
}

static void sow_answers(void) {
    for (uint32_t type = FRAME_ACCEPT; type <= FRAME_FAILURE; type++) {
        uint32_t seed[16] = {FRAME_CHALLENGE, NONCE_BYTES, [6] = type, sizeof(auth_digest)};
        fuzz_seed(seed, sizeof seed);
    }
}

TARGET(impostor, sow_answers, 300) {
    meddler_reset(&(meddling){0});
    stage_run(meet_impostor, &(impostor){.answer = given});
}
