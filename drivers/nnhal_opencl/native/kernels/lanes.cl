/* Neighbouring work-items that share one piece of work. */

#define MOST_ITEMS 256

/* Combines what `lanes` neighbours have, for each of them. The whole work-group must call it. */
T across_lanes(local T *shared, int lanes, int op, T own) {
    int item = get_local_id(0), first = item - item % lanes;
    shared[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    T result = shared[first];
    for (int lane = 1; lane < lanes; lane++) {
        result = combine(op, result, shared[first + lane]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return result;
}
