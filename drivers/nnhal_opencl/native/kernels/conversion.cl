/* From T to other element types. */

#ifdef REAL
/* Rounded toward zero and saturated; NaN gives 0. */
ulong whole(T x, int is_uint64) {
    if (is_uint64) {
        return x >= 0x1p64f ? ULONG_MAX : x > 0 ? (ulong)x : 0;
    }
    return x >= 0x1p63f ? LONG_MAX : x <= -0x1p63f ? LONG_MIN : x == x ? (long)x : 0;
}
#else
ulong whole(T x, int is_uint64) { return (ulong)x; }
#endif

/* Toward zero, with the last bit set if any were lost, so that rounding it again is correct. */
float rounded_to_odd(T x) {
    float cut = convert_float_rtz(x);
    return as_float(as_uint(cut) | ((T)cut != x));
}

/* `kind` is that of the target as NumPy has it, or 'B' for bfloat16. */
kernel void cast(int count, int source_type, int kind, int bytes, global const T *source,
                 global uchar *target) {
    int i = get_global_id(0);
    if (i >= count) {
        return;
    }
#if defined(REAL) && !defined(DOUBLE)
    T x = load_stored((global const uchar *)source, source_type, i);
#else
    T x = source[i];
#endif
    if (kind == 'b') {
        target[i] = x != 0;
    } else if (kind == 'B') {
        ((global ushort *)target)[i] = to_bfloat16(rounded_to_odd(x));
    } else if (kind == 'f' && bytes == 2) {
#ifdef REAL
        vstore_half_rte(x, i, (global half *)target);
#else
        vstore_half_rte((float)x, i, (global half *)target);
#endif
    } else if (kind == 'f' && bytes == 4) {
        ((global float *)target)[i] = (float)x;
#ifdef cl_khr_fp64
    } else if (kind == 'f') {
        ((global double *)target)[i] = (double)x;
#endif
    } else if (bytes == 1) {
        target[i] = (uchar)whole(x, false);
    } else if (bytes == 2) {
        ((global ushort *)target)[i] = (ushort)whole(x, false);
    } else if (bytes == 4) {
        ((global uint *)target)[i] = (uint)whole(x, false);
    } else {
        ((global ulong *)target)[i] = whole(x, kind == 'u');
    }
}

#ifndef REAL

/* The walk leads to each element's scale and zero point. */
kernel void quantize(int count, constant int4 *walk, global const float *scales,
                     global const int *zero_points, global const float *x, global T *result) {
    int i = get_global_id(0);
    if (i < count) {
        int channel = locate(walk, i).x;
        float steps = x[i] == x[i] ? rint(x[i] / scales[channel]) : 0;
        result[i] = (T)clamp(steps + zero_points[channel], (float)LEAST, (float)GREATEST);
    }
}

kernel void dequantize(int count, constant int4 *walk, global const float *scales,
                       global const int *zero_points, global const T *x, global float *result) {
    int i = get_global_id(0);
    if (i < count) {
        int channel = locate(walk, i).x;
        long steps = (long)x[i] - zero_points[channel];
        /* Those of int32 need two floats. */
        float most = steps, rest = steps - (long)most;
        result[i] = fma(most, scales[channel], rest * scales[channel]);
    }
}

#endif
