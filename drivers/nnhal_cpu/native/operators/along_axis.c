/* ArgMax, ArgMin, Cumulative and TopK, which work on each line along one axis by itself. */
#include <string.h>

#include "loops/loops.h"
#include "operators/checks.h"
#include "operators/families.h"
#include "threading/run_control.h"

enum { KEYS_PER_POLL = 1 << 11 }; /* between two polls of the run control */

typedef struct Lines {
    AxisSplit sizes;
    int64_t results; /* for each line */
    AxisLoop *loop;
    bool largest;
} Lines;

static nnhal_status read_lines(Check *check, int *axis) {
    TRY(read_axis(check, axis));
    ((Lines *)check->node->state)->sizes = split_at_axis(check->node->inputs[0], *axis);
    return NNHAL_OK;
}

static nnhal_status check_arg_max(Check *check) {
    const Tensor *x = check->node->inputs[0];
    Lines *lines = check->node->state;
    int axis, rank = 0;
    bool keep_dims;
    TRY(read_lines(check, &axis));
    TRY(read_bool(check, "keep_dims", &keep_dims));
    REQUIRE(lines->sizes.length > 0, "the axis is empty");
    lines->results = 1;
    lines->loop = ((AxisLoop *const *)check->node->op->detail)[x->dtype];
    int64_t shape[MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        if (i != axis || keep_dims)
            shape[rank++] = i == axis ? 1 : x->shape[i];
    return require_output(check, 0, NNHAL_INT64, rank, shape);
}

static nnhal_status check_cumulative(Check *check) {
    static const char *const ways[] = {"add", "mul", "max", "min", NULL};
    const Tensor *x = check->node->inputs[0];
    Lines *lines = check->node->state;
    int axis, way;
    TRY(read_lines(check, &axis));
    TRY(read_choice(check, "combine", ways, &way));
    lines->results = lines->sizes.length;
    lines->loop = scan_loops[way][x->dtype];
    return require_result(check, x->rank, x->shape);
}

static nnhal_status check_top_k(Check *check) {
    const Tensor *x = check->node->inputs[0];
    Lines *lines = check->node->state;
    int axis;
    TRY(read_lines(check, &axis));
    TRY(read_int(check, "k", 0, lines->sizes.length, &lines->results));
    TRY(read_bool(check, "largest", &lines->largest));
    lines->loop = sort_key_loops[x->dtype];
    check->node->worker_scratch = (lines->sizes.length + lines->results) * sizeof(int64_t);
    int64_t shape[MAX_RANK];
    memcpy(shape, x->shape, x->rank * sizeof *shape);
    shape[axis] = lines->results;
    TRY(require_result(check, x->rank, shape));
    return require_output(check, 1, NNHAL_INT64, x->rank, shape);
}

/* The start of a line in a tensor whose axis has `length` elements. */
static char *line_of(const Call *call, const Tensor *tensor, int64_t line, int64_t length) {
    const int64_t inner = ((const Lines *)call->node->state)->sizes.inner;
    return (char *)address(call, tensor) +
           (line / inner * length * inner + line % inner) * dtype_size(tensor->dtype);
}

static void process_lines(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Lines *lines = call->node->state;
    (void)worker;
    for (int64_t line = begin; line < end; line++)
        lines->loop(line_of(call, call->node->outputs[0], line, lines->results),
                    line_of(call, call->node->inputs[0], line, lines->sizes.length),
                    lines->sizes.length, lines->sizes.inner);
}

static bool ranks_after(const uint64_t *keys, int64_t a, int64_t b) {
    return keys[a] != keys[b] ? keys[a] < keys[b] : a > b;
}

/* The heap has the index that ranks last at its root. */
static void sift(const uint64_t *keys, int64_t *heap, int64_t count, int64_t hole, int64_t index) {
    for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
        child += child + 1 < count && ranks_after(keys, heap[child + 1], heap[child]);
        if (!ranks_after(keys, heap[child], index))
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = index;
}

static bool stops_at(int64_t step, const RunControl *control) {
    return !((step + 1) & (KEYS_PER_POLL - 1)) && must_stop(control);
}

/* Leaves the indices of the `k` greatest keys in `heap`, the greatest first, unless it is stopped.
 */
static bool select_greatest(const uint64_t *keys, int64_t count, int64_t *heap, int64_t k,
                            const RunControl *control) {
    for (int64_t i = k - 1; i >= 0; i--) {
        if (stops_at(i, control))
            return false;
        sift(keys, heap, k, i, i);
    }
    for (int64_t i = k, sifted = 0; i < count; i++) {
        if (keys[i] > keys[heap[0]]) {
            if (stops_at(sifted++, control))
                return false;
            sift(keys, heap, k, 0, i);
        }
    }
    for (int64_t left = k - 1; left > 0; left--) {
        if (stops_at(left, control))
            return false;
        const int64_t last = heap[0];
        sift(keys, heap, left, 0, heap[left]);
        heap[left] = last;
    }
    return true;
}

typedef struct TopKJob {
    const Call *call;
    const RunControl *control;
} TopKJob;

static void top_k_lines(const void *argument, int64_t begin, int64_t end, int worker) {
    const TopKJob *job = argument;
    const Call *call = job->call;
    const Node *node = call->node;
    const Lines *lines = node->state;
    const int64_t length = lines->sizes.length, inner = lines->sizes.inner, k = lines->results;
    const int64_t size = dtype_size(node->inputs[0]->dtype);
    uint64_t *keys = worker_scratch(call, worker);
    int64_t *best = (int64_t *)(keys + length);
    for (int64_t line = begin; line < end; line++) {
        const char *x = line_of(call, node->inputs[0], line, length);
        char *values = line_of(call, node->outputs[0], line, k);
        int64_t *indices = (int64_t *)line_of(call, node->outputs[1], line, k);
        lines->loop(keys, x, length, inner);
        for (int64_t i = 0; !lines->largest && i < length; i++)
            keys[i] = ~keys[i];
        if (!select_greatest(keys, length, best, k, job->control))
            return;
        for (int64_t i = 0; i < k; i++) {
            indices[i * inner] = best[i];
            memcpy(values + i * inner * size, x + best[i] * inner * size, size);
        }
    }
}

static nnhal_status run_lines(const Call *call) {
    const Lines *lines = call->node->state;
    const int64_t count = lines->sizes.outer * lines->sizes.inner, length = lines->sizes.length;
    if (call->node->number == NNHAL_OP_TOP_K) {
        RunControl *control = current_run_control();
        parallel_for(call->threads, count, 40 + length * 8 + lines->results * 100, top_k_lines,
                     &(TopKJob){call, control});
        interrupted(control);
    } else {
        parallel_for(call->threads, count, 40 + length * 2, process_lines, call);
    }
    return NNHAL_OK;
}

#define ALONG_AXIS(operator, results, checker, table)                                              \
    {operator,                                                                                     \
     1,                                                                                            \
     1,                                                                                            \
     results,                                                                                      \
     NUMBERS,                                                                                      \
     HALVES,                                                                                       \
     .state_size = sizeof(Lines),                                                                  \
     .detail = table,                                                                              \
     .check = checker,                                                                             \
     .run = run_lines}

const Operator along_axis_operators[] = {
    ALONG_AXIS(NNHAL_OP_ARG_MAX, 1, check_arg_max, arg_max_loops),
    ALONG_AXIS(NNHAL_OP_ARG_MIN, 1, check_arg_max, arg_min_loops),
    ALONG_AXIS(NNHAL_OP_CUMULATIVE, 1, check_cumulative, NULL),
    ALONG_AXIS(NNHAL_OP_TOP_K, 2, check_top_k, NULL),
    {0}};
