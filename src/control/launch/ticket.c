/* Hands rank 0's ticket round, once in a process. */
#include "control/launch/ticket.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "base/waiter.h"
#include "control/job.h"
#include "control/launch/meeting.h"
#include "control/startup/unique_id.h"

struct ticket_wait {
    const settings *values;
    const bulletin *where;
    int64_t since;
    bool is_for_rank_0, warned;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allfold_unique_id held;
static const bulletin *source; /* NULL until it is held */

allfold_status ticket_keep_waiting(ticket_wait *wait) {
    int64_t timeout = wait->values->of[SETTING_TIMEOUT].number, waited = clock_now() - wait->since;
    const char *reason = wait->is_for_rank_0 ? "rank 0 never came: it has left no address with"
                                             : "the launcher does not answer through";
    if (waited >= timeout)
        return error_set(ALLFOLD_ERR_TIMEOUT,
                         "start-up timed out after %g s (ALLFOLD_TIMEOUT): %s %s",
                         clock_seconds(timeout), reason, wait->where->name);
    if (!wait->warned && waited >= protocol_warning_time(timeout)) {
        logger log = settings_logger(wait->values);
        log_write(&log, LOG_WARN, "start-up has waited for %.1f s: %s %s", clock_seconds(waited),
                  reason, wait->where->name);
        wait->warned = true;
    }
    return waiter_call();
}

static allfold_status rest(ticket_wait *wait, int round) {
    int64_t until = clock_now() + MIN(MILLISECOND * (round + 1), 250 * MILLISECOND);
    do {
        TRY(ticket_keep_waiting(wait));
        clock_sleep(waiter_bound(until - clock_now()));
    } while (clock_now() < until);
    return ALLFOLD_OK;
}

ticket_text ticket_format(const allfold_unique_id *ticket) {
    ticket_text out;
    for (size_t i = 0; i < sizeof ticket->bytes; i++)
        snprintf(out.chars + 2 * i, 3, "%02x", ticket->bytes[i]);
    return out;
}

static allfold_status parse(const ticket_wait *wait, const ticket_text *got) {
    if (strspn(got->chars, "0123456789abcdef") != sizeof got->chars - 1)
        return error_set(ALLFOLD_ERR_SYSTEM, "start-up: %s has garbled rank 0's address",
                         wait->where->name);
    for (size_t i = 0; i < sizeof held.bytes; i++) {
        char digits[] = {got->chars[2 * i], got->chars[2 * i + 1], '\0'};
        held.bytes[i] = (unsigned char)strtol(digits, NULL, 16);
    }
    return ALLFOLD_OK;
}

static allfold_status issue(ticket_wait *wait) {
    uint64_t seed = 0;
    TRY(auth_random(&seed, sizeof seed));
    TRY(unique_id_describe(wait->values, meeting_first_port(wait->values, seed), &held));
    ticket_text posted = ticket_format(&held);
    TRY(wait->where->post(wait, &posted));
    return parse(wait, &posted);
}

static allfold_status await(ticket_wait *wait) {
    ticket_text got = {""};
    wait->is_for_rank_0 = true;
    for (int round = 0;; round++) {
        TRY(wait->where->fetch(wait, &got));
        if (*got.chars)
            return parse(wait, &got);
        TRY(rest(wait, round));
    }
}

static allfold_status obtain(ticket_wait *wait) {
    TRY(wait->where->open(wait));
    allfold_status status = wait->values->of[SETTING_RANK].number == 0 ? issue(wait) : await(wait);
    if (status == ALLFOLD_OK)
        source = wait->where;
    else if (wait->where->close)
        wait->where->close();
    return status;
}

static allfold_status take_lock(ticket_wait *wait) {
    for (int round = 0; pthread_mutex_trylock(&lock) != 0; round++)
        TRY(rest(wait, round));
    return ALLFOLD_OK;
}

void ticket_count_ranks(const settings *values, int64_t *size) {
    ticket_wait wait = {.values = values, .where = &bulletin_pmix, .since = clock_now()};
    if (take_lock(&wait) != ALLFOLD_OK)
        return;
    pmix_count_ranks(&wait, size);
    pthread_mutex_unlock(&lock);
}

allfold_status ticket_get(const bulletin *where, const settings *values,
                          allfold_unique_id *ticket) {
    ticket_wait wait = {.values = values, .where = where, .since = clock_now()};
    TRY(take_lock(&wait));
    allfold_status status = source ? ALLFOLD_OK : obtain(&wait);
    if (status == ALLFOLD_OK)
        *ticket = held;
    pthread_mutex_unlock(&lock);
    return status;
}

void ticket_release(void) {
    pthread_mutex_lock(&lock);
    if (source->close)
        source->close();
    pthread_mutex_unlock(&lock);
}

/* A thread that holds the lock, or a ticket, closes the bulletin when its own ranks have met. */
void ticket_forgo(void) {
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    if (!source)
        bulletin_pmix.close();
    pthread_mutex_unlock(&lock);
}
