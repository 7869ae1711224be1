/* example.DeformConv for the opencl driver, with one work-item for each element of the output.
 * A shape is the rank, then the sizes. The rank of an absent input is -1. */

#define FAR 0x1p24f

kernel void compute(const int count,
                    global const float *x, global const int *x_shape,
                    global const float *weights, global const int *weights_shape,
                    global const float *offsets, global const int *offsets_shape,
                    global const float *mask, global const int *mask_shape,
                    global float *y, global const int *y_shape,
                    global const long *strides, const int strides_length,
                    global const long *pads, const int pads_length,
                    global const long *dilations, const int dilations_length) {
    const int i = get_global_id(0);
    if (i >= count)
        return;
    const int height = x_shape[2], width = x_shape[3], channels = x_shape[4];
    const int rows = y_shape[2], columns = y_shape[3], at = i / y_shape[4];
    const int across = weights_shape[3], taps = weights_shape[2] * across;
    global const float *filter = weights + i % y_shape[4] * taps * channels;
    float total = 0;
    for (int tap = 0; tap < taps; tap++) {
        const float2 offset = vload2(at * taps + tap, offsets);
        const float2 move = select((float2)FAR, offset, fabs(offset) < FAR);
        const float2 whole = floor(move), part = move - whole;
        const long top =
            at / columns % rows * strides[0] - pads[0] + tap / across * dilations[0] + (long)whole.x;
        const long left =
            at % columns * strides[1] - pads[1] + tap % across * dilations[1] + (long)whole.y;
        const float scale = mask_shape[0] < 0 ? 1 : mask[at * taps + tap];
        for (int corner = 0; corner < 4; corner++) {
            const long row = top + corner / 2, column = left + corner % 2;
            if (row < 0 || row >= height || column < 0 || column >= width)
                continue;
            global const float *pixel =
                x + ((at / columns / rows * height + row) * width + column) * channels;
            float sum = 0;
            for (int c = 0; c < channels; c++)
                sum += pixel[c] * filter[tap * channels + c];
            total += sum * scale * (corner / 2 ? part.x : 1 - part.x) *
                     (corner % 2 ? part.y : 1 - part.y);
        }
    }
    y[i] = total;
}
