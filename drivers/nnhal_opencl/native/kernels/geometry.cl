/* What pooling and convolution share. Images have three spatial axes here. */

/* Each member has the axes from the innermost; `input` and `output` have their channels in w. */
typedef struct {
    int4 input, output, window, strides, dilations, before, counted_before, counted_after;
} Geometry;

/* Where the window of output pixel `pixel` starts, and in w its image. */
int4 origin_of(constant Geometry *g, int pixel) {
    int line = pixel / g->output.x, plane = line / g->output.y;
    int3 place = (int3)(pixel % g->output.x, line % g->output.y, plane % g->output.z);
    return (int4)(place * g->strides.xyz - g->before.xyz, plane / g->output.z);
}

/* The offset of an input pixel's first channel, or -1 in the padding. */
int offset_of(constant Geometry *g, int image, int3 at) {
    bool inside = (uint)at.x < g->input.x && (uint)at.y < g->input.y && (uint)at.z < g->input.z;
    if (!inside) {
        return -1;
    }
    return (((image * g->input.z + at.z) * g->input.y + at.y) * g->input.x + at.x) * g->input.w;
}
