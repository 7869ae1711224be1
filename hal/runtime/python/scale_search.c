/* Rounds blocks of weights for nnhal.quantize. NumPy would pass over them six times a candidate. */
#include "python/binding.h"

#include <math.h>
#include <nnhal/half.h>

enum { MOST_WEIGHTS = 64, CANDIDATES = 16 };
/* The error of a block's largest weight counts seven times that of a small one. With equal counts
 * the search clips large weights, on which a language model depends the most. */
static const float EMPHASIS = 6;

/* To the nearest whole number from -middle to middle - 1, in a way that compilers vectorize. */
static inline float nearest_code(float steps, float middle) {
    steps = steps < middle - 1 ? steps : middle - 1;
    steps = steps > -middle ? steps : -middle;
    return (steps + 0x1.8p23f) - 0x1.8p23f;
}

/* Each candidate puts the weight of the greatest magnitude a number of steps below 0, where there
 * is one more code than above. Its codes then get the scale that fits them by least squares. */
static float best_scale(const float *weights, int size, const float *candidates, float middle) {
    float extreme = 0, energy = 0, relative[MOST_WEIGHTS];
    for (int i = 0; i < size; i++)
        extreme = fabsf(weights[i]) > fabsf(extreme) ? weights[i] : extreme;
    for (int i = 0; i < size; i++)
        relative[i] = weights[i] / (extreme ? extreme : 1);
    /* Sums over what rounding leaves, since those over the codes would cancel at 8 bits. */
    float squares[CANDIDATES] = {0}, products[CANDIDATES] = {0};
    for (int i = 0; i < size; i++) {
        const float importance = 1 + EMPHASIS * relative[i] * relative[i];
        const float weighted = importance * relative[i];
        energy += weighted * relative[i];
#pragma GCC unroll 4
        for (int c = 0; c < CANDIDATES; c++) {
            const float steps = relative[i] * candidates[c];
            const float left = steps - nearest_code(steps, middle);
            squares[c] += importance * left * left;
            products[c] += left * weighted;
        }
    }
    float errors[CANDIDATES], scales[CANDIDATES];
    for (int c = 0; c < CANDIDATES; c++) {
        const float fit = candidates[c] * energy - products[c];
        const float codes = candidates[c] * (fit - products[c]) + squares[c];
        errors[c] = (energy * squares[c] - products[c] * products[c]) / codes;
        scales[c] = fit / codes;
    }
    int best = 0;
    for (int c = 1; c < CANDIDATES; c++)
        best = errors[c] < errors[best] ? c : best;
    return energy == 0 ? 0 : scales[best] * extreme;
}

static void round_block(const float *weights, int size, float scale, float middle, uint8_t *codes) {
    const float divisor = scale ? scale : INFINITY;
    int32_t whole[MOST_WEIGHTS];
    for (int i = 0; i < size; i++)
        whole[i] = (int32_t)(nearest_code(weights[i] / divisor, middle) + middle);
    for (int i = 0; i < size; i++)
        codes[i] = (uint8_t)whole[i];
}

static bool holds(PyArrayObject *array, int type, npy_intp count) {
    return PyArray_TYPE(array) == type && PyArray_ISCARRAY_RO(array) &&
           PyArray_SIZE(array) == count;
}

PyObject *round_blocks(PyObject *module, PyObject *arguments) {
    (void)module;
    PyArrayObject *weights, *candidates, *codes, *scales;
    int bits, size;
    if (!PyArg_ParseTuple(arguments, "O!O!iiO!O!", &PyArray_Type, &weights, &PyArray_Type,
                          &candidates, &bits, &size, &PyArray_Type, &codes, &PyArray_Type, &scales))
        return NULL;
    const npy_intp count = PyArray_SIZE(scales);
    const bool half = holds(scales, NPY_FLOAT16, count);
    if (size < 1 || size > MOST_WEIGHTS || !holds(weights, NPY_FLOAT32, count * size) ||
        !holds(codes, NPY_UINT8, count * size) || !holds(candidates, NPY_FLOAT32, CANDIDATES) ||
        !(half || holds(scales, NPY_FLOAT32, count)))
        return PyErr_Format(PyExc_ValueError, "the arrays do not fit each other");
    const float middle = bits == 4 ? 8 : 128;
    PyThreadState *thread = PyEval_SaveThread();
    for (npy_intp block = 0; block < count; block++) {
        const float *own = (const float *)PyArray_DATA(weights) + block * size;
        float scale = best_scale(own, size, PyArray_DATA(candidates), middle);
        if (half)
            scale =
                nnhal_from_half(((uint16_t *)PyArray_DATA(scales))[block] = nnhal_to_half(scale));
        else
            ((float *)PyArray_DATA(scales))[block] = scale;
        round_block(own, size, scale, middle, (uint8_t *)PyArray_DATA(codes) + block * size);
    }
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}
