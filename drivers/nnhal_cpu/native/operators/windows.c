#include "operators/windows.h"

/* Small enough that the product of any two fits, with room to add. */
enum { GREATEST_ENTRY = 1 << 30 };

static int missing_axes(const Check *check) { return SPATIAL + 2 - check->node->inputs[0]->rank; }

nnhal_status read_spatial(Check *check, const char *name, int64_t least, int64_t *values) {
    const int missing = missing_axes(check);
    TRY(read_ints(check, name, SPATIAL - missing, values + missing));
    for (int axis = 0; axis < SPATIAL; axis++) {
        if (axis < missing)
            values[axis] = greater(least, 0);
        REQUIRE(values[axis] >= least, "%s has the entry %" PRId64, name, values[axis]);
        SUPPORT_ONLY(values[axis] <= GREATEST_ENTRY && values[axis] >= -GREATEST_ENTRY,
                     "%s has the entry %" PRId64 ", at most 2^30 is supported", name, values[axis]);
    }
    return NNHAL_OK;
}

static nnhal_status spatial_sizes(Check *check, const Tensor *tensor, int64_t *sizes) {
    const int missing = missing_axes(check);
    for (int axis = 0; axis < SPATIAL; axis++) {
        sizes[axis] = axis < missing ? 1 : tensor->shape[1 + axis - missing];
        SUPPORT_ONLY(sizes[axis] <= GREATEST_ENTRY, "a spatial size is above 2^30");
    }
    return NNHAL_OK;
}

static nnhal_status read_window(Check *check, Window *w, int64_t least_padding) {
    const Tensor *x = check->node->inputs[0];
    REQUIRE(x->rank >= 3 && x->rank <= 5, "the input must have one to three spatial axes");
    w->batch = x->shape[0];
    w->channels = w->out_channels = last_size(x);
    TRY(spatial_sizes(check, x, w->sizes));
    TRY(read_spatial(check, "strides", 1, w->strides));
    TRY(read_spatial(check, "dilations", 1, w->dilations));
    TRY(read_spatial(check, "before", least_padding, w->before));
    return read_spatial(check, "after", least_padding, w->after);
}

static nnhal_status check_output(Check *check, Window *w, bool transposed) {
    int64_t shape[SPATIAL + 2] = {w->batch};
    int rank = 1;
    for (int axis = 0; axis < SPATIAL; axis++) {
        const int64_t reach = (w->taps[axis] - 1) * w->dilations[axis] + 1;
        const int64_t size = w->sizes[axis], padding = w->before[axis] + w->after[axis];
        REQUIRE(w->taps[axis] >= 1, "the window is empty");
        if (transposed) {
            w->out_sizes[axis] = (size - 1) * w->strides[axis] + reach - padding;
            REQUIRE(size >= 1 && w->out_sizes[axis] >= 1, "a spatial axis is empty");
        } else {
            REQUIRE(reach <= size + padding, "the window exceeds the padded input");
            w->out_sizes[axis] = (size + padding - reach) / w->strides[axis] + 1;
        }
        if (axis >= missing_axes(check))
            shape[rank++] = w->out_sizes[axis];
    }
    shape[rank++] = w->out_pitch = w->out_channels;
    w->pitch = w->channels;
    return require_result(check, rank, shape);
}

Layout pitched_input(const Node *node, uint32_t input) {
    (void)node;
    return input == 0 ? LAYOUT_PITCHED : LAYOUT_DENSE;
}

void read_pitches(Window *w, const Node *node) {
    w->pitch = pitch_of(node->inputs[0], w->channels);
    w->out_pitch = pitch_of(node->outputs[0], w->out_channels);
}

nnhal_status check_pool_window(Check *check, Window *w) {
    TRY(read_window(check, w, 0));
    TRY(read_spatial(check, "window", 1, w->taps));
    return check_output(check, w, false);
}

nnhal_status check_convolution_window(Check *check, Window *w, bool transposed) {
    const Node *node = check->node;
    const Tensor *weights = node->inputs[1];
    TRY(require_same_dtype(check, 0));
    TRY(read_window(check, w, transposed ? INT64_MIN : 0));
    TRY(read_int(check, "groups", 1, INT64_MAX, &w->groups));
    REQUIRE(weights->rank == node->inputs[0]->rank, "the weights must have the input's rank");
    TRY(spatial_sizes(check, weights, w->taps));
    w->out_channels = weights->shape[0];
    REQUIRE(w->out_channels % w->groups == 0 && times(last_size(weights), w->groups) == w->channels,
            "groups=%" PRId64 " does not fit the channels of the input and the weights", w->groups);
    if (node->input_count > 2)
        TRY(require_shape(check, node->inputs[2], 1, &w->out_channels, "bias"));
    return check_output(check, w, transposed);
}
