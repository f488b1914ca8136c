/* allfold run: starts a program as the ranks of a job on this machine. */
#include <unistd.h>

#include "cli/launch/environment.h"
#include "cli/launch/launch.h"
#include "cli/options.h"

enum { OPTION_RANKS, OPTION_KEEP_GOING, OPTION_NO_BIND, OPTION_NCCL };

static exit_code become_program(char **program) {
    CLI_TRY(environment_prepare_for_launcher());
    execvp(program[0], program);
    return cli_fail("cannot run %s: %m", program[0]);
}

static exit_code run(const arguments *given) {
    int64_t ranks = 0;
    CLI_TRY(options_integer("-n", given->values[OPTION_RANKS], 1, MOST_LOCAL_RANKS, &ranks));
    launch_request request = {.program = given->words,
                              .ranks = (int)ranks,
                              .keep_going = given->values[OPTION_KEEP_GOING] != NULL,
                              .no_bind = given->values[OPTION_NO_BIND] != NULL};
    if (!request.program[0])
        return cli_misuse("name a program, as in: allfold run -n 4 -- ./train");
    if (given->values[OPTION_NCCL])
        CLI_TRY(environment_put_nccl_first());
    if (ranks > 0)
        return launch_job(&request);
    if (request.keep_going || request.no_bind)
        return cli_misuse("%s needs -n: without it, another launcher is in charge of the ranks",
                          request.keep_going ? "--keep-going" : "--no-bind");
    return become_program(request.program);
}

const command command_run = {
    .name = "run",
    .summary = "start a program as the ranks of a job on this machine",
    .usage = "[-n N] [OPTION...] -- PROGRAM [ARGUMENT...]",
    .description =
        "Starts N ranks of PROGRAM with ALLFOLD_RANK, ALLFOLD_SIZE, ALLFOLD_ADDR and a random\n"
        "ALLFOLD_TOKEN. Each gets an equal share of the cores when they fit. Signals are passed\n"
        "on, lines of output stay whole, and rank 0 reads standard input. When a rank fails, the\n"
        "others have 2.5 s to end by themselves.\n\n"
        "Without -n it only sets ALLFOLD_TOKEN, if that is unset, and what --nccl needs, and\n"
        "becomes PROGRAM.",
    .options =
        {
            [OPTION_RANKS] = {"ranks", "n", "N", "how many ranks to start"},
            [OPTION_KEEP_GOING] = {"keep-going", NULL, NULL, "let the others live when one fails"},
            [OPTION_NO_BIND] = {"no-bind", NULL, NULL, "let every rank use all cores"},
            [OPTION_NCCL] = {"nccl", NULL, NULL, "serve the program's NCCL calls by allfold"},
        },
    .takes_program = true,
    .run = run,
};
