/* allfold topo: shows how a machine's devices are joined. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/cli.h"
#include "cli/topo/report.h"

enum { OPTION_FILE, OPTION_SVG, OPTION_JSON };

static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return a && b && stat(a, &first) == 0 && stat(b, &second) == 0 && S_ISREG(first.st_mode) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static exit_code save_drawing(const overview *seen, const char *name) {
    FILE *out = fopen(name, "we");
    bool drawn = out && topo_draw(seen, out);
    if ((out && fclose(out) != 0) || !drawn)
        return cli_fail("cannot write \"%s\": %s", name, strerror(errno));
    return EXIT_OK;
}

static exit_code report(const overview *seen, const arguments *given) {
    if (given->values[OPTION_SVG])
        CLI_TRY(save_drawing(seen, given->values[OPTION_SVG]));
    if (given->values[OPTION_JSON])
        topo_print_json(seen);
    else
        topo_print_text(seen);
    return EXIT_OK;
}

static exit_code show_topology(const arguments *given) {
    const char *file = given->values[OPTION_FILE];
    allfold_topology *machine = NULL;
    overview seen;
    if (given->words[0])
        return cli_misuse("it takes no argument, but got \"%s\"; a file goes after --file",
                          given->words[0]);
    if (is_same_file(file ? file : getenv("ALLFOLD_TOPOLOGY_FILE"), given->values[OPTION_SVG]))
        return cli_misuse("--svg would overwrite the topology file");
    file = file && strcmp(file, "-") == 0 ? "/dev/stdin" : file;
    if (allfold_topology_create(file, &machine) != ALLFOLD_OK)
        return cli_fail("%s", allfold_last_error());
    exit_code code =
        overview_open(&seen, machine) ? report(&seen, given) : cli_fail("out of memory");
    overview_close(&seen);
    allfold_topology_destroy(machine);
    return code;
}

const command command_topo = {
    .name = "topo",
    .summary = "show how a machine's devices are joined",
    .usage = "[--file F] [--svg F] [--json]",
    .description = "Prints the machine's parts, the path and the best transport between each two "
                   "GPUs, and their\nbest ring and tree. Without GPUs it shows the NUMA nodes.",
    .options =
        {[OPTION_FILE] = {"file", NULL, "F",
                          "hwloc XML or the output of nvidia-smi topo -m; - is standard input"},
         [OPTION_SVG] = {"svg", NULL, "F", "also draw the machine into F"},
         [OPTION_JSON] = {"json", NULL, NULL, "report as JSON"}},
    .run = show_topology,
};
