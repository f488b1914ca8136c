/* Reads the file of rules that allfold tune writes. */
#include "select/tuning.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define MOST_FILE_BYTES MIB

typedef struct reader {
    tuning *made;
    bool started; /* the line of the format has been read */
} reader;

static allfold_status read_format(reader *self, const char *value) {
    int64_t format = 0;
    if (self->started)
        return error_set(ALLFOLD_ERR_ARGUMENT, "format is given twice; a file holds one job");
    if (!text_to_integer(value, 1, INT64_MAX, &format))
        return error_set(ALLFOLD_ERR_ARGUMENT, "format is \"%.64s\", not a number from 1 on",
                         value);
    if (format > TUNING_FORMAT)
        return error_set(
            ALLFOLD_ERR_UNSUPPORTED,
            "format %.64s is newer than allfold %s, which reads up to format %d; run allfold "
            "tune again",
            value, allfold_version(), TUNING_FORMAT);
    self->started = true;
    return ALLFOLD_OK;
}

static allfold_status read_rule(tuning *made, char *line) {
    if (!strchr(line, '='))
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "\"%.64s\" is not a rule such as allreduce:0-64K = tree", line);
    if (made->count == MOST_TUNED_RULES)
        return error_set(ALLFOLD_ERR_ARGUMENT, "there are more than %d rules", MOST_TUNED_RULES);
    TRY(rule_parse(line, &made->of[made->count]));
    made->count++;
    return ALLFOLD_OK;
}

/* What follows "name =", or NULL for a line that starts otherwise. */
static char *value_of(char *line, const char *name) {
    if (strncasecmp(line, name, strlen(name)) != 0)
        return NULL;
    line += strlen(name);
    line += strspn(line, " \t");
    return *line == '=' || *line == ':' ? text_trim(line + 1) : NULL;
}

static allfold_status read_trees(tuning *made, const char *value) {
    int64_t trees = 0;
    if (made->trees)
        return error_set(ALLFOLD_ERR_ARGUMENT, "trees is given twice");
    if (!text_to_integer(value, 1, AGG_MOST_TREES, &trees))
        return error_set(ALLFOLD_ERR_ARGUMENT, "trees is \"%.64s\", not a number from 1 to %d",
                         value, AGG_MOST_TREES);
    made->trees = (int)trees;
    return ALLFOLD_OK;
}

static allfold_status read_entry(tuning *made, char *line) {
    const char *trees = value_of(line, "trees");
    if (trees)
        return read_trees(made, trees);
    for (trait which = 0; which < TRAIT_COUNT; which++) {
        const char *value = value_of(line, trait_names[which]);
        if (value && made->made_for.of[which][0])
            return error_set(ALLFOLD_ERR_ARGUMENT, "%s is given twice", trait_names[which]);
        if (value)
            return trait_read(which, value, made->made_for.of[which]);
    }
    return read_rule(made, line);
}

/* Above the format, a line that means nothing is a title or a prompt. */
static allfold_status read_line(reader *self, char *line) {
    line = text_trim(strsep(&line, "#"));
    const char *format = value_of(line, "format");
    if (format)
        return read_format(self, format);
    allfold_status status = *line ? read_entry(self->made, line) : ALLFOLD_OK;
    return self->started ? status : ALLFOLD_OK;
}

static allfold_status check_whole(const reader *self) {
    if (!self->started)
        return error_set(
            ALLFOLD_ERR_ARGUMENT,
            "no line reads \"format = 1\" or \"format = 2\", so allfold tune did not write it");
    for (trait which = 0; which < TRAIT_COUNT; which++)
        if (!self->made->made_for.of[which][0])
            return error_set(ALLFOLD_ERR_ARGUMENT, "the line \"%s = ...\" is missing",
                             trait_names[which]);
    return ALLFOLD_OK;
}

/* Web pages and mail put them where spaces were, and no message could show the difference. */
static void blank_no_break_spaces(char *content) {
    while ((content = strstr(content, "\xc2\xa0")))
        memset(content, ' ', 2);
}

static allfold_status parse(char *rest, tuning *made) {
    static const char mark[] = "\xef\xbb\xbf";
    reader self = {.made = made};
    rest += strncmp(rest, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    blank_no_break_spaces(rest);
    for (int number = 1; rest; number++) {
        const char *end = rest + strcspn(rest, "\r\n");
        bool two = end[0] == '\r' && end[1] == '\n';
        allfold_status status = read_line(&self, strsep(&rest, "\r\n"));
        if (status != ALLFOLD_OK)
            return error_set(status, "line %d: %s", number, allfold_last_error());
        rest = two ? rest + 1 : rest;
    }
    TRY(check_whole(&self));
    made->hash = rule_hash(made->of, made->count) ^ (uint64_t)made->trees;
    for (trait which = 0; which < TRAIT_COUNT; which++)
        made->hash = hash_mix(made->hash ^ registry_hash_name(made->made_for.of[which]));
    return ALLFOLD_OK;
}

/* A pipe without a writer must not hold up start-up for ever. */
static allfold_status read_text(const char *path, char *content) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        error_format_errno("it cannot be read");
        return errno == EMFILE || errno == ENFILE ? ALLFOLD_ERR_SYSTEM : ALLFOLD_ERR_ARGUMENT;
    }
    fcntl(file, F_SETFL, 0);
    size_t length = 0;
    ssize_t got = 0;
    do {
        got = read(file, content + length, MOST_FILE_BYTES + 1 - length);
        length += (size_t)MAX(got, 0);
    } while (length <= MOST_FILE_BYTES && (got > 0 || (got < 0 && errno == EINTR)));
    allfold_status status =
        got < 0 ? error_set(ALLFOLD_ERR_ARGUMENT, "it cannot be read: %m") : ALLFOLD_OK;
    close(file);
    TRY(status);
    if (length > MOST_FILE_BYTES)
        return error_set(ALLFOLD_ERR_ARGUMENT, "it is larger than 1 MiB");
    if (memchr(content, '\0', length))
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "it holds zero bytes, as UTF-16 and binary files do; save it as UTF-8");
    content[length] = '\0';
    return ALLFOLD_OK;
}

allfold_status tuning_load(const char *path, tuning *loaded) {
    loaded->hash = 0;
    loaded->count = loaded->trees = 0;
    loaded->made_for = (traits){0};
    if (!*path)
        return ALLFOLD_OK;
    char *content = malloc(MOST_FILE_BYTES + 1);
    allfold_status status = content ? read_text(path, content) : error_no_memory();
    if (status == ALLFOLD_OK)
        status = parse(content, loaded);
    free(content);
    if (status == ALLFOLD_OK)
        return status;
    return error_set(status, "ALLFOLD_TUNING_FILE %.200s: %s", path, allfold_last_error());
}
