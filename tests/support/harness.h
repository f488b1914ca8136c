/* A small test harness. Each test runs in a process of its own, with a deadline and with no
 * ALLFOLD_ variable set. Arguments of a test program choose tests by a part of their names. */
#ifndef ALLFOLD_TESTS_HARNESS_H
#define ALLFOLD_TESTS_HARNESS_H

#include <stdint.h>
#include <string.h>

#include "allfold.h"

enum { TEST_SKIPPED = 77 };

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TEST_SANITIZED 1
#else
#define TEST_SANITIZED 0
#endif

void test_register(const char *name, void (*body)(void));
_Noreturn void test_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
_Noreturn void test_skip(const char *reason);

/* What the calling thread is doing, which a failure then tells. */
extern _Thread_local char test_note[128];

/* A seeded generator: the same state gives the same numbers. */
uint64_t test_random(uint64_t *state);

#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                               \
        test_register(#name, name);                                                                \
    }                                                                                              \
    static void name(void)

#define CHECK_THAT(condition, ...)                                                                 \
    ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, __VA_ARGS__))
#define CHECK(condition) CHECK_THAT(condition, "%s", #condition)

#define CHECK_STATUS(call, expected)                                                               \
    do {                                                                                           \
        allfold_status got_ = (call);                                                              \
        CHECK_THAT(got_ == (expected), "%s gave %s: %s", #call, allfold_status_name(got_),         \
                   got_ ? allfold_last_error() : "");                                              \
    } while (0)
#define CHECK_OK(call) CHECK_STATUS(call, ALLFOLD_OK)

#define CHECK_CONTAINS(string, part)                                                               \
    CHECK_THAT(strstr(string, part), "\"%s\" is not in: %s", part, string)
#define CHECK_ERROR_HAS(part) CHECK_CONTAINS(allfold_last_error(), part)

#endif
