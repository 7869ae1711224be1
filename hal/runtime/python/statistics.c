/* Summarizes activations for nnhal.quantize. NumPy would take longer than the model does. */
#include "python/binding.h"

#include <string.h>

/* The counts of a strip of channels stay in the first cache. */
enum { PIECE = 256, STRIP = 64, MAGNITUDE = 0x7fffffff };

enum { LOW, HIGH, SUM, SQUARES, NEIGHBOURS, MOMENTS };

static bool is_matrix(PyArrayObject *array, int type) {
    return PyArray_TYPE(array) == type && PyArray_ISCARRAY_RO(array) && PyArray_NDIM(array) == 2;
}

/* A NaN reaches only the sums. They are float32 for a piece of the rows, and then float64. */
static void measure_piece(const float *x, npy_intp first, npy_intp end, int count,
                          npy_intp channels, double *moments) {
    float own[MOMENTS][PIECE];
    for (int i = 0; i < count; i++) {
        own[LOW][i] = own[HIGH][i] = x[first * channels + i];
        own[SUM][i] = own[SQUARES][i] = own[NEIGHBOURS][i] = 0;
    }
    for (npy_intp row = first; row < end; row++) {
        const float *now = x + row * channels, *before = row ? now - channels : now;
        for (int i = 0; i < count; i++) {
            own[LOW][i] = own[LOW][i] < now[i] ? own[LOW][i] : now[i];
            own[HIGH][i] = own[HIGH][i] > now[i] ? own[HIGH][i] : now[i];
            own[SUM][i] += now[i];
            own[SQUARES][i] += now[i] * now[i];
            own[NEIGHBOURS][i] += now[i] * before[i];
        }
    }
    for (int i = 0; i < count; i++) {
        double *low = &moments[LOW * channels + i], *high = &moments[HIGH * channels + i];
        *low = *low < own[LOW][i] ? *low : own[LOW][i];
        *high = *high > own[HIGH][i] ? *high : own[HIGH][i];
        for (int moment = SUM; moment < MOMENTS; moment++)
            moments[moment * channels + i] += own[moment][i];
    }
}

PyObject *add_moments(PyObject *module, PyObject *arguments) {
    (void)module;
    PyArrayObject *x, *moments;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyArray_Type, &x, &PyArray_Type, &moments))
        return NULL;
    if (!is_matrix(x, NPY_FLOAT32) || !is_matrix(moments, NPY_FLOAT64) ||
        !PyArray_ISWRITEABLE(moments) || PyArray_DIM(moments, 0) != MOMENTS ||
        PyArray_DIM(moments, 1) != PyArray_DIM(x, 1))
        return PyErr_Format(PyExc_ValueError, "the arrays do not fit each other");
    const npy_intp rows = PyArray_DIM(x, 0), channels = PyArray_DIM(x, 1);
    PyThreadState *thread = PyEval_SaveThread();
    for (npy_intp row = 0; row < rows; row += PIECE)
        for (npy_intp start = 0; start < channels; start += PIECE)
            measure_piece((const float *)PyArray_DATA(x) + start, row,
                          rows - row < PIECE ? rows : row + PIECE,
                          (int)(channels - start < PIECE ? channels - start : PIECE), channels,
                          (double *)PyArray_DATA(moments) + start);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

/* The leading bits of a float are its logarithm. Each bin has a count of positive values, then one
 * of negative ones. What lies outside goes to the first or the last bin. */
static inline void count_strip(const float *x, int count, int shift, int32_t first, int32_t bins,
                               uint32_t *counts) {
    int32_t places[STRIP];
    for (int i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, x + i, sizeof bits);
        int32_t bin = (int32_t)((bits & MAGNITUDE) >> shift) - first;
        bin = bin > 0 ? bin : 0;
        places[i] = 2 * (bin < bins ? bin : bins - 1) + (int32_t)(bits >> 31);
    }
    for (int i = 0; i < count; i++, counts += 2 * bins)
        counts[places[i]]++;
}

PyObject *count_magnitudes(PyObject *module, PyObject *arguments) {
    (void)module;
    PyArrayObject *x, *counts;
    int shift, first;
    if (!PyArg_ParseTuple(arguments, "O!iiO!", &PyArray_Type, &x, &shift, &first, &PyArray_Type,
                          &counts))
        return NULL;
    if (!is_matrix(x, NPY_FLOAT32) || !is_matrix(counts, NPY_UINT32) ||
        !PyArray_ISWRITEABLE(counts) || PyArray_DIM(counts, 0) != PyArray_DIM(x, 1) ||
        PyArray_DIM(counts, 1) < 2 || PyArray_DIM(counts, 1) > INT16_MAX ||
        PyArray_DIM(counts, 1) % 2 || shift < 16 || shift > 23 || first < INT16_MIN ||
        first > INT16_MAX)
        return PyErr_Format(PyExc_ValueError, "the arrays do not fit each other");
    const npy_intp rows = PyArray_DIM(x, 0), channels = PyArray_DIM(x, 1);
    const int32_t bins = (int32_t)PyArray_DIM(counts, 1) / 2;
    const float *data = PyArray_DATA(x);
    uint32_t *all = PyArray_DATA(counts);
    PyThreadState *thread = PyEval_SaveThread();
    for (npy_intp top = 0; top < rows; top += PIECE)
        for (npy_intp start = 0; start < channels; start += STRIP)
            for (npy_intp row = top; row < rows && row < top + PIECE; row++)
                count_strip(data + row * channels + start,
                            (int)(channels - start < STRIP ? channels - start : STRIP), shift,
                            first, bins, all + start * 2 * bins);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}
