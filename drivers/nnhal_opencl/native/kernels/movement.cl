/* Copies. T is the unsigned integer that is as wide as the elements. */

kernel void copy(int count, constant int4 *walk, global const T *source, global T *target) {
    int i = get_global_id(0);
    if (i < count) {
        int3 at = locate(walk, i);
        target[at.y] = source[at.x];
    }
}

kernel void choose(int count, constant int4 *walk, global const uchar *condition, global const T *x,
                   global const T *y, global T *result) {
    int i = get_global_id(0);
    if (i < count) {
        int3 at = locate(walk, i);
        result[i] = condition[at.x] ? x[at.y] : y[at.z];
    }
}

/* The walk leads to a place in `x` and to what `offsets` adds to it. */
kernel void take(int count, constant int4 *walk, global const int *offsets, global const T *x,
                 global T *result) {
    int i = get_global_id(0);
    if (i < count) {
        int3 at = locate(walk, i);
        int offset = offsets[at.y];
        result[i] = offset < 0 ? 0 : x[at.x + offset];
    }
}
