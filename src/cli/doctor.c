/* allfold doctor: checks this machine, and says how to fix what it finds. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/doctor/doctor.h"
#include "cli/json.h"
#include "cli/options.h"

enum { OPTION_TIMEOUT, OPTION_JSON };

static const check checks[] = {
    {"settings", check_settings, "look at the files and plugins that the settings name"},
    {"limits", check_limits, NULL},
    {"memory", check_memory, "look for a sandbox's refusals in the kernel's log, with dmesg"},
    {"interfaces", check_interfaces, "see whether ip address answers, and read /etc/hosts"},
    {"secret", check_secret, "see whether the file system of the secret's file answers"},
    {"uring", check_uring, "leave uring out of ALLFOLD_TRANSPORTS"},
    {"gpus", check_gpus, "see whether nvidia-smi answers, and look for Xid lines in dmesg"},
    {"peers", check_peers, PEERS_REMEDY},
    {"rdma", check_rdma, "see whether fi_info answers, or set ALLFOLD_TRANSPORTS=^rdma"},
    {"shm", check_shm, TRIAL_REMEDY},
    {"tcp", check_tcp, TRIAL_REMEDY},
};

static const char *const level_names[LEVELS] = {"ok", "warning", "failure"};

static struct {
    const char *check;
    json *out; /* NULL for text */
    int counts[LEVELS];
} report;

static void show(const finding *found) {
    report.counts[found->level]++;
    if (report.out) {
        json_open(report.out, NULL, '{');
        json_string(report.out, "check", report.check);
        json_string(report.out, "level", level_names[found->level]);
        json_string(report.out, "message", found->message);
        json_string(report.out, "remedy", *found->remedy ? found->remedy : NULL);
        json_close(report.out, '}');
        return;
    }
    printf("%-8s %-11s %s\n", level_names[found->level], report.check, found->message);
    if (*found->remedy)
        printf("%-20s fix: %s\n", "", found->remedy);
    fflush(stdout);
}

static void begin_json(json *out) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    report.out = out;
    json_open(out, NULL, '{');
    json_string(out, "version", allfold_version());
    json_string(out, "host", host);
    json_open(out, "findings", '[');
}

static void sum_up(void) {
    int warnings = report.counts[LEVEL_WARNING], failures = report.counts[LEVEL_FAILURE];
    if (!report.out) {
        printf("\n%d failure%s, %d warning%s\n", failures, plural(failures), warnings,
               plural(warnings));
        return;
    }
    json_close(report.out, ']');
    json_integer(report.out, "warnings", (uint64_t)warnings);
    json_integer(report.out, "failures", (uint64_t)failures);
    json_close(report.out, '}');
}

static const char *check_name(int index) {
    return (size_t)index < COUNT_OF(checks) ? checks[index].name : NULL;
}

static exit_code examine(const arguments *given) {
    static settings values;
    static json out;
    bool chosen[COUNT_OF(checks)] = {0};
    const char *timeout = given->values[OPTION_TIMEOUT];
    int64_t patience = 60 * SECOND;
    if (timeout && !(text_to_duration(timeout, &patience) && patience >= MILLISECOND))
        return cli_misuse("--timeout is \"%s\", but it takes a time such as 500ms or 5m", timeout);
    for (char **word = given->words; *word; word++) {
        int index = 0;
        CLI_TRY(options_choice("the check", *word, check_name, &index));
        chosen[index] = true;
    }
    CLI_TRY(variables_load(&values));
    if (given->values[OPTION_JSON])
        begin_json(&out);
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        report.check = checks[i].name;
        if (chosen[i] || !given->words[0])
            isolation_run(&checks[i], &values, patience, show);
    }
    sum_up();
    return report.counts[LEVEL_FAILURE] > 0 ? EXIT_FAILED : EXIT_OK;
}

const command command_doctor = {
    .name = "doctor",
    .summary = "check this machine, and say how to fix what is wrong",
    .usage = "[CHECK...] [OPTION...]",
    .description = "Runs these checks, or those that are named: settings, limits, memory, "
                   "interfaces, secret,\n"
                   "uring, gpus, peers, rdma, shm and tcp. Each finding is ok, a warning or a "
                   "failure, and the\n"
                   "exit status is 1 if there is a failure. It changes nothing, and sends nothing "
                   "to other hosts.",
    .options = {[OPTION_TIMEOUT] = {"timeout", NULL, "TIME",
                                    "how long each check may take (default 60s)"},
                [OPTION_JSON] = {"json", NULL, NULL, "report as JSON"}},
    .run = examine,
};
