/* The parts of sharing device memory that need no GPU: registering, and passing descriptors. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cuda/driver.h"
#include "memory/ranges.h"
#include "net/descriptor.h"
#include "net/locker.h"
#include "net/socket.h"
#include "support/harness.h"
#include "support/ranks.h"

TEST(ranges_agree_with_a_count_for_each_address) {
    enum { SPACE = 200, MOST = 24 };
    range_set set = {0};
    struct {
        uint64_t start, end;
    } listed[MOST];
    int count = 0, depth[SPACE + 40] = {0};
    uint64_t seed = 1;
    for (int round = 0; round < 50000; round++) {
        uint64_t start = test_random(&seed) % SPACE, end = start + test_random(&seed) % 30;
        int change = count < (int)(test_random(&seed) % MOST) + 1 ? 1 : -1;
        if (change > 0) {
            CHECK(ranges_add(&set, start, end));
            listed[count].start = start;
            listed[count++].end = end;
        } else {
            int shortest = (int)(test_random(&seed) % (unsigned)count);
            start = listed[shortest].start;
            for (int i = 0; i < count; i++)
                if (listed[i].start == start && listed[i].end < listed[shortest].end)
                    shortest = i;
            CHECK(ranges_remove(&set, start, &end) && end == listed[shortest].end);
            listed[shortest] = listed[--count];
        }
        for (uint64_t at = start; at < end; at++)
            depth[at] += change;
        start = test_random(&seed) % SPACE;
        end = start + 1 + test_random(&seed) % 30;
        uint64_t covered = 0;
        for (uint64_t at = start; at < end; at++)
            covered += depth[at] > 0;
        CHECK(ranges_cover(&set, start, end) == (covered == end - start));
        CHECK(covered == 0 || ranges_touch(&set, start, end));
        bool has_empty = false;
        for (int i = 0; i < count; i++)
            has_empty |= listed[i].start == listed[i].end;
        CHECK(covered > 0 || has_empty || !ranges_touch(&set, start, end));
    }
    free(set.of);
}

TEST(registrations_are_counted_and_never_load_cuda) {
    static char memory[TEST_SANITIZED ? 1000 : 20000];
    for (size_t i = 0; i < sizeof memory; i++)
        CHECK_OK(allfold_register(memory + i / 2, i % 100));
    for (size_t i = 0; i < sizeof memory; i++)
        CHECK_OK(allfold_deregister(memory + i / 2));
    CHECK_STATUS(allfold_deregister(memory), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("not the start of a registered range");
    CHECK(!dlopen(CUDA_LIBRARY, RTLD_LAZY | RTLD_NOLOAD));
}

TEST(a_range_that_cannot_exist_is_refused) {
    char memory[8];
    CHECK_STATUS(allfold_register(NULL, 8), ALLFOLD_ERR_ARGUMENT);
    CHECK_STATUS(allfold_register(memory, SIZE_MAX), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("allfold_register");
    CHECK_OK(allfold_register(NULL, 0));
    CHECK_OK(allfold_deregister(NULL));
    CHECK_OK(allfold_register(memory, sizeof memory));
    CHECK_STATUS(allfold_deregister(memory + 1), ALLFOLD_ERR_ARGUMENT);
    CHECK_OK(allfold_deregister(memory));
}

TEST(registrations_have_a_stated_limit) {
    if (TEST_SANITIZED)
        test_skip("a million registrations are slow under a sanitizer");
    char *start = (char *)(uintptr_t)MIB;
    for (size_t i = 0; i < MIB; i++)
        CHECK_OK(allfold_register(start + i, 1));
    CHECK_STATUS(allfold_register(start, 1), ALLFOLD_ERR_NO_MEMORY);
    CHECK_ERROR_HAS("1048576 ranges");
    CHECK_OK(allfold_deregister(start));
    CHECK_OK(allfold_register(start, 1));
}

/* ---- Lockers ---- */

static locker_key key;

/* Of two files, each as long as its label says. */
static locker *fill_locker(void) {
    locker_item items[2];
    for (size_t i = 0; i < COUNT_OF(items); i++) {
        items[i] = (locker_item){descriptor_track(memfd_create("test", MFD_CLOEXEC)), 100 + i};
        CHECK(ftruncate(items[i].fd, (off_t)items[i].label) == 0);
    }
    locker *made = NULL;
    CHECK_OK(locker_create(items, COUNT_OF(items), &key, &made));
    return made;
}

static void fetch_file(int index) {
    locker_item copy;
    CHECK_OK(locker_fetch(&key, (size_t)index, 10 * SECOND, &copy));
    CHECK(copy.label == 100U + index && lseek(copy.fd, 0, SEEK_END) == 100 + index);
    descriptor_close(copy.fd);
}

/* Sanitizers do not expect a child of a process with threads to run its exit handlers. */
static void fetch_and_leave(int rank) {
    fetch_file(rank);
    _exit(0);
}

static int count_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

TEST(a_locker_serves_other_processes_and_leaves_nothing) {
    int before = count_descriptors();
    locker *first = fill_locker(), *second = fill_locker();
    locker_destroy(first);
    fetch_file(0);
    ranks_run(2, fetch_and_leave);
    locker_destroy(second);
    CHECK(count_descriptors() == before);
    CHECK_STATUS(locker_fetch(&key, 0, SECOND, &(locker_item){0}), ALLFOLD_ERR_SYSTEM);
}

TEST(a_locker_opens_only_to_its_key) {
    locker *gone = fill_locker();
    locker_key old = key;
    locker *kept = fill_locker();
    locker_key wrong = key;
    locker_item copy;
    wrong.secret.bytes[31] ^= 1;
    locker_destroy(gone);
    CHECK_STATUS(locker_fetch(&wrong, 0, 10 * SECOND, &copy), ALLFOLD_ERR_SYSTEM);
    CHECK_STATUS(locker_fetch(&old, 0, 10 * SECOND, &copy), ALLFOLD_ERR_SYSTEM);
    CHECK_STATUS(locker_fetch(&key, 2, 10 * SECOND, &copy), ALLFOLD_ERR_SYSTEM);
    fetch_file(1);
    locker_destroy(kept);
}

TEST(silent_callers_block_nobody) {
    locker *kept = fill_locker();
    for (int i = 0; i < 200; i++)
        while (socket_dial_local(key.socket) < 0) {
            CHECK(errno == EAGAIN);
            clock_sleep(MILLISECOND);
        }
    fetch_file(0);
    locker_destroy(kept);
}

TEST(a_silent_keeper_is_given_up) {
    CHECK_OK(auth_random(&key, sizeof key));
    CHECK(socket_listen_local(key.socket) >= 0);
    CHECK_STATUS(locker_fetch(&key, 0, 20 * MILLISECOND, &(locker_item){0}), ALLFOLD_ERR_SYSTEM);
    CHECK_ERROR_HAS("timed out");
}

enum { NOBODY = 65534 };

/* It asks by hand, since locker_fetch would not even tell its secret to another user. */
static void ask_as_another_user(int rank) {
    (void)rank;
    if (setuid(NOBODY) != 0)
        test_skip("this user cannot become another");
    CHECK_STATUS(locker_fetch(&key, 0, 10 * SECOND, &(locker_item){0}), ALLFOLD_ERR_SYSTEM);
    struct {
        auth_digest secret;
        uint64_t index;
    } asked = {key.secret, 0};
    int connection = socket_dial_local(key.socket);
    CHECK(connection >= 0 && fcntl(connection, F_SETFL, 0) == 0);
    send(connection, &asked, sizeof asked, MSG_NOSIGNAL);
    CHECK(recv(connection, &asked, sizeof asked, 0) <= 0);
    _exit(0);
}

TEST(a_locker_is_closed_to_other_users) {
    if (geteuid() == NOBODY)
        test_skip("this user cannot become another");
    locker *kept = fill_locker();
    fetch_file(0);
    ranks_run(1, ask_as_another_user);
    locker_destroy(kept);
}
