/* The record of calls under threads and a bad file system. python/test_observing.py reads files. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/comm.h"
#include "control/status/record.h"
#include "control/status/trace.h"
#include "support/harness.h"
#include "support/ranks.h"

static char folder[] = "/tmp/allfold-record-XXXXXX";
static atomic_bool hangs, is_slow, is_over;
static atomic_int renames;

/* Stands in for the C library's, as a file system that is slow or hangs. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags) {
    while (hangs)
        clock_sleep(MILLISECOND);
    renames++;
    if (is_slow)
        clock_sleep(240 * MILLISECOND);
    return (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, flags);
}

static void enter_folder(void) {
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
}

/* Removes the file, too. */
static const char *take(const char *name) {
    static char content[1 << 20];
    FILE *in = fopen(name, "re");
    CHECK_THAT(in, "there is no %s", name);
    content[fread(content, 1, sizeof content - 1, in)] = 0;
    fclose(in);
    unlink(name);
    return content;
}

static void *keep_writing(void *comm) {
    for (int i = 0; i < 5; i++)
        CHECK_OK(allfold_comm_write_trace(comm, "%R.json"));
    is_over = true;
    return NULL;
}

static void call_while_written(allfold_comm *comm, int rank, int size) {
    (void)rank, (void)size;
    pthread_t writer;
    CHECK(pthread_create(&writer, NULL, keep_writing, comm) == 0);
    for (int32_t all_over = 0; !all_over;) {
        all_over = is_over;
        CHECK_OK(allfold_allreduce(comm, &all_over, &all_over, 1, ALLFOLD_I32, ALLFOLD_MIN, NULL));
    }
    pthread_join(writer, NULL);
}

TEST(another_thread_writes_the_trace_during_calls) {
    enter_folder();
    ranks_run_comm(2, call_while_written);
    CHECK_CONTAINS(take("0.json"), "\"failure\":null}}\n");
    CHECK_CONTAINS(take("1.json"), "\"rank\":1,");
    CHECK(rmdir(folder) == 0);
}

TEST(text_stays_text) {
    trace told = {.process.name = "a\"}]\\%s\xff", .failure = {ALLFOLD_ERR_ABORTED, "\n\"é"}};
    char content[2048] = "";
    FILE *out = fmemopen(content, sizeof content, "w");
    trace_print(&told, out);
    fclose(out);
    CHECK_CONTAINS(content, "\"host\":\"a\\\"}]\\\\%s\\ufffd\",");
    CHECK_CONTAINS(content, "\"name\":\"rank 0 (a\\\"}]\\\\%s\\ufffd, pid 0)\"}");
    CHECK_CONTAINS(content, "\"message\":\"\\u000a\\\"é\"}");
}

TEST(a_file_system_that_hangs_does_not_hold_up_the_failure) {
    enter_folder();
    setenv("ALLFOLD_TRACE_FILE", "trace.json", 1);
    setenv("ALLFOLD_LOG_FILE", "log", 1);
    allfold_comm *comm = NULL;
    CHECK_OK(allfold_comm_create(NULL, &comm));
    hangs = true;
    allfold_comm_abort(comm);
    CHECK_STATUS(allfold_barrier(comm, NULL), ALLFOLD_ERR_ABORTED);
    allfold_comm_destroy(comm);
    CHECK_CONTAINS(take("log"), "warning: ALLFOLD_TRACE_FILE: the file system of trace.json");
    CHECK(access("trace.json", F_OK) != 0);
    hangs = false;
    while (access("trace.json", F_OK) != 0)
        clock_sleep(MILLISECOND);
    CHECK_CONTAINS(take("trace.json"), "allfold_comm_abort was called");
    CHECK(rmdir(folder) == 0);
}

TEST(many_failures_share_the_wait_for_a_slow_file_system) {
    enum { COUNT = 12 };
    enter_folder();
    setenv("ALLFOLD_LOG_FILE", "log", 1);
    allfold_comm *comms[COUNT];
    char name[16];
    for (int i = 0; i < COUNT; i++) {
        snprintf(name, sizeof name, "%d", i);
        setenv("ALLFOLD_TRACE_FILE", name, 1);
        CHECK_OK(allfold_comm_create(NULL, &comms[i]));
    }
    is_slow = true;
    for (int i = 0; i < COUNT; i++) {
        allfold_comm_abort(comms[i]);
        allfold_comm_destroy(comms[i]);
    }
    CHECK_CONTAINS(take("log"), "is not written, since earlier traces took too long");
    CHECK(renames < COUNT);
    while (rmdir(folder) != 0) {
        clock_sleep(MILLISECOND);
        for (int i = 0; i < COUNT; i++) {
            snprintf(name, sizeof name, "%d", i);
            unlink(name);
        }
    }
}

TEST(a_limit_on_file_size_is_an_error) {
    enter_folder();
    allfold_comm *comm = NULL;
    CHECK_OK(allfold_comm_create(NULL, &comm));
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){16, usual.rlim_max}) == 0);
    allfold_status status = allfold_comm_write_trace(comm, "trace.json");
    CHECK(setrlimit(RLIMIT_FSIZE, &usual) == 0);
    CHECK_STATUS(status, ALLFOLD_ERR_SYSTEM);
    CHECK_ERROR_HAS("File too large");
    allfold_comm_destroy(comm);
    CHECK(rmdir(folder) == 0);
}

TEST(setting_gpus_up_does_not_end_the_first_cuda_call) {
    enter_folder();
    allfold_comm *comm = NULL;
    CHECK_OK(allfold_comm_create(NULL, &comm));
    signature call = {.sequence = watch_next_sequence(comm->history), .memory = ALLFOLD_CUDA};
    watch_record(comm->history, &call);
    record_note_end(record_get_notes(comm->watch), call.sequence);
    CHECK_OK(allfold_comm_write_trace(comm, "trace.json"));
    CHECK_CONTAINS(take("trace.json"), "\"state\":\"unfinished\"");
    allfold_comm_destroy(comm);
    CHECK(rmdir(folder) == 0);
}
