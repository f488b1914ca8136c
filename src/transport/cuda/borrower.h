/* Maps the buffers that other processes offer at a bureau, on the porter's thread.
 *
 * No stream ever waits for that thread: another may hold the driver's lock while it waits for that
 * very stream, as cudaFree and the first launch of a kernel do. */
#ifndef ALLFOLD_TRANSPORT_CUDA_BORROWER_H
#define ALLFOLD_TRANSPORT_CUDA_BORROWER_H

#include "cuda/context.h"

typedef struct borrower borrower;

/* The context has been entered. The bureau lies at `*place` in the heap. */
allfold_status borrower_create(const context_ref *context, int books, uint64_t *place,
                               borrower **made);

cuda_address borrower_directory(const borrower *self, int book);

/* Closes the mappings that have been recalled. The caller is inside quiet_enter. */
void borrower_give_back(borrower *self);

/* If the process is quiet, closes the mappings that lenders urgently want back. A thread calls this
 * before it makes the process busy, since the porter may miss every short pause between calls. It
 * is one load unless there are any, and then waits for the device. */
void borrowers_heed(void);

/* If the process is quiet, closes every mapping, frees the borrower and returns true. The caller is
 * `in_context` unless that is gone. */
bool borrower_try_destroy(borrower *self, bool in_context);

#endif
