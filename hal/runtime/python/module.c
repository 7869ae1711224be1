/* The module itself, and its functions that need no model. */
#define DEFINES_MODULE
#include "python/binding.h"

#include "scheduler/scheduler.h"
#include "scheduler/threads.h"

PyTypeObject *instance_type, *call_type, *array_type;
PyObject *pending_futures;

static unsigned long main_thread;

bool on_main_thread(void) { return PyThread_get_thread_ident() == main_thread; }

PyObject *view_of(void *data, uint64_t size, bool writable, PyObject *base) {
    const npy_intp length = (npy_intp)size;
    PyObject *view = base ? PyArray_New(&PyArray_Type, 1, &length, NPY_UINT8, NULL, data, 0,
                                        writable ? NPY_ARRAY_CARRAY : NPY_ARRAY_CARRAY_RO, NULL)
                          : NULL;
    if (!view)
        Py_XDECREF(base);
    else if (PyArray_SetBaseObject((PyArrayObject *)view, base))
        Py_CLEAR(view);
    return view;
}

static void release_buffer(PyObject *capsule) {
    buffer_release(NULL, PyCapsule_GetPointer(capsule, NULL));
}

PyObject *keeper_of(Buffer *buffer) {
    PyObject *capsule = PyCapsule_New(buffer, NULL, release_buffer);
    if (capsule)
        buffer_retain(buffer);
    return capsule;
}

PyObject *view_of_buffer(Buffer *buffer, uint64_t size) {
    return view_of(buffer->data, size, true, keeper_of(buffer));
}

PyObject *tuple_of(const int64_t *numbers, uint32_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (number)
            PyTuple_SetItem(tuple, i, number);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

int64_t *numbers_of(PyObject *sequence, uint32_t count) {
    int64_t *numbers = PyMem_Calloc(count + (size_t)1, sizeof *numbers);
    if (!numbers)
        return (int64_t *)PyErr_NoMemory();
    for (uint32_t i = 0; i < count; i++) {
        PyObject *item = PySequence_GetItem(sequence, i);
        numbers[i] = item ? PyLong_AsLongLong(item) : -1;
        Py_XDECREF(item);
        if (numbers[i] == -1 && PyErr_Occurred()) {
            PyMem_Free(numbers);
            return NULL;
        }
    }
    return numbers;
}

void free_capsule(PyObject *capsule) { PyMem_Free(PyCapsule_GetPointer(capsule, NULL)); }

PyObject *constants_of(PyObject *list) {
    const Py_ssize_t count = PyList_Size(list);
    Constant *constants = PyMem_Calloc(count + 1, sizeof *constants);
    if (!constants)
        return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(constants, NULL, free_capsule);
    for (Py_ssize_t i = 0; capsule && i < count; i++) {
        PyArrayObject *array;
        unsigned long long id;
        int mapped;
        if (PyArg_ParseTuple(PyList_GetItem(list, i), "O!Kp", &PyArray_Type, &array, &id, &mapped))
            constants[i] = (Constant){PyArray_DATA(array), PyArray_NBYTES(array), id, mapped};
        else
            Py_CLEAR(capsule);
    }
    return capsule;
}

void dealloc_plain(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static PyObject *find_flaw(PyObject *module, PyObject *arguments) {
    (void)module;
    PyArrayObject *data;
    Program program;
    if (!PyArg_ParseTuple(arguments, "O!", &PyArray_Type, &data))
        return NULL;
    return Py_BuildValue("z", program_read(&program, PyArray_DATA(data), PyArray_NBYTES(data)));
}

static void free_flat_graph(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *flatten(PyObject *module, PyObject *arguments) {
    (void)module;
    PyArrayObject *data;
    PyObject *listed;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyArray_Type, &data, &PyList_Type, &listed))
        return NULL;
    Program source;
    const char *flaw = program_read(&source, PyArray_DATA(data), PyArray_NBYTES(data));
    if (flaw || source.header->constant_count != PyList_Size(listed))
        return PyErr_Format(PyExc_ValueError, "cannot flatten a graph: %s",
                            flaw ? flaw : "its constants");
    PyObject *constants = constants_of(listed);
    if (!constants)
        return NULL;
    FlatGraph *flat = flat_graph_new(&source, PyCapsule_GetPointer(constants, NULL), NULL);
    Py_DECREF(constants);
    if (!flat)
        return PyErr_NoMemory();
    return Py_BuildValue("NN", PyCapsule_New(flat, NULL, free_flat_graph),
                         PyLong_FromVoidPtr(flat));
}

static PyObject *resize(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule, *sizes;
    if (!PyArg_ParseTuple(arguments, "OO", &capsule, &sizes))
        return NULL;
    FlatGraph *flat = PyCapsule_GetPointer(capsule, NULL);
    int64_t *symbols = flat ? numbers_of(sizes, count_of(&flat->source, TABLE_SYMBOLS)) : NULL;
    if (!symbols)
        return NULL;
    const bool resized = flat_graph_resize(flat, symbols);
    PyMem_Free(symbols);
    return resized ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "a size is malformed");
}

static PyObject *mirror_signal(PyObject *module, PyObject *mirror) {
    (void)module;
    if (call_current())
        call_mirror_signal(call_current(),
                           PyArray_Check(mirror) ? PyArray_DATA((PyArrayObject *)mirror) : NULL);
    Py_RETURN_NONE;
}

static PyObject *is_idle(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *device = NULL;
    if (!PyArg_ParseTuple(arguments, "|s", &device))
        return NULL;
    runtime_lock();
    Scheduler *scheduler = device ? scheduler_of(device) : NULL;
    const bool idle = scheduler ? scheduler_is_idle(scheduler) : threads_are_idle();
    runtime_unlock();
    return PyBool_FromLong(idle);
}

static PyObject *set_main_thread(PyObject *module, PyObject *ident) {
    (void)module;
    main_thread = PyLong_AsUnsignedLong(ident);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {{"find_flaw", find_flaw, METH_VARARGS, NULL},
                                  {"flatten", flatten, METH_VARARGS, NULL},
                                  {"resize", resize, METH_VARARGS, NULL},
                                  {"build_partition", build_partition, METH_O, NULL},
                                  {"import_partition", import_partition, METH_VARARGS, NULL},
                                  {"export_partition", export_partition, METH_O, NULL},
                                  {"current_execution", current_execution, METH_NOARGS, NULL},
                                  {"python_table", python_table, METH_VARARGS, NULL},
                                  {"mirror_signal", mirror_signal, METH_O, NULL},
                                  {"allocate_array", allocate_array, METH_VARARGS, NULL},
                                  {"import_array", import_device_array, METH_VARARGS, NULL},
                                  {"is_idle", is_idle, METH_VARARGS, NULL},
                                  {"set_main_thread", set_main_thread, METH_O, NULL},
                                  {"check_snapshots", check_snapshots, METH_NOARGS, NULL},
                                  {"add_moments", add_moments, METH_VARARGS, NULL},
                                  {"count_magnitudes", count_magnitudes, METH_VARARGS, NULL},
                                  {"round_blocks", round_blocks, METH_VARARGS, NULL},
                                  {"usable_cores", usable_cores, METH_NOARGS, NULL},
                                  {"core_quota", core_quota, METH_VARARGS, NULL},
                                  {0}};

static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && !PyModule_AddType(module, type) ? type : NULL;
}

PyMODINIT_FUNC PyInit__nnhal(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_nnhal", .m_size = -1,
                                     .m_methods = functions};
    import_array();
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        !(add_type(module, &model_spec) && add_type(module, &snapshot_spec) &&
          (instance_type = add_type(module, &instance_spec)) &&
          (array_type = add_type(module, &array_spec)) &&
          (call_type = add_type(module, &call_spec)) && (pending_futures = PySet_New(NULL)) &&
          !PyModule_AddIntMacro(module, DEVICE_TIMEOUT_SECONDS) &&
          !PyModule_AddIntMacro(module, PREPARED_BYTES) &&
          !PyModule_AddObjectRef(module, "pending_futures", pending_futures)))
        Py_CLEAR(module);
    return module;
}
