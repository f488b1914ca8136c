/* Runs the registered tests, each in a child process with a deadline. */
#include "support/harness.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"

enum { MOST_TESTS = 256, DEADLINE_SECONDS = 240 };

static struct {
    const char *name;
    void (*body)(void);
} tests[MOST_TESTS];
static int test_count;
_Thread_local char test_note[128];

void test_register(const char *name, void (*body)(void)) {
    CHECK(test_count < MOST_TESTS);
    tests[test_count].name = name;
    tests[test_count++].body = body;
}

void test_fail(const char *file, int line, const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    const char *rank = getenv("ALLFOLD_RANK");
    printf("%s:%d: %s%s%s%s%s\n", file, line, rank ? "[" : "", rank ? rank : "", rank ? "] " : "",
           test_note, message);
    _exit(1);
}

void test_skip(const char *reason) {
    printf("skipped: %s\n", reason);
    _exit(TEST_SKIPPED);
}

uint64_t test_random(uint64_t *state) {
    return hash_mix((*state)++ * 0x2545f4914f6cdd1dU);
}

static void clear_settings(void) {
    for (char **entry = environ; *entry;) {
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        bool removed = strncasecmp(name, "ALLFOLD_", 8) == 0 && unsetenv(name) == 0;
        entry = removed ? environ : entry + 1;
    }
}

static int run_test(int index) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(DEADLINE_SECONDS);
        tests[index].body();
        exit(0);
    }
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status))
        printf("%s\n",
               WTERMSIG(status) == SIGALRM ? "missed its deadline" : strsignal(WTERMSIG(status)));
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

static bool is_chosen(const char *name, int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (strstr(name, argv[i]))
            return true;
    return argc == 1;
}

int main(int argc, char **argv) {
    int passed = 0, failed = 0, skipped = 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
    clear_settings();
    for (int i = 0; i < test_count; i++) {
        if (!is_chosen(tests[i].name, argc, argv))
            continue;
        int64_t start = clock_now();
        int code = run_test(i);
        passed += code == 0;
        skipped += code == TEST_SKIPPED;
        failed += code != 0 && code != TEST_SKIPPED;
        const char *outcome = code == TEST_SKIPPED ? "skip" : "FAIL";
        printf("%s %s (%.1f s)\n", code ? outcome : "ok  ", tests[i].name,
               clock_seconds(clock_now() - start));
    }
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    if (failed > 0 || passed + skipped == 0)
        return 1;
    return passed > 0 ? 0 : TEST_SKIPPED;
}
