/* One call of the library. The object holds the call's arrays, and its request if it has one. */
#include "core.h"

#include <dlfcn.h>

PyTypeObject *call_type;

static allfold_status issue(const call *self, allfold_comm *comm, const allfold_call *options) {
    const void *x = self->views[INPUT].data;
    void *out = self->views[OUTPUT].data;
    size_t n = self->count, *const *counts = self->counts, *const *offsets = self->offsets;
    allfold_dtype dtype = self->dtype;
    int root = self->root, op = self->extra;
    switch (self->kind) {
    case ALLFOLD_ALLREDUCE:
        return allfold_allreduce(comm, x, out, n, dtype, op, options);
    case ALLFOLD_BROADCAST:
        return allfold_broadcast(comm, x, out, n, dtype, root, options);
    case ALLFOLD_REDUCE:
        return allfold_reduce(comm, x, out, n, dtype, op, root, options);
    case ALLFOLD_SCAN:
        return allfold_scan(comm, x, out, n, dtype, op, options);
    case ALLFOLD_EXSCAN:
        return allfold_exscan(comm, x, out, n, dtype, op, options);
    case ALLFOLD_ALLGATHER:
        return allfold_allgather(comm, x, out, n, dtype, options);
    case ALLFOLD_REDUCE_SCATTER:
        return allfold_reduce_scatter(comm, x, out, n, dtype, op, options);
    case ALLFOLD_ALLTOALL:
        return allfold_alltoall(comm, x, out, n, dtype, options);
    case ALLFOLD_GATHER:
        return allfold_gather(comm, x, out, n, dtype, root, options);
    case ALLFOLD_SCATTER:
        return allfold_scatter(comm, x, out, n, dtype, root, options);
    case ALLFOLD_ALLGATHERV:
        return allfold_allgatherv(comm, x, out, counts[OUTPUT], offsets[OUTPUT], dtype, options);
    case ALLFOLD_REDUCE_SCATTERV:
        return allfold_reduce_scatterv(comm, x, out, counts[INPUT], offsets[INPUT], dtype, op,
                                       options);
    case ALLFOLD_ALLTOALLV:
        return allfold_alltoallv(comm, x, counts[INPUT], offsets[INPUT], out, counts[OUTPUT],
                                 offsets[OUTPUT], dtype, options);
    case ALLFOLD_GATHERV:
        return allfold_gatherv(comm, x, n, out, counts[OUTPUT], offsets[OUTPUT], dtype, root,
                               options);
    case ALLFOLD_SCATTERV:
        return allfold_scatterv(comm, x, counts[INPUT], offsets[INPUT], out, n, dtype, root,
                                options);
    case CALL_SEND:
        return allfold_send(comm, x, n, dtype, root, self->extra, options);
    case CALL_RECV:
        return allfold_recv(comm, out, n, dtype, root, self->extra, options);
    default:
        return allfold_barrier(comm, options);
    }
}

static bool read_int(PyObject *number, int *value) {
    long wide = PyLong_AsLong(number);
    *value = (int)wide;
    return (wide != -1 || !PyErr_Occurred()) && (*value == wide || REFUSE("%ld is too big", wide));
}

/* (handle, kind, x, out, root or peer, operation or tag, options, blocks) */
PyObject *call_prepare(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    int kind = -1;
    if (count != 8 || Py_TYPE(arguments[0]) != handle_type || !read_int(arguments[1], &kind) ||
        kind < 0 || kind >= CALL_KINDS)
        return PyErr_Format(PyExc_TypeError, "prepare takes a handle, a kind and six more");
    call *self = (call *)PyType_GenericAlloc(call_type, 0);
    if (!self)
        return NULL;
    self->owner = (handle *)Py_NewRef(arguments[0]);
    self->kind = kind;
    if (read_int(arguments[4], &self->root) && read_int(arguments[5], &self->extra) &&
        arguments_read_options(self, arguments[6]) &&
        arguments_read_arrays(self, &arguments[2], arguments[7]))
        return &self->base;
    Py_DECREF(self);
    return NULL;
}

/* Makes a collective that the library refuses. That uses up the call's number, so that ranks which
 * made the call get a mismatch, and never the data of this rank's next call. */
PyObject *call_refuse(PyObject *Py_UNUSED(module), PyObject *arguments) {
    call refused = {.options = ALLFOLD_CALL_INIT};
    if (!PyArg_ParseTuple(arguments, "O!i", handle_type, &refused.owner, &refused.kind) ||
        !handle_claim(refused.owner))
        return NULL;
    refused.options.timeout_ms = ALLFOLD_TIMEOUT_NEVER - 1;
    PyThreadState *thread = PyEval_SaveThread();
    issue(&refused, refused.owner->comm, &refused.options);
    PyEval_RestoreThread(thread);
    refused.owner->is_in_call = false;
    Py_RETURN_NONE;
}

static bool is_captured(void *stream) {
    static int (*ask)(void *stream, int *state);
    void *driver = ask ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (driver)
        *(void **)&ask = dlsym(driver, "cuStreamIsCapturing");
    int state = 0;
    return ask && ask(stream, &state) == 0 && state != 0;
}

/* (wants_request, is_in_group); returns whether the call has a request. A call on a stream gets one
 * too, to tell when its arrays are free, unless it goes into a graph. */
static PyObject *run(call *self, PyObject *const *flags, Py_ssize_t count) {
    handle *owner = self->owner;
    if (count != 2 || self->request)
        return PyErr_Format(PyExc_TypeError, "run takes two flags, once");
    if (!handle_claim(owner))
        return NULL;
    if (flags[1] == Py_True) {
        owner->groups++;
        owner->group_thread = PyThread_get_thread_ident();
    }
    bool wants_request = flags[0] == Py_True;
    waiting wait;
    waiting_begin(&wait);
    if (wants_request || (self->options.on_stream && !is_captured(self->options.stream)))
        self->options.request = &self->request;
    bool is_good = waiting_end(&wait, issue(self, owner->comm, &self->options));
    owner->is_in_call = false;
    owner->pending += self->request != NULL;
    return is_good ? PyBool_FromLong(self->request != NULL) : NULL;
}

static void give_back(call *self) {
    view_close(&self->views[INPUT]);
    view_close(&self->views[OUTPUT]);
}

/* Tests, or with `blocks` waits. Returns whether the call has ended, and keeps its failure. */
static PyObject *advance(call *self, PyObject *blocks) {
    if (!self->request || self->is_awaited)
        return PyBool_FromLong(!self->request);
    self->is_awaited = true;
    int is_done = blocks == Py_True;
    waiting wait;
    waiting_begin(&wait);
    wait.subject = self->owner;
    allfold_status status = is_done ? allfold_request_wait(self->request)
                                    : allfold_request_test(self->request, &is_done);
    bool goes_on = waiting_end(&wait, ALLFOLD_OK);
    PyObject *type = NULL, *raised = NULL, *trace = NULL;
    PyErr_Fetch(&type, &raised, &trace);
    if (status != ALLFOLD_OK) {
        Py_XDECREF(self->failure);
        self->failure = Py_BuildValue("iy", (int)status, allfold_last_error());
    }
    /* In a forked child the library refuses the request, which is as good as its end. */
    bool has_ended = is_done || status != ALLFOLD_OK;
    self->is_awaited = false;
    if (has_ended) {
        self->request = NULL;
        self->owner->pending--;
        self->owner->has_failed_call |= status != ALLFOLD_OK;
        self->owner->has_told_failure |= !goes_on;
        give_back(self);
    }
    if (!goes_on)
        PyErr_Restore(type, raised, trace);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(has_ended);
}

static PyObject *failure(call *self, PyObject *Py_UNUSED(nothing)) {
    if (!self->failure)
        Py_RETURN_NONE;
    self->owner->has_told_failure = true;
    return Py_NewRef(self->failure);
}

/* The package keeps a pending call until the interpreter exits. The library's thread may use the
 * arrays even then, so they and the communicator are never given back. */
static void discard(call *self) {
    if (!self->request) {
        give_back(self);
        Py_DECREF(self->owner);
    }
    for (int side = INPUT; side <= OUTPUT; side++) {
        PyMem_Free(self->counts[side]);
        PyMem_Free(self->offsets[side]);
    }
    Py_XDECREF(self->given_options);
    Py_XDECREF(self->failure);
    PyObject_Free(self);
    Py_DECREF(call_type);
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
    {"advance", (PyCFunction)advance, METH_O, NULL},
    {"failure", (PyCFunction)failure, METH_NOARGS, NULL},
    {0},
};

PyType_Spec call_spec = {
    .name = "allfold._core.Call",
    .basicsize = sizeof(call),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_methods, methods}, {Py_tp_dealloc, discard}, {0}},
};
