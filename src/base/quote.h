/* Writes text as a JSON string. */
#ifndef ALLFOLD_BASE_QUOTE_H
#define ALLFOLD_BASE_QUOTE_H

#include <stdio.h>

/* The bytes of the UTF-8 character that `string` starts with, or 0 if there is no valid one. */
int quote_character_length(const char *string);

/* With its quotes. A byte that is not UTF-8 becomes the replacement character. */
void quote_json(FILE *out, const char *string);

#endif
