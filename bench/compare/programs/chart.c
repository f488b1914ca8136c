/* Draws the chart that host/chart.py describes, with the plot of `allfold bench`.
 *
 * Arguments: FILE, which alone only checks that it can be written; then TITLE, and any number of
 * `panel TITLE NOTE`, `line NAME` and `point PANEL LINE BYTES RATIO`. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli/draft.h"
#include "cli/plot.h"

void cli_say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

static plot_point read_point(char **words) {
    return (plot_point){(int)strtol(words[0], NULL, 10), (int)strtol(words[1], NULL, 10),
                        strtod(words[2], NULL), strtod(words[3], NULL)};
}

static exit_code draw(int argc, char **argv) {
    plot_panel panels[argc];
    const char *lines[argc];
    plot_point points[argc];
    plot chart = {argv[2], panels, lines, points, 0, 0, 0};
    for (int at = 3; at < argc;) {
        if (strcmp(argv[at], "panel") == 0 && at + 2 < argc) {
            panels[chart.panel_count++] = (plot_panel){argv[at + 1], argv[at + 2], PLOT_RATIO};
            at += 3;
        } else if (strcmp(argv[at], "line") == 0 && at + 1 < argc) {
            lines[chart.line_count++] = argv[at + 1];
            at += 2;
        } else if (strcmp(argv[at], "point") == 0 && at + 4 < argc) {
            points[chart.point_count++] = read_point(&argv[at + 1]);
            at += 5;
        } else {
            return cli_fail("\"%s\" is no part of a chart", argv[at]);
        }
    }
    return chart.panel_count > 0 ? plot_save(&chart, argv[1]) : cli_fail("a chart needs a panel");
}

int main(int argc, char **argv) {
    if (argc < 2)
        return cli_fail("./dev compare runs this program");
    return (int)(argc == 2 ? draft_check(argv[1]) : draw(argc, argv));
}
