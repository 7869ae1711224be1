/* Operators that look at a whole row: reductions, softmax and normalisation.
 *
 * `lanes` neighbouring work-items share each row. `rows` walks to a row's start, and `along` from
 * there to its `length` elements. Work-items past the last row read nothing, but must reach the
 * barriers. */

#define ROW_ARGUMENTS int count, int lanes, constant int4 *rows, constant int4 *along, int length
#define ENTER_ROW                                                                                  \
    int row = get_global_id(0) / lanes, lane = get_global_id(0) % lanes;                           \
    int end = row < count ? length : 0;                                                            \
    int3 start = locate(rows, min(row, count - 1))
#define EACH(j) for (int j = lane; j < end; j += lanes)

kernel void reduce(ROW_ARGUMENTS, int op, int averages, global const T *x, global T *result) {
    local T shared[MOST_ITEMS];
    ENTER_ROW;
    Running own = {op == OP_MAXIMUM ? LEAST : op == OP_MINIMUM ? GREATEST : op == OP_MUL, 0};
    EACH(j) { include(&own, op, x[start.x + locate(along, j).x]); }
    T total = across_lanes(shared, lanes, op, own.total);
    if (row < count && lane == 0) {
#ifdef REAL
        total = averages ? total / length : total;
#endif
        result[row] = total;
    }
}

/* Whether `a` at index `i` beats `b` at `j`. NaN beats every number. */
bool beats(T a, int i, T b, int j, int largest) {
    if (a != a || b != b) {
        return a != a && (b == b || i < j);
    }
    return a == b ? i < j : largest ? a > b : a < b;
}

kernel void arg_extreme(ROW_ARGUMENTS, int largest, global const T *x, global long *result) {
    local T values[MOST_ITEMS];
    local int indices[MOST_ITEMS];
    ENTER_ROW;
    int item = get_local_id(0), index = 0;
    T best = x[start.x];
    EACH(j) {
        T value = x[start.x + locate(along, j).x];
        if (beats(value, j, best, index, largest)) {
            best = value;
            index = j;
        }
    }
    values[item] = best;
    indices[item] = index;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (row < count && lane == 0) {
        for (int other = item + 1; other < item + lanes; other++) {
            if (beats(values[other], indices[other], best, index, largest)) {
                best = values[other];
                index = indices[other];
            }
        }
        result[row] = index;
    }
}

#ifdef REAL

enum { LOGARITHM = 1, CAUSAL = 2, ZERO_MASKED_ROWS = 4, BOOLEAN_MASK = 8, ADDED_MASK = 16 };

/* `at` has the places in `x` and in the mask, and the query's index less the key's. */
T score(global const T *x, global const uchar *mask, int3 at, T scale, int flags) {
    T value = x[at.x] * scale;
    if (flags & ADDED_MASK) {
        value += ((global const T *)mask)[at.y];
    }
    bool hidden = ((flags & BOOLEAN_MASK) && !mask[at.y]) || ((flags & CAUSAL) && at.z < 0);
    return hidden ? value - INFINITY : value;
}

/* With flags, also the middle step of attention. */
kernel void softmax(ROW_ARGUMENTS, int flags, T scale, global const T *x, global const uchar *mask,
                    global T *result) {
    local T shared[MOST_ITEMS];
    ENTER_ROW;
    T most = LEAST;
    Running own = {0, 0};
    EACH(j) {
        most = combine(OP_MAXIMUM, most, score(x, mask, start + locate(along, j), scale, flags));
    }
    most = across_lanes(shared, lanes, OP_MAXIMUM, most);
    EACH(j) {
        include(&own, OP_ADD, exp(score(x, mask, start + locate(along, j), scale, flags) - most));
    }
    T sum = across_lanes(shared, lanes, OP_ADD, own.total);
    T logarithm = log(sum);
    bool zeroed = (flags & ZERO_MASKED_ROWS) && most == LEAST;
    EACH(j) {
        int3 at = start + locate(along, j);
        T shifted = score(x, mask, at, scale, flags) - most;
        result[at.x] = zeroed ? 0 : flags & LOGARITHM ? shifted - logarithm : exp(shifted) / sum;
    }
}

/* The walks' second offset is the channel. Unless `centres`, there is neither mean nor bias. */
kernel void standardize(ROW_ARGUMENTS, int centres, T epsilon, global const T *x,
                        global const T *scale, global const T *bias, global T *result) {
    local T shared[MOST_ITEMS];
    ENTER_ROW;
    Running sum = {0, 0}, errors = {0, 0}, power = {0, 0};
    int centred = centres ? end : 0;
    for (int j = lane; j < centred; j += lanes) {
        include(&sum, OP_ADD, x[start.x + locate(along, j).x]);
    }
    T mean = across_lanes(shared, lanes, OP_ADD, sum.total) / length;
    /* The mean's rounding error, which matters far from zero. */
    for (int j = lane; j < centred; j += lanes) {
        include(&errors, OP_ADD, x[start.x + locate(along, j).x] - mean);
    }
    T rest = across_lanes(shared, lanes, OP_ADD, errors.total) / length;
    EACH(j) {
        T distance = x[start.x + locate(along, j).x] - mean - rest;
        include(&power, OP_ADD, distance * distance);
    }
    T spread = sqrt(across_lanes(shared, lanes, OP_ADD, power.total) / length + epsilon);
    EACH(j) {
        int3 at = start + locate(along, j);
        T value = (x[at.x] - mean - rest) / spread * scale[at.y];
        result[at.x] = centres ? value + bias[at.y] : value;
    }
}

#endif
