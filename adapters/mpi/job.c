/* Makes allfold's communicators, and lets the ranks agree over MPI on whether that worked. */
#include "job.h"

#include "report.h"
#include "types.h"

/* All ranks have just met in MPI, so one that takes longer is out of allfold's reach. */
enum { MEETING_SECONDS = 60 };

job_state job;

/* A probe that finds nothing turns MPI's progress engine. */
static int turn_mpi(void *unused) {
    int found = 0;
    (void)unused;
    PMPI_Iprobe(MPI_ANY_SOURCE, TAG_UNUSED, job.quiet, &found, MPI_STATUS_IGNORE);
    return 0;
}

const allfold_waiter job_waiter = {sizeof job_waiter, turn_mpi, NULL, 0};

typedef struct meeting {
    double deadline;
    MPI_Request news; /* of the previous rank's outcome */
    int previous;
} meeting;

static int is_hopeless(void *context) {
    meeting *self = context;
    int has_news = 0;
    turn_mpi(NULL);
    PMPI_Test(&self->news, &has_news, MPI_STATUS_IGNORE);
    return (has_news && self->previous != ALLFOLD_OK) || PMPI_Wtime() > self->deadline;
}

/* Whether all succeeded. If not, one says why: the first that did not merely follow another. */
static bool agree(MPI_Comm over, allfold_status status, const char *consequence) {
    struct {
        int blame, rank;
    } mine = {0, job.rank}, worst = {1, -1};
    if (status != ALLFOLD_OK)
        mine.blame = status == ALLFOLD_ERR_ABORTED ? 1 : status == ALLFOLD_ERR_PEER_LOST ? 2 : 3;
    PMPI_Allreduce(&mine, &worst, 1, MPI_2INT, MPI_MAXLOC, over);
    if (worst.blame == 1 && worst.rank == job.rank)
        report(REPORT_WARN, "%s, since the ranks did not meet within %d s; see ALLFOLD_IFNAME",
               consequence, MEETING_SECONDS);
    else if (worst.blame > 1 && worst.rank == job.rank)
        report(REPORT_WARN, "%s, since rank %d failed: %s", consequence, job.rank,
               allfold_last_error());
    return worst.blame == 0;
}

static allfold_comm *keep_if(bool agreed, allfold_comm *comm) {
    if (!agreed)
        allfold_comm_destroy(comm);
    return agreed ? comm : NULL;
}

/* A rank may fail before allfold can tell the others, so outcomes also go round a ring. */
static allfold_status meet(const allfold_config *config, allfold_comm **comm) {
    int size = config->size;
    meeting state = {PMPI_Wtime() + MEETING_SECONDS, MPI_REQUEST_NULL, ALLFOLD_OK};
    PMPI_Irecv(&state.previous, 1, MPI_INT, (job.rank + size - 1) % size, TAG_OUTCOME, job.quiet,
               &state.news);
    allfold_waiter waiter = {sizeof waiter, is_hopeless, &state, 1000};
    const allfold_waiter *before = allfold_waiter_set(&waiter);
    int outcome = allfold_comm_create(config, comm);
    allfold_waiter_set(before);
    PMPI_Send(&outcome, 1, MPI_INT, (job.rank + 1) % size, TAG_OUTCOME, job.quiet);
    PMPI_Wait(&state.news, MPI_STATUS_IGNORE);
    return outcome;
}

static allfold_comm *create(int size) {
    const char *consequence = "MPI runs all collectives itself";
    /* In MPI a rank may take as long as it likes, or sit in a debugger. */
    const char *settings[3] = {NULL}, **next = settings;
    if (!report_find_setting("ALLFOLD_TIMEOUT"))
        *next++ = "timeout=never";
    if (!report_find_setting("ALLFOLD_HEARTBEAT_TIMEOUT"))
        *next = "heartbeat_timeout=never";
    allfold_unique_id id = {{0}};
    allfold_config config = ALLFOLD_CONFIG_INIT;
    config.rank = job.rank;
    config.size = size;
    config.unique_id = &id;
    config.settings = settings;
    config.memory = ALLFOLD_HOST;
    allfold_status status = types_start();
    if (status == ALLFOLD_OK && job.rank == 0)
        status = allfold_unique_id_create(&id);
    if (!agree(job.quiet, status, consequence))
        return NULL;
    PMPI_Bcast(&id, sizeof id, MPI_BYTE, 0, job.quiet);
    allfold_comm *comm = NULL;
    status = meet(&config, &comm);
    return keep_if(agree(job.quiet, status, consequence), comm);
}

void job_start(void) {
    int size = 0;
    PMPI_Comm_size(MPI_COMM_WORLD, &size);
    PMPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    report_start(job.rank);
    /* Unlike a duplicate, it runs none of the program's attribute functions. */
    PMPI_Comm_split(MPI_COMM_WORLD, 0, job.rank, &job.quiet);
    PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &job.type_key, NULL);
    job.comm = size > 1 ? create(size) : NULL;
    PMPI_Comm_set_errhandler(job.quiet, MPI_ERRORS_RETURN);
}

void job_finish(void) {
    allfold_comm_destroy(job.comm);
    job.comm = NULL;
    types_finish();
    PMPI_Type_free_keyval(&job.type_key);
    PMPI_Comm_free(&job.quiet);
}

allfold_comm *job_derive(MPI_Comm over, const int *ranks, int count, int tag) {
    meeting state = {PMPI_Wtime() + MEETING_SECONDS, MPI_REQUEST_NULL, ALLFOLD_OK};
    allfold_waiter waiter = {sizeof waiter, is_hopeless, &state, 1000};
    const allfold_waiter *before = allfold_waiter_set(&waiter);
    allfold_comm *comm = NULL;
    allfold_status status = allfold_comm_create_from_ranks(job.comm, ranks, count, tag, &comm);
    allfold_waiter_set(before);
    return keep_if(agree(over, status, "MPI runs one communicator's collectives itself"), comm);
}
