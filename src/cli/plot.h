/* Draws lines of values against message size as SVG, on logarithmic axes. */
#ifndef ALLFOLD_CLI_PLOT_H
#define ALLFOLD_CLI_PLOT_H

#include "cli/cli.h"

typedef enum plot_unit {
    PLOT_SECONDS,
    PLOT_BYTES_A_SECOND,
    PLOT_RATIO, /* all such panels share one scale, on which 1 is marked */
} plot_unit;

typedef struct plot_panel {
    const char *title;
    const char *note; /* may be NULL */
    plot_unit unit;
} plot_panel;

/* One whose size or value is not above 0 is left out. */
typedef struct plot_point {
    int panel, line;
    double bytes, value;
} plot_point;

typedef struct plot {
    const char *title;
    const plot_panel *panels; /* side by side */
    const char *const *lines; /* their names; a line looks the same in every panel */
    plot_point *points;
    int panel_count, line_count, point_count;
} plot;

/* Sorts the points by size. A failure leaves an old file as it was. */
exit_code plot_save(const plot *self, const char *path);

#endif
