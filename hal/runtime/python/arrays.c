/* The memory behind nnhal.DeviceArray, which checks the sizes that come here. */
#include "python/binding.h"

/* Sets `error` and `status`. A driver may need the GIL, or take long. */
#define WITHOUT_GIL(expression)                                                                    \
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};                            \
    PyThreadState *thread = PyEval_SaveThread();                                                   \
    const nnhal_status status = (expression);                                                      \
    PyEval_RestoreThread(thread)

PyObject *wrap_array(Buffer *buffer) {
    PyDeviceArray *self = (PyDeviceArray *)PyType_GenericAlloc(array_type, 0);
    if (self)
        self->buffer = buffer_retain(buffer);
    return (PyObject *)self;
}

/* From (address of the table, index, name). */
static int read_memory(PyObject *fields, void *memory) {
    unsigned long long table;
    unsigned index;
    const char *name;
    if (!PyArg_ParseTuple(fields, "KIs", &table, &index, &name))
        return false;
    return memory_of((const void *)(uintptr_t)table, index, name, memory) || PyErr_NoMemory();
}

static PyObject *adopt(nnhal_status status, const nnhal_error *error, Buffer *buffer) {
    if (status != NNHAL_OK)
        return raise_status(status, error);
    PyObject *self = wrap_array(buffer);
    buffer_release(NULL, buffer);
    return self;
}

PyObject *allocate_array(PyObject *module, PyObject *arguments) {
    (void)module;
    const Memory *memory;
    PyArrayObject *data;
    Buffer *buffer = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O!", read_memory, &memory, &PyArray_Type, &data))
        return NULL;
    const uint64_t size = PyArray_NBYTES(data);
    WITHOUT_GIL(array_new(memory, PyArray_DATA(data), size, &buffer, &error));
    return adopt(status, &error, buffer);
}

PyObject *import_device_array(PyObject *module, PyObject *arguments) {
    (void)module;
    const Memory *memory;
    int kind;
    long long value;
    unsigned long long offset, size;
    Buffer *buffer = NULL;
    if (!PyArg_ParseTuple(arguments, "O&iLKK", read_memory, &memory, &kind, &value, &offset, &size))
        return NULL;
    const nnhal_handle handle = {sizeof handle, kind, value, offset, size};
    WITHOUT_GIL(array_import(memory, &handle, &buffer, &error));
    return adopt(status, &error, buffer);
}

static PyObject *exchange(PyDeviceArray *self, PyObject *arguments) {
    PyArrayObject *data;
    int writes;
    if (!PyArg_ParseTuple(arguments, "O!p", &PyArray_Type, &data, &writes))
        return NULL;
    const uint64_t size = PyArray_NBYTES(data);
    WITHOUT_GIL(writes ? array_write(self->buffer, PyArray_DATA(data), size, &error)
                       : array_read(self->buffer, PyArray_DATA(data), size, &error));
    return status == NNHAL_OK ? Py_NewRef(Py_None) : raise_status(status, &error);
}

static PyObject *export(PyDeviceArray *self, PyObject *arguments) {
    nnhal_handle handle = {.struct_size = sizeof handle};
    if (!PyArg_ParseTuple(arguments, "i", &handle.kind))
        return NULL;
    WITHOUT_GIL(array_export(self->buffer, &handle, &error));
    return status == NNHAL_OK
               ? Py_BuildValue("LKK", (long long)handle.value, (unsigned long long)handle.offset,
                               (unsigned long long)handle.size)
               : raise_status(status, &error);
}

static PyObject *get_device(PyDeviceArray *self, void *unused) {
    (void)unused;
    return Py_BuildValue("z", self->buffer->memory ? self->buffer->memory->name : NULL);
}

static void dealloc_array(PyDeviceArray *self) {
    PyObject *raised = take_exception();
    buffer_release(NULL, self->buffer);
    raise_exception(raised);
    dealloc_plain((PyObject *)self);
}

static PyMethodDef methods[] = {{"exchange", METHOD(exchange), METH_VARARGS, NULL},
                                {"export", METHOD(export), METH_VARARGS, NULL},
                                {0}};
static PyGetSetDef fields[] = {{"device", (getter)get_device, NULL, NULL, NULL}, {0}};
static PyType_Slot slots[] = {
    {Py_tp_dealloc, dealloc_array}, {Py_tp_methods, methods}, {Py_tp_getset, fields}, {0}};
PyType_Spec array_spec = {"_nnhal.Array", sizeof(PyDeviceArray), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
