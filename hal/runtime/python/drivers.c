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

/* A driver may keep these arrays, or an exception may, so each keeps its memory. */
static PyObject *views_of(const nnhal_buffer *const *buffers, uint32_t count) {
    const PyCall *call = call_user(call_current());
    PyObject *views = PyList_New(count);
    for (uint32_t i = 0; views && i < count; i++) {
        const Operand *operand = (const Operand *)buffers[i];
        PyObject *view = operand->owner ? view_of_buffer(operand->owner, buffers[i]->size)
                                        : view_of(buffers[i]->data, buffers[i]->size,
                                                  !operand->read_only, Py_NewRef(call->arrays));
        if (view)
            PyList_SetItem(views, i, view);
        else
            Py_CLEAR(views);
    }
    return views;
}

static nnhal_status execute(const nnhal_partition *partition, const nnhal_execution *execution,
                            nnhal_error *error) {
    PyGILState_STATE state;
    if (!enter_python(&state))
        return ending(error);
    PyObject *timings = PyObject_CallMethod((PyObject *)partition, "execute", "NNN",
                                            views_of(execution->inputs, execution->input_count),
                                            views_of(execution->outputs, execution->output_count),
                                            PyBool_FromLong(execution->timings_ns != NULL));
    if (timings && execution->timings_ns && PyBytes_Check(timings))
        memcpy(execution->timings_ns, PyBytes_AsString(timings), PyBytes_Size(timings));
    return leave(state, timings, NULL, error);
}

const nnhal_driver python_driver = {.struct_size = sizeof(nnhal_driver),
                                    .create_context = create_context,
                                    .release_context = release_context,
                                    .prepare = prepare,
                                    .release_partition = release_partition,
                                    .execute = execute,
                                    .import_partition = import};
