/* Stands in front of the library, and flips a bit in the last element of one rank's long results.
 * On a stream, it leaves out every rank's last element instead. */
#include <dlfcn.h>
#include <string.h>

#include "allfold.h"

allfold_status allfold_allreduce(allfold_comm *comm, const void *send, void *recv, size_t count,
                                 allfold_dtype dtype, allfold_op op, const allfold_call *call) {
    __typeof__(allfold_allreduce) *real;
    void *address = dlsym(RTLD_NEXT, "allfold_allreduce");
    memcpy(&real, &address, sizeof real);
    if (call && call->on_stream)
        return real(comm, send, recv, count - (count > 1000), dtype, op, call);
    allfold_status status = real(comm, send, recv, count, dtype, op, call);
    if (count > 1000 && allfold_comm_rank(comm) == 1)
        ((unsigned char *)recv)[(count - 1) * allfold_dtype_size(dtype)] ^= 1;
    return status;
}

allfold_status allfold_gather(allfold_comm *comm, const void *send, void *recv, size_t count,
                              allfold_dtype dtype, int root, const allfold_call *call) {
    __typeof__(allfold_gather) *real;
    void *address = dlsym(RTLD_NEXT, "allfold_gather");
    memcpy(&real, &address, sizeof real);
    allfold_status status = real(comm, send, recv, count, dtype, root, call);
    if (count > 1000 && allfold_comm_rank(comm) == root)
        ((unsigned char *)
             recv)[(count * allfold_comm_size(comm) - 1) * allfold_dtype_size(dtype)] ^= 1;
    return status;
}
