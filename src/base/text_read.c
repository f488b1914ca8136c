/* Takes typed text apart: numbers, sizes, times and switches, and how near two names are. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/util.h"

char *text_trim(char *string) {
    while (isspace((unsigned char)*string))
        string++;
    size_t length = strlen(string);
    while (length > 0 && isspace((unsigned char)string[length - 1]))
        string[--length] = '\0';
    return string;
}

bool text_to_integer(const char *string, int64_t low, int64_t high, int64_t *value) {
    char *end;
    errno = 0;
    long long number = strtoll(string, &end, 10);
    if (errno != 0 || end == string || *end != '\0' || number < low || number > high)
        return false;
    *value = number;
    return true;
}

/* Whether `word` is one of the words of `list`, each of which ends in a space. */
static bool is_listed(const char *word, const char *list) {
    size_t length = strlen(word);
    for (; *list; list = strchr(list, ' ') + 1)
        if (strcspn(list, " ") == length && strncasecmp(list, word, length) == 0)
            return true;
    return false;
}

typedef struct unit {
    const char *names;
    int64_t factor;
} unit;

/* Not strtod, whose decimal point follows the program's locale. */
static bool to_quantity(const char *string, const unit *units, int64_t *value) {
    long double number = 0, divisor = 1;
    bool digits = false, point = false;
    for (; isdigit((unsigned char)*string) || (*string == '.' && !point); string++) {
        if (*string == '.') {
            point = true;
            continue;
        }
        digits = true;
        number = number * 10 + (*string - '0');
        divisor *= point ? 10 : 1;
    }
    string += strspn(string, " \t");
    while (units->names && !is_listed(string, units->names))
        units++;
    number = number * (long double)units->factor / divisor;
    if (!digits || !units->names || !(number < (long double)NEVER))
        return false;
    *value = (int64_t)number;
    return true;
}

bool text_to_bytes(const char *string, uint64_t *bytes) {
    static const unit units[] = {{" b byte bytes ", 1},
                                 {"k kb ki kib ", INT64_C(1) << 10},
                                 {"m mb mi mib ", INT64_C(1) << 20},
                                 {"g gb gi gib ", INT64_C(1) << 30},
                                 {"t tb ti tib ", INT64_C(1) << 40},
                                 {NULL, 0}};
    int64_t value;
    if (!to_quantity(string, units, &value))
        return false;
    *bytes = (uint64_t)value;
    return true;
}

bool text_to_duration(const char *string, int64_t *nanoseconds) {
    static const unit units[] = {{"ms msec ", MILLISECOND},
                                 {" s sec secs second seconds ", SECOND},
                                 {"m min mins minute minutes ", 60 * SECOND},
                                 {"h hour hours ", 3600 * SECOND},
                                 {NULL, 0}};
    if (strcasecmp(string, "never") != 0)
        return to_quantity(string, units, nanoseconds);
    *nanoseconds = NEVER;
    return true;
}

bool text_to_switch(const char *string, bool *on) {
    bool yes = is_listed(string, "1 on true yes ");
    if (!yes && !is_listed(string, "0 off false no "))
        return false;
    *on = yes;
    return true;
}

int text_distance(const char *a, const char *b) {
    enum { LONGEST = 64 };
    int row[LONGEST + 1];
    int columns = (int)strnlen(b, LONGEST);
    for (int j = 0; j <= columns; j++)
        row[j] = j;
    for (int i = 0; i < LONGEST && a[i]; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= columns; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]);
            int gap = MIN(row[j], row[j - 1]) + 1;
            int best = MIN(gap, diagonal + differ);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[columns];
}
