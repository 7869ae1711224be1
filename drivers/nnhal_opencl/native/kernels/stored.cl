/* Numbers that float holds, in a type that is an argument: one program then serves them all. None
 * of this needs cl_khr_fp16. */

float load_stored(global const uchar *data, int type, uint i) {
    switch (type) {
    case TYPE_FLOAT16:
        return vload_half(i, (global const half *)data);
    case TYPE_BFLOAT16:
        return as_float((uint)((global const ushort *)data)[i] << 16);
    case TYPE_UINT8:
        return data[i];
    default:
        return ((global const float *)data)[i];
    }
}

/* The floats from `8 * i` on. Buffers are aligned for any vector. */
float8 load_eight_stored(global const uchar *data, int type, uint i) {
    switch (type) {
    case TYPE_FLOAT16:
        return vloada_half8(i, (global const half *)data);
    case TYPE_BFLOAT16:
        return as_float8(convert_uint8(((global const ushort8 *)data)[i]) << 16);
    default:
        return ((global const float8 *)data)[i];
    }
}

ushort to_bfloat16(float x) {
    uint bits = as_uint(x);
    return isnan(x) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

float sum_of_eight(float8 x) {
    float4 four = x.lo + x.hi;
    return (four.x + four.y) + (four.z + four.w);
}
