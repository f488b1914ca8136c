/* A ticket names a place in a buffer that a rank has lent. Device code includes this. */
#ifndef ALLFOLD_TRANSPORT_CUDA_TICKET_H
#define ALLFOLD_TRANSPORT_CUDA_TICKET_H

#include <stdint.h>

enum { TICKET_OFFSET_BITS = 48 };

#define ticket_make(loan, offset) (((uint64_t)(loan) + 1) << TICKET_OFFSET_BITS | (offset))
#define ticket_loan(ticket) (((ticket) >> TICKET_OFFSET_BITS) - 1)
#define ticket_offset(ticket) ((ticket) & ((UINT64_C(1) << TICKET_OFFSET_BITS) - 1))

#endif
