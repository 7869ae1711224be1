/* NumPy arrays as a call's arguments. What is not a plain one goes through the host's `signature`.
 */
#include "python/binding.h"

static const Program *signature_of(const PyCall *self) {
    return model_signature(self->instance->model->model);
}

static PyArray_Descr *type_of(const PyCall *self, const PortRecord *port) {
    const nnhal_dtype dtype = signature_of(self)->tensors[port->tensor].dtype;
    return (PyArray_Descr *)PyTuple_GetItem(self->instance->model->dtypes, dtype - 1);
}

static bool has_type(PyArrayObject *array, PyArray_Descr *type) {
    return PyArray_DESCR(array) == type || PyArray_EquivTypes(PyArray_DESCR(array), type);
}

static void describe(Argument *argument, PyArrayObject *array) {
    argument->data = PyArray_DATA(array);
    argument->rank = PyArray_NDIM(array);
    for (uint32_t axis = 0; axis < argument->rank && axis < PROGRAM_MAX_RANK; axis++)
        argument->shape[axis] = PyArray_DIM(array, axis);
}

/* The values of a dict for `names`, with None for what it lacks. NULL if it has other keys. */
static PyObject *values_of(PyObject *dict, PyObject *names, Py_ssize_t least) {
    if (!PyDict_CheckExact(dict))
        return NULL;
    const Py_ssize_t count = PyTuple_Size(names);
    PyObject *values = PyTuple_New(count);
    Py_ssize_t found = 0;
    for (Py_ssize_t i = 0; values && i < count; i++) {
        PyObject *value = PyDict_GetItem(dict, PyTuple_GetItem(names, i));
        found += value && value != Py_None;
        PyTuple_SetItem(values, i, Py_NewRef(value ? value : Py_None));
    }
    if (found < least || found != PyDict_Size(dict))
        Py_CLEAR(values);
    return values;
}

PyObject *inputs_by_name(PyModel *model, PyObject *inputs) {
    PyObject *values = values_of(inputs, model->input_names, PyTuple_Size(model->input_names));
    if (values || PyErr_Occurred())
        return values;
    return PyObject_CallMethod(model->signature, "by_name", "(O)", inputs);
}

static bool is_plain(PyObject *tensor, PyArray_Descr *type) {
    return PyArray_CheckExact(tensor) && has_type((PyArrayObject *)tensor, type) &&
           PyArray_ISCARRAY_RO((PyArrayObject *)tensor);
}

/* From what the signature gives for a DeviceArray: (its memory, its shape). */
static bool bind_device_array(Argument *argument, PyObject *pair) {
    PyDeviceArray *array;
    PyObject *shape;
    if (!PyArg_ParseTuple(pair, "O!O!", array_type, &array, &PyTuple_Type, &shape))
        return false;
    argument->data = NULL;
    argument->array = buffer_retain(array->buffer);
    argument->rank = (uint32_t)PyTuple_Size(shape);
    for (uint32_t axis = 0; axis < argument->rank && axis < PROGRAM_MAX_RANK; axis++)
        argument->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    return !PyErr_Occurred();
}

static bool bind_input(PyCall *self, uint32_t index, PyObject *tensor, bool copy) {
    const Program *program = signature_of(self);
    PyArray_Descr *type = type_of(self, input_port(program, index));
    PyObject *array = is_plain(tensor, type) ? Py_NewRef(tensor)
                                             : PyObject_CallMethod(self->instance->model->signature,
                                                                   "as_input", "IO", index, tensor);
    Argument *input = &call_inputs(self->call)[index];
    if (array && PyTuple_CheckExact(array)) {
        PyList_SetItem(self->arrays, index, array);
        return bind_device_array(input, array);
    }
    if (array && !is_plain(array, type)) {
        PyErr_SetString(PyExc_SystemError, "an input was not converted");
        Py_CLEAR(array);
    }
    /* A conversion that has made a copy already is the array's only owner. */
    if (array && copy &&
        (array == tensor || Py_REFCNT(array) > 1 ||
         !PyArray_CHKFLAGS((PyArrayObject *)array, NPY_ARRAY_OWNDATA))) {
        PyObject *original = array;
        array = PyArray_NewCopy((PyArrayObject *)original, NPY_CORDER);
        Py_DECREF(original);
    }
    if (!array)
        return false;
    PyList_SetItem(self->arrays, index, array);
    describe(input, (PyArrayObject *)array);
    input->restricted = !PyArray_ISWRITEABLE((PyArrayObject *)array);
    return true;
}

static bool fits(PyObject *tensor, PyArray_Descr *type, const Argument *output) {
    PyArrayObject *array = (PyArrayObject *)tensor;
    if (!is_plain(tensor, type) || !PyArray_ISWRITEABLE(array) ||
        (uint32_t)PyArray_NDIM(array) != output->rank)
        return false;
    for (uint32_t axis = 0; axis < output->rank; axis++)
        if (output->shape[axis] >= 0 && output->shape[axis] != PyArray_DIM(array, axis))
            return false;
    return true;
}

static PyObject *new_array(PyArray_Descr *type, const Argument *output) {
    npy_intp shape[PROGRAM_MAX_RANK];
    for (uint32_t axis = 0; axis < output->rank; axis++)
        shape[axis] = (npy_intp)output->shape[axis];
    Py_INCREF((PyObject *)type);
    return PyArray_NewFromDescr(&PyArray_Type, type, output->rank, shape, NULL, NULL, 0, NULL);
}

static bool has_shape(const Argument *output) {
    for (uint32_t axis = 0; axis < output->rank; axis++)
        if (output->shape[axis] < 0)
            return false;
    return true;
}

/* `tensor` is the caller's buffer, or None. */
static bool bind_output(PyCall *self, uint32_t index, PyObject *tensor, bool stays) {
    const Program *program = signature_of(self);
    PyArray_Descr *type = type_of(self, output_port(program, index));
    Argument *output = &call_outputs(self->call)[index];
    PyObject *array = NULL;
    if (tensor != Py_None) {
        array = fits(tensor, type, output)
                    ? Py_NewRef(tensor)
                    : PyObject_CallMethod(self->instance->model->signature, "as_output", "ION",
                                          index, tensor, tuple_of(output->shape, output->rank));
        output->restricted = true;
        if (array && PyTuple_CheckExact(array)) {
            PyList_SetItem(self->arrays, program->header->inputs.count + index, Py_NewRef(tensor));
            const bool bound = bind_device_array(output, array);
            Py_DECREF(array);
            return bound;
        }
        if (array && !fits(array, type, output)) {
            PyErr_SetString(PyExc_SystemError, "a buffer was not checked");
            Py_CLEAR(array);
        }
        if (!array)
            return false;
    } else if (stays) {
        output->stays = true;
    } else if (has_shape(output) && !(array = new_array(type, output))) {
        /* The run will say what is wrong with these sizes. */
        PyErr_Clear();
    }
    if (array)
        describe(output, (PyArrayObject *)array);
    PyList_SetItem(self->arrays, program->header->inputs.count + index,
                   array ? array : Py_NewRef(Py_None));
    return true;
}

static bool passes(PyCall *self, nnhal_status status) {
    if (status != NNHAL_OK)
        raise_exception(exception_of_failure(self, self->call));
    return status == NNHAL_OK;
}

bool bind_arguments(PyCall *self, PyObject *inputs, PyObject *outputs, Binding binding) {
    PyModel *model = self->instance->model;
    const Header *header = signature_of(self)->header;
    const Py_ssize_t total = (Py_ssize_t)header->inputs.count + header->outputs.count;
    if (!(self->arrays = PyList_New(total + 1)))
        return false;
    for (Py_ssize_t i = 0; i <= total; i++)
        PyList_SetItem(self->arrays, i, Py_NewRef(model->constants));
    bool stays = false;
    for (uint32_t i = 0; i < header->inputs.count; i++) {
        PyObject *tensor = PySequence_GetItem(inputs, i);
        const bool bound = tensor && bind_input(self, i, tensor, binding == BIND_COPIES);
        Py_XDECREF(tensor);
        stays |= binding == BIND_IN_KIND && call_inputs(self->call)[i].array;
        if (!bound)
            return false;
    }
    if (!passes(self, call_bind(self->call)))
        return false;
    PyObject *buffers = outputs == Py_None ? NULL : values_of(outputs, model->output_names, 0);
    if (!buffers && outputs != Py_None &&
        (PyErr_Occurred() ||
         !(buffers = PyObject_CallMethod(model->signature, "buffers", "(O)", outputs))))
        return false;
    bool bound = true;
    for (uint32_t i = 0; bound && i < header->outputs.count; i++) {
        PyObject *tensor = buffers ? PyTuple_GetItem(buffers, i) : Py_None;
        bound = tensor && bind_output(self, i, tensor, stays);
    }
    Py_XDECREF(buffers);
    return bound && (outputs == Py_None || passes(self, call_check_overlaps(self->call)));
}

static PyObject *result_at(PyCall *self, uint32_t index) {
    const Program *program = signature_of(self);
    PyObject *array = PyList_GetItem(self->arrays, program->header->inputs.count + index);
    if (array != Py_None)
        return Py_NewRef(array);
    const Argument *output = &call_outputs(self->call)[index];
    if (output->stays)
        return PyObject_CallMethod(self->instance->model->signature, "as_result", "INN", index,
                                   wrap_array(call_result_owner(self->call, index)),
                                   tuple_of(output->shape, output->rank));
    array = new_array(type_of(self, output_port(program, index)), output);
    uint64_t size;
    const void *data = call_result(self->call, index, &size);
    if (array)
        memcpy(PyArray_DATA((PyArrayObject *)array), data, size);
    return array;
}

PyObject *collect_results(PyCall *self, bool by_name) {
    const uint32_t count = signature_of(self)->header->outputs.count;
    PyObject *results = by_name ? PyDict_New() : PyList_New(count);
    for (uint32_t i = 0; results && i < count; i++) {
        PyObject *array = result_at(self, i);
        PyObject *name = PyTuple_GetItem(self->instance->model->output_names, i);
        if (!array || (by_name ? PyDict_SetItem(results, name, array)
                               : PyList_SetItem(results, i, Py_NewRef(array))))
            Py_CLEAR(results);
        Py_XDECREF(array);
    }
    return results;
}
