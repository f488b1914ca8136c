/* What goes wrong with messages on CUDA memory, and the paths that they fall back on. */
#include "parcels.h"
#include "startup_helpers.h"

#define PATIENCE ((TEST_SANITIZED ? 10 : 2) * SECOND)

static const gpu_placement kinds[] = {ON_CREW, ON_THREADS, ON_HOSTS};

/* The stream must come to its end by itself, with no call that could help it. */
static void check_released(allfold_comm *comm, cuda_stream stream, allfold_status expected) {
    int64_t start = clock_now();
    stream_finish(stream);
    CHECK_THAT(clock_now() - start < PATIENCE, "it took %.1f s",
               clock_seconds(clock_now() - start));
    CHECK_STATUS(allfold_comm_status(comm), expected);
}

static void differ(allfold_comm *comm, int rank, int size) {
    static const struct {
        size_t count;
        allfold_dtype dtype;
        int tag;
        const char *told;
    } receives[] = {{8, ALLFOLD_F32, 7, "recv of 8 x f32 with tag 7 from rank 0 ("},
                    {500000, ALLFOLD_F32, 7, "recv of 500000 x f32 with tag 7 from rank 0 ("},
                    {1000, ALLFOLD_I32, 7, "recv of 1000 x i32 with tag 7 from rank 0 ("},
                    {1000, ALLFOLD_F32, 6, "recv of 1000 x f32 with tag 6 from rank 0 ("}};
    int variant = placed()->variant;
    allfold_call call = call_on(stream_new());
    parcel data = parcel_new(4 * (rank == 0 ? 1000 : receives[variant].count), 0, rank == 0);
    if (rank == 0)
        CHECK_OK(allfold_send(comm, data.data, 1000, ALLFOLD_F32, size - 1, 7, &call));
    else
        CHECK_OK(allfold_recv(comm, data.data, receives[variant].count, receives[variant].dtype, 0,
                              receives[variant].tag, &call));
    while (rank == 0 && allfold_comm_status(comm) == ALLFOLD_OK)
        clock_sleep(MILLISECOND);
    check_released(comm, call.stream, ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS(receives[variant].told);
    CHECK_ERROR_HAS("which sent 1000 x f32 with tag 7");
    parcel_check(data, rank == 0);
}

static void differ_later(allfold_comm *comm, int rank, int size) {
    parcel_greet(comm, !rank);
    differ(comm, rank, size);
}

static void differ_with_itself(allfold_comm *comm, int rank, int size) {
    parcel out = parcel_new(8, 0, 1), in = parcel_new(9, 0, 0);
    CHECK_STATUS(parcel_send(comm, out, rank, 0, NULL), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("own recv in the same group");
    CHECK_STATUS(allfold_recv(comm, in.data, 100 * MIB, ALLFOLD_U8, size - 1, 0, NULL),
                 ALLFOLD_ERR_ARGUMENT);
    CHECK_OK(allfold_comm_status(comm));
    CHECK_OK(allfold_group_start());
    CHECK_OK(parcel_send(comm, out, rank, 0, NULL));
    CHECK_OK(parcel_recv(comm, in, rank, 0, NULL));
    CHECK_STATUS(allfold_group_end(NULL), ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("which sent 8 x u8");
    parcel_check(in, 0);
}

TEST(a_receive_that_differs_from_its_send_names_both) {
    capture_log();
    for (int variant = 0; variant < 4; variant++)
        placements_add((placed_job){kinds[variant % 3], 2, .body = differ, .variant = variant});
    placements_add((placed_job){ON_THREADS, 2, .body = differ_later, .variant = 3});
    placements_add((placed_job){ON_CREW, 1, .body = differ_with_itself});
    placements_run();
}

enum { ABORTS, LEAVES, DIES };

/* Rank 0 has a send and a receive on its stream that rank 1 never answers. */
static void desert(allfold_comm *comm, int rank, int size) {
    int how = placed()->variant;
    allfold_call call = call_on(stream_new());
    parcel data = parcel_new(parcel_overflowing(size), 0, 1), spare = parcel_new(8, 0, 0);
    parcel_greet(comm, !rank);
    if (rank == 0) {
        CHECK_OK(how == DIES ? parcel_send(comm, data, 1, 3, &call)
                             : parcel_recv(comm, data, 1, 3, &call));
        CHECK_OK(parcel_recv(comm, spare, 1, 4, &call));
    }
    placed_meet();
    if (rank == 1 && how == ABORTS)
        allfold_comm_abort(comm);
    if (rank == 1 && how == DIES)
        placed_kill(1);
    if (rank == 1)
        return;
    /* The mail waits longer for what a far peer may have sent before it left. */
    if (how == LEAVES && placed()->where == ON_HOSTS)
        clock_sleep(SECOND);
    check_released(comm, call.stream, how == ABORTS ? ALLFOLD_ERR_ABORTED : ALLFOLD_ERR_PEER_LOST);
    CHECK_ERROR_HAS("rank 1");
    CHECK(allfold_comm_sync(comm) != ALLFOLD_OK);
    parcel_check(spare, 0);
}

TEST(a_peer_that_aborts_leaves_or_dies_releases_the_stream) {
    capture_log();
    for (int i = 0; i < 3; i++) {
        placements_add((placed_job){kinds[i], 2, .body = desert, .variant = ABORTS});
        if (kinds[i] != ON_HOSTS || !device_is_emulated())
            placements_add((placed_job){kinds[i], 2, .body = desert, .variant = LEAVES});
    }
    placements_add((placed_job){ON_CREW, 2, .body = desert, .variant = DIES, .victims = 1 << 1});
    placements_run();
}

static int log_file;

/* The clock must not run while the stream is held. */
static void time_out_in_a_graph(allfold_comm *comm, int rank, int size) {
    allfold_call call = call_on(stream_new());
    parcel data = parcel_new(8, 0, 0);
    parcel_greet(comm, size - 1 - rank);
    if (rank == 0) {
        call.timeout_ms = 200;
        replay_begin(call.stream);
        CHECK_OK(parcel_recv(comm, data, 1, 5, &call));
        replay graph = replay_end(call.stream);
        stream_hold(call.stream);
        replay_launch(graph, call.stream);
        clock_sleep(placed()->variant * 350 * MILLISECOND);
        CHECK_OK(allfold_comm_status(comm));
        stream_let_go();
        check_released(comm, call.stream, ALLFOLD_ERR_TIMEOUT);
        CHECK_ERROR_HAS("recv of 8 x u8 with tag 5 from rank 1 (");
        check_warning(log_file, "has made no progress");
        replay_launch(graph, call.stream);
        check_released(comm, call.stream, ALLFOLD_ERR_TIMEOUT);
        replay_delete(graph);
    }
    placed_meet();
}

static void time_out_at_first(allfold_comm *comm, int rank, int size) {
    allfold_call call = ALLFOLD_CALL_INIT;
    call.timeout_ms = 100;
    if (rank == 0) {
        CHECK_STATUS(parcel_send(comm, parcel_new(8, 0, 1), size - 1, 5, &call),
                     ALLFOLD_ERR_TIMEOUT);
        CHECK_ERROR_HAS("send of 8 x u8 with tag 5 to rank 1 (");
    }
    placed_meet();
}

TEST(a_message_without_its_other_half_warns_and_times_out) {
    log_file = capture_log();
    placements_add((placed_job){ON_CREW, 2, .body = time_out_in_a_graph, .variant = 1});
    placements_add((placed_job){ON_HOSTS, 2, .body = time_out_in_a_graph});
    placements_add((placed_job){ON_CREW, 2, .body = time_out_at_first});
    placements_run();
}

/* The sender exits without destroying anything, or returns and so destroys its communicator. */
static void send_and_go(allfold_comm *comm, int rank, int size) {
    parcel data = parcel_new(10000, 0, 0);
    parcel_greet(comm, size - 1 - rank);
    for (int i = 1; rank == 1 && i <= 3; i++) {
        parcel_write(data, i);
        CHECK_OK(parcel_send(comm, data, 0, i, NULL));
    }
    placed_meet();
    if (rank == 1 && placed()->victims)
        exit(0);
    if (rank == 1)
        return;
    clock_sleep(placed()->victims ? device_scaled(1000, 200) * MILLISECOND : 100 * MILLISECOND);
    for (int i = 1; i <= 3; i++) {
        CHECK_OK(parcel_recv(comm, data, 1, i, NULL));
        parcel_check(data, i);
    }
}

TEST(sends_that_have_ended_outlive_their_sender) {
    placements_add((placed_job){ON_CREW_STAGED, 2, .body = send_and_go});
    placements_add((placed_job){ON_THREADS, 2, .body = send_and_go});
    placements_add((placed_job){ON_HOSTS, 2, .body = send_and_go});
    placements_add((placed_job){ON_CREW, 2, .body = send_and_go, .victims = 1 << 1});
    placements_add((placed_job){ON_CREW_IPC, 2, .body = send_and_go, .victims = 1 << 1});
    placements_run();
}

static void swap_once(allfold_comm *comm, int rank, int size) {
    parcel out = parcel_new(200000, 0, 1 + rank), in = parcel_new(out.bytes, 0, 0);
    parcel_swap(comm, out, size - 1 - rank, in, size - 1 - rank, NULL);
    parcel_check(in, 1 + !rank);
}

static void check_logged(int log, const char *part) {
    static char lines[1 << 16];
    CHECK(pread(log, lines, sizeof lines - 1, 0) >= 0);
    CHECK_CONTAINS(lines, part);
}

TEST(the_transports_choose_the_path_of_a_pair) {
    int log = capture_log();
    setenv("ALLFOLD_LOG_LEVEL", "info", 1);
    static const gpu_placement all[] = {ON_CREW, ON_CREW_IPC, ON_THREADS, ON_CREW_STAGED};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        placements_add((placed_job){all[i], 2, .body = swap_once});
    placements_add((placed_job){ON_STATIONS, 2, .body = swap_once, .setting = "transports=shm"});
    placements_run();
    check_logged(log, "with rank 1 take same_gpu by cuda_vmm\n");
    check_logged(log, "with rank 1 take same_gpu by cuda_ipc\n");
    check_logged(log, "with rank 1 take same_gpu by device memory\n");
    check_logged(log, "with rank 1 take host_staged\n");
    check_logged(log, "with rank 1 take proxy\n");
}

static void fall_back(const char *variable, const char *value, gpu_placement where,
                      const char *warning) {
    if (!device_is_emulated())
        test_skip("only the emulator's paths can be broken");
    int log = capture_log();
    setenv(variable, value, 1);
    placements_add((placed_job){where, 2, .body = swap_once});
    placements_run();
    check_warning(log, warning);
    CHECK(count_lines(log) == 1);
}

TEST(a_peer_path_that_corrupts_data_is_left_with_one_warning) {
    fall_back("EMULATOR_PEERS", "corrupt", ON_GPUS, "take host_staged, since cuda_vmm failed");
}

TEST(without_cuda_vmm_a_pair_takes_cuda_ipc) {
    fall_back("EMULATOR_VMM_EXPORT", "0", ON_STATIONS, "by cuda_ipc, since cuda_vmm failed");
}

static void find_no_room(allfold_comm *comm, int rank, int size) {
    parcel data = parcel_new(8, 0, 1);
    CHECK_STATUS((rank == 0 ? parcel_send : parcel_recv)(comm, data, size - 1 - rank, 0, NULL),
                 ALLFOLD_ERR_NO_MEMORY);
    CHECK_ERROR_HAS("device memory");
}

TEST(a_device_with_no_room_for_rings_is_out_of_memory) {
    if (!device_is_emulated())
        test_skip("only the emulator's memory can be made small");
    capture_log();
    setenv("EMULATOR_MEMORY_MIB", "8", 1);
    placements_add((placed_job){ON_CREW, 2, .body = find_no_room});
    placements_run();
}
