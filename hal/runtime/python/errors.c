/* Between statuses and exceptions. */
#include "python/binding.h"

/* Stands in a driver's error for the exception that its call has kept. */
static const char in_python[] = "an exception was raised in Python";

PyObject *take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (value && traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

PyObject *raise_exception(PyObject *exception) {
    if (exception)
        PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(exception)), exception,
                      PyException_GetTraceback(exception));
    return NULL;
}

PyObject *exception_of(nnhal_status status, bool of_driver, const char *where, const char *message,
                       size_t length, PyObject *raised) {
    PyObject *errors = PyImport_ImportModule("nnhal.errors");
    if (!errors)
        return NULL;
    PyObject *exception = PyObject_CallMethod(
        errors, "from_status", "iNNNO", status, PyUnicode_DecodeUTF8(message, length, "replace"),
        PyUnicode_DecodeUTF8(where, strlen(where), "replace"), PyBool_FromLong(of_driver),
        raised ? raised : Py_None);
    Py_DECREF(errors);
    return exception;
}

PyObject *exception_of_failure(PyCall *self, const Call *call) {
    const Failure *failure = call_failure(call);
    return exception_of(failure->status, failure->of_driver, failure->where, failure->message,
                        strlen(failure->message),
                        strcmp(failure->message, in_python) ? NULL : self->raised);
}

PyObject *exception_of_outcome(PyCall *self) {
    static const char late[] = "the deadline has passed";
    if (call_was_stopped(self->call))
        return exception_of(NNHAL_DEADLINE_EXCEEDED, false, "", late, sizeof late - 1, NULL);
    return self->fatal ? Py_NewRef(self->fatal) : exception_of_failure(self, self->call);
}

static long attribute_or(PyObject *object, const char *name, long otherwise) {
    PyObject *attribute = PyObject_GetAttrString(object, name);
    const long value = attribute ? PyLong_AsLong(attribute) : -1;
    Py_XDECREF(attribute);
    if (!PyErr_Occurred())
        return value;
    PyErr_Clear();
    return otherwise;
}

/* Device arrays use a driver outside any call. */
static PyObject **place_for_exception(void) {
    static _Thread_local PyObject *outside_calls;
    return call_current() ? &((PyCall *)call_user(call_current()))->raised : &outside_calls;
}

nnhal_status status_of_exception(nnhal_error *error) {
    PyObject *raised = take_exception(), **place = place_for_exception();
    const long operation = attribute_or(raised, "operation", -1);
    /* What is not an nnhal.Error, such as Ctrl-C, ends the call as it is. */
    const long status = attribute_or(raised, "_status", NNHAL_CANCELLED);
    PyObject *earlier = *place;
    *place = raised;
    Py_XDECREF(earlier);
    return nnhal_fail(error, (nnhal_status)status,
                      operation == (int32_t)operation ? (int32_t)operation : -1, "%s", in_python);
}

PyObject *raise_status(nnhal_status status, const nnhal_error *error) {
    PyObject **place = place_for_exception(), *raised = *place;
    const size_t length = strnlen(error->message, sizeof error->message);
    if (raised && !strncmp(error->message, in_python, sizeof in_python)) {
        *place = call_current() ? Py_NewRef(raised) : NULL;
        return raise_exception(raised);
    }
    PyObject *exception = exception_of(status, true, "", error->message, length, NULL);
    PyObject *operation = exception ? PyLong_FromLong(error->operation) : NULL;
    if (operation)
        PyObject_SetAttrString(exception, "operation", operation);
    Py_XDECREF(operation);
    return raise_exception(exception);
}
