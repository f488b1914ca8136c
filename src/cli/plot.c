/* Draws lines of values against message size as SVG, on logarithmic axes. */
#include "cli/plot.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/draft.h"
#include "cli/svg.h"

enum { MARGIN = 16, LABELS = 72, TOP = 82, HEIGHT = 260, BELOW = 66, INSET = 10 };
enum {
    NARROWEST_PANEL = 345,
    NARROWEST_PAGE = 880,
    WIDEST_ENTRY = 280,
    ENTRY_HEIGHT = 20,
    SAMPLE = 28
};
enum { LETTER = 7, TICK_LABEL = 54, MOST_TICKS = 10 };

/* The drawing has its own background, so it is legible on any page. A dark one gets a dark one. */
static const char style[] =
    "<style>.page{fill:#fff}text{fill:#24292f}.faint{fill:#57606a}.grid{stroke:#d8dee4}"
    ".one{stroke:#57606a}@media(prefers-color-scheme:dark){.page{fill:#0d1117}text{fill:#e6edf3}"
    ".faint{fill:#9da7b3}.grid{stroke:#30363d}.one{stroke:#9da7b3}}</style>\n";

/* Each stands out from both backgrounds. */
enum { COLOURS = 8 };
static const char *const colours[COLOURS] = {"#1f77e0", "#e8590c", "#2f9e44", "#ae5bd6",
                                             "#b08800", "#0c99a8", "#e0457b", "#868e96"};

/* In logarithms. */
typedef struct range {
    double low, high;
} range;

typedef struct frame {
    int panel, left, width;
    double base; /* of the values' logarithms; that of the sizes' is 2 */
    range sizes, values;
} frame;

static bool is_drawn(const plot_point *point) {
    return point->bytes > 0 && point->value > 0 && isfinite(point->bytes + point->value);
}

static void widen(range *self, double value) {
    *self = (range){fmin(self->low, value), fmax(self->high, value)};
}

static range rounded(range exact) {
    if (exact.low > exact.high)
        return (range){0, 1};
    range whole = {floor(exact.low + 1e-9), ceil(exact.high - 1e-9)};
    return whole.low < whole.high ? whole : (range){whole.low - 1, whole.high + 1};
}

static frame make_frame(const plot *self, int panel, int width) {
    bool is_ratio = self->panels[panel].unit == PLOT_RATIO;
    double base = is_ratio ? 2 : 10;
    range sizes = {INFINITY, -INFINITY}, values = is_ratio ? (range){0, 0} : sizes;
    for (const plot_point *each = self->points; each < self->points + self->point_count; each++) {
        bool shares = is_ratio && self->panels[each->panel].unit == PLOT_RATIO;
        if (is_drawn(each) && (each->panel == panel || shares)) {
            widen(&sizes, log2(each->bytes));
            widen(&values, log(each->value) / log(base));
        }
    }
    return (frame){panel,          MARGIN + panel * width + LABELS,
                   width - LABELS, base,
                   rounded(sizes), rounded(values)};
}

static double share(range of, double value) {
    return (value - of.low) / (of.high - of.low);
}

static double x_of(const frame *in, double bytes) {
    return in->left + INSET + share(in->sizes, log2(bytes)) * (in->width - 3 * INSET);
}

static double y_of(const frame *in, double value) {
    return TOP + HEIGHT * (1 - share(in->values, log(value) / log(in->base)));
}

static void put_label(FILE *out, double x, double y, const char *look, const char *words,
                      int width) {
    fprintf(out, "<text x=\"%.0f\" y=\"%.0f\" %s>", x, y, look);
    svg_put_text(out, words, width / LETTER);
    fputs("</text>\n", out);
}

static void name_value(char *name, size_t room, plot_unit unit, int exponent) {
    static const char *const prefixes[] = {"p", "n", "µ", "m", "", "k", "M", "G", "T"};
    if (unit == PLOT_RATIO) {
        snprintf(name, room, "%s%g×", exponent < 0 ? "1/" : "", exp2(abs(exponent)));
        return;
    }
    int thousands = (int)fmin(fmax(floor(exponent / 3.0), -4), unit == PLOT_SECONDS ? 0 : 4);
    snprintf(name, room, "%g %s%s", pow(10, exponent - 3 * thousands), prefixes[thousands + 4],
             unit == PLOT_SECONDS ? "s" : "B/s");
}

static void draw_values_axis(FILE *out, const frame *in, plot_unit unit) {
    int step = 1 + (int)(in->values.high - in->values.low) / MOST_TICKS;
    for (int exponent = (int)in->values.low; exponent <= (int)in->values.high; exponent++) {
        char name[32];
        double y = y_of(in, pow(in->base, exponent));
        fprintf(out, "<path class=\"%s\" d=\"M%d %.1fh%d\"/>\n",
                unit == PLOT_RATIO && exponent == 0 ? "one" : "grid", in->left, y,
                in->width - INSET);
        name_value(name, sizeof name, unit, exponent);
        if (exponent % step == 0)
            put_label(out, in->left - 6, y + 4, "class=\"faint\" text-anchor=\"end\"", name,
                      2 * LABELS);
    }
}

static void draw_sizes_axis(FILE *out, const frame *in) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    const char *look = "class=\"faint\" text-anchor=\"middle\"";
    int step = (int)ceil((in->sizes.high - in->sizes.low) * TICK_LABEL / (in->width - 3 * INSET));
    for (int exponent = (int)in->sizes.low; exponent <= (int)in->sizes.high; exponent += step) {
        char name[32];
        int unit = MIN(MAX(exponent / 10, 0), (int)COUNT_OF(units) - 1);
        double x = x_of(in, exp2(exponent));
        fprintf(out, "<path class=\"grid\" d=\"M%.1f %dv%d\"/>\n", x, TOP, HEIGHT + 4);
        snprintf(name, sizeof name, "%g %s", exp2(exponent - 10 * unit), units[unit]);
        put_label(out, x, TOP + HEIGHT + 18, look, name, 2 * TICK_LABEL);
    }
    put_label(out, in->left + in->width / 2.0, TOP + HEIGHT + 36, look, "size", in->width);
}

/* Leaves the path's data open. Shapes tell the lines apart where colours do not. */
static void open_line(FILE *out, int line) {
    static const char *const dashes[] = {"none", "7 3", "2 3", "9 3 2 3"};
    fprintf(out,
            "<path fill=\"none\" stroke=\"%s\" stroke-width=\"2\" stroke-dasharray=\"%s\" "
            "style=\"marker:url(#m%d)\" d=\"",
            colours[line % COLOURS], dashes[line / COLOURS % COUNT_OF(dashes)], line);
}

static void define_marker(FILE *out, int line) {
    static const char *const shapes[] = {"M-3.5 0a3.5 3.5 0 1 0 0-.1z", "M-3-3h6v6h-6z",
                                         "M0-4.5l4 7.5h-8z", "M0-4.5l4.5 4.5-4.5 4.5-4.5-4.5z",
                                         "M0 4.5l4-7.5h-8z"};
    fprintf(out,
            "<marker id=\"m%d\" markerUnits=\"userSpaceOnUse\" overflow=\"visible\">"
            "<path fill=\"%s\" d=\"%s\"/></marker>\n",
            line, colours[line % COLOURS], shapes[line % COUNT_OF(shapes)]);
}

static void draw_line(const plot *self, FILE *out, const frame *in, int line) {
    bool is_open = false;
    for (const plot_point *each = self->points; each < self->points + self->point_count; each++) {
        if (each->panel != in->panel || each->line != line || !is_drawn(each))
            continue;
        if (!is_open)
            open_line(out, line);
        fprintf(out, "%c%.1f %.1f", is_open ? 'L' : 'M', x_of(in, each->bytes),
                y_of(in, each->value));
        is_open = true;
    }
    /* A path that only moves shows no marker. */
    fputs(is_open ? "h0\"/>\n" : "", out);
}

static void draw_panel(const plot *self, FILE *out, const frame *in) {
    const plot_panel *panel = &self->panels[in->panel];
    put_label(out, in->left, TOP - (panel->note ? 28 : 12), "font-weight=\"bold\"", panel->title,
              in->width);
    if (panel->note)
        put_label(out, in->left, TOP - 12, "class=\"faint\"", panel->note, in->width);
    draw_sizes_axis(out, in);
    draw_values_axis(out, in, panel->unit);
    for (int line = self->line_count - 1; line >= 0; line--) /* the first on top */
        draw_line(self, out, in, line);
}

static int entry_width(const plot *self) {
    size_t longest = 0;
    for (int line = 0; line < self->line_count; line++)
        longest = MAX(longest, strlen(self->lines[line]));
    return (int)MIN(SAMPLE + 3 * INSET + longest * LETTER, (size_t)WIDEST_ENTRY);
}

static void draw_legend(const plot *self, FILE *out, int entry, int columns) {
    for (int line = 0; line < self->line_count; line++) {
        int x = MARGIN + line % columns * entry;
        int y = TOP + HEIGHT + BELOW + line / columns * ENTRY_HEIGHT;
        open_line(out, line);
        fprintf(out, "M%d %dh%d\"/>\n", x + 4, y - 4, SAMPLE);
        put_label(out, x + SAMPLE + 14, y, "", self->lines[line], entry - SAMPLE - 14);
    }
}

static int by_size(const void *a, const void *b) {
    double first = ((const plot_point *)a)->bytes, second = ((const plot_point *)b)->bytes;
    return (first > second) - (first < second);
}

static void draw(const plot *self, FILE *out) {
    int panel_width = MAX(NARROWEST_PANEL, NARROWEST_PAGE / self->panel_count);
    int inner = panel_width * self->panel_count, entry = entry_width(self);
    int rows = (self->line_count + inner / entry - 1) / (inner / entry);
    int width = inner + 2 * MARGIN, height = TOP + HEIGHT + BELOW + rows * ENTRY_HEIGHT;
    qsort(self->points, self->point_count, sizeof *self->points, by_size);
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d "
            "%d\" font-family=\"sans-serif\" font-size=\"12\" role=\"img\"><title>",
            width, height, width, height);
    svg_put_text(out, self->title, SIZE_MAX);
    fprintf(out, "</title>\n%s<rect class=\"page\" width=\"%d\" height=\"%d\" rx=\"6\"/>\n", style,
            width, height);
    for (int line = 0; line < self->line_count; line++)
        define_marker(out, line);
    put_label(out, MARGIN, MARGIN + 12, "font-size=\"14\"", self->title, inner);
    for (int panel = 0; panel < self->panel_count; panel++) {
        frame in = make_frame(self, panel, panel_width);
        draw_panel(self, out, &in);
    }
    draw_legend(self, out, entry, inner / entry);
    fputs("</svg>\n", out);
}

exit_code plot_save(const plot *self, const char *path) {
    draft made;
    CLI_TRY(draft_open(path, &made));
    draw(self, made.file);
    return draft_finish(&made);
}
