/* Key-value caches and rotary embeddings. Lengths stay on the device, as values that kernels read.
 */
#include "lowerings/lowerings.h"

/* The `form` of `position_of`, for a tensor with one position, or one for each of `batches`. */
static Argument position_form(Plan *plan, const Operand *positions, int64_t batches) {
    if (positions->rank && !has_shape(positions, 1, &batches))
        ocl_fail(plan, NNHAL_INVALID_GRAPH, "a length or a start has not one entry for each batch");
    return pair(nnhal_dtype_size(positions->dtype), positions->count > 1);
}

void ocl_cache_write(Node *node) {
    Plan *plan = node->plan;
    Operand *cache = node->inputs[0], *rows = node->inputs[1], *length = node->inputs[2];
    Operand *y = node->outputs[0];
    const int axis = ocl_axis(node, cache);
    REQUIRE(node,
            y->dtype == cache->dtype && (rows->dtype == y->dtype || rows->dtype == NNHAL_FLOAT32),
            "the rows or the output have another element type than the cache");
    REQUIRE(node, rows->rank == cache->rank && (axis || !length->rank), "a rank does not fit");
    Axes shape = ocl_shape_of(cache);
    shape.at[axis] = rows->shape[axis];
    REQUIRE_SHAPE(node, rows, cache->rank, shape.at);
    REQUIRE_SHAPE(node, y, cache->rank, cache->shape);
    Argument form = position_form(plan, length, cache->shape[0]), lengths = ocl_data(plan, length);

    Step *copy = ocl_copy_whole(plan, cache, ocl_storage(plan, y));
    if (copy)
        copy->copied = cache->storage, copy->copy = y->storage;
    if (!rows->count)
        return;
    const int count = rows->shape[axis], capacity = cache->shape[axis], room = capacity - count;
    const Argument fault =
        buffer(ocl_fault(plan, ocl_text(plan, "%d rows after ", count),
                         ocl_text(plan, " do not fit a cache with a capacity of %d", capacity)));
    if (length->count > 1) {
        const Argument checked = buffer(ocl_scratch(plan, length->count, NNHAL_INT32));
        ocl_each(plan, KERNEL("decoding", "check_lengths", NNHAL_FLOAT32), 1,
                 ARGUMENTS(integer(length->count), integer(room), form, lengths, checked, fault,
                           integer(plan->operation)));
        form = pair(sizeof(int32_t), 1), lengths = checked;
    }
    const Axes strides = ocl_dense(cache->rank, cache->shape), batch = {{1}};
    ocl_each(plan, KERNEL("decoding", "write_rows", NNHAL_FLOAT32), rows->count,
             ARGUMENTS(WALK(plan, rows->rank, rows->shape, {strides.at, batch.at}),
                       integer(strides.at[axis]), integer(room), form, lengths,
                       integer(rows->dtype), ocl_data(plan, rows), integer(y->dtype),
                       ocl_data(plan, y), fault, integer(plan->operation)));
}

/* As in `decoding.cl`. */
enum { UNMASKED, MASKED_BY_BOOLEANS, MASKED_BY_ADDITION };

typedef struct AttentionSizes {
    int32_t queries, depth, width, capacity, reach, cache_type, causal, window, masking;
} AttentionSizes;

void ocl_cache_attention(Node *node) {
    Plan *plan = node->plan;
    Operand **x = node->inputs, *key = x[1], *mask = optional_input(node, 5), *y = node->outputs[0];
    const double scale = ocl_float(node, "scale"), cap = ocl_float(node, "soft_cap");
    const int64_t window = ocl_int(node, "window"), causal = ocl_int(node, "causal");
    ocl_check_attention(node);
    REQUIRE(node, window >= 0 && cap >= 0, "window and soft_cap must be 0 or more");
    REQUIRE(node, key->dtype == x[2]->dtype, "the key and the value have different element types");
    REQUIRE(node, !mask || mask->rank == 4, "the mask's rank is not 4");
    const int64_t batches = y->shape[0], heads = y->shape[1], queries = y->shape[2];
    const int64_t groups = key->shape[1], capacity = key->shape[2];
    const int64_t reach = mask ? mask->shape[3] : capacity;
    const Axes masked =
        mask ? ocl_broadcast(plan, mask, 4, SIZES(batches, heads, queries, reach)) : (Axes){{0}};
    const Argument lengths = position_form(plan, x[3], batches);
    const Argument starts = position_form(plan, x[4], batches);
    if (!y->count)
        return;
    const AttentionSizes sizes = {.queries = queries,
                                  .depth = key->shape[3],
                                  .width = y->shape[3],
                                  .capacity = capacity,
                                  .reach = reach,
                                  .cache_type = key->dtype,
                                  .causal = causal != 0,
                                  .window = lesser(window, INT32_MAX),
                                  .masking = !mask                       ? UNMASKED
                                             : mask->dtype == NNHAL_BOOL ? MASKED_BY_BOOLEANS
                                                                         : MASKED_BY_ADDITION};
    const int64_t shared = heads / groups, *m = masked.at, count = batches * heads * queries;
    const Argument walk = WALK(plan, 4, SIZES(batches, groups, shared, queries),
                               {SIZES(1, 0, 0, 0), SIZES(groups * capacity, capacity, 0, 0),
                                SIZES(m[0], m[1] * shared, m[1], m[2])});
    /* Timing would find the cache empty, so this counts as no work. */
    const Launch launch = KERNEL("decoding", "attend", NNHAL_FLOAT32,
                                 .grid = {.kind = GRID_GROUPS, .count = count}, .problem = "");
    const Arguments arguments =
        ARGUMENTS(buffer(ocl_table(plan, &sizes, sizeof sizes)), walk, ocl_real(y->dtype, scale),
                  ocl_real(y->dtype, cap), ocl_data(plan, x[0]), ocl_data(plan, key),
                  ocl_data(plan, x[2]), lengths, ocl_data(plan, x[3]), starts, ocl_data(plan, x[4]),
                  ocl_data(plan, mask), ocl_data(plan, y));
    ocl_add_step(plan, launch, &arguments, 1);
}

void ocl_rotary_embedding(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *cosines = node->inputs[1], *y = node->outputs[0];
    const bool interleaved = ocl_int(node, "interleaved");
    const int64_t depth = nnhal_trailing_size(x->tensor, 0);
    const int64_t width = nnhal_trailing_size(cosines->tensor, 0);
    REQUIRE(node, x->rank && cosines->rank && width % 2 == 0 && width <= depth,
            "cos must end in an even size, and be no wider than the input");
    REQUIRE_SHAPE(node, node->inputs[2], cosines->rank, cosines->shape);
    REQUIRE_SHAPE(node, y, x->rank, x->shape);
    Axes turned = ocl_shape_of(x);
    turned.at[x->rank - 1] = width;
    const Axes angles = ocl_broadcast(plan, cosines, x->rank, turned.at);
    ocl_each(plan, KERNEL("decoding", "rotary", y->dtype), y->count,
             ARGUMENTS(WALK(plan, x->rank - 1, x->shape, {angles.at}), integer(depth),
                       integer(width), integer(interleaved ? 1 : width / 2), ocl_data(plan, x),
                       ocl_data(plan, cosines), ocl_data(plan, node->inputs[2]),
                       ocl_data(plan, y)));
}
