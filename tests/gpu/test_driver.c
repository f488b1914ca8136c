/* The behaviour of the driver that the library counts on. Passing on a GPU and on the emulator
 * alike shows that the emulator is faithful in these points. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/context.h"
#include "device.h"
#include "exec/gpu/kernels.h"

enum { A_WHILE_US = 30000, NOT_INITIALIZED = 3, ILLEGAL_ADDRESS = 700 };
enum { CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, CAPTURE_UNJOINED = 904 };

#define CHECK_RESULT(call, expected)                                                               \
    do {                                                                                           \
        cuda_result got_ = (call);                                                                 \
        CHECK_THAT(got_ == (expected), "%s gave %d", #call, got_);                                 \
    } while (0)

static uint32_t *word_new(void) {
    uint32_t *word = (uint32_t *)buffer_new(PLAIN, sizeof *word), zero = 0;
    device_copy(word, &zero, sizeof zero);
    return word;
}

static uint32_t word_read(const uint32_t *word) {
    uint32_t value = 0;
    device_copy(&value, word, sizeof value);
    return value;
}

static cuda_event event_new(void) {
    cuda_event event = NULL;
    CHECK_CUDA(cuda.event_create(&event, CUDA_EVENT_UNTIMED));
    return event;
}

static void check_held(cuda_stream stream) {
    usleep(A_WHILE_US);
    CHECK_RESULT(cuda.stream_query(stream), CUDA_NOT_READY);
}

static cuda_result abandon_capture(cuda_stream stream) {
    cuda_result (*end)(cuda_stream, cuda_graph *) = device_symbol("cuStreamEndCapture");
    cuda_graph graph = NULL;
    return end(stream, &graph);
}

TEST(the_legacy_stream_waits_only_for_blocking_streams) {
    device_open();
    uint32_t *word = word_new();
    cuda_stream apart = stream_new(), blocking = NULL;
    CHECK_CUDA(cuda.stream_create(&blocking, 0));
    stream_hold(apart);
    stream_add(NULL, word, 1, 1);
    stream_finish(NULL);
    stream_let_go();
    stream_hold(blocking);
    stream_add(NULL, word, 1, 1);
    check_held(NULL);
    stream_let_go();
    stream_finish(NULL);
    CHECK(word_read(word) == 2);
}

static _Atomic bool is_freed;

static void *free_buffer(void *buffer) {
    device_use(0);
    CHECK_CUDA(cuda.release((uintptr_t)buffer));
    is_freed = true;
    return NULL;
}

TEST(freeing_waits_for_every_stream) {
    device_open();
    pthread_t thread;
    cuda_address buffer = 0;
    cuda_stream stream = stream_new();
    CHECK_CUDA(cuda.allocate(&buffer, 4 << 20));
    stream_hold(stream);
    CHECK(pthread_create(&thread, NULL, free_buffer, (void *)buffer) == 0);
    usleep(A_WHILE_US);
    CHECK(!is_freed);
    stream_let_go();
    pthread_join(thread, NULL);
    CHECK(is_freed);
}

TEST(a_capture_ends_on_a_forbidden_call_or_an_open_fork) {
    device_open();
    uint32_t *word = word_new();
    cuda_stream stream = stream_new(), fork = stream_new();
    cuda_event event = event_new();
    cuda_address buffer = 0;
    int mode = CUDA_CAPTURE_RELAXED;
    replay_begin(stream);
    CHECK_CUDA(cuda.swap_capture_mode(&mode));
    CHECK_CUDA(cuda.allocate(&buffer, 64));
    CHECK_CUDA(cuda.swap_capture_mode(&mode));
    CHECK_RESULT(cuda.allocate(&buffer, 64), CAPTURE_UNSUPPORTED);
    CHECK_RESULT(abandon_capture(stream), CAPTURE_INVALIDATED);

    uint64_t id = 0;
    replay_begin(stream);
    CHECK_RESULT(cuda.stream_id(stream, &id), CAPTURE_UNSUPPORTED);
    CHECK_RESULT(abandon_capture(stream), CAPTURE_INVALIDATED);

    replay_begin(stream);
    CHECK_CUDA(cuda.event_record(event, stream, 0));
    CHECK_CUDA(cuda.stream_wait_event(fork, event, 0));
    stream_add(fork, word, 1, 1);
    CHECK_RESULT(abandon_capture(stream), CAPTURE_UNJOINED);
    CHECK(word_read(word) == 0);
}

/* The graph waits for an event, adds one, and records the event from a node added by hand. */
static replay capture_turn(cuda_stream stream, cuda_event order, uint32_t *word) {
    int status = 0;
    cuda_graph graph = NULL;
    const cuda_node *tips = NULL;
    cuda_node record = NULL;
    size_t count = 0;
    replay_begin(stream);
    CHECK_CUDA(cuda.stream_wait_event(stream, order, CUDA_EVENT_EXTERNAL));
    stream_add(stream, word, 1, 1);
    CHECK_CUDA(cuda.capture_info(stream, &status, NULL, &graph, &tips, &count));
    CHECK_CUDA(cuda.graph_add_record(&record, graph, tips, count, order));
    return replay_end(stream);
}

TEST(a_graph_reads_and_records_outside_events_when_it_is_launched) {
    device_open();
    uint32_t *word = word_new();
    cuda_stream before = stream_new(), stream = stream_new(), after = stream_new();
    cuda_event order = event_new();
    replay turn = capture_turn(stream, order, word);
    replay_launch(turn, stream);
    stream_finish(stream);

    stream_hold(before);
    CHECK_CUDA(cuda.event_record(order, before, 0));
    replay_launch(turn, stream);
    CHECK_CUDA(cuda.stream_wait_event(after, order, 0));
    check_held(stream);
    check_held(after);
    stream_let_go();
    stream_finish(after);
    CHECK(word_read(word) == 2);
    replay_delete(turn);
}

static void set_flag(void *flag) {
    *(_Atomic bool *)flag = true;
}

TEST(a_user_object_lasts_until_its_graph_is_gone_and_idle) {
    device_open();
    static _Atomic bool is_destroyed;
    uint32_t *word = word_new();
    cuda_stream stream = stream_new();
    cuda_object object = NULL;
    cuda_graph graph = NULL;
    int status = 0;
    replay_begin(stream);
    stream_add(stream, word, 1, 1);
    CHECK_CUDA(cuda.capture_info(stream, &status, NULL, &graph, NULL, NULL));
    CHECK_CUDA(cuda.object_create(&object, &is_destroyed, set_flag, 1, CUDA_OBJECT_NO_SYNC));
    CHECK_CUDA(cuda.graph_retain(graph, object, 1, CUDA_OBJECT_MOVE));
    replay made = replay_end(stream);
    stream_hold(stream);
    replay_launch(made, stream);
    replay_delete(made);
    check_held(stream);
    CHECK(!is_destroyed);
    stream_let_go();
    stream_finish(stream);
    for (int i = 0; i < 5000 && !is_destroyed; i++)
        usleep(1000);
    CHECK(is_destroyed && word_read(word) == 1);
}

TEST(a_reset_makes_another_context) {
    device_open();
    cuda_result (*reset)(int) = device_symbol("cuDevicePrimaryCtxReset_v2");
    cuda_context context = NULL;
    context_ref first;
    cuda_address buffer = 0;
    CHECK_CUDA(cuda.context_current(&context));
    CHECK_OK(context_keep(context, &first));
    CHECK_CUDA(reset(0));
    CHECK(!context_try_enter(&first));
    CHECK_CUDA(cuda.primary_retain(&context, 0));
    CHECK(!context_try_enter(&first));
    CHECK_CUDA(cuda.allocate(&buffer, 64));
}

TEST(a_fault_breaks_the_context_for_good) {
    device_open();
    cuda_stream stream = stream_new(), other = stream_new();
    cuda_address buffer = 0;
    stream_add(stream, (void *)4096, 1, 1);
    CHECK_RESULT(cuda.stream_synchronize(stream), ILLEGAL_ADDRESS);
    CHECK_RESULT(cuda.stream_query(other), ILLEGAL_ADDRESS);
    CHECK_RESULT(cuda.allocate(&buffer, 64), ILLEGAL_ADDRESS);
}

TEST(a_process_cannot_open_its_own_handle_nor_its_child_use_the_driver) {
    device_open();
    cuda_ipc_handle handle;
    cuda_address opened = 0;
    CHECK_CUDA(cuda.ipc_export(&handle, (uintptr_t)word_new()));
    CHECK(cuda.ipc_open(&opened, handle, CUDA_IPC_LAZY_PEER_ACCESS) != CUDA_OK);
    CHECK(cuda.ipc_export(&handle, (uintptr_t)buffer_new(POOLED, 64)) != CUDA_OK);
    int status = -1;
    pid_t child = fork();
    if (child == 0)
        _exit(cuda.allocate(&opened, 64) != NOT_INITIALIZED);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

TEST(a_build_without_kernels_says_so) {
    const kernel *kernels = NULL;
    setenv("EMULATOR_EMPTY_IMAGE", "0", 1);
    device_open();
    allfold_status status = kernels_find(1, 0, &kernels);
    if (status == ALLFOLD_OK)
        test_skip("this build has kernels");
    CHECK_STATUS(status, ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("build it again with nvcc");
}
