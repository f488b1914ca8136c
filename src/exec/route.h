/* A plan whose operands have been bound to this rank's links and to its table of buffers. */
#ifndef ALLFOLD_EXEC_ROUTE_H
#define ALLFOLD_EXEC_ROUTE_H

#include "reduce/reduce.h"
#include "transport/transports.h"

/* Where one rank's input and output lie in this process, during a call. */
typedef struct buffer_pair {
    char *of[2];
} buffer_pair;

typedef struct port {
    link_end *link;    /* NULL for a buffer */
    void **address;    /* its place among the kernel's arguments */
    char *const *base; /* of a buffer; NULL for scratch */
    char *data;        /* of a link: its message, while a bundle is worked through */
    const operand *item;
    int slot; /* where its buffer has the block of the step's first chunk */
    allfold_form form;
    bool lendable; /* a network link that can send the step's result from where it lies */
} port;

typedef struct route_step {
    const step *step;
    /* Ports lie in this order, and each range ends where the next starts. */
    port *receives, *sends, *buffers, *end;
    reduce_args args;
    void **own_output; /* the address of the destination in this rank's output, or NULL */
    void **lendable;   /* the address of the result in this rank's buffers, or NULL */
    int destinations;
    int measured;       /* bits for this rank's input and output, if the step uses them */
    int slots;          /* the first so many destinations are in shared memory */
    int streamable;     /* those, and the outputs that may bypass the cache in a large call */
    int lent;           /* the last so many are lendable */
    const box_end *box; /* of a slot; it decides whether they bypass the cache */
    bool lands;         /* it copies a network message, first to this rank's output */
    bool may_alias;     /* it copies between an input and an output, which in place may be one */
    bool touches;       /* other ranks' buffers */
    bool plain;         /* it has no network link and touches nothing */
} route_step;

typedef struct route {
    struct route *next;
    int sharing; /* that it was built for */
    allfold_plan *plan;
    route_step *steps;
    port *ports;
    void **addresses;
    bool *partial, *rounded;
    bool straight; /* plain steps on one chunk each, without scratch, that may run as they are
                      listed */
} route;

/* `buffers` has an entry for each rank, and outlives the route. */
allfold_status route_build(allfold_algorithm algorithm, const plan_request *request,
                           transports *links, buffer_pair *buffers, route **built);
void route_destroy(route *self);

#endif
