/* What all drawings need of SVG. */
#include "cli/svg.h"

#include <stdbool.h>
#include <string.h>

#include "base/quote.h"
#include "base/util.h"

static size_t count_characters(const char *at) {
    size_t count = 0;
    for (; *at; count++)
        at += MAX(quote_character_length(at), 1);
    return count;
}

/* XML has no way to write control characters, U+FFFE or U+FFFF. */
static bool is_writable(const char *at, int length) {
    return length > 0 && (unsigned char)*at >= ' ' && strncmp(at, "\xef\xbf\xbe", 3) != 0 &&
           strncmp(at, "\xef\xbf\xbf", 3) != 0;
}

void svg_put_text(FILE *out, const char *string, size_t most) {
    bool is_cut = count_characters(string) > most;
    for (size_t count = is_cut; *string && count < most; count++) {
        int length = quote_character_length(string);
        if (!is_writable(string, length))
            fputs("&#65533;", out);
        else if (strchr("<>&\"'", *string))
            fprintf(out, "&#%d;", *string);
        else
            fwrite(string, 1, length, out);
        string += MAX(length, 1);
    }
    fputs(is_cut ? "&#8230;" : "", out);
}
