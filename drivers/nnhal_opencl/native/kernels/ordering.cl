/* Running totals, and a bitonic sort of each row's indices.
 *
 * `rows` walks to a row's start, and its elements are `stride` apart. */

kernel void accumulate(int count, int op, constant int4 *rows, int length, int stride,
                       global const T *x, global T *result) {
    int row = get_global_id(0);
    if (row >= count) {
        return;
    }
    int at = locate(rows, row).x;
    Running own = {0, 0};
    for (int j = 0; j < length; j++, at += stride) {
        /* Any other operator than the four starts with the element itself. */
        include(&own, j ? op : 0, x[at]);
        result[at] = own.total;
    }
}

/* NaN is the largest, and among equals the lower index comes first. */
bool precedes(T a, int i, T b, int j, int largest) {
    if (a == b || (a != a && b != b)) {
        return i < j;
    }
    return (a != a || a > b) == (bool)largest;
}

/* One round, with a work-item for each index. The first round also numbers them.
 *
 * Each index meets the one that differs in the bits of `partner`, and the lower place gets what
 * comes first. So the places past a row's end, which no round would change, need not exist. */
kernel void sort_round(int count, constant int4 *rows, int length, int stride, int largest,
                       int partner, int first, global const T *x, global int *order) {
    int i = get_global_id(0);
    int row = i / length, low = i % length, high = low ^ partner;
    if (i >= count || high < low) {
        return;
    }
    order += row * length;
    int a = first ? low : order[low];
    if (high < length) {
        int start = locate(rows, row).x, b = first ? high : order[high];
        bool swaps = precedes(x[start + b * stride], b, x[start + a * stride], a, largest);
        order[high] = swaps ? a : b;
        a = swaps ? b : a;
    }
    order[low] = a;
}

/* The walk leads to each result's row in `x`, and to its place in `order`. */
kernel void take_sorted(int count, constant int4 *walk, int stride, global const T *x,
                        global const int *order, global T *values, global long *indices) {
    int i = get_global_id(0);
    if (i < count) {
        int3 at = locate(walk, i);
        values[i] = x[at.x + order[at.y] * stride];
        indices[i] = order[at.y];
    }
}
