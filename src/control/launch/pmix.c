/* The bulletin of PMIx, whose library is loaded only here.
 *
 * PMIx counts its users, so an MPI that has started shares it. For one that starts later we leave
 * once the ranks have met: Open MPI 5 fails to start while PMIx has a user. */
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/status.h"
#include "base/symbols.h"
#include "base/thread.h"
#include "base/util.h"
#include "base/waiter.h"
#include "control/launch/pmix_abi.h"
#include "control/launch/ticket.h"

#define LIBRARY "libpmix.so.2"
#define STORES "PMIX_GDS_MODULE"
#define KEY "allfold.ticket"

static struct {
    int (*init)(abi_process *own, abi_info *options, size_t count);
    int (*finalize)(const abi_info *options, size_t count);
    int (*put)(uint8_t scope, const char *key, abi_value *value);
    int (*commit)(void);
    int (*get)(const abi_process *of, const char *key, const abi_info *options, size_t count,
               abi_value **value);
    int (*get_later)(const abi_process *of, const char *key, const abi_info *options, size_t count,
                     void (*done)(int, abi_value *, void *), void *context);
    const char *(*explain)(int code);
    failure loading;
} pmix;

static _Atomic pid_t connected; /* the process that is, or 0 */

/* A request cannot be withdrawn, and may be answered after its wait has ended. */
static struct {
    pthread_mutex_t lock;
    bool is_answered;
    ticket_text answer;
} request = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* ---- Loading ---- */

static FILE *open_of_process(int pid, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

static int parent_of(int pid) {
    char line[512] = "";
    FILE *file = open_of_process(pid, "stat");
    const char *name_end = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    if (file)
        fclose(file);
    return name_end ? (int)strtol(name_end + strlen(") S"), NULL, 10) : 0;
}

static void *load_that_of(int pid) {
    char line[PATH_MAX + 128];
    bool found = false;
    FILE *maps = open_of_process(pid, "maps");
    while (maps && !found && fgets(line, sizeof line, maps))
        found = strstr(line, "/" LIBRARY) != NULL;
    if (maps)
        fclose(maps);
    return found ? dlopen(strtok_r(strchr(line, '/'), "\n", &(char *){NULL}), RTLD_NOW) : NULL;
}

/* An MPI that is loaded later gets the same copy, and needs its launcher's, which the loader's path
 * may lack or hide. */
static void *find_library(void) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    for (int pid = getppid(); !library && pid > 0; pid = parent_of(pid))
        library = load_that_of(pid);
    return library ? library : dlopen(LIBRARY, RTLD_NOW);
}

static allfold_status bind_functions(void) {
    const symbol_row functions[] = {{"PMIx_Init", &pmix.init},
                                    {"PMIx_Finalize", &pmix.finalize},
                                    {"PMIx_Put", &pmix.put},
                                    {"PMIx_Commit", &pmix.commit},
                                    {"PMIx_Get", &pmix.get},
                                    {"PMIx_Get_nb", &pmix.get_later},
                                    {"PMIx_Error_string", &pmix.explain}};
    void *library = find_library();
    if (!library || symbols_bind(library, functions, COUNT_OF(functions), COUNT_OF(functions)))
        return error_set(ALLFOLD_ERR_UNSUPPORTED, "PMIx cannot be loaded (%s)", dlerror());
    return ALLFOLD_OK;
}

/* ---- Calls that block ---- */

/* They never end while the launcher is stopped, so a thread makes them, and may be left behind. */
static struct {
    atomic_bool is_busy;
    int (*task)(void);
    int code;
    ticket_text posted;
} aside;

static void *run_aside(void *unused) {
    aside.code = aside.task();
    aside.is_busy = false;
    return unused;
}

static allfold_status doze(ticket_wait *wait, int64_t *pause) {
    TRY(ticket_keep_waiting(wait));
    *pause = MIN(2 * *pause + 100 * MICROSECOND, TICKET_PAUSE);
    clock_sleep(waiter_bound(*pause));
    return ALLFOLD_OK;
}

static allfold_status await_aside(ticket_wait *wait) {
    for (int64_t pause = 0; aside.is_busy;)
        TRY(doze(wait, &pause));
    return ALLFOLD_OK;
}

/* PMIx's own thread inherits this one's mask, and so takes none of the program's signals. */
static allfold_status call_aside(ticket_wait *wait, int (*task)(void)) {
    pthread_t thread;
    aside.task = task;
    aside.is_busy = true;
    allfold_status status = thread_start(&thread, "allfold-pmix", run_aside, NULL);
    if (status != ALLFOLD_OK) {
        aside.is_busy = false;
        return status;
    }
    pthread_detach(thread);
    return await_aside(wait);
}

/* ---- A session ---- */

static allfold_status check(int code, allfold_status status, const char *action) {
    return code == 0 ? ALLFOLD_OK
                     : error_set(status, "PMIx cannot %s (%s)", action, pmix.explain(code));
}

static void disconnect(void) {
    pid_t own = getpid();
    if (!aside.is_busy && atomic_compare_exchange_strong(&connected, &own, 0))
        pmix.finalize(NULL, 0);
}

static void load(void) {
    failure_keep(&pmix.loading, bind_functions());
    atexit(disconnect);
}

/* PMIx's old shared stores, ds12 and ds21, do not serve a rank twice: it lacks the job's data, or
 * deadlocks. Only the variable chooses another, and the server holds a later MPI to that choice.
 * Replacing a value does not move the environment, so threads that read it are safe. */
static void avoid_shared_stores(void) {
    const char *offered = getenv(STORES);
    if (offered && (strstr(offered, "ds12") || strstr(offered, "ds21")) && strstr(offered, "hash"))
        setenv(STORES, "hash", 1);
}

static int reach_launcher(void) {
    int code = pmix.init(&(abi_process){"", 0}, NULL, 0);
    if (code == 0)
        connected = getpid();
    return code;
}

static allfold_status open_session(ticket_wait *wait) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    TRY(await_aside(wait));
    if (connected || pmix.loading.status != ALLFOLD_OK)
        return failure_raise(&pmix.loading);
    avoid_shared_stores();
    TRY(call_aside(wait, reach_launcher));
    return check(aside.code, ALLFOLD_ERR_UNSUPPORTED, "reach the launcher");
}

static abi_process process_of(uint32_t rank) {
    abi_process process = {"", rank};
    const char *job = getenv("PMIX_NAMESPACE");
    snprintf(process.job, sizeof process.job, "%s", job ? job : "");
    return process;
}

/* Hosts keep the first ticket that they see, so that of an earlier program of this job stands. */
static bool recall(ticket_text *earlier) {
    static const abi_info at_once = {ABI_AT_ONCE, 0, {ABI_TYPE_BOOL, {.flag = true}}};
    abi_process first_rank = process_of(0);
    abi_value *value = NULL;
    if (pmix.get(&first_rank, KEY, &at_once, 1, &value) != 0 || value->type != ABI_TYPE_STRING)
        return false;
    snprintf(earlier->chars, sizeof earlier->chars, "%s", value->string);
    free((char *)value->string);
    free(value);
    return true;
}

static int recall_or_put(void) {
    if (recall(&aside.posted))
        return 0;
    abi_value value = {ABI_TYPE_STRING, {.string = aside.posted.chars}};
    int code = pmix.put(ABI_SCOPE_GLOBAL, KEY, &value);
    return code != 0 ? code : pmix.commit();
}

static allfold_status post(ticket_wait *wait, ticket_text *posted) {
    aside.posted = *posted;
    TRY(call_aside(wait, recall_or_put));
    *posted = aside.posted;
    return check(aside.code, ALLFOLD_ERR_SYSTEM, "pass on rank 0's address");
}

static void answered(int code, abi_value *value, void *context) {
    (void)context;
    bool is_found = code == 0 && value && value->type == ABI_TYPE_STRING && value->string;
    pthread_mutex_lock(&request.lock);
    if (is_found)
        snprintf(request.answer.chars, sizeof request.answer.chars, "%s", value->string);
    request.is_answered = true;
    pthread_mutex_unlock(&request.lock);
}

static bool take_answer(ticket_text *found) {
    pthread_mutex_lock(&request.lock);
    bool is_answered = request.is_answered;
    *found = request.answer;
    request.is_answered = false;
    pthread_mutex_unlock(&request.lock);
    return is_answered;
}

static allfold_status fetch(ticket_wait *wait, ticket_text *found) {
    abi_process first_rank = process_of(0);
    if (pmix.get_later(&first_rank, KEY, NULL, 0, answered, NULL) != 0)
        return ALLFOLD_OK;
    for (int64_t pause = 0; !take_answer(found);)
        TRY(doze(wait, &pause));
    return ALLFOLD_OK;
}

const bulletin bulletin_pmix = {"PMIx", open_session, post, fetch, disconnect};

void pmix_count_ranks(ticket_wait *wait, int64_t *size) {
    static _Atomic uint32_t known; /* for when the session has ended */
    abi_process job = process_of(ABI_WHOLE_JOB);
    abi_value *value = NULL;
    if (!known && *job.job && open_session(wait) == ALLFOLD_OK &&
        pmix.get(&job, ABI_JOB_SIZE, NULL, 0, &value) == 0 && value->type == ABI_TYPE_UINT32)
        known = value->number;
    free(value);
    if (known == 1) /* it will meet nobody */
        disconnect();
    if (known)
        *size = known;
}
