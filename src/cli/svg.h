/* What all drawings need of SVG. */
#ifndef ALLFOLD_CLI_SVG_H
#define ALLFOLD_CLI_SVG_H

#include <stdio.h>

/* Writes any bytes as text. More than `most` characters are cut short, with an ellipsis. */
void svg_put_text(FILE *out, const char *string, size_t most);

#endif
