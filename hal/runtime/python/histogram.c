/* Counts activations for nnhal.quantize. NumPy's bincount would take longer than the model. */
#include "python/binding.h"

#include <string.h>

enum { PIECE = 256, MAGNITUDE = 0x7fffffff };

/* The leading bits of a float are its logarithm. Each bin has a row for positive values, then one
 * for negative ones. What lies outside goes to the first or the last bin. */
static void count_piece(const char *x, int count, int shift, int32_t first, int32_t bins,
                        uint32_t *counts, npy_intp channels) {
    int32_t rows[PIECE];
    for (int i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, x + i * sizeof bits, sizeof bits);
        int32_t bin = (int32_t)((bits & MAGNITUDE) >> shift) - first;
        bin = bin > 0 ? bin : 0;
        rows[i] = 2 * (bin < bins ? bin : bins - 1) + (int32_t)(bits >> 31);
    }
    for (int i = 0; i < count; i++)
        counts[rows[i] * channels + i]++;
}

PyObject *count_magnitudes(PyObject *module, PyObject *arguments) {
    (void)module;
    PyArrayObject *x, *counts;
    int shift, first;
    if (!PyArg_ParseTuple(arguments, "O!iiO!", &PyArray_Type, &x, &shift, &first, &PyArray_Type,
                          &counts))
        return NULL;
    if (PyArray_TYPE(x) != NPY_FLOAT32 || !PyArray_ISCARRAY_RO(x) || PyArray_NDIM(x) != 2 ||
        PyArray_TYPE(counts) != NPY_UINT32 || !PyArray_ISCARRAY(counts) ||
        PyArray_NDIM(counts) != 3 || PyArray_DIM(counts, 0) < 1 ||
        PyArray_DIM(counts, 0) > INT16_MAX || PyArray_DIM(counts, 1) != 2 ||
        PyArray_DIM(counts, 2) != PyArray_DIM(x, 1) || shift < 16 || shift > 23 ||
        first < INT16_MIN || first > INT16_MAX)
        return PyErr_Format(PyExc_ValueError, "the arrays do not fit each other");
    const npy_intp rows = PyArray_DIM(x, 0), channels = PyArray_DIM(x, 1);
    PyThreadState *thread = PyEval_SaveThread();
    for (npy_intp start = 0; start < channels; start += PIECE)
        for (npy_intp row = 0; row < rows; row++)
            count_piece(PyArray_GETPTR2(x, row, start),
                        (int)(channels - start < PIECE ? channels - start : PIECE), shift, first,
                        (int32_t)PyArray_DIM(counts, 0), (uint32_t *)PyArray_DATA(counts) + start,
                        channels);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}
