/* A model: its programs, and the devices behind them. */
#include "python/binding.h"

static PyObject *new_model(PyTypeObject *type, PyObject *arguments, PyObject *unused) {
    (void)unused;
    PyObject *host, *signature, *input_names, *output_names, *dtypes;
    ModelOptions options = {0};
    int profile, stores;
    unsigned long long prepared_bytes;
    if (!PyArg_ParseTuple(arguments, "OOO!O!O!iIppdK", &host, &signature, &PyTuple_Type,
                          &input_names, &PyTuple_Type, &output_names, &PyTuple_Type, &dtypes,
                          &options.priority, &options.cores, &profile, &stores,
                          &options.device_timeout, &prepared_bytes))
        return NULL;
    options.prepared_bytes = prepared_bytes;
    options.profile = profile;
    options.stores = stores;
    PyModel *self = (PyModel *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->host = Py_NewRef(host);
    self->signature = Py_NewRef(signature);
    self->dtypes = Py_NewRef(dtypes);
    self->input_names = Py_NewRef(input_names);
    self->output_names = Py_NewRef(output_names);
    if ((self->programs = PyList_New(0)) && (self->constants = PyList_New(0)) &&
        (self->model = model_new(&python_host, options)))
        return (PyObject *)self;
    Py_DECREF((PyObject *)self);
    return PyErr_NoMemory();
}

static void dealloc_model(PyModel *self) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (self->model)
        model_free(self->model);
    PyObject *closed = Py_IsInitialized() ? PyObject_CallMethod(self->host, "close", NULL) : NULL;
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(self->host);
    Py_XDECREF(closed);
    PyObject *held[] = {self->host,     self->signature, self->input_names, self->output_names,
                        self->programs, self->constants, self->dtypes};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        Py_XDECREF(held[i]);
    dealloc_plain((PyObject *)self);
    PyErr_Restore(type, value, traceback);
}

/* From (driver, index, settings, number, kind, preference, threads, interruptible,
 * memory_per_shape, alignment, padding). The driver is the address of a table. The settings are an
 * address too or, for a driver in Python, a function that makes a context. */
static bool read_device(PyObject *fields, Device *device, PythonSettings *python_settings) {
    unsigned long long driver;
    PyObject *settings;
    int interruptible, memory_per_shape;
    if (!PyArg_ParseTuple(fields, "KIOIiiIppII", &driver, &device->index, &settings,
                          &device->number, &device->kind, &device->preference, &device->threads,
                          &interruptible, &memory_per_shape, &device->layout.alignment,
                          &device->layout.padding))
        return false;
    device->interruptible = interruptible;
    device->memory_per_shape = memory_per_shape;
    device->guarded = PyLong_Check(settings);
    python_settings->device = settings;
    device->driver = (const void *)(uintptr_t)driver;
    device->settings = device->guarded ? PyLong_AsVoidPtr(settings) : &python_settings->settings;
    return true;
}

static PyObject *add(PyModel *self, PyObject *arguments) {
    PyObject *program, *constants, *listed;
    PyArrayObject *data;
    int preferred;
    if (!PyArg_ParseTuple(arguments, "OO!O!O!p", &program, &PyArray_Type, &data, &PyList_Type,
                          &constants, &PyTuple_Type, &listed, &preferred))
        return NULL;
    const Py_ssize_t count = PyTuple_Size(listed);
    Device devices[MOST_DEVICES];
    if (count > MOST_DEVICES)
        return PyUnicode_FromString("it uses too many devices");
    PythonSettings *settings = PyMem_Calloc(count + 1, sizeof *settings);
    if (!settings)
        return PyErr_NoMemory();
    PyObject *borrowed = Py_BuildValue("NNO", constants_of(constants),
                                       PyCapsule_New(settings, NULL, free_capsule), arguments);
    bool ready = borrowed && !PyList_Append(self->programs, borrowed) &&
                 !PyList_Append(self->constants, constants);
    for (Py_ssize_t i = 0; ready && i < count; i++)
        ready = read_device(PyTuple_GetItem(listed, i), &devices[i], &settings[i]);
    const char *flaw = ready ? model_add(self->model, PyArray_DATA(data), PyArray_NBYTES(data),
                                         PyCapsule_GetPointer(PyTuple_GetItem(borrowed, 0), NULL),
                                         (uint32_t)PyList_Size(constants), devices, (uint32_t)count,
                                         preferred, program)
                             : NULL;
    Py_XDECREF(borrowed);
    return ready ? Py_BuildValue("z", flaw) : NULL;
}

static PyObject *current(PyModel *self, PyObject *unused) {
    (void)unused;
    PyObject *program = model_current(self->model);
    return Py_NewRef(program ? program : Py_None);
}

static PyObject *mark_stored(PyModel *self, PyObject *arguments) {
    PyObject *program, *sizes;
    unsigned partition;
    if (!PyArg_ParseTuple(arguments, "OIO!", &program, &partition, &PyTuple_Type, &sizes))
        return NULL;
    int64_t *symbols = numbers_of(sizes, (uint32_t)PyTuple_Size(sizes));
    if (!symbols)
        return NULL;
    const bool marked = model_mark_stored(self->model, program, partition, symbols);
    PyMem_Free(symbols);
    return marked ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *mean_ns(PyModel *self, PyObject *arguments) {
    PyObject *program;
    unsigned partition, slot;
    if (!PyArg_ParseTuple(arguments, "OII", &program, &partition, &slot))
        return NULL;
    return PyFloat_FromDouble(model_mean_ns(self->model, program, partition, slot));
}

PyObject *wrap_instance(PyModel *model, const Call *reading, uint64_t seed) {
    PyInstance *instance = (PyInstance *)PyType_GenericAlloc(instance_type, 0);
    if (!instance)
        return NULL;
    instance->model = (PyModel *)Py_NewRef((PyObject *)model);
    if ((instance->instance = instance_new(model->model, reading, seed)))
        return (PyObject *)instance;
    Py_DECREF((PyObject *)instance);
    return PyErr_NoMemory();
}

static PyObject *new_instance(PyModel *self, PyObject *arguments) {
    unsigned long long seed = 0;
    return PyArg_ParseTuple(arguments, "|K", &seed) ? wrap_instance(self, NULL, seed) : NULL;
}

static PyObject *transfers(PyModel *self, PyObject *unused) {
    (void)unused;
    return PyLong_FromUnsignedLongLong(model_transfers(self->model));
}

static PyObject *get_host(PyModel *self, void *unused) {
    (void)unused;
    return Py_NewRef(self->host);
}

static PyMethodDef methods[] = {{"add", METHOD(add), METH_VARARGS, NULL},
                                {"current", METHOD(current), METH_NOARGS, NULL},
                                {"mark_stored", METHOD(mark_stored), METH_VARARGS, NULL},
                                {"mean_ns", METHOD(mean_ns), METH_VARARGS, NULL},
                                {"instance", METHOD(new_instance), METH_VARARGS, NULL},
                                {"transfers", METHOD(transfers), METH_NOARGS, NULL},
                                {0}};
static PyGetSetDef fields[] = {{"host", (getter)get_host, NULL, NULL, NULL}, {0}};
static PyType_Slot slots[] = {{Py_tp_new, new_model},
                              {Py_tp_dealloc, dealloc_model},
                              {Py_tp_methods, methods},
                              {Py_tp_getset, fields},
                              {0}};
PyType_Spec model_spec = {"_nnhal.Model", sizeof(PyModel), 0, Py_TPFLAGS_DEFAULT, slots};
