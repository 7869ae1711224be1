/* The extension module _nnhal: the executor for Python. hal/_nnhal.pyi describes it.
 *
 * A thread may take the runtime's lock while it holds the GIL, and never the other way round. */
#pragma once

#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL nnhal_numpy
#ifndef DEFINES_MODULE
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "executor/executor.h"

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

typedef struct PyModel {
    PyObject base;
    Model *model;
    PyObject *host, *signature;
    PyObject *input_names, *output_names; /* tuples */
    PyObject *dtypes;                     /* a tuple, from the number 1 on */
    PyObject *programs;                   /* a list of all that they borrow */
    PyObject *constants;                  /* a list of their arrays alone */
} PyModel;

typedef struct PyInstance {
    PyObject base;
    PyModel *model;
    Instance *instance;
} PyInstance;

typedef struct PyDeviceArray {
    PyObject base;
    Buffer *buffer;
} PyDeviceArray;

/* The `user` of a Call, which holds a reference to it until it is disposed of. */
typedef struct PyCall {
    PyObject base;
    Call *call; /* with a reference, until the outcome has been delivered */
    PyInstance *instance;
    PyObject *arrays;   /* a list: the inputs, the outputs, then the model's constants */
    PyObject *listener; /* the future of a submitted call, or the function that gets exports */
    PyObject *raised;   /* by the Python driver or hook whose failure is the call's */
    PyObject *fatal;    /* raised while the host looked for another device */
    bool cancelled;
} PyCall;

/* What a driver that is written in Python gets for its settings. */
typedef struct PythonSettings {
    nnhal_settings settings;
    PyObject *device;
} PythonSettings;

extern PyTypeObject *instance_type, *call_type, *array_type;
extern PyType_Spec model_spec, instance_spec, array_spec, call_spec, snapshot_spec;
extern const Host python_host;
/* The futures that are not done. */
extern PyObject *pending_futures;

/* module.c */

bool on_main_thread(void);
/* Bytes that `base` keeps alive. It takes over that reference, which may be NULL after an error. */
PyObject *view_of(void *data, uint64_t size, bool writable, PyObject *base);
/* Holds a reference to the buffer. */
PyObject *keeper_of(Buffer *buffer);
PyObject *view_of_buffer(Buffer *buffer, uint64_t size);
PyObject *tuple_of(const int64_t *numbers, uint32_t count);
/* The numbers of a sequence of `count`, for PyMem_Free. */
int64_t *numbers_of(PyObject *sequence, uint32_t count);
/* A capsule with the Constant of each (array, id, mapped) of a list. */
PyObject *constants_of(PyObject *list);
void free_capsule(PyObject *capsule);
void dealloc_plain(PyObject *self);

/* errors.c */

/* The exception that has been raised, which is raised no more. */
PyObject *take_exception(void);
/* Takes over the reference, which may be NULL after another error. Gives NULL. */
PyObject *raise_exception(PyObject *exception);
/* The exception for a failure, by way of nnhal.errors. */
PyObject *exception_of(nnhal_status status, bool of_driver, const char *where, const char *message,
                       size_t length, PyObject *raised);
PyObject *exception_of_failure(PyCall *self, const Call *call);
PyObject *exception_of_outcome(PyCall *self);
/* From the exception that has been raised to a driver's status, and back. */
nnhal_status status_of_exception(nnhal_error *error);
PyObject *raise_status(nnhal_status status, const nnhal_error *error);

/* drivers.c */

/* False once the interpreter has begun to end. */
bool enter_python(PyGILState_STATE *state);
PyObject *current_execution(PyObject *module, PyObject *unused);
PyObject *python_table(PyObject *module, PyObject *offered);

/* hooks.c */

PyObject *build_partition(PyObject *module, PyObject *preparation);
PyObject *import_partition(PyObject *module, PyObject *arguments);
PyObject *export_partition(PyObject *module, PyObject *preparation);

/* statistics.c */

PyObject *add_moments(PyObject *module, PyObject *arguments);
PyObject *count_magnitudes(PyObject *module, PyObject *arguments);

/* scale_search.c */

PyObject *round_blocks(PyObject *module, PyObject *arguments);

/* system.c */

/* False, with an exception, for as long as any of the process's is spoiled. */
bool require_intact_snapshots(void);
PyObject *check_snapshots(PyObject *module, PyObject *unused);
PyObject *usable_cores(PyObject *module, PyObject *unused);
PyObject *core_quota(PyObject *module, PyObject *arguments);

/* arrays.c */

/* With a reference of its own. */
PyObject *wrap_array(Buffer *buffer);
PyObject *allocate_array(PyObject *module, PyObject *arguments);
PyObject *import_device_array(PyObject *module, PyObject *arguments);

/* model.c */

/* See instance_new. */
PyObject *wrap_instance(PyModel *model, const Call *reading, uint64_t seed);

/* call.c */

void complete_future(Call *call);
void dispose_call(void *user);

/* arguments.c */

typedef enum Binding {
    BIND_IN_PLACE,
    BIND_COPIES, /* of the inputs */
    BIND_IN_KIND /* with a device array among the inputs, the results are such too */
} Binding;
/* Checks a call's tensors, binds it to them, and makes its other outputs. `inputs` is a sequence.
 */
bool bind_arguments(PyCall *self, PyObject *inputs, PyObject *outputs, Binding binding);
/* The entries of a mapping, in the order of the inputs. */
PyObject *inputs_by_name(PyModel *model, PyObject *inputs);
/* A list, or a dict by name. */
PyObject *collect_results(PyCall *self, bool by_name);
