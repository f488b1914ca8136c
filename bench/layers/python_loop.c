/* The C call against which python_layer.py times the Python call, on the same communicator. */
#include <allfold.h>

allfold_status python_loop(allfold_comm *comm, const float *x, float *out, size_t count,
                           int calls) {
    allfold_status status = ALLFOLD_OK;
    for (int i = 0; i < calls && status == ALLFOLD_OK; i++)
        status = allfold_allreduce(comm, x, out, count, ALLFOLD_F32, ALLFOLD_SUM, NULL);
    return status;
}
