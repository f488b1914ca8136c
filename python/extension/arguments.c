/* Reads a call's arrays and options. The library sees only pointers, so lengths are checked here.
 */
#include "core.h"

typedef enum holding { NOTHING, ONE_BLOCK, ALL_BLOCKS } holding;

typedef struct layout {
    holding holds[2];
    bool is_roots[2]; /* the other ranks ignore that array */
    bool reduces, is_varied;
} layout;

static const layout layouts[CALL_KINDS] = {
    [ALLFOLD_ALLREDUCE] = {{ONE_BLOCK, ONE_BLOCK}, .reduces = true},
    [ALLFOLD_BROADCAST] = {{ONE_BLOCK, ONE_BLOCK}, .is_roots = {true, false}},
    [ALLFOLD_REDUCE] = {{ONE_BLOCK, ONE_BLOCK}, {false, true}, .reduces = true},
    [ALLFOLD_SCAN] = {{ONE_BLOCK, ONE_BLOCK}, .reduces = true},
    [ALLFOLD_EXSCAN] = {{ONE_BLOCK, ONE_BLOCK}, .reduces = true},
    [ALLFOLD_ALLGATHER] = {.holds = {ONE_BLOCK, ALL_BLOCKS}},
    [ALLFOLD_REDUCE_SCATTER] = {{ALL_BLOCKS, ONE_BLOCK}, .reduces = true},
    [ALLFOLD_ALLTOALL] = {.holds = {ALL_BLOCKS, ALL_BLOCKS}},
    [ALLFOLD_GATHER] = {{ONE_BLOCK, ALL_BLOCKS}, .is_roots = {false, true}},
    [ALLFOLD_SCATTER] = {{ALL_BLOCKS, ONE_BLOCK}, .is_roots = {true, false}},
    [ALLFOLD_ALLGATHERV] = {{ONE_BLOCK, ALL_BLOCKS}, .is_varied = true},
    [ALLFOLD_REDUCE_SCATTERV] = {{ALL_BLOCKS, ONE_BLOCK}, .reduces = true, .is_varied = true},
    [ALLFOLD_ALLTOALLV] = {{ALL_BLOCKS, ALL_BLOCKS}, .is_varied = true},
    [ALLFOLD_GATHERV] = {{ONE_BLOCK, ALL_BLOCKS}, {false, true}, .is_varied = true},
    [ALLFOLD_SCATTERV] = {{ALL_BLOCKS, ONE_BLOCK}, {true, false}, .is_varied = true},
    [CALL_SEND] = {.holds = {ONE_BLOCK, NOTHING}},
    [CALL_RECV] = {.holds = {NOTHING, ONE_BLOCK}},
};

static const char *const names[2] = {"x", "out"};

bool arguments_read_options(call *self, PyObject *options) {
    self->options = (allfold_call)ALLFOLD_CALL_INIT;
    if (options == Py_None)
        return true;
    PyObject *stream = NULL, *scale = NULL;
    long long timeout_ms = 0;
    if (!PyArg_ParseTuple(options, "OLzO", &stream, &timeout_ms, &self->options.algorithm, &scale))
        return false;
    self->given_options = Py_NewRef(options);
    self->options.timeout_ms = timeout_ms;
    if (stream != Py_None) {
        self->options.on_stream = 1;
        self->options.stream = PyLong_AsVoidPtr(stream);
    }
    if (scale != Py_None && !PyErr_Occurred()) {
        self->scale = PyFloat_AsDouble(scale);
        self->options.scale = &self->scale;
    }
    return !PyErr_Occurred();
}

/* Puts the argument's name before the exception that is set. */
static bool blame(int side) {
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyObject *type = NULL, *cause = NULL, *trace = NULL;
    PyErr_Fetch(&type, &cause, &trace);
    PyErr_NormalizeException(&type, &cause, &trace);
    PyErr_Format(PyExc_ValueError, "%s cannot be used: %S", names[side], cause);
    Py_XDECREF(type);
    Py_XDECREF(cause);
    Py_XDECREF(trace);
    return false;
}

static const char *type_name(const view *array) {
    if (array->sort == ITEM_PLAIN)
        return allfold_dtype_name(array->dtype);
    if (array->sort == ITEM_OPAQUE)
        return "an opaque type";
    return array->dtype == ALLFOLD_F64   ? "complex128"
           : array->dtype == ALLFOLD_F32 ? "complex64"
                                         : "complex32";
}

static bool check_types(const call *self, const view *some) {
    const view *in = &self->views[INPUT], *out = &self->views[OUTPUT];
    if (in->is_open && out->is_open) {
        if (in->dtype != out->dtype || in->sort != out->sort || in->width != out->width)
            return REFUSE("x holds %s and out %s; both must have one type", type_name(in),
                          type_name(out));
        if (in->memory != out->memory)
            return REFUSE("one of x and out is in host memory, and the other in CUDA memory");
    }
    if (!layouts[self->kind].reduces || some->sort == ITEM_PLAIN)
        return true;
    if (some->sort == ITEM_OPAQUE)
        return REFUSE("items of this type or byte order can be moved, but not reduced");
    return self->extra == ALLFOLD_SUM || self->extra == ALLFOLD_AVG ||
           REFUSE("complex numbers take only sum and avg");
}

static bool find_count(call *self) {
    size_t size = self->owner->size, blocks[2], block_items[2];
    for (int side = INPUT; side <= OUTPUT; side++) {
        const view *array = &self->views[side];
        blocks[side] = layouts[self->kind].holds[side] == ALL_BLOCKS ? size : 1;
        block_items[side] = blocks[side] == 1 ? array->items : array->items / size;
        if (block_items[side] * blocks[side] != array->items)
            return REFUSE("%s has %zu items, which do not divide among %zu ranks; pass counts",
                          names[side], array->items, size);
        if (array->is_open)
            self->count = block_items[side] * array->width;
    }
    return !self->views[INPUT].is_open || !self->views[OUTPUT].is_open ||
           block_items[INPUT] == block_items[OUTPUT] ||
           REFUSE("out has %zu items, and the result has %zu", self->views[OUTPUT].items,
                  block_items[INPUT] * blocks[OUTPUT]);
}

/* Turns a tuple of numbers of items, one for each rank, into numbers of elements. */
static bool read_table(const call *self, int side, PyObject *numbers, size_t **table) {
    const view *array = &self->views[side];
    int size = self->owner->size;
    if (!PyTuple_Check(numbers) || PyTuple_Size(numbers) != size)
        return REFUSE("counts and offsets need one number for each of the %d ranks", size);
    if (!(*table = PyMem_Calloc(size, sizeof **table)))
        return PyErr_NoMemory() != NULL;
    for (int rank = 0; rank < size; rank++) {
        size_t items = PyLong_AsSize_t(PyTuple_GetItem(numbers, rank));
        if (items > array->items)
            return REFUSE("the block of rank %d does not lie within %s", rank, names[side]);
        (*table)[rank] = items * array->width;
    }
    return true;
}

static bool read_blocks(call *self, int side, PyObject *counts, PyObject *offsets) {
    if (!read_table(self, side, counts, &self->counts[side]) ||
        (offsets != Py_None && !read_table(self, side, offsets, &self->offsets[side])))
        return false;
    const view *array = &self->views[side], *other = &self->views[!side];
    size_t total = 0, room = array->items * array->width;
    for (int rank = 0; rank < self->owner->size; rank++) {
        size_t count = self->counts[side][rank];
        if (self->offsets[side] && self->offsets[side][rank] + count > room)
            return REFUSE("the block of rank %d does not lie within %s", rank, names[side]);
        total += count;
    }
    if (!self->offsets[side] && total != room)
        return REFUSE("%s has %zu items, and its counts cover %zu", names[side], array->items,
                      total / array->width);
    size_t own = self->counts[side][self->owner->rank] / array->width;
    return layouts[self->kind].holds[!side] == ALL_BLOCKS || other->items == own ||
           REFUSE("%s has %zu items, and this rank's count covers %zu", names[!side], other->items,
                  own);
}

static bool find_counts(call *self, PyObject *blocks) {
    PyObject *counts[2], *offsets[2];
    if (!PyArg_ParseTuple(blocks, "OOOO", &counts[INPUT], &offsets[INPUT], &counts[OUTPUT],
                          &offsets[OUTPUT]))
        return false;
    for (int side = INPUT; side <= OUTPUT; side++) {
        const view *array = &self->views[side];
        if (layouts[self->kind].holds[side] == ONE_BLOCK)
            self->count = array->items * array->width;
        else if (array->is_open && !read_blocks(self, side, counts[side], offsets[side]))
            return false;
    }
    return true;
}

bool arguments_read_arrays(call *self, PyObject *const arrays[2], PyObject *blocks) {
    const layout *row = &layouts[self->kind];
    const view *some = NULL;
    for (int side = OUTPUT; side >= INPUT; side--) {
        view *array = &self->views[side];
        if (row->holds[side] == NOTHING || (row->is_roots[side] && self->root != self->owner->rank))
            continue;
        if (some && arrays[INPUT] == arrays[OUTPUT]) {
            *array = *some; /* without a loan of its own */
            array->buffer.obj = array->capsule = NULL;
            array->managed = NULL;
        } else if (!view_open(array, arrays[side], self->options.stream, side == OUTPUT)) {
            return blame(side);
        }
        some = array;
    }
    if (!some)
        return true;
    self->dtype = some->dtype;
    self->options.memory = some->memory;
    return check_types(self, some) &&
           (row->is_varied ? find_counts(self, blocks) : find_count(self));
}
