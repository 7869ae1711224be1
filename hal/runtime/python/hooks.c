/* What the executor asks of the compiler, and what that may do with a preparation meanwhile. */
#include "python/binding.h"

static const char in_progress[] = "preparation", over[] = "a preparation that is over";

static PyModel *model_of(const Call *call) { return ((PyCall *)call_user(call))->instance->model; }

static nnhal_status show(Call *call, const char *method, void *program, Preparation *preparation,
                         nnhal_error *error) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return NNHAL_CANCELLED;
    const SizedGraph *sized = &preparation->sized;
    PyObject *capsule = PyCapsule_New(preparation, in_progress, NULL), *result = NULL;
    PyObject *sizes = capsule ? tuple_of(sized->symbols, sized->symbol_count) : NULL;
    if (sizes && method)
        result = PyObject_CallMethod(model_of(call)->host, method, "OOIONN", capsule, program,
                                     sized->partition, sizes, PyLong_FromVoidPtr((void *)sized),
                                     PyBool_FromLong(preparation->worth_storing));
    else if (sizes)
        result = PyObject_CallFunction(((PyCall *)call_user(call))->listener, "OOIO", capsule,
                                       program, sized->partition, sizes);
    const nnhal_status status = result ? NNHAL_OK : status_of_exception(error);
    if (capsule)
        PyCapsule_SetName(capsule, over);
    Py_XDECREF(capsule);
    Py_XDECREF(sizes);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

static nnhal_status prepare(Call *call, void *program, Preparation *preparation,
                            nnhal_error *error) {
    return show(call, "prepare", program, preparation, error);
}

static nnhal_status export(Call *call, void *program, Preparation *preparation,
                           nnhal_error *error) {
    return show(call, NULL, program, preparation, error);
}

static bool fall_back(Call *call, uint32_t device, bool lasting, uint64_t avoided) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return false;
    PyCall *self = call_user(call);
    PyModel *model = model_of(call);
    PyObject *answer = PyObject_CallMethod(model->host, "fall_back", "OINKN", model, device,
                                           PyBool_FromLong(lasting), (unsigned long long)avoided,
                                           exception_of_failure(self, call));
    if (!answer)
        self->fatal = take_exception();
    const bool allowed = answer == Py_True;
    Py_XDECREF(answer);
    PyGILState_Release(state);
    return allowed;
}

static void complete(Call *call) {
    complete_future(call);
    call_release(call);
}

const Host python_host = {prepare, export, fall_back, complete, dispose_call};

PyObject *build_partition(PyObject *module, PyObject *capsule) {
    (void)module;
    Preparation *preparation = PyCapsule_GetPointer(capsule, in_progress);
    if (!preparation)
        return NULL;
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    PyThreadState *thread = PyEval_SaveThread();
    const nnhal_status status = preparation_build(preparation, &error);
    PyEval_RestoreThread(thread);
    return status == NNHAL_OK ? Py_NewRef(Py_None) : raise_status(status, &error);
}

PyObject *import_partition(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule;
    PyArrayObject *data;
    if (!PyArg_ParseTuple(arguments, "OO!", &capsule, &PyArray_Type, &data))
        return NULL;
    Preparation *preparation = PyCapsule_GetPointer(capsule, in_progress);
    if (!preparation)
        return NULL;
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    const uint64_t size = PyArray_NBYTES(data);
    PyThreadState *thread = PyEval_SaveThread();
    const nnhal_status status = preparation_import(preparation, PyArray_DATA(data), size, &error);
    PyEval_RestoreThread(thread);
    if (status == NNHAL_OK || status == NNHAL_UNFIT)
        return PyBool_FromLong(status == NNHAL_OK);
    return raise_status(status, &error);
}

static nnhal_status export_into(const Preparation *preparation, void *data, uint64_t *size,
                                nnhal_error *error) {
    PyThreadState *thread = PyEval_SaveThread();
    const nnhal_status status = preparation->device->driver->export_partition(
        preparation->handle, data, data ? *size : 0, size, error);
    PyEval_RestoreThread(thread);
    return status;
}

PyObject *export_partition(PyObject *module, PyObject *capsule) {
    (void)module;
    const Preparation *preparation = PyCapsule_GetPointer(capsule, in_progress);
    if (!preparation)
        return NULL;
    if (!preparation->device->guarded)
        return PyObject_CallMethod((PyObject *)preparation->handle, "export", NULL);
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    uint64_t size = 0;
    nnhal_status status = export_into(preparation, NULL, &size, &error);
    if (status != NNHAL_OK)
        return raise_status(status, &error);
    /* Zeroed, since a driver may leave gaps, and they go into a file. */
    const npy_intp capacity = (npy_intp)size;
    PyObject *bytes = PyArray_ZEROS(1, &capacity, NPY_UINT8, 0);
    if (!bytes)
        return NULL;
    status = export_into(preparation, PyArray_DATA((PyArrayObject *)bytes), &size, &error);
    PyObject *result = status == NNHAL_OK ? PySequence_GetSlice(bytes, 0, (Py_ssize_t)size)
                                          : raise_status(status, &error);
    Py_DECREF(bytes);
    return result;
}
