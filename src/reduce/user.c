/* Users' operations: their table, and the kernel that calls them. */
#include "reduce/user.h"

#include <stdatomic.h>
#include <string.h>

#include "base/status.h"
#include "base/text.h"
#include "base/util.h"

enum { FREE, CLAIMED, LARGEST_ELEMENT = 16, BATCH_BYTES = 4096 };

struct user_op {
    _Atomic unsigned value; /* FREE, CLAIMED, or the allfold_op; its release publishes the rest */
    allfold_op_function function;
    void *context;
    size_t group;
    uint32_t digest;
    bool ordered;
    char name[MOST_USER_NAME + 1];
};

static user_op table[MOST_USER_OPS];

/* ---- The kernel ---- */

typedef struct batch {
    const reduce_args *args;
    size_t at, bytes, count;
    uintptr_t misaligned; /* bits that an element's address must not have */
} batch;

typedef struct buffer {
    _Alignas(CACHE_LINE) char bytes[MOST_USER_GROUP * LARGEST_ELEMENT];
} buffer;

/* Combines `count` sources into `out`, which is written last and so may be one of them. A lone
 * source is left where it is, if the user's function can read it there. */
static const char *fold(const batch *now, int first, int count, buffer *spare, char *out) {
    if (count == 1) {
        const char *source = (const char *)now->args->sources[first] + now->at;
        return (uintptr_t)source & now->misaligned ? memcpy(spare, source, now->bytes) : source;
    }
    const reduce_context *context = now->args->context;
    int half = 1 << (31 - __builtin_clz((unsigned)count - 1));
    buffer second;
    const char *left = fold(now, first, half, spare, spare->bytes);
    const char *right = fold(now, first + half, count - half, &second, second.bytes);
    context->user->function(left, right, out, now->count, context->dtype, context->user->context);
    return out;
}

static void user_kernel(const reduce_args *args) {
    size_t size = allfold_dtype_size(args->context->dtype), group = args->context->user->group;
    size_t most = MAX(BATCH_BYTES / (size * group), 1) * group;
    buffer spare;
    for (size_t done = 0; done < args->count; done += most) {
        size_t count = MIN(most, args->count - done);
        batch now = {args, done * size, count * size, count, MIN(size, 8) - 1};
        char *out = (char *)args->destinations[0] + now.at;
        bool is_direct = args->destination_count == 1 && !((uintptr_t)out & now.misaligned);
        const char *result =
            fold(&now, 0, args->source_count, &spare, is_direct ? out : spare.bytes);
        for (int i = 0; i < args->destination_count; i++) {
            char *to = (char *)args->destinations[i] + now.at;
            if (to != result)
                memcpy(to, result, now.bytes);
        }
    }
}

/* ---- The table ---- */

static user_op *look_up(allfold_op op) {
    user_op *row = &table[(unsigned)op % MOST_USER_OPS];
    bool lives = (unsigned)op >= ALLFOLD_FIRST_USER_OP &&
                 atomic_load_explicit(&row->value, memory_order_acquire) == (unsigned)op;
    return lives ? row : NULL;
}

bool user_op_find(allfold_op op, size_t element_bytes, reducer *found) {
    const user_op *row = look_up(op);
    if (row)
        *found = (reducer){.kernel = user_kernel,
                           .element_bytes = element_bytes,
                           .partial_bytes = element_bytes,
                           .user = row,
                           .group = row->group,
                           .digest = row->digest,
                           .ordered = row->ordered};
    return row != NULL;
}

const char *user_op_name(allfold_op op) {
    const user_op *row = look_up(op);
    return row ? row->name : NULL;
}

static allfold_status check_name(const char *name) {
    if (!name || !*name)
        return error_set(ALLFOLD_ERR_ARGUMENT, "an operation needs a name");
    if (strlen(name) > MOST_USER_NAME)
        return error_set(ALLFOLD_ERR_ARGUMENT, "the name of an operation has at most %d bytes",
                         MOST_USER_NAME);
    for (const char *letter = name; *letter; letter++)
        if ((unsigned char)*letter < ' ')
            return error_set(ALLFOLD_ERR_ARGUMENT,
                             "the name of an operation must have no control character");
    return ALLFOLD_OK;
}

static allfold_status check_definition(const allfold_op_definition *given) {
    if (given->struct_size < sizeof *given || given->struct_size > 4 * KIB)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "struct_size is wrong; start from ALLFOLD_OP_DEFINITION_INIT");
    for (size_t at = sizeof *given; at < given->struct_size; at++)
        if (((const char *)given)[at])
            return error_set(ALLFOLD_ERR_UNSUPPORTED,
                             "the definition uses a field that this version does not know");
    TRY(check_name(given->name));
    if (!given->function)
        return error_set(ALLFOLD_ERR_ARGUMENT, "the function of %s is NULL", given->name);
    if (given->group < 1 || given->group > MOST_USER_GROUP)
        return error_set(ALLFOLD_ERR_ARGUMENT, "the group of %s is %d, but must be 1 to %d",
                         given->name, given->group, MOST_USER_GROUP);
    return ALLFOLD_OK;
}

static void define(user_op *row, const allfold_op_definition *given) {
    row->function = given->function;
    row->context = given->context;
    row->group = (size_t)given->group;
    row->ordered = !given->commutative;
    memcpy(row->name, given->name, strlen(given->name) + 1);
    row->digest = MAX((uint32_t)hash_mix(text_hash(row->name) + row->group * 2 + row->ordered), 1);
}

/* Values go round, so that the use of a destroyed operation is noticed. */
allfold_status allfold_op_create(const allfold_op_definition *definition, allfold_op *op) {
    enum { VALUES = ALLFOLD_LAST_USER_OP + 1 - ALLFOLD_FIRST_USER_OP };
    static _Atomic unsigned next;
    if (!definition || !op)
        return error_set(ALLFOLD_ERR_ARGUMENT, "%s is NULL", op ? "definition" : "op");
    TRY(check_definition(definition));
    /* The rows may start over in the middle, so it takes two rounds to see them all. */
    for (unsigned tried = 0, first = next; tried < 2 * MOST_USER_OPS; tried++) {
        unsigned number = (first + tried) % VALUES, value = ALLFOLD_FIRST_USER_OP + number;
        user_op *row = &table[value % MOST_USER_OPS];
        if (!atomic_compare_exchange_strong(&row->value, &(unsigned){FREE}, CLAIMED))
            continue;
        next = number + 1;
        define(row, definition);
        atomic_store_explicit(&row->value, value, memory_order_release);
        *op = (allfold_op)value;
        return ALLFOLD_OK;
    }
    return error_set(ALLFOLD_ERR_UNSUPPORTED,
                     "a process has at most %d operations at once; destroy some", MOST_USER_OPS);
}

void allfold_op_destroy(allfold_op op) {
    user_op *row = look_up(op);
    if (row)
        atomic_store_explicit(&row->value, FREE, memory_order_release);
}
