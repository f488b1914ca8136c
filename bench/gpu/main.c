/* bench_gpu: starts a team for each run of rows, watches it, and goes on after a row that fails. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "crew.h"

enum { MOST_FAILURES_IN_A_FAMILY = 2, START_PATIENCES = 5 };

static const char usage[] =
    "Usage: bench_gpu [OPTION...] [PATTERN...]\n\n"
    "Times and checks calls between ranks that share GPU 0, beside what the hardware can move.\n"
    "A row runs if any PATTERN fits its name. A pattern is parts of a name with commas between,\n"
    "such as \"2 streams,allreduce,^unreg\": all must be there, except those after a ^.\n\n"
    "  --size BYTES      of the large rows, a multiple of 32K (default: 256M)\n"
    "  --patience TIME   after which a batch counts as hung (default: 3s)\n"
    "  --budget TIME     after which no more rows start (default: 55s)\n"
    "  --list            print the names of the rows\n\n"
    "The exit status is 1 if a row failed or was not run; a missed target is no failure.\n";

typedef struct session {
    uint64_t large;
    int64_t patience, budget, began;
    bool lists;
    row rows[MOST_ROWS];
    int count, next; /* the rows before `next` have been reported */
    int measured, missed;
} session;

stage *shared;

/* These two take the place of the test harness's. */
void test_fail(const char *file, int line, const char *format, ...) {
    char message[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (!atomic_exchange(&shared->has_complaint, true))
        snprintf(shared->complaint, sizeof shared->complaint, "%s:%d: %s", basename(file), line,
                 message);
    _exit(1);
}

void test_skip(const char *reason) {
    snprintf(shared->complaint, sizeof shared->complaint, "%s", reason);
    _exit(TEST_SKIPPED);
}

static bool fits(const char *name, const char *pattern) {
    text copy = {0};
    text_add(&copy, "%s", pattern);
    for (char *rest = copy.chars; rest;) {
        const char *part = strsep(&rest, ",");
        if (*part == '^' ? strstr(name, part + 1) != NULL : !strstr(name, part))
            return false;
    }
    return true;
}

static void choose_rows(session *self, char **patterns) {
    int all = rows_list(self->large, self->rows);
    for (int i = 0; i < all; i++) {
        bool is_chosen = !*patterns;
        for (char **pattern = patterns; *pattern; pattern++)
            is_chosen |= fits(self->rows[i].name, *pattern);
        if (is_chosen)
            self->rows[self->count++] = self->rows[i];
    }
}

static bool read_option(session *self, const char *name, const char *value) {
    if (strcmp(name, "--size") == 0)
        return text_to_bytes(value, &self->large) && self->large > 0 &&
               self->large % (32 * KIB) == 0;
    if (strcmp(name, "--patience") == 0)
        return text_to_duration(value, &self->patience) && self->patience < NEVER / START_PATIENCES;
    return strcmp(name, "--budget") == 0 && text_to_duration(value, &self->budget);
}

static bool read_arguments(session *self, char **words) {
    char **patterns = words, **last = words;
    for (; *words; words++)
        if (**words != '-')
            *last++ = *words;
        else if (strcmp(*words, "--list") == 0)
            self->lists = true;
        else if (words[1] && read_option(self, words[0], words[1]))
            words++;
        else
            return false;
    *last = NULL;
    choose_rows(self, patterns);
    return self->count > 0;
}

static bool are_teammates(const row *a, const row *b) {
    return a->team.ranks == b->team.ranks && a->team.are_streams == b->team.are_streams;
}

static void report_news(session *self) {
    for (; self->next < shared->next; self->next++, self->measured++)
        self->missed += !report_row(&self->rows[self->next], &shared->findings[self->next]);
}

static bool is_late(const session *self) {
    return clock_now() - self->began > self->budget;
}

/* Until all have ended well, or there is trouble to tell. Those that have ended become 0. */
static void watch_team(session *self, pid_t *pids, int count, text *trouble) {
    int64_t started = clock_now();
    for (int left = count; left > 0 && trouble->length == 0; clock_sleep(5 * MILLISECOND)) {
        int status = 0;
        pid_t ended = waitpid(-1, &status, WNOHANG);
        for (int i = 0; i < count; i++)
            if (pids[i] == ended && ended > 0)
                pids[i] = 0;
        left -= ended > 0;
        report_news(self);
        int64_t sign = shared->last_sign;
        if (WIFEXITED(status) && WEXITSTATUS(status) == TEST_SKIPPED) {
            printf("skipped: %s\n", shared->complaint);
            exit(TEST_SKIPPED);
        }
        if (status != 0)
            text_add(trouble, "FAILED %s: %s", shared->phase,
                     WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : shared->complaint);
        else if (clock_now() >
                 (sign ? sign + self->patience : started + START_PATIENCES * self->patience))
            text_add(trouble, "HUNG %s", shared->phase);
        else if (is_late(self))
            text_add(trouble, "not run: out of time");
    }
}

static void run_team(session *self, int end, text *trouble) {
    team who = self->rows[self->next].team;
    int count = who.are_streams ? 1 : who.ranks;
    pid_t pids[MOST_RANKS] = {0};
    *shared = (stage){.next = self->next, .phase = "starting"};
    for (int i = 0; i < count && trouble->length == 0; i++) {
        pids[i] = fork();
        if (pids[i] < 0)
            text_add(trouble, "FAILED to start a process: %m");
        if (pids[i] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            crew_run(self->rows, self->next, end, i, self->large);
            exit(0);
        }
    }
    watch_team(self, pids, count, trouble);
    for (int i = 0; i < count; i++)
        if (pids[i] > 0)
            kill(pids[i], SIGKILL);
    for (int i = 0; i < count; i++)
        if (pids[i] > 0)
            waitpid(pids[i], NULL, 0);
    report_news(self);
}

/* Starts the team again after each failure. Returns whether it also ended well. */
static bool run_rows(session *self, int end) {
    int family = -1, failures = 0;
    while (self->next < end && !is_late(self)) {
        text trouble = {0};
        run_team(self, end, &trouble);
        if (trouble.length == 0)
            break;
        if (self->next == end) {
            printf("# afterwards: %s\n", trouble.chars);
            return false;
        }
        const row *failed = &self->rows[self->next++];
        report_trouble(failed, trouble.chars);
        failures = failed->family == family ? failures + 1 : 1;
        family = failed->family;
        while (failures >= MOST_FAILURES_IN_A_FAMILY && self->next < end &&
               self->rows[self->next].family == family)
            report_trouble(&self->rows[self->next++], "not run");
    }
    return true;
}

static bool run_all(session *self) {
    bool has_ended_well = true;
    report_heading(self->large);
    while (self->next < self->count && !is_late(self)) {
        int end = self->next;
        while (end < self->count && are_teammates(&self->rows[self->next], &self->rows[end]))
            end++;
        has_ended_well &= run_rows(self, end);
    }
    printf("# %d of %d rows are measured and right, in %.0f s; targets missed: %d\n",
           self->measured, self->count, clock_seconds(clock_now() - self->began), self->missed);
    return has_ended_well && self->measured == self->count;
}

int main(int argc, char **argv) {
    static session self = {.large = 256 * MIB, .patience = 3 * SECOND, .budget = 55 * SECOND};
    bool wants_help = argc == 2 && strcmp(argv[1], "--help") == 0;
    if (wants_help || !read_arguments(&self, argv + 1)) {
        fputs(usage, wants_help ? stdout : stderr);
        return wants_help ? 0 : 2;
    }
    for (int i = 0; self.lists && i < self.count; i++)
        puts(self.rows[i].name);
    if (self.lists)
        return 0;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return 1;
    /* The library's own account of a hang says more than ours, so it comes first. */
    text timeout = {0};
    text_add(&timeout, "%.3f s", clock_seconds(self.patience) * 0.7);
    setenv("ALLFOLD_TIMEOUT", timeout.chars, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    self.began = clock_now();
    return run_all(&self) ? 0 : 1;
}
