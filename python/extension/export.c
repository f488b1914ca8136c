/* Lends memory of allfold_alloc to other libraries, as a DLPack capsule. */
#include "core.h"

#include <stdlib.h>

typedef struct loan {
    union {
        dlpack_managed managed;
        dlpack_legacy legacy;
    };
    PyObject *owner;
    int64_t sizes[]; /* the shape, and then the strides */
} loan;

/* The borrower may call this on any thread, and after the interpreter has gone. */
static void end_loan(loan *self) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(self->owner);
        PyGILState_Release(state);
    }
    free(self);
}

static void end_managed(dlpack_managed *self) {
    end_loan(self->owner);
}

static void end_legacy(dlpack_legacy *self) {
    end_loan(self->owner);
}

/* A borrower renames the capsule, and ends the loan itself. */
static void discard_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE) ||
        PyCapsule_IsValid(capsule, DLPACK_LEGACY_CAPSULE))
        end_loan(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

/* (owner, address, shape, (code, bits), (device type, device id), is_versioned) */
PyObject *export_capsule(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *owner = NULL, *shape = NULL;
    unsigned long long address = 0;
    int is_versioned = 0;
    dlpack_tensor tensor = {.lanes = 1};
    if (!PyArg_ParseTuple(arguments, "OKO!(bb)(ii)p", &owner, &address, &PyTuple_Type, &shape,
                          &tensor.code, &tensor.bits, &tensor.device_type, &tensor.device_id,
                          &is_versioned))
        return NULL;
    tensor.ndim = (int32_t)PyTuple_Size(shape);
    loan *self = malloc(sizeof *self + 2 * sizeof(int64_t) * tensor.ndim);
    if (!self)
        return PyErr_NoMemory();
    tensor.data = (void *)(uintptr_t)address;
    tensor.shape = self->sizes;
    tensor.strides = self->sizes + tensor.ndim;
    for (int64_t axis = tensor.ndim - 1, stride = 1; axis >= 0; stride *= tensor.shape[axis--]) {
        tensor.shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        tensor.strides[axis] = stride;
    }
    if (is_versioned)
        self->managed = (dlpack_managed){DLPACK_MAJOR, 1, self, end_managed, 0, tensor};
    else
        self->legacy = (dlpack_legacy){tensor, self, end_legacy};
    self->owner = Py_NewRef(owner);
    const char *name = is_versioned ? DLPACK_CAPSULE : DLPACK_LEGACY_CAPSULE;
    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(self, name, discard_capsule);
    if (!capsule)
        end_loan(self);
    return capsule;
}
