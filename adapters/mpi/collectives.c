/* MPI's blocking collectives. */
#include "call.h"

#define EVEN(at, each, of) ((buffer){.address = (char *)(at), .type = (of), .count = (each)})
#define VARIED(at, list, places, of)                                                               \
    ((buffer){.address = (char *)(at),                                                             \
              .type = (of),                                                                        \
              .counts = (list),                                                                    \
              .displacements = (places),                                                           \
              .is_wide = IS_WIDE})

int MPI_Barrier(MPI_Comm comm) {
    int code = call_serve(ALLFOLD_BARRIER, (buffer){0}, (buffer){0}, MPI_OP_NULL, 0, comm);
    return code != PASSED ? code : PMPI_Barrier(comm);
}

#define NAME(name) name
#define COUNT int
#define PLACE int
#define IS_WIDE false
#include "collectives.h"

#if MPI_VERSION >= 4
#undef NAME
#undef COUNT
#undef PLACE
#undef IS_WIDE
#define NAME(name) name##_c
#define COUNT MPI_Count
#define PLACE MPI_Aint
#define IS_WIDE true
#include "collectives.h"
#endif
