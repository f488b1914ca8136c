/* What the parts of allfold doctor share. */
#ifndef ALLFOLD_CLI_DOCTOR_DOCTOR_H
#define ALLFOLD_CLI_DOCTOR_DOCTOR_H

#include "base/settings.h"
#include "base/text.h"
#include "cli/cli.h"

#define TRIAL_REMEDY                                                                               \
    "mend what limits, memory and interfaces report, and let programs connect over loopback; "     \
    "ALLFOLD_LOG_LEVEL=debug allfold bench -n 2 tells more"
#define PEERS_REMEDY                                                                               \
    "mend what gpus reports, and look for Xid lines in dmesg; ALLFOLD_LOG_LEVEL=info allfold "     \
    "bench all --memory cuda tells more"

typedef enum finding_level { LEVEL_OK, LEVEL_WARNING, LEVEL_FAILURE, LEVELS } finding_level;

typedef struct finding {
    finding_level level;
    bool is_of_rank; /* only the first such is shown: the others follow from it */
    char message[2 * ERROR_BYTES];
    char remedy[ERROR_BYTES / 2]; /* empty for LEVEL_OK */
} finding;

typedef struct check {
    const char *name;
    void (*run)(const settings *values);
    /* The remedy if it hangs or dies. NULL for one that can do neither, and needs no process. */
    const char *if_stuck;
} check;

static inline const char *plural(int count) {
    return count == 1 ? "" : "s";
}

static inline bool is_allowed(const settings *values, int64_t transports) {
    return values->of[SETTING_TRANSPORTS].number & transports;
}

/* ---- isolation.c ---- */

/* Runs a check in a process of its own, and hands each finding to `show`. */
void isolation_run(const check *which, const settings *values, int64_t patience,
                   void (*show)(const finding *));

/* For a check, and the processes that it starts. */
void tell(finding_level level, const char *remedy, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define tell_ok(...) tell(LEVEL_OK, "", __VA_ARGS__)
#define tell_warning(remedy, ...) tell(LEVEL_WARNING, remedy, __VA_ARGS__)
#define tell_failure(remedy, ...) tell(LEVEL_FAILURE, remedy, __VA_ARGS__)

/* The first line that they have printed since the last call, as " (the log says: ...)", or nothing.
 */
text isolation_take_log(void);

/* Runs `body` in `count` processes, and ends the others once one has failed. A body that returns
 * false has told why. The caller has started no thread. */
bool isolation_run_ranks(int count, bool (*body)(int rank), const char *remedy);

/* ---- variables.c ---- */

/* Takes out of the environment what is wrong, so that the checks can go on, and loads the rest. */
exit_code variables_load(settings *values);

/* Leaves only the settings that a trial on this machine shares with the user's jobs. */
void variables_keep_for_trial(void);

/* ---- The checks ---- */

void check_settings(const settings *values);
void check_secret(const settings *values);
void check_limits(const settings *values);
void check_interfaces(const settings *values);
void check_memory(const settings *values);
void check_uring(const settings *values);
void check_rdma(const settings *values);
void check_gpus(const settings *values);
void check_peers(const settings *values);
void check_shm(const settings *values);
void check_tcp(const settings *values);

/* ---- trial.c ---- */

/* Gives this process's children a job on loopback to meet in, or tells why not. */
bool trial_prepare(int ranks, const char *remedy);

/* Joins that job, with one more "name=value" unless `extra` is NULL, and checks all-reduces on
 * that kind of memory. It returns NULL once it has told of a failure. */
allfold_comm *trial_run(int rank, const char *extra, allfold_memory memory, const char *remedy);

#endif
