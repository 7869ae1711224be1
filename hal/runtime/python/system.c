/* What Python shares with applications in C of the operating system: snapshots, and the cores. */
#include "python/binding.h"

#include "os/posix_cores.h"
#include "os/posix_snapshots.h"

typedef struct PySnapshot {
    PyObject base;
    Snapshot *snapshot;
} PySnapshot;

static PyObject *new_snapshot(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    int file, may_lease;
    if (!PyArg_ParseTuple(arguments, "ip", &file, &may_lease))
        return NULL;
    PySnapshot *self = PyObject_New(PySnapshot, type);
    if (!self)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    self->snapshot = os_snapshot_of_descriptor(file, may_lease);
    PyEval_RestoreThread(thread);
    if (!self->snapshot) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void dealloc_snapshot(PyObject *self) {
    os_snapshot_release(((PySnapshot *)self)->snapshot);
    dealloc_plain(self);
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const Snapshot *snapshot = ((PySnapshot *)self)->snapshot;
    return PyBuffer_FillInfo(view, self, (void *)snapshot->data, snapshot->size, true, flags);
}

static PyObject *is_mapped(PySnapshot *self, PyObject *unused) {
    (void)unused;
    return PyBool_FromLong(self->snapshot->mapped);
}

static PyObject *drop_pages(PySnapshot *self, PyObject *arguments) {
    unsigned long long begin, end;
    if (!PyArg_ParseTuple(arguments, "KK", &begin, &end))
        return NULL;
    os_snapshot_drop_pages(self->snapshot, (const void *)(uintptr_t)begin, end - begin);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"is_mapped", METHOD(is_mapped), METH_NOARGS, NULL},
                                {"drop_pages", METHOD(drop_pages), METH_VARARGS, NULL},
                                {0}};

static PyType_Slot slots[] = {{Py_tp_new, new_snapshot},
                              {Py_tp_dealloc, dealloc_snapshot},
                              {Py_bf_getbuffer, get_buffer},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec snapshot_spec = {"_nnhal.Snapshot", sizeof(PySnapshot), 0, Py_TPFLAGS_DEFAULT, slots};

bool require_intact_snapshots(void) {
    if (os_snapshots_intact())
        return true;
    static const char message[] = "a mapped model or cache entry was overwritten before it could "
                                  "be copied; delete the models that use it, and load them again";
    raise_exception(
        exception_of(NNHAL_INVALID_GRAPH, false, "", message, sizeof message - 1, NULL));
    return false;
}

PyObject *check_snapshots(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return require_intact_snapshots() ? Py_NewRef(Py_None) : NULL;
}

PyObject *usable_cores(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromUnsignedLong(os_usable_cores());
}

PyObject *core_quota(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *root;
    if (!PyArg_ParseTuple(arguments, "s", &root))
        return NULL;
    return PyLong_FromUnsignedLong(os_core_quota(root));
}
