/* Draws a machine: its tree from the top down, and below its devices their NVLinks and the ring. */
#include <stdlib.h>

#include "base/util.h"
#include "cli/svg.h"
#include "cli/topo/report.h"

enum { MARGIN = 20, COLUMN = 96, ROW = 62, BOX_HEIGHT = 38, GAP = 10, LETTER = 6 };

#define NVLINK_COLOUR "#8fd19a"
#define RING_STYLE "stroke=\"#d9480f\" stroke-width=\"2\" stroke-dasharray=\"6 3\""

typedef struct box {
    int first, columns, row;
} box;

typedef struct drawing {
    const overview *overview;
    FILE *out;
    box *boxes; /* by part */
    int columns, rows;
} drawing;

static bool is_device(const allfold_part *own) {
    return own->kind >= ALLFOLD_PART_GPU;
}

/* Every leaf gets a column, and a part spans those of its leaves. */
static void lay_out(drawing *self, int parent, int row) {
    const allfold_part *own;
    for (int index = 0; (own = overview_part(self->overview, index)); index++) {
        if (own->parent != parent || own->kind == ALLFOLD_PART_NVSWITCH)
            continue;
        int first = self->columns;
        lay_out(self, index, row + 1);
        if (self->columns == first)
            self->columns += is_device(own) ? 1 : 2;
        self->boxes[index] = (box){first, self->columns - first, row};
        self->rows = MAX(self->rows, row + 1);
    }
}

static int centre(const drawing *self, int index) {
    return MARGIN + self->boxes[index].first * COLUMN + self->boxes[index].columns * COLUMN / 2;
}

static int top(const drawing *self, int index) {
    bool device = is_device(overview_part(self->overview, index));
    return MARGIN + ROW * (device ? self->rows - 1 : self->boxes[index].row);
}

static int floor_of(const drawing *self) {
    return MARGIN + ROW * (self->rows - 1) + BOX_HEIGHT;
}

static void draw_box(FILE *out, const allfold_part *own, int middle, int y, int width) {
    static const char *const fills[TOPO_KINDS] = {
        [ALLFOLD_PART_HOST] = "#e9ecef",        [ALLFOLD_PART_SOCKET] = "#d0e2f7",
        [ALLFOLD_PART_NUMA_NODE] = "#e5eefb",   [ALLFOLD_PART_HOST_BRIDGE] = "#f1f3f5",
        [ALLFOLD_PART_PCIE_SWITCH] = "#fff3c9", [ALLFOLD_PART_NVSWITCH] = "#b9e4c0",
        [ALLFOLD_PART_GPU] = "#d6f2da",         [ALLFOLD_PART_NIC] = "#ecdff7"};
    fprintf(out, "<g><title>%s ", own->name);
    svg_put_text(out, own->description, SIZE_MAX);
    fprintf(out,
            "</title><rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"5\" fill=\"%s\" "
            "stroke=\"#687078\"/><text x=\"%d\" y=\"%d\" font-size=\"13\">%s</text>"
            "<text x=\"%d\" y=\"%d\" font-size=\"10\" fill=\"#495057\">",
            middle - width / 2, y, width, BOX_HEIGHT, fills[own->kind], middle,
            y + (*own->description ? 16 : 24), own->name, middle, y + 31);
    svg_put_text(out, own->description, (size_t)width / LETTER);
    fputs("</text></g>\n", out);
}

static void draw_line(FILE *out, int x, int from, int to, const char *colour, int width) {
    fprintf(out, "<path d=\"M%d %d V%d\" stroke=\"%s\" stroke-width=\"%d\"/>\n", x, from, to,
            colour, width);
}

static void draw_tree(const drawing *self) {
    const allfold_part *own;
    for (int index = 0; (own = overview_part(self->overview, index)); index++) {
        if (own->kind == ALLFOLD_PART_NVSWITCH)
            continue;
        if (own->parent >= 0)
            draw_line(self->out, centre(self, index), top(self, own->parent) + BOX_HEIGHT,
                      top(self, index), "#687078", 1);
        draw_box(self->out, own, centre(self, index), top(self, index),
                 self->boxes[index].columns * COLUMN - GAP);
    }
}

static int arc_depth(int columns) {
    return 8 + 20 * MIN(columns, 6) + 4 * MAX(columns - 6, 0);
}

static int span(const drawing *self, int a, int b) {
    return abs(centre(self, a) - centre(self, b)) / COLUMN;
}

static int deepest_arc(const drawing *self) {
    const overview *seen = self->overview;
    const int *ring = allfold_topology_ring(seen->machine, 0);
    int widest = 0;
    for (int a = 0; a < seen->gpus; a++) {
        widest = MAX(widest, span(self, ring[a], ring[(a + 1) % seen->gpus]));
        for (int b = 0; b < a; b++)
            if (overview_path(seen, a, b).kind == ALLFOLD_PATH_NVLINK)
                widest = MAX(widest, span(self, a, b));
    }
    return arc_depth(widest);
}

/* The farther the peer, the nearer to the middle of the box an arc starts, so few of them cross. */
static void draw_arc(const drawing *self, int a, int b, const char *style) {
    int left = MIN(centre(self, a), centre(self, b)), right = MAX(centre(self, a), centre(self, b));
    int columns = span(self, a, b),
        inset = 4 + 30 * (self->columns - columns) / MAX(self->columns, 1);
    int y = floor_of(self), depth = arc_depth(columns);
    fprintf(self->out, "<path d=\"M%d %d C%d %d %d %d %d %d\" fill=\"none\" %s/>\n", left + inset,
            y, left + inset, y + depth * 4 / 3, right - inset, y + depth * 4 / 3, right - inset, y,
            style);
}

static void label_arc(const drawing *self, int a, int b) {
    allfold_path path = overview_path(self->overview, a, b);
    int x = (centre(self, a) + centre(self, b)) / 2,
        y = floor_of(self) + arc_depth(span(self, a, b));
    if (path.kind == ALLFOLD_PATH_NVLINK)
        fprintf(self->out,
                "<rect x=\"%d\" y=\"%d\" width=\"28\" height=\"12\" rx=\"4\" fill=\"white\"/>"
                "<text x=\"%d\" y=\"%d\" font-size=\"9\">%s</text>\n",
                x - 14, y - 6, x, y + 3, topo_label(path.kind, path.links).chars);
}

static void draw_links(const drawing *self) {
    const overview *seen = self->overview;
    char style[96];
    for (int a = 0; a < seen->gpus; a++) {
        for (int b = 0; b < a; b++) {
            allfold_path path = overview_path(seen, a, b);
            snprintf(style, sizeof style, "stroke=\"" NVLINK_COLOUR "\" stroke-width=\"%d\"",
                     1 + 2 * MIN(path.links, 4));
            if (path.kind == ALLFOLD_PATH_NVLINK)
                draw_arc(self, a, b, style);
        }
    }
    const int *ring = allfold_topology_ring(seen->machine, 0);
    for (int at = 0; at < (seen->gpus > 2 ? seen->gpus : seen->gpus - 1); at++)
        draw_arc(self, ring[at], ring[(at + 1) % seen->gpus], RING_STYLE);
    for (int a = 0; a < seen->gpus; a++)
        for (int b = 0; b < a; b++)
            label_arc(self, a, b);
}

static void draw_nvswitches(const drawing *self, int y) {
    const overview *seen = self->overview;
    char description[64] = "";
    for (int a = 0; a < seen->gpus; a++) {
        bool switched = seen->gpus == 1;
        for (int b = 0; b < seen->gpus; b++)
            switched |= overview_path(seen, a, b).kind == ALLFOLD_PATH_NVSWITCH;
        if (switched)
            draw_line(self->out, centre(self, a), floor_of(self), y, NVLINK_COLOUR, 5);
    }
    if (seen->counts[ALLFOLD_PART_NVSWITCH] > 1)
        snprintf(description, sizeof description, "%d switches",
                 seen->counts[ALLFOLD_PART_NVSWITCH]);
    allfold_part all = {ALLFOLD_PART_NVSWITCH, 0, -1, "NVSwitch", description};
    draw_box(self->out, &all, MARGIN + self->columns * COLUMN / 2, y, self->columns * COLUMN - GAP);
}

static void draw_legend(const drawing *self, int y) {
    const overview *seen = self->overview;
    fprintf(self->out,
            "<path d=\"M%d %d h30\" " RING_STYLE "/>"
            "<text x=\"%d\" y=\"%d\" font-size=\"12\" text-anchor=\"start\">ring:",
            MARGIN + GAP / 2, y - 4, MARGIN + 44, y);
    for (int at = 0; at < seen->gpus; at++)
        fprintf(self->out, " %d",
                overview_part(seen, allfold_topology_ring(seen->machine, 0)[at])->number);
    fprintf(self->out, " (%.1f GB/s)</text>\n", overview_ring_bandwidth(seen, 0) / 1e9);
}

static void draw(const drawing *self) {
    const overview *seen = self->overview;
    bool linked = seen->gpus > 1, switched = seen->counts[ALLFOLD_PART_NVSWITCH] > 0;
    int switches = floor_of(self) + deepest_arc(self) + GAP;
    int legend = switches + (switched ? BOX_HEIGHT : 0) + (linked ? 2 * GAP : 0);
    int width = 2 * MARGIN + MAX(self->columns, 3 * linked) * COLUMN, height = legend + MARGIN;
    fprintf(self->out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d "
            "%d\" font-family=\"sans-serif\" text-anchor=\"middle\">\n"
            "<rect width=\"%d\" height=\"%d\" fill=\"white\"/>\n",
            width, height, width, height, width, height);
    if (switched)
        draw_nvswitches(self, switches);
    draw_links(self);
    draw_tree(self);
    if (linked)
        draw_legend(self, legend);
    fputs("</svg>\n", self->out);
}

bool topo_draw(const overview *self, FILE *out) {
    drawing state = {self, out, calloc((size_t)allfold_topology_parts(self->machine), sizeof(box)),
                     0, 0};
    if (!state.boxes)
        return false;
    lay_out(&state, -1, 0);
    draw(&state);
    free(state.boxes);
    return !ferror(out);
}
