/* A lender's view of one borrower's bureau. Its calls are made under the lock of the shares. */
#ifndef ALLFOLD_TRANSPORT_CUDA_CLIENT_H
#define ALLFOLD_TRANSPORT_CUDA_CLIENT_H

#include "transport/cuda/bureau.h"

typedef struct client {
    bureau *bureau;
    size_t bureau_bytes;
    loan_book *book;
    lodge *lodge;
    uint32_t rung;    /* the last ring */
    int64_t deadline; /* for the oldest ring that is unanswered */
} client;

/* The bureau lies at `place` in the heap behind `heap`. These two need no lock. */
allfold_status client_connect(int heap, uint64_t place, int books, int book, client *made);
void client_disconnect(client *self);

void client_offer(client *self, uint32_t loan, const deed *terms);

/* Returns false until there is an answer: where the loan is mapped, or 0. */
bool client_has_answered(client *self, uint32_t loan, cuda_address *mapped);

/* Whether an answer is on its way. A borrower that is stopped or stuck is waited for only once. */
bool client_is_expected(const client *self);

/* See share_loan. */
recall_outcome client_recall(client *self, uint32_t loan, bool is_urgent);

#endif
