/* Every algorithm of the process by number and by name. Readers take no lock. */
#include "algorithms/registry.h"

#include <ctype.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "plan/signature.h"

enum { MOST_USERS = SIGNATURE_USERS - ALGORITHM_COUNT };

typedef struct users_algorithm {
    algorithm_row row;
    char name[NAME_BYTES];
    _Atomic allfold_algorithm builders[COLLECTIVE_COUNT]; /* by pattern */
    bool sealed;
} users_algorithm;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static users_algorithm users[MOST_USERS];
static atomic_int user_count; /* raised once the entry is filled */
static _Thread_local uint64_t thread_sum;

const algorithm_row *algorithm_get(int id) {
    if (!algorithm_is_users(id))
        return id >= 0 ? algorithm_rows[id] : NULL;
    return id - ALGORITHM_COUNT < user_count ? &users[id - ALGORITHM_COUNT].row : NULL;
}

allfold_algorithm algorithm_builder(algorithm_id id, allfold_collective collective) {
    if (!algorithm_is_users(id))
        return algorithm_rows[id]->build;
    return users[id - ALGORITHM_COUNT].builders[collective_rows[collective].pattern];
}

static int find(const char *name) {
    for (int id = 0; algorithm_get(id); id++)
        if (strcasecmp(name, algorithm_get(id)->name) == 0)
            return id;
    return -1;
}

allfold_status algorithm_find(const char *name, algorithm_id *found) {
    char typed[4 * NAME_BYTES];
    snprintf(typed, sizeof typed, "%s", name);
    const char *trimmed = text_trim(typed);
    int id = find(trimmed);
    if (id >= 0) {
        *found = (algorithm_id)id;
        return ALLFOLD_OK;
    }
    text known = {0};
    for (id = 0; algorithm_get(id); id++)
        text_add(&known, "%s%s", id ? ", " : "", algorithm_get(id)->name);
    return error_set(ALLFOLD_ERR_ARGUMENT, "there is no algorithm \"%s\"; there are %s", trimmed,
                     known.chars);
}

allfold_status registry_check_name(const char *what, const char *name) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    size_t length = name ? strspn(name, allowed) : 0;
    if (length > 0 && length < NAME_BYTES && !name[length] && isalpha((unsigned char)*name))
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_ARGUMENT,
                     "\"%.64s\" cannot name %s: a name is a letter, then up to %d letters, digits, "
                     "_ and -",
                     name ? name : "", what, NAME_BYTES - 2);
}

uint64_t registry_hash_name(const char *name) {
    uint64_t hash = 0;
    for (; *name; name++)
        hash = hash_mix(hash ^ (uint64_t)tolower((unsigned char)*name));
    return hash;
}

uint64_t registry_thread_sum(void) {
    return thread_sum;
}

static allfold_status add_name(const char *name, int *id) {
    if (user_count == MOST_USERS)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         "%s cannot be registered: a process holds at most %d users' algorithms",
                         name, MOST_USERS);
    users_algorithm *entry = &users[user_count];
    snprintf(entry->name, sizeof entry->name, "%s", name);
    entry->row = (algorithm_row){.name = entry->name, .summary = "registered by the program"};
    *id = ALGORITHM_COUNT + user_count++;
    return ALLFOLD_OK;
}

/* The same registration may come again, as it does from ranks that are threads of one process. */
static allfold_status add(const char *name, allfold_algorithm algorithm,
                          allfold_collective pattern) {
    int id = find(name);
    if (id < 0)
        TRY(add_name(name, &id));
    if (!algorithm_is_users(id))
        return error_set(ALLFOLD_ERR_ARGUMENT, "the name %s is taken by a built-in algorithm",
                         name);
    users_algorithm *entry = &users[id - ALGORITHM_COUNT];
    if (entry->builders[pattern] && entry->builders[pattern] != algorithm)
        return error_set(ALLFOLD_ERR_ARGUMENT, "the name %s is taken by another algorithm for %s",
                         name, collective_name((int)pattern));
    if (!entry->builders[pattern] && entry->sealed)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "a hierarchy has used the name %s, so it is too late to add %s; register "
                         "all its collectives first",
                         name, collective_name((int)pattern));
    if (!entry->builders[pattern]) {
        entry->builders[pattern] = algorithm;
        __atomic_fetch_or(&entry->row.collectives, COLLECTIVE_BIT(pattern), __ATOMIC_RELEASE);
    }
    thread_sum += hash_mix(registry_hash_name(name) + pattern);
    return ALLFOLD_OK;
}

allfold_status allfold_algorithm_register(const char *name, allfold_algorithm algorithm,
                                          allfold_collective collective) {
    TRY(registry_check_name("an algorithm", name));
    if (!algorithm)
        return error_set(ALLFOLD_ERR_ARGUMENT, "the function of the algorithm %s is NULL", name);
    if (!allfold_collective_name(collective))
        return error_set(ALLFOLD_ERR_ARGUMENT, "the collective of the algorithm %s, %d, is unknown",
                         name, (int)collective);
    pthread_mutex_lock(&lock);
    allfold_status status = add(name, algorithm, collective_rows[collective].pattern);
    pthread_mutex_unlock(&lock);
    return status;
}

void registry_seal(algorithm_id id) {
    if (!algorithm_is_users(id))
        return;
    pthread_mutex_lock(&lock);
    users[id - ALGORITHM_COUNT].sealed = true;
    pthread_mutex_unlock(&lock);
}

const algorithm_row *allfold_private_algorithm_get(int id) {
    return algorithm_get(id);
}
