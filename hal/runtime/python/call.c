/* An instance's calls: each is set up with the GIL, and runs without it. */
#include "python/binding.h"

enum {
    /* Python runs signal handlers only in the main thread, and only outside C. So that thread
     * leaves a longer call to another, and looks for Ctrl-C at this interval. */
    PATIENCE_NS = 200000000,
    SIGNAL_POLL_NS = 20000000
};

static PyCall *begin(PyInstance *instance, CallMode mode) {
    if (!require_intact_snapshots())
        return NULL;
    PyCall *self = (PyCall *)PyType_GenericAlloc(call_type, 0);
    if (!self)
        return NULL;
    if (!(self->call = call_new(instance->instance, mode, self))) {
        Py_DECREF((PyObject *)self);
        return (PyCall *)PyErr_NoMemory();
    }
    self->instance = (PyInstance *)Py_NewRef((PyObject *)instance);
    return self;
}

void dispose_call(void *user) {
    PyCall *self = user;
    PyGILState_STATE state;
    if (!enter_python(&state))
        return;
    Py_CLEAR(self->arrays);
    Py_CLEAR(self->listener);
    Py_CLEAR(self->raised);
    Py_CLEAR(self->fatal);
    Py_CLEAR(self->instance);
    Py_DECREF((PyObject *)self);
    PyGILState_Release(state);
}

/* Gives `result` back. `self` may be gone afterwards. */
static PyObject *finish(PyCall *self, PyObject *result) {
    PyObject *exception = result ? NULL : take_exception();
    Call *call = self->call;
    self->call = NULL;
    call_release(call);
    return result ? result : raise_exception(exception);
}

static bool wait_without_gil(Call *call) {
    PyThreadState *thread = PyEval_SaveThread();
    const bool has_outcome = call_wait(call, on_main_thread() ? SIGNAL_POLL_NS : 0);
    PyEval_RestoreThread(thread);
    return has_outcome;
}

/* False if a signal's handler has raised an exception. */
static bool await_outcome(Call *call) {
    while (!PyErr_CheckSignals())
        if (wait_without_gil(call))
            return true;
    return false;
}

/* False, with an exception, unless the call succeeds. */
static bool perform(PyCall *self, int64_t deadline_ns) {
    Call *call = self->call;
    const bool main = on_main_thread();
    PyThreadState *thread = PyEval_SaveThread();
    const nnhal_status status = call_admit(
        call, (CallOptions){.deadline_ns = deadline_ns, .patience_ns = main ? PATIENCE_NS : 0});
    if (status == NNHAL_OK)
        call_start(call);
    const bool has_outcome = status != NNHAL_OK || call_wait(call, main ? SIGNAL_POLL_NS : 0);
    PyEval_RestoreThread(thread);
    if (!has_outcome && !await_outcome(call)) {
        PyObject *interrupt = take_exception();
        call_cancel(call, true);
        if (await_outcome(call))
            raise_exception(interrupt);
        else
            Py_DECREF(interrupt);
        return false;
    }
    if (status == NNHAL_OK && call_status(call) == NNHAL_OK)
        return require_intact_snapshots();
    raise_exception(exception_of_outcome(self));
    return false;
}

static bool read_deadline(PyInstance *instance, PyObject *seconds, int64_t *deadline_ns) {
    *deadline_ns = 0;
    if (seconds == Py_None)
        return true;
    PyObject *time = PyObject_CallMethod(instance->model->signature, "deadline", "(O)", seconds);
    if (time)
        *deadline_ns = PyLong_AsLongLong(time);
    Py_XDECREF(time);
    return !PyErr_Occurred();
}

static bool takes(Py_ssize_t count, Py_ssize_t expected) {
    if (count != expected)
        PyErr_Format(PyExc_TypeError, "expected %zd arguments", expected);
    return count == expected;
}

/* From (inputs, outputs, deadline). */
static PyCall *begin_by_name(PyInstance *instance, PyObject *const *arguments, Binding binding,
                             int64_t *deadline_ns) {
    if (!read_deadline(instance, arguments[2], deadline_ns))
        return NULL;
    PyObject *inputs = inputs_by_name(instance->model, arguments[0]);
    PyCall *self = inputs ? begin(instance, CALL_RUN) : NULL;
    if (self && !bind_arguments(self, inputs, arguments[1], binding))
        self = (PyCall *)finish(self, NULL);
    Py_XDECREF(inputs);
    return self;
}

static PyObject *run(PyInstance *instance, PyObject *const *arguments, Py_ssize_t count) {
    int64_t deadline_ns;
    PyCall *self =
        takes(count, 3) ? begin_by_name(instance, arguments, BIND_IN_PLACE, &deadline_ns) : NULL;
    return self ? finish(self, perform(self, deadline_ns) ? collect_results(self, true) : NULL)
                : NULL;
}

static PyObject *run_in_order(PyInstance *instance, PyObject *inputs) {
    PyCall *self = begin(instance, CALL_RUN);
    if (!self)
        return NULL;
    const bool succeeded = bind_arguments(self, inputs, Py_None, BIND_IN_KIND) && perform(self, 0);
    return finish(self, succeeded ? collect_results(self, false) : NULL);
}

/* No Python code runs between starting the call and tying it to its future, so Ctrl-C cannot part
 * the two. */
static PyObject *submit(PyInstance *instance, PyObject *const *arguments, Py_ssize_t count) {
    const int copy = takes(count, 5) ? PyObject_IsTrue(arguments[3]) : -1;
    int64_t deadline_ns;
    PyCall *self = copy < 0 ? NULL
                            : begin_by_name(instance, arguments, copy ? BIND_COPIES : BIND_IN_PLACE,
                                            &deadline_ns);
    if (!self)
        return NULL;
    PyObject *future = arguments[4];
    if (PyObject_SetAttrString(future, "_call", (PyObject *)self) ||
        PySet_Add(pending_futures, future))
        return finish(self, NULL);
    self->listener = Py_NewRef(future);
    if (call_admit(self->call, (CallOptions){.deadline_ns = deadline_ns, .background = true}) ==
        NNHAL_OK) {
        call_start(self->call);
        Py_RETURN_NONE;
    }
    PySet_Discard(pending_futures, future);
    return finish(self, raise_exception(exception_of_outcome(self)));
}

void complete_future(Call *call) {
    PyCall *self = call_user(call);
    PyGILState_STATE state;
    if (!enter_python(&state))
        return;
    PyObject *future = self->listener, *outcome = NULL;
    self->listener = NULL;
    const bool succeeded = call_status(call) == NNHAL_OK;
    /* Whoever cancels a call tells its future. */
    self->cancelled = call_was_stopped(call) && call_status(call) == NNHAL_CANCELLED;
    if (!self->cancelled && require_intact_snapshots())
        outcome = succeeded ? collect_results(self, true) : exception_of_outcome(self);
    const char *method = succeeded && outcome ? "set_result" : "set_exception";
    if (PyErr_Occurred())
        outcome = take_exception();
    PyObject *told = outcome ? PyObject_CallMethod(future, method, "(O)", outcome) : NULL;
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(future);
    PySet_Discard(pending_futures, future);
    Py_XDECREF(told);
    Py_XDECREF(outcome);
    Py_DECREF(future);
    finish(self, Py_None);
    PyGILState_Release(state);
}

static bool bind_shapes(PyCall *self, PyObject *shapes) {
    const uint32_t count = model_signature(self->instance->model->model)->header->inputs.count;
    for (uint32_t i = 0; i < count; i++) {
        Argument *input = &call_inputs(self->call)[i];
        PyObject *shape = PySequence_GetItem(shapes, i);
        const Py_ssize_t rank = shape ? PySequence_Size(shape) : -1;
        int64_t *sizes = rank < 0 ? NULL : numbers_of(shape, (uint32_t)rank);
        Py_XDECREF(shape);
        if (!sizes)
            return false;
        input->rank = (uint32_t)rank;
        memcpy(input->shape, sizes, Py_MIN(rank, PROGRAM_MAX_RANK) * sizeof *sizes);
        PyMem_Free(sizes);
    }
    if (call_bind(self->call) == NNHAL_OK)
        return true;
    return raise_exception(exception_of_outcome(self));
}

static PyObject *none_if(PyCall *self, bool succeeded) {
    return finish(self, succeeded ? Py_NewRef(Py_None) : NULL);
}

static PyObject *prepare(PyInstance *instance, PyObject *shapes) {
    PyCall *self = begin(instance, CALL_PREPARE);
    return self
               ? none_if(self, (shapes == Py_None || bind_shapes(self, shapes)) && perform(self, 0))
               : NULL;
}

static PyObject *export(PyInstance *instance, PyObject *listener) {
    PyCall *self = begin(instance, CALL_EXPORT);
    if (!self)
        return NULL;
    self->listener = Py_NewRef(listener);
    return none_if(self, perform(self, 0));
}

static PyObject *reset(PyInstance *instance, PyObject *unused) {
    (void)unused;
    PyCall *self = begin(instance, CALL_RESET_STATE);
    return self ? none_if(self, perform(self, 0)) : NULL;
}

static nnhal_status give_state(Call *call, uint32_t index, PyArrayObject *array) {
    int64_t shape[PROGRAM_MAX_RANK];
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        shape[axis] = PyArray_DIM(array, axis);
    return call_give_state(call, index, PyArray_DATA(array), shape);
}

/* A copy with the element type of `like`. */
static PyObject *state_array(const Call *call, uint32_t index, PyArrayObject *like) {
    int64_t shape[PROGRAM_MAX_RANK];
    npy_intp dims[PROGRAM_MAX_RANK];
    const uint32_t rank = call_state_shape(call, index, shape);
    for (uint32_t axis = 0; axis < rank; axis++)
        dims[axis] = (npy_intp)shape[axis];
    Py_INCREF((PyObject *)PyArray_DESCR(like));
    PyArrayObject *array = (PyArrayObject *)PyArray_Empty((int)rank, dims, PyArray_DESCR(like), 0);
    if (array)
        memcpy(PyArray_DATA(array), call_state(call, index), (size_t)PyArray_NBYTES(array));
    return (PyObject *)array;
}

/* Both take a list with an array or None for each state, which the signature has checked. Reading
 * replaces the arrays. */
static PyObject *exchange_state(PyInstance *instance, PyObject *arrays, CallMode mode) {
    PyCall *self = begin(instance, mode);
    if (!self)
        return NULL;
    const Model *model = instance->model->model;
    const uint32_t count = count_of(model_signature(model), TABLE_STATES);
    for (uint32_t i = 0; i < count; i++) {
        PyObject *array = PyList_GetItem(arrays, i);
        if (array == Py_None)
            continue;
        if (!array || !PyArray_Check(array) ||
            PyArray_NDIM((PyArrayObject *)array) > PROGRAM_MAX_RANK)
            return finish(self, PyErr_Format(PyExc_SystemError, "a state was not checked"));
        if (mode == CALL_READ_STATE)
            call_want_state(self->call, i);
        else if (give_state(self->call, i, (PyArrayObject *)array) != NNHAL_OK)
            return finish(self, raise_exception(exception_of_outcome(self)));
    }
    bool succeeded = perform(self, 0);
    for (uint32_t i = 0; succeeded && mode == CALL_READ_STATE && i < count; i++) {
        PyObject *array = PyList_GetItem(arrays, i);
        if (array != Py_None)
            succeeded = (array = state_array(self->call, i, (PyArrayObject *)array)) &&
                        !PyList_SetItem(arrays, i, array);
    }
    return none_if(self, succeeded);
}

static PyObject *read_state(PyInstance *instance, PyObject *arrays) {
    return exchange_state(instance, arrays, CALL_READ_STATE);
}

static PyObject *write_state(PyInstance *instance, PyObject *arrays) {
    return exchange_state(instance, arrays, CALL_WRITE_STATE);
}

static PyObject *copy_instance(PyInstance *instance, PyObject *unused) {
    (void)unused;
    PyCall *self = begin(instance, CALL_READ_STATE);
    return self ? finish(self,
                         perform(self, 0) ? wrap_instance(instance->model, self->call, 0) : NULL)
                : NULL;
}

static PyObject *mirror(PyInstance *instance, PyObject *unused) {
    (void)unused;
    PyThreadState *thread = PyEval_SaveThread();
    instance_mirror(instance->instance);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *get_model(PyInstance *instance, void *unused) {
    (void)unused;
    return Py_NewRef((PyObject *)instance->model);
}

static void dealloc_instance(PyInstance *instance) {
    PyObject *raised = take_exception();
    if (instance->instance)
        instance_free(instance->instance);
    raise_exception(raised);
    Py_XDECREF((PyObject *)instance->model);
    dealloc_plain((PyObject *)instance);
}

static PyMethodDef instance_methods[] = {{"run", METHOD(run), METH_FASTCALL, NULL},
                                         {"run_in_order", METHOD(run_in_order), METH_O, NULL},
                                         {"submit", METHOD(submit), METH_FASTCALL, NULL},
                                         {"prepare", METHOD(prepare), METH_O, NULL},
                                         {"export", METHOD(export), METH_O, NULL},
                                         {"reset", METHOD(reset), METH_NOARGS, NULL},
                                         {"read_state", METHOD(read_state), METH_O, NULL},
                                         {"write_state", METHOD(write_state), METH_O, NULL},
                                         {"copy", METHOD(copy_instance), METH_NOARGS, NULL},
                                         {"mirror", METHOD(mirror), METH_NOARGS, NULL},
                                         {0}};
static PyGetSetDef instance_fields[] = {{"model", (getter)get_model, NULL, NULL, NULL}, {0}};
static PyType_Slot instance_slots[] = {{Py_tp_dealloc, dealloc_instance},
                                       {Py_tp_methods, instance_methods},
                                       {Py_tp_getset, instance_fields},
                                       {0}};
PyType_Spec instance_spec = {"_nnhal.Instance", sizeof(PyInstance), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                             instance_slots};

static PyObject *cancel(PyCall *self, PyObject *unused) {
    (void)unused;
    Call *call = self->call;
    if (!call || !call_cancel(call, false))
        return PyBool_FromLong(self->cancelled);
    /* Until no driver writes to the caller's buffers any more. */
    call_retain(call);
    while (!wait_without_gil(call))
        ;
    call_release(call);
    Py_RETURN_TRUE;
}

static PyObject *has_started(PyCall *self, PyObject *unused) {
    (void)unused;
    return PyBool_FromLong(self->call && call_has_started(self->call));
}

static PyMethodDef call_methods[] = {{"cancel", METHOD(cancel), METH_NOARGS, NULL},
                                     {"has_started", METHOD(has_started), METH_NOARGS, NULL},
                                     {0}};
static PyType_Slot call_slots[] = {
    {Py_tp_dealloc, dealloc_plain}, {Py_tp_methods, call_methods}, {0}};
PyType_Spec call_spec = {"_nnhal.Call", sizeof(PyCall), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, call_slots};
