/* Runs one instruction. Each opcode is a function that gives one element of the output. */
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "simulator.h"

enum { LANES = 8, LOADS_PER_POLL = 1 << 14, STEPS_PER_POLL = 1 << 16, NAP_US = 200 };

/* `x` has the inputs in float32, and `at` is the element's place in the output. */
typedef float element(const hw_instruction *in, float *const *x, const int64_t *at);

/* Where a tap of the window meets the input along a middle axis, which may be in the padding. */
static int64_t meets(const hw_instruction *in, const int64_t *at, int axis, int64_t tap) {
    return at[axis + 1] * in->strides[axis] + tap * in->dilations[axis] - in->before[axis];
}

/* The channels that tap (i, j) meets, or NULL in the padding. */
static const float *pixel(const hw_instruction *in, const float *image, const int64_t *at,
                          int64_t i, int64_t j) {
    const int64_t *shape = in->inputs[0].shape, h = meets(in, at, 0, i), w = meets(in, at, 1, j);
    if (h < 0 || h >= shape[1] || w < 0 || w >= shape[2])
        return NULL;
    return image + ((at[0] * shape[1] + h) * shape[2] + w) * shape[3];
}

static float dot(const float *a, const float *b, int64_t count) {
    float sums[LANES] = {0}, total = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
#pragma GCC unroll 8
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++)
        total += a[i] * b[i];
    for (int lane = 0; lane < LANES; lane++)
        total += sums[lane];
    return total;
}

static float convolve(const hw_instruction *in, float *const *x, const int64_t *at) {
    int64_t depth = in->inputs[1].shape[3], groups = in->inputs[0].shape[3] / depth;
    int64_t first = groups == 1 ? 0 : at[3] / (in->output.shape[3] / groups) * depth;
    const float *weights = x[1] + at[3] * in->window[0] * in->window[1] * depth;
    float total = in->input_count == 3 ? x[2][at[3]] : 0;
    for (int64_t i = 0; i < in->window[0]; i++)
        for (int64_t j = 0; j < in->window[1]; j++, weights += depth) {
            const float *channels = pixel(in, x[0], at, i, j);
            total += channels ? dot(channels + first, weights, depth) : 0;
        }
    return total;
}

static float max_pool(const hw_instruction *in, float *const *x, const int64_t *at) {
    float best = -INFINITY;
    for (int64_t i = 0; i < in->window[0]; i++)
        for (int64_t j = 0; j < in->window[1]; j++) {
            const float *channels = pixel(in, x[0], at, i, j);
            if (channels && (channels[at[3]] > best || isnan(channels[at[3]])))
                best = channels[at[3]];
        }
    return best;
}

static bool is_counted(const hw_instruction *in, const int64_t *at, int axis, int64_t tap) {
    int64_t place = meets(in, at, axis, tap);
    return place >= -in->counted_before[axis] &&
           place < in->inputs[0].shape[axis + 1] + in->counted_after[axis];
}

static float average_pool(const hw_instruction *in, float *const *x, const int64_t *at) {
    double total = 0, count = 0;
    for (int64_t i = 0; i < in->window[0]; i++)
        for (int64_t j = 0; j < in->window[1]; j++) {
            const float *channels = pixel(in, x[0], at, i, j);
            total += channels ? channels[at[3]] : 0;
            count += is_counted(in, at, 0, i) && is_counted(in, at, 1, j);
        }
    return (float)(total / count);
}

/* The element of input `k` that broadcasts to `at`. */
static float pick(const hw_instruction *in, float *const *x, int k, const int64_t *at) {
    const int64_t *shape = in->inputs[k].shape;
    int64_t index = 0;
    for (int axis = 0; axis < 4; axis++)
        index = index * shape[axis] + (shape[axis] == 1 ? 0 : at[axis]);
    return x[k][index];
}

static float arithmetic(const hw_instruction *in, float *const *x, const int64_t *at) {
    float a = pick(in, x, 0, at), b = pick(in, x, 1, at);
    return in->opcode == HW_ADD ? a + b : in->opcode == HW_SUB ? a - b : a * b;
}

static float clamp(const hw_instruction *in, float *const *x, const int64_t *at) {
    double value = pick(in, x, 0, at);
    value = value < in->low ? in->low : value;
    return (float)(value > in->high ? in->high : value);
}

static element *const elements[] = {
    [HW_CONVOLVE] = convolve, [HW_MAX_POOL] = max_pool, [HW_AVERAGE_POOL] = average_pool,
    [HW_ADD] = arithmetic,    [HW_SUB] = arithmetic,    [HW_MUL] = arithmetic,
    [HW_CLAMP] = clamp,
};

static bool start(const hw_launch *launch) {
    for (int64_t left = launch->latency_us; left > 0; left -= NAP_US) {
        if (!launch->proceed(launch->caller))
            return false;
        nanosleep(&(struct timespec){.tv_nsec = 1000 * (left < NAP_US ? left : NAP_US)}, NULL);
    }
    return true;
}

static bool fetch(const hw_launch *launch, uint32_t k, float **values) {
    const hw_operand *operand = &launch->instruction->inputs[k];
    int64_t count = element_count(operand);
    if (!(*values = malloc((size_t)count * sizeof(float))))
        return false;
    for (int64_t i = 0; i < count; i += LOADS_PER_POLL) {
        if (!launch->proceed(launch->caller))
            return false;
        int64_t part = count - i < LOADS_PER_POLL ? count - i : LOADS_PER_POLL;
        load(operand, launch->inputs[k], i, part, *values + i);
    }
    return true;
}

static bool compute(const hw_launch *launch, float *const *x) {
    const hw_instruction *in = launch->instruction;
    int64_t depth = in->opcode == HW_CONVOLVE ? in->inputs[1].shape[3] : 1;
    int64_t cost = in->window[0] * in->window[1] * (depth + LANES), spent = 0, at[4] = {0};
    for (int64_t i = 0, count = element_count(&in->output); i < count; i++) {
        float value = elements[in->opcode](in, x, at);
        store(&in->output, launch->output, i, 1, &value);
        for (int axis = 3; axis >= 0 && ++at[axis] == in->output.shape[axis]; axis--)
            at[axis] = 0;
        if ((spent += cost) >= STEPS_PER_POLL) {
            if (!launch->proceed(launch->caller))
                return false;
            spent = 0;
        }
    }
    return true;
}

bool hw_run(const hw_launch *launch) {
    float *x[HW_MAX_INPUTS] = {NULL};
    bool fine = start(launch);
    for (uint32_t k = 0; k < launch->instruction->input_count && fine; k++)
        fine = fetch(launch, k, &x[k]);
    fine = fine && compute(launch, x);
    for (int k = 0; k < HW_MAX_INPUTS; k++)
        free(x[k]);
    return fine;
}
