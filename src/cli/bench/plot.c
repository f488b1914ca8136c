/* Plots a benchmark's time and bandwidth against size, with a line for each algorithm. */
#include "cli/plot.h"

#include <stdlib.h>
#include <string.h>

#include "cli/bench/bench.h"

enum { PANEL_TIME, PANEL_BANDWIDTH, PANELS };

static int find_line(const char **lines, int *count, const char *name) {
    int line = 0;
    while (line < *count && strcmp(lines[line], name) != 0)
        line++;
    if (line == *count)
        lines[(*count)++] = name;
    return line;
}

exit_code report_plot(const bench_request *request, int ranks, const bench_result *results,
                      int count) {
    static const plot_panel panels[PANELS] = {
        [PANEL_TIME] = {"time of a call", NULL, PLOT_SECONDS},
        [PANEL_BANDWIDTH] = {"algorithm bandwidth (size / time)", NULL, PLOT_BYTES_A_SECOND}};
    const char *lines[MOST_CONTENDERS];
    text title = report_setting(request, ranks);
    text_add(&title, ", %s", allfold_dtype_name(request->dtype));
    plot drawing = {title.chars, panels, lines, calloc(count, PANELS * sizeof(plot_point)),
                    .panel_count = PANELS};
    if (!drawing.points)
        return cli_fail("out of memory");
    for (const bench_result *each = results; each < results + count; each++) {
        int line = find_line(lines, &drawing.line_count, each->asked ? each->asked : "allfold");
        double bytes = (double)each->bytes;
        drawing.points[drawing.point_count++] =
            (plot_point){PANEL_TIME, line, bytes, each->seconds};
        drawing.points[drawing.point_count++] =
            (plot_point){PANEL_BANDWIDTH, line, bytes, bytes / each->seconds};
    }
    exit_code code = plot_save(&drawing, request->plot);
    free(drawing.points);
    return code;
}
