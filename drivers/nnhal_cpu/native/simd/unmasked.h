/* Loads and stores of four floats, for instruction sets that cannot mask them. */
#pragma once

INLINE void v_store(float *p, Vec x) { memcpy(p, &x, sizeof x); }

INLINE Vec v_load(const float *p) {
    Vec x;
    memcpy(&x, p, sizeof x);
    return x;
}

/* Out of line, because unrolled kernels would hold hundreds of copies. */
static __attribute__((noinline, unused)) Vec load_few(const float *p, int count) {
    return (Vec){p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
}

static __attribute__((noinline, unused)) void store_few(float *p, Vec x, int count) {
    for (int i = 0; i < LANES - 1; i++)
        if (i < count)
            p[i] = x[i];
}

INLINE Vec v_load_part(const float *p, int count) {
    return count == LANES ? v_load(p) : load_few(p, count);
}

INLINE void v_store_part(float *p, Vec x, int count) {
    if (count == LANES)
        v_store(p, x);
    else
        store_few(p, x, count);
}
