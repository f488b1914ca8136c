/* Writes text as a JSON string. */
#include "base/quote.h"

#include <stdbool.h>
#include <stdint.h>

int quote_character_length(const char *string) {
    const unsigned char *at = (const unsigned char *)string;
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*at < 0x80)
        return 1;
    if (*at < 0xc0 || *at >= 0xf8)
        return 0;
    int length = 2 + (*at >= 0xe0) + (*at >= 0xf0);
    uint32_t code = *at & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return code >= smallest[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

void quote_json(FILE *out, const char *string) {
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)string; *at;) {
        int length = quote_character_length((const char *)at);
        if (length == 0)
            fprintf(out, "\\ufffd");
        else if (*at == '"' || *at == '\\')
            fprintf(out, "\\%c", *at);
        else if (*at < ' ')
            fprintf(out, "\\u%04x", *at);
        else
            fwrite(at, 1, length, out);
        at += length ? length : 1;
    }
    fputc('"', out);
}
