/* Indices that are data. */

#ifndef REAL
/* Turns each row of `depth` indices into an offset, or into -1 and a fault.
 *
 * `axes` has the size and the stride of each axis that is indexed. */
kernel void resolve(int count, int depth, constant int2 *axes, int wrap_negative,
                    global const T *indices, global int *offsets, volatile global int *fault,
                    int node) {
    int i = get_global_id(0);
    if (i >= count) {
        return;
    }
    int offset = 0;
    for (int axis = 0; axis < depth && offset >= 0; axis++) {
        long given = indices[i * depth + axis];
        long index = given < 0 && wrap_negative ? given + axes[axis].x : given;
        if (index < 0 || index >= axes[axis].x) {
            report(fault, node, given);
            offset = -1;
        } else {
            offset += (int)index * axes[axis].y;
        }
    }
    offsets[i] = offset;
}
#endif

/* Each work-item applies the `length` updates that can meet in one place, in their order.
 *
 * The walk and `step` lead to places in `result`, in `offsets` and in `updates`. */
kernel void scatter(int count, int op, constant int4 *walk, int length, int2 step,
                    global const int *offsets, global const T *updates, global T *result) {
    int i = get_global_id(0);
    if (i >= count) {
        return;
    }
    int3 at = locate(walk, i);
    for (int j = 0; j < length; j++) {
        int offset = offsets[at.y + j * step.x];
        if (offset >= 0) {
            T update = updates[at.z + j * step.y];
            result[at.x + offset] = combine(op, result[at.x + offset], update);
        }
    }
}
