/* Borrows an array's memory: by the buffer protocol, by DLPack's table of C functions, or with the
 * package's help, which is slower and knows each library's ways. */
#include "core.h"

#include <string.h>

static const struct {
    uint8_t code, bits;
    allfold_dtype dtype;
} types[] = {
    {DLPACK_FLOAT, 32, ALLFOLD_F32},    {DLPACK_FLOAT, 64, ALLFOLD_F64},
    {DLPACK_FLOAT, 16, ALLFOLD_F16},    {DLPACK_BFLOAT, 16, ALLFOLD_BF16},
    {DLPACK_INT, 8, ALLFOLD_I8},        {DLPACK_INT, 16, ALLFOLD_I16},
    {DLPACK_INT, 32, ALLFOLD_I32},      {DLPACK_INT, 64, ALLFOLD_I64},
    {DLPACK_UINT, 8, ALLFOLD_U8},       {DLPACK_UINT, 16, ALLFOLD_U16},
    {DLPACK_UINT, 32, ALLFOLD_U32},     {DLPACK_UINT, 64, ALLFOLD_U64},
    {DLPACK_BOOL, 8, ALLFOLD_BOOL},     {DLPACK_F8E4M3FN, 8, ALLFOLD_F8E4M3},
    {DLPACK_F8E5M2, 8, ALLFOLD_F8E5M2}, {DLPACK_COMPLEX, 32, ALLFOLD_F16},
    {DLPACK_COMPLEX, 64, ALLFOLD_F32},  {DLPACK_COMPLEX, 128, ALLFOLD_F64},
};

/* Items of any other type can still be moved, as bytes. */
static void set_type(view *self, int code, size_t bits) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].code == code && types[i].bits == bits) {
            self->dtype = types[i].dtype;
            self->sort = code == DLPACK_COMPLEX ? ITEM_COMPLEX : ITEM_PLAIN;
            self->width = code == DLPACK_COMPLEX ? 2 : 1;
            return;
        }
    self->dtype = ALLFOLD_U8;
    self->sort = ITEM_OPAQUE;
    self->width = bits / 8;
}

void view_close(view *self) {
    if (self->buffer.obj)
        PyBuffer_Release(&self->buffer);
    if (self->managed && self->managed->deleter)
        self->managed->deleter(self->managed);
    Py_CLEAR(self->capsule);
    self->managed = NULL;
    self->is_open = false;
}

/* ---- The buffer protocol ---- */

/* DLPack's code for a format of one number in this machine's byte order; -1 for any other. */
static int code_of(const char *format) {
    if (!format)
        return DLPACK_UINT;
    format += *format == '@' || *format == '=' || *format == (PY_LITTLE_ENDIAN ? '<' : '>');
    if (format[0] == 'Z')
        return format[1] && strchr("fd", format[1]) && !format[2] ? DLPACK_COMPLEX : -1;
    if (!format[0] || format[1])
        return -1;
    return strchr("fde", *format)       ? DLPACK_FLOAT
           : strchr("bhilqn", *format)  ? DLPACK_INT
           : strchr("BHILQNc", *format) ? DLPACK_UINT
           : *format == '?'             ? DLPACK_BOOL
                                        : -1;
}

static bool read_buffer(view *self, PyObject *array) {
    Py_buffer *buffer = &self->buffer;
    if (PyObject_GetBuffer(array, buffer, PyBUF_RECORDS_RO) != 0)
        return false;
    int code = code_of(buffer->format);
    if (code < 0)
        return REFUSE("its items have the format \"%s\", which is no number", buffer->format);
    if (!PyBuffer_IsContiguous(buffer, 'C'))
        return REFUSE("it is not contiguous");
    set_type(self, code, buffer->itemsize * 8);
    self->data = buffer->buf;
    self->items = buffer->len / buffer->itemsize;
    self->memory = ALLFOLD_HOST;
    self->is_read_only = buffer->readonly;
    return true;
}

/* ---- DLPack ---- */

static bool read_tensor(view *self, const dlpack_tensor *tensor, uint64_t flags) {
    int device = tensor->device_type;
    bool is_cuda = device == DLPACK_CUDA || device == DLPACK_MANAGED;
    if (!is_cuda && device != DLPACK_CPU && device != DLPACK_PINNED)
        return REFUSE("it is in neither host nor CUDA memory, but on DLPack device %d", device);
    size_t bits = (size_t)tensor->bits * tensor->lanes;
    if (bits == 0 || bits % 8 != 0)
        return REFUSE("its items have %zu bits, which are no whole bytes", bits);
    int64_t items = 1;
    bool has_gaps = false;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        has_gaps |= tensor->strides && tensor->shape[axis] > 1 && tensor->strides[axis] != items;
        items *= tensor->shape[axis];
    }
    if (items > 0 && has_gaps)
        return REFUSE("it is not contiguous");
    if (items > 0 && !tensor->data)
        return REFUSE("it has no memory of its own");
    set_type(self, tensor->lanes == 1 ? tensor->code : -1, bits);
    self->data = items > 0 ? (char *)tensor->data + tensor->byte_offset : NULL;
    self->items = items;
    self->memory = is_cuda ? ALLFOLD_CUDA : ALLFOLD_HOST;
    self->is_read_only = flags & (DLPACK_READ_ONLY | DLPACK_COPIED);
    return true;
}

static bool read_managed(view *self, const dlpack_managed *managed) {
    if (managed->major != DLPACK_MAJOR)
        return REFUSE("it comes by DLPack %u, and only version 1 is known", managed->major);
    return read_tensor(self, &managed->tensor, managed->flags);
}

/* The capsule is left unconsumed, so that its own destructor gives the array back. */
static bool read_capsule(view *self, PyObject *capsule) {
    self->capsule = Py_NewRef(capsule);
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE))
        return read_managed(self, PyCapsule_GetPointer(capsule, DLPACK_CAPSULE));
    const dlpack_legacy *legacy = PyCapsule_GetPointer(capsule, DLPACK_LEGACY_CAPSULE);
    return legacy && read_tensor(self, &legacy->tensor, 0);
}

static const dlpack_exchange *exchange_of(PyObject *array) {
    static PyObject *last_type;
    static const dlpack_exchange *last;
    PyObject *type = (PyObject *)Py_TYPE(array);
    if (type == last_type)
        return last;
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const dlpack_exchange *found =
        capsule ? PyCapsule_GetPointer(capsule, DLPACK_EXCHANGE_CAPSULE) : NULL;
    Py_XDECREF(capsule);
    if (!found || found->major != DLPACK_MAJOR)
        return NULL;
    PyObject *old_type = last_type;
    last_type = Py_NewRef(type);
    last = found;
    Py_XDECREF(old_type);
    return found;
}

/* PyTorch conjugates and negates lazily, and DLPack cannot say so. A negated tensor is the
 * imaginary part of a conjugate, and so is contiguous only if it has one item. */
static bool may_be_lazy(const view *self, PyObject *array) {
    static PyObject *questions[2];
    bool is_complex = self->sort == ITEM_COMPLEX;
    if (!is_complex && self->items != 1)
        return false;
    PyObject **question = &questions[is_complex];
    if (!*question && !(*question = PyUnicode_InternFromString(is_complex ? "is_conj" : "is_neg")))
        return true;
    PyObject *answer = PyObject_CallMethodObjArgs(array, *question, NULL);
    bool is_lazy = answer != Py_False;
    Py_XDECREF(answer);
    return is_lazy;
}

static uintptr_t stream_number(void *stream) {
    return stream ? (uintptr_t)stream : DLPACK_LEGACY_STREAM;
}

/* It serves an array whose library works on the call's own stream, so that nothing need wait. */
static bool read_exchanged(view *self, PyObject *array, void *stream) {
    const dlpack_exchange *exchange = exchange_of(array);
    if (!exchange || exchange->lend(array, &self->managed) != 0 ||
        !read_managed(self, self->managed) || may_be_lazy(self, array))
        return false;
    const dlpack_tensor *tensor = &self->managed->tensor;
    void *current = NULL;
    return self->memory == ALLFOLD_HOST ||
           (exchange->current_stream(tensor->device_type, tensor->device_id, &current) == 0 &&
            stream_number(current) == stream_number(stream));
}

/* ---- With help ---- */

/* The package gives a capsule or a buffer. Where neither protocol has a word for the type, that
 * holds bytes, and the package names the type and its size; -1 is a type that is only moved. */
static bool read_lent(view *self, PyObject *array, void *stream, bool is_written) {
    PyObject *loan =
        PyObject_CallFunction(hook_lend, "OKO", array, (unsigned long long)stream_number(stream),
                              is_written ? Py_True : Py_False);
    PyObject *carrier = NULL;
    int dtype = 0;
    Py_ssize_t bytes = 0;
    bool is_good =
        loan && PyArg_ParseTuple(loan, "O|in", &carrier, &dtype, &bytes) &&
        (PyCapsule_CheckExact(carrier) ? read_capsule(self, carrier) : read_buffer(self, carrier));
    Py_XDECREF(loan);
    if (is_good && bytes > 0) {
        self->items /= bytes;
        set_type(self, -1, bytes * 8);
        if (dtype >= 0) {
            self->dtype = dtype;
            self->sort = ITEM_PLAIN;
            self->width = 1;
        }
    }
    return is_good;
}

bool view_open(view *self, PyObject *array, void *stream, bool is_written) {
    bool is_read = PyObject_CheckBuffer(array) ? read_buffer(self, array)
                                               : read_exchanged(self, array, stream);
    if (!is_read || (is_written && self->is_read_only)) {
        if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
            return false;
        PyErr_Clear();
        view_close(self);
        if (!read_lent(self, array, stream, is_written))
            return false;
    }
    self->is_open = true;
    return !is_written || !self->is_read_only || REFUSE("it is read-only");
}
