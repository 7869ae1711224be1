/* A driver that is written in Python, as one more table of functions.
 *
 * Its handles are references to the objects of nnhal/runtime/python_driver.py. */
#include "python/binding.h"

bool enter_python(PyGILState_STATE *state) {
    if (!Py_IsInitialized())
        return false;
    *state = PyGILState_Ensure();
    return true;
}

static nnhal_status ending(nnhal_error *error) {
    return nnhal_fail(error, NNHAL_CANCELLED, -1, "the interpreter is ending");
}

/* Takes over `result`, and releases the GIL. */
static nnhal_status leave(PyGILState_STATE state, PyObject *result, PyObject **handle,
                          nnhal_error *error) {
    const nnhal_status status = !result                       ? status_of_exception(error)
                                : handle && result == Py_None ? NNHAL_UNFIT
                                                              : NNHAL_OK;
    if (handle && status == NNHAL_OK)
        *handle = result;
    else
        Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

PyObject *current_execution(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    Call *call = call_current();
    if (!call)
        Py_RETURN_NONE;
    return Py_BuildValue("iLN", call_priority(call), (long long)call_deadline(call),
                         view_of_buffer(call_signal(call), sizeof(int32_t)));
}

static nnhal_status create_context(uint32_t device, const nnhal_settings *settings,
                                   nnhal_context **context, nnhal_error *error) {
    (void)device;
    PyGILState_STATE state;
    if (!enter_python(&state))
        return ending(error);
    return leave(state, PyObject_CallNoArgs(((const PythonSettings *)settings)->device),
                 (PyObject **)context, error);
}

static void release(void *handle) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return;
    Py_DECREF((PyObject *)handle);
    PyGILState_Release(state);
}

static void release_context(nnhal_context *context) { release(context); }

static void release_partition(nnhal_partition *partition) { release(partition); }

static nnhal_status import(nnhal_context *context, const nnhal_graph *graph, const void *data,
                           uint64_t size, nnhal_partition **partition, nnhal_error *error) {
    const SizedGraph *sized = (const SizedGraph *)graph;
    PyGILState_STATE state;
    if (!enter_python(&state))
        return ending(error);
    PyObject *stored =
        data ? view_of((void *)data, size, false, Py_NewRef(Py_None)) : Py_NewRef(Py_None);
    return leave(state,
                 PyObject_CallMethod((PyObject *)context, "prepare", "INN", sized->partition,
                                     tuple_of(sized->symbols, sized->symbol_count), stored),
                 (PyObject **)partition, error);
}

static nnhal_status prepare(nnhal_context *context, const nnhal_graph *graph,
                            nnhal_partition **partition, nnhal_error *error) {
    return import(context, graph, NULL, 0, partition, error);
}

/* A driver may keep an array, or an exception may, so each keeps its memory. */
static PyObject *object_of(const nnhal_buffer *buffer, uint64_t padding) {
    if (buffer->memory == NNHAL_MEMORY_DEVICE)
        return PyObject_GetAttrString(buffer->data, "memory");
    const Operand *operand = (const Operand *)buffer;
    const PyCall *call = call_current() ? call_user(call_current()) : NULL;
    return view_of(buffer->data, buffer->size + (buffer->size ? padding : 0),
                   operand->owner || !operand->read_only,
                   operand->owner ? keeper_of(operand->owner)
                                  : Py_NewRef(call && call->arrays ? call->arrays : Py_None));
}

/* `user` is the partition or the device that gets them. */
static PyObject *list_buffers(const void *user, const nnhal_buffer *const *buffers,
                              uint32_t count) {
    PyObject *padding = PyObject_GetAttrString((PyObject *)user, "padding");
    PyObject *list = padding ? PyList_New(count) : NULL;
    for (uint32_t i = 0; list && i < count; i++) {
        PyObject *item = Py_BuildValue("NK", object_of(buffers[i], PyLong_AsSize_t(padding)),
                                       (unsigned long long)buffers[i]->size);
        if (item)
            PyList_SetItem(list, i, item);
        else
            Py_CLEAR(list);
    }
    Py_XDECREF(padding);
    return list;
}

static PyObject *list_waits(const nnhal_waits *waits) {
    PyObject *list = PyList_New(waits->count);
    for (uint32_t i = 0; list && i < waits->count; i++)
        PyList_SetItem(list, i, Py_NewRef((PyObject *)waits->fences[i]));
    return list;
}

/* With no `waits`, it executes. */
static nnhal_status enqueue(const nnhal_partition *partition, const nnhal_execution *execution,
                            const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return ending(error);
    PyObject *self = (PyObject *)partition;
    PyObject *inputs = list_buffers(self, execution->inputs, execution->input_count);
    PyObject *outputs =
        inputs ? list_buffers(self, execution->outputs, execution->output_count) : NULL;
    const unsigned long long timings = (uintptr_t)execution->timings_ns;
    return leave(state,
                 waits ? PyObject_CallMethod(self, "enqueue", "NNKN", inputs, outputs, timings,
                                             list_waits(waits))
                       : PyObject_CallMethod(self, "execute", "NNK", inputs, outputs, timings),
                 (PyObject **)fence, error);
}

static nnhal_status execute(const nnhal_partition *partition, const nnhal_execution *execution,
                            nnhal_error *error) {
    return enqueue(partition, execution, NULL, NULL, error);
}

static void describe_partition(const nnhal_partition *partition, nnhal_partition_traits *traits) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return;
    PyObject *self = (PyObject *)partition;
    PyObject *done = PyObject_CallMethod(self, "describe", "N", PyLong_FromVoidPtr(traits));
    if (!done)
        PyErr_WriteUnraisable(self);
    Py_XDECREF(done);
    PyGILState_Release(state);
}

static nnhal_status wait_fence(nnhal_fence *fence, int64_t deadline_ns, nnhal_error *error) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return ending(error);
    PyObject *fired = PyObject_CallMethod((PyObject *)fence, "wait", "L", (long long)deadline_ns);
    /* Ctrl-C says nothing about the work, which still uses its buffers. It comes again later. */
    if (!fired && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt();
        fired = Py_NewRef(Py_False);
    }
    const bool pending = fired == Py_False;
    const nnhal_status status = leave(state, fired, NULL, error);
    return pending ? nnhal_fail(error, NNHAL_PENDING, -1, "the work is under way") : status;
}

static void release_fence(nnhal_fence *fence) { release(fence); }

static void release_memory(nnhal_memory *memory) { release(memory); }

/* A new reference to the PythonDevice with this number. */
static PyObject *device_of(uint32_t number) {
    PyObject *module = PyImport_ImportModule("nnhal.runtime.python_driver");
    PyObject *devices = module ? PyObject_GetAttrString(module, "devices") : NULL;
    PyObject *device = devices ? PyObject_CallMethod(devices, "__getitem__", "I", number) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(devices);
    return device;
}

/* With a `handle`, it imports. */
static nnhal_status new_memory(uint32_t number, unsigned long long size, const nnhal_handle *handle,
                               nnhal_memory **memory, nnhal_error *error) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return ending(error);
    PyObject *device = device_of(number), *made = NULL;
    if (device && handle)
        made =
            PyObject_CallMethod(device, "import_memory", "iLKK", handle->kind,
                                (long long)handle->value, (unsigned long long)handle->offset, size);
    else if (device)
        made = PyObject_CallMethod(device, "allocate", "K", size);
    Py_XDECREF(device);
    return leave(state, made, (PyObject **)memory, error);
}

static nnhal_status allocate(uint32_t number, uint64_t size, nnhal_memory **memory,
                             nnhal_error *error) {
    return new_memory(number, size, NULL, memory, error);
}

static nnhal_status import_memory(uint32_t number, const nnhal_handle *handle,
                                  nnhal_memory **memory, nnhal_error *error) {
    return new_memory(number, handle->size, handle, memory, error);
}

static nnhal_status copy(uint32_t number, const nnhal_buffer *source, const nnhal_buffer *target,
                         const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return ending(error);
    const nnhal_buffer *const ends[] = {source, target};
    PyObject *device = device_of(number);
    PyObject *listed = device ? list_buffers(device, ends, 2) : NULL;
    PyObject *made =
        listed ? PyObject_CallMethod(device, "copy", "NN", listed, list_waits(waits)) : NULL;
    Py_XDECREF(device);
    return leave(state, made, (PyObject **)fence, error);
}

static nnhal_status map_memory(nnhal_memory *memory, void **data, nnhal_error *error) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return ending(error);
    PyObject *address = PyObject_CallMethod((PyObject *)memory, "map", NULL);
    if (address)
        *data = PyLong_AsVoidPtr(address);
    return leave(state, address, NULL, error);
}

static nnhal_status unmap_memory(nnhal_memory *memory, nnhal_error *error) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return ending(error);
    return leave(state, PyObject_CallMethod((PyObject *)memory, "unmap", NULL), NULL, error);
}

static nnhal_status export_memory(nnhal_memory *memory, nnhal_handle *handle, nnhal_error *error) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return ending(error);
    long long value;
    unsigned long long offset, size;
    PyObject *fields = PyObject_CallMethod((PyObject *)memory, "export", "i", handle->kind);
    if (fields && PyArg_ParseTuple(fields, "LKK", &value, &offset, &size))
        handle->value = value, handle->offset = offset, handle->size = size;
    else
        Py_CLEAR(fields);
    return leave(state, fields, NULL, error);
}

PyObject *python_table(PyObject *module, PyObject *offered) {
    (void)module;
    /* One for each choice of the optional functions. The GIL guards their first filling. */
    static nnhal_driver tables[2][2][2][2][2][2];
    int describes, queues, allocates, maps, imports, exports;
    if (!PyArg_ParseTuple(offered, "pppppp", &describes, &queues, &allocates, &maps, &imports,
                          &exports))
        return NULL;
    nnhal_driver *table = &tables[describes][queues][allocates][maps][imports][exports];
    if (!table->struct_size)
        *table = (nnhal_driver){.struct_size = sizeof *table,
                                .create_context = create_context,
                                .release_context = release_context,
                                .prepare = prepare,
                                .release_partition = release_partition,
                                .execute = execute,
                                .import_partition = import,
                                .describe_partition = describes ? describe_partition : NULL,
                                .wait_fence = queues || allocates ? wait_fence : NULL,
                                .release_fence = queues || allocates ? release_fence : NULL,
                                .enqueue = queues ? enqueue : NULL,
                                .allocate = allocates ? allocate : NULL,
                                .release_memory = allocates ? release_memory : NULL,
                                .copy = allocates ? copy : NULL,
                                .map_memory = maps ? map_memory : NULL,
                                .unmap_memory = maps ? unmap_memory : NULL,
                                .import_memory = imports ? import_memory : NULL,
                                .export_memory = exports ? export_memory : NULL};
    return PyLong_FromVoidPtr(table);
}
