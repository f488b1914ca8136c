/* Compares what ranks must agree on at start-up, and words a difference. */
#include "control/startup/agreement.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"

application agreement_describe(const settings *values, const member *me, uint64_t rules) {
    application who = {.protocol = PROTOCOL_VERSION,
                       .library = LIBRARY_VERSION,
                       .rank = (int32_t)values->of[SETTING_RANK].number,
                       .size = (int32_t)values->of[SETTING_SIZE].number,
                       .pid = me->pid,
                       .reproducible = (uint16_t)values->of[SETTING_REPRODUCIBLE].number,
                       .optimises = (uint16_t)values->of[SETTING_OPTIMISE].number,
                       .rules = rules,
                       .on_failure = (uint64_t)values->of[SETTING_ON_FAILURE].number};
    snprintf(who.host, sizeof who.host, "%s", me->name);
    snprintf(who.algo, sizeof who.algo, "%.*s", (int)sizeof who.algo - 1,
             values->of[SETTING_ALGO].text);
    return who;
}

bool agreement_read(const frame *body, application *who) {
    *who = (application){0};
    memcpy(who, body->bytes, MIN(body->length, sizeof *who));
    protocol_clean(who->host, sizeof who->host);
    protocol_clean(who->algo, sizeof who->algo);
    return who->protocol == PROTOCOL_VERSION ? body->length == sizeof *who
                                             : body->length >= offsetof(application, reproducible);
}

/* In the order in which they are judged: under another protocol, the rest means nothing. */
typedef enum term {
    TERM_VERSION,
    TERM_SIZE,
    TERM_REPRODUCIBLE,
    TERM_ON_FAILURE,
    TERM_OPTIMISE,
    TERM_ALGO,
    TERM_COUNT
} term;

/* What `rules` stands for besides ALLFOLD_ALGO. */
#define HASHED                                                                                     \
    "ALLFOLD_TUNING_FILE, ALLFOLD_PLUGINS, ALLFOLD_TOPOLOGY_FILE, ALLFOLD_LINKS, ALLFOLD_AGG, "    \
    "another setting on which all must agree, or the policies that it has registered"

static uint64_t value_of(const application *who, term which) {
    const uint64_t values[TERM_COUNT] = {(uint64_t)who->protocol << 32 | who->library,
                                         (uint64_t)who->size,
                                         who->reproducible,
                                         who->on_failure,
                                         who->optimises,
                                         who->rules};
    return values[which];
}

static void add_value(text *out, const application *who, term which) {
    if (which == TERM_VERSION)
        text_add(out, "allfold %u.%u.%u (protocol %u)", who->library >> 20,
                 who->library >> 10 & 1023, who->library & 1023, who->protocol);
    else if (which == TERM_SIZE)
        text_add(out, "ALLFOLD_SIZE=%d", who->size);
    else if (which == TERM_REPRODUCIBLE)
        text_add(out, "ALLFOLD_REPRODUCIBLE=%u", who->reproducible);
    else if (which == TERM_ON_FAILURE)
        text_add(out, "ALLFOLD_ON_FAILURE=%s", who->on_failure ? "survive" : "error");
    else if (which == TERM_OPTIMISE)
        text_add(out, "ALLFOLD_OPTIMISE=%u", who->optimises);
    else if (*who->algo)
        text_add(out, "ALLFOLD_ALGO=%s", who->algo);
    else
        text_add(out, "ALLFOLD_ALGO unset");
}

bool agreement_holds(const application *a, const application *b) {
    for (term which = 0; which < TERM_COUNT; which++)
        if (value_of(a, which) != value_of(b, which))
            return false;
    return true;
}

static int count_alike(const application *all, int count, const application *who, term which) {
    int alike = 0;
    for (int i = 0; i < count; i++)
        alike += value_of(&all[i], which) == value_of(who, which);
    return alike;
}

static int compare(const void *left, const void *right, void *which) {
    const application *a = left, *b = right;
    uint64_t x = value_of(a, *(term *)which), y = value_of(b, *(term *)which);
    return x != y ? (x > y) - (x < y) : a->rank - b->rank;
}

/* The lowest rank of the largest group; of equal groups, the one with the lowest rank. */
static const application *find_majority(application *all, int count, term which) {
    const application *best = all;
    qsort_r(all, (size_t)count, sizeof *all, compare, &which);
    for (int first = 0, end = 0, most = 0; first < count; first = end) {
        while (end < count && value_of(&all[end], which) == value_of(&all[first], which))
            end++;
        if (end - first > most || (end - first == most && all[first].rank < best->rank)) {
            best = &all[first];
            most = end - first;
        }
    }
    return best;
}

static void add_group(text *out, const application *all, int count, const application *who,
                      term which, bool in_full) {
    bool *chosen = calloc(MAX_RANKS, sizeof *chosen);
    bool alone = count_alike(all, count, who, which) == 1;
    for (int i = 0; chosen && i < count; i++)
        chosen[all[i].rank] |= value_of(&all[i], which) == value_of(who, which);
    if (!chosen || (alone && in_full))
        text_add(out, "%s", protocol_name(who->rank, who->host, who->pid).chars);
    else
        text_add_ranks(out, chosen, MAX_RANKS);
    text_add(out, alone || !chosen ? " has " : " have ");
    add_value(out, who, which);
    free(chosen);
}

static allfold_status check_term(application *all, int count, term which) {
    const application *usual = find_majority(all, count, which), *odd = NULL;
    for (const application *who = all; who < all + count; who++)
        if (value_of(who, which) != value_of(usual, which) && (!odd || who->rank < odd->rank))
            odd = who;
    if (!odd)
        return ALLFOLD_OK;
    if (which == TERM_ALGO && strcmp(odd->algo, usual->algo) == 0)
        return error_set(ALLFOLD_ERR_MISMATCH,
                         "start-up: %s differs from rank %d in " HASHED "; all must have the same",
                         protocol_name(odd->rank, odd->host, odd->pid).chars, usual->rank);
    text out = {0};
    add_group(&out, all, count, odd, which, true);
    text_add(&out, ", ");
    add_group(&out, all, count, usual, which, false);
    return error_set(ALLFOLD_ERR_MISMATCH, "start-up: %s; all must have the same", out.chars);
}

/* Where all agree in every term, they end up in the order of their ranks. */
static allfold_status check_all(application *all, int count) {
    for (term which = 0; which < TERM_COUNT; which++)
        TRY(check_term(all, count, which));
    for (const application *a = all, *b = a + 1; b < all + count; a++, b++)
        if (a->rank == b->rank)
            return error_set(ALLFOLD_ERR_MISMATCH,
                             "start-up: two processes claim to be rank %d (%s, pid %d and %s, "
                             "pid %d); give each its own ALLFOLD_RANK",
                             a->rank, a->host, a->pid, b->host, b->pid);
    return ALLFOLD_OK;
}

allfold_status agreement_check(const application *all, int count) {
    application *copy = malloc(count * sizeof *all);
    if (!copy)
        return error_no_memory();
    allfold_status status = check_all(memcpy(copy, all, count * sizeof *all), count);
    free(copy);
    return status;
}

allfold_status agreement_check_newcomer(const application *who, const application *keeper) {
    for (term which = 0; which < TERM_COUNT; which++) {
        if (which == TERM_SIZE || value_of(who, which) == value_of(keeper, which))
            continue;
        text out = {0};
        if (which == TERM_ALGO && strcmp(who->algo, keeper->algo) == 0) {
            text_add(&out, "differs from the job in " HASHED);
        } else {
            text_add(&out, "has ");
            add_value(&out, who, which);
            text_add(&out, ", and the job has ");
            add_value(&out, keeper, which);
        }
        return error_set(ALLFOLD_ERR_MISMATCH, "a newcomer (%s, pid %d) %s; all must have the same",
                         who->host, who->pid, out.chars);
    }
    return ALLFOLD_OK;
}
