#include "kernels/kernels.h"

enum { BOXES, SCORES, LIMIT, IOU_THRESHOLD, SCORE_THRESHOLD, INPUT_COUNT };

typedef struct Box {
    float top, left, bottom, right;
} Box;

/* Both give NaN if either is. */
static float lesser(float a, float b) { return a < b || a != a ? a : b; }
static float greater(float a, float b) { return a > b || a != a ? a : b; }

static Box box_at(const KernelInput *boxes, int64_t index) {
    float corners[4];
    for (int i = 0; i < 4; i++)
        corners[i] = (float)real_at(boxes, 4 * index + i);
    return (Box){lesser(corners[0], corners[2]), lesser(corners[1], corners[3]),
                 greater(corners[0], corners[2]), greater(corners[1], corners[3])};
}

static float area(Box box) { return (box.bottom - box.top) * (box.right - box.left); }

static float intersection_over_union(Box a, Box b) {
    const float height = greater(lesser(a.bottom, b.bottom) - greater(a.top, b.top), 0);
    const float shared = height * greater(lesser(a.right, b.right) - greater(a.left, b.left), 0);
    return shared > 0 ? shared / (area(a) + area(b) - shared) : 0;
}

static bool scores_higher(const KernelCall *call, int64_t a, int64_t b) {
    return real_at(&call->inputs[SCORES], a) > real_at(&call->inputs[SCORES], b);
}

static nnhal_status suppress(KernelCall *call) {
    const KernelInput *in = call->inputs;
    const int64_t total = in[SCORES].count;
    if (in[BOXES].count != 4 * total || in[LIMIT].count != 1 || in[IOU_THRESHOLD].count != 1 ||
        in[SCORE_THRESHOLD].count != 1)
        return NNHAL_INVALID_GRAPH;
    int64_t *order = call->allocate(call, KERNEL_SCRATCH, total, sizeof *order + sizeof(Box));
    if (!order)
        return NNHAL_OUT_OF_MEMORY;
    const double least_score = real_at(&in[SCORE_THRESHOLD], 0);
    int64_t candidates = 0;
    for (int64_t i = 0; i < total; i++)
        if (real_at(&in[SCORES], i) > least_score)
            order[candidates++] = i;
    nnhal_status status = sort_indices(call, order, order + total, candidates, scores_higher);

    const float threshold = (float)real_at(&in[IOU_THRESHOLD], 0);
    const int64_t limit = integer_at(&in[LIMIT], 0);
    Box *kept = (Box *)(order + total);
    int64_t rows = 0, compared = 0;
    for (int64_t i = 0; i < candidates && rows < limit && status == NNHAL_OK; i++) {
        const Box box = box_at(&in[BOXES], order[i]);
        int64_t other = 0;
        while (other < rows && !(intersection_over_union(kept[other], box) > threshold))
            other++;
        if (other == rows) {
            kept[rows] = box;
            order[rows++] = order[i];
        }
        if ((compared += other + 1) >= POLL_INTERVAL) {
            compared = 0;
            status = call->poll(call);
        }
    }
    if (status != NNHAL_OK)
        return status;
    int64_t *indices = call->allocate(call, 0, rows, sizeof *indices);
    if (!indices)
        return NNHAL_OUT_OF_MEMORY;
    memcpy(indices, order, rows * sizeof *indices);
    call->rows = rows;
    return NNHAL_OK;
}

const Kernel non_max_suppression_kernel = {suppress, INPUT_COUNT, 1, true};
