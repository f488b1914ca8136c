/* How two ranks agree on whether their messages on CUDA memory go through the host. That is the
 * mail's work, so a rank needs no GPU to ask. */
#include "comm/comm.h"
#include "message_helpers.h"

enum { SMALL_BYTES = 8 };

static message enquiry(const allfold_comm *comm, bool receives, int tag) {
    return (message){.label = message_label(SMALL_BYTES, ALLFOLD_U8, tag),
                     .timeout = comm->timeout,
                     .peer = 1 - comm->rank,
                     .receives = receives};
}

static allfold_status ask(allfold_comm *comm, message *asked, int count) {
    for (int i = 0; i < count; i++)
        engine_enquire(comm->engine, &asked[i]);
    for (int i = 0; i < count; i++)
        engine_await(comm->engine, &asked[i].ended);
    return allfold_comm_status(comm);
}

static void check_answer(allfold_comm *comm, bool receives, int tag, allfold_memory expected) {
    message asked = enquiry(comm, receives, tag);
    CHECK_OK(ask(comm, &asked, 1));
    CHECK(asked.label.memory == expected);
}

/* Messages on host memory with other tags are pending at both ends meanwhile. */
static void both_ask(allfold_comm *comm, int rank, int size) {
    letter late = letter_blank(SMALL_BYTES, 8, false);
    allfold_request *request = NULL;
    (void)size;
    CHECK_OK(letter_recv(comm, &late, 1 - rank, 8, &request));
    send_checked(comm, SMALL_BYTES, 1 - rank, 7);
    check_answer(comm, rank == 1, 3, ALLFOLD_CUDA);
    check_answer(comm, rank == 1, 8, ALLFOLD_CUDA);
    recv_checked(comm, SMALL_BYTES, 1 - rank, 7);
    send_checked(comm, SMALL_BYTES, 1 - rank, 8);
    CHECK_OK(allfold_request_wait(request));
    letter_finish(&late);
}

TEST(two_ranks_that_ask_choose_the_device) {
    run_on_each_transport(2, both_ask);
}

static struct {
    bool host_receives;
    size_t bytes;
} scene;

static void pass_letter(allfold_comm *comm, bool receives) {
    (receives ? recv_checked : send_checked)(comm, scene.bytes, 1 - comm->rank, 3);
}

/* The host rank asks later, and finds the first rank's question still waiting. */
static void one_asks(allfold_comm *comm, int rank, int size) {
    bool receives = scene.host_receives == (rank == 1);
    (void)size;
    if (rank == 0)
        check_answer(comm, receives, 3, ALLFOLD_HOST);
    pass_letter(comm, receives);
    check_answer(comm, receives, 4, ALLFOLD_HOST);
}

TEST(a_match_on_host_memory_chooses_the_host_for_both_and_for_good) {
    for (int i = 0; i < 4; i++) {
        scene.host_receives = i % 2;
        scene.bytes = i / 2 ? LARGE_BYTES : SMALL_BYTES;
        run_on_each_transport(2, one_asks);
    }
}

/* Rank 0 sees both a match on host memory and the question of rank 1, which sees only a question.
 */
static void send_on_host_and_ask(allfold_comm *comm, int rank, int size) {
    (void)size;
    if (rank == 1) {
        send_checked(comm, SMALL_BYTES, 0, 5);
        check_answer(comm, true, 3, ALLFOLD_HOST);
        return;
    }
    message asked[] = {enquiry(comm, true, 5), enquiry(comm, false, 3)};
    CHECK_OK(ask(comm, asked, 2));
    CHECK(asked[0].label.memory == ALLFOLD_HOST && asked[1].label.memory == ALLFOLD_HOST);
    recv_checked(comm, SMALL_BYTES, 1, 5);
}

TEST(the_two_ends_cannot_choose_differently) {
    run_on_each_transport(2, send_on_host_and_ask);
}

static void send_and_leave(int rank) {
    enum { LETTERS = 40 };
    int log = capture_log();
    allfold_comm *comm = join_with(NULL);
    message asked[LETTERS];
    for (int tag = 0; tag < LETTERS; tag++)
        asked[tag] = enquiry(comm, true, tag);
    if (rank == 0) {
        ranks_await(0, 1);
        CHECK_OK(ask(comm, asked, LETTERS));
    }
    for (int tag = 0; tag < LETTERS; tag++)
        (rank == 0 ? recv_checked : send_checked)(comm, SMALL_BYTES, 1 - rank, tag);
    allfold_comm_destroy(comm);
    ranks_board->words[0] = 1;
    CHECK(count_lines(log) == 0);
}

TEST(a_host_rank_may_send_and_leave_without_reading_the_question) {
    for (ranks_per_host = 0; ranks_per_host < 2; ranks_per_host++)
        ranks_run(2, send_and_leave);
}

static void ask_in_vain(int rank) {
    capture_log();
    allfold_comm *comm = join_with(NULL);
    message asked = enquiry(comm, false, 3);
    asked.timeout = 200 * MILLISECOND;
    if (rank == 0) {
        CHECK_STATUS(ask(comm, &asked, 1), ALLFOLD_ERR_TIMEOUT);
        CHECK_ERROR_HAS("send of 8 x u8 with tag 3 to rank 1 (");
    }
    meet_at(0, 2);
    allfold_comm_destroy(comm);
}

TEST(a_question_times_out_as_its_message_would) {
    ranks_run(2, ask_in_vain);
}
