/* Pooling, and convolution of narrow groups. A work-item computes one element, so that its
 * neighbours read the neighbouring channels. */

#define EACH_TAP(tap)                                                                              \
    for (int z = 0; z < g->window.z; z++)                                                          \
        for (int y = 0; y < g->window.y; y++)                                                      \
            for (int3 tap = (int3)(0, y, z); tap.x < g->window.x; tap.x++)

kernel void pool(int count, constant Geometry *g, int op, global const T *x, global T *result) {
    int i = get_global_id(0);
    if (i >= count) {
        return;
    }
    int4 origin = origin_of(g, i / g->output.w);
    int channel = i % g->output.w, counted = 0;
    Running own = {op == OP_ADD ? 0 : LEAST, 0};
    EACH_TAP(tap) {
        int3 at = origin.xyz + tap * g->dilations.xyz;
        int offset = offset_of(g, origin.w, at);
        if (offset >= 0) {
            include(&own, op, x[offset + channel]);
        }
        counted += all(at >= -g->counted_before.xyz && at < g->input.xyz + g->counted_after.xyz);
    }
#ifdef REAL
    own.total = op == OP_ADD ? own.total / counted : own.total;
#endif
    result[i] = own.total;
}

#ifdef REAL
/* `weights` is `[taps, depth, outputs]`, and each `width` outputs share their `depth` inputs. */
kernel void narrow_convolution(int count, constant Geometry *g, int depth, int width,
                               global const T *x, global const T *weights, global T *result,
                               EPILOGUE_ARGUMENTS) {
    int i = get_global_id(0);
    if (i >= count) {
        return;
    }
    int4 origin = origin_of(g, i / g->output.w);
    int channel = i % g->output.w, first = channel / width * depth, k = 0;
    Running sum = {0, 0};
    EACH_TAP(tap) {
        int offset = offset_of(g, origin.w, origin.xyz + tap * g->dilations.xyz);
        for (int c = 0; c < depth && offset >= 0; c++) {
            include(&sum, OP_ADD, x[offset + first + c] * weights[(k + c) * g->output.w + channel]);
        }
        k += depth;
    }
    result[i] = finish(EPILOGUE, sum.total, channel, i);
}
#endif
