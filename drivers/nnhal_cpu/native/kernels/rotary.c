#include "kernels/declarations.h"

typedef uint64_t Pairs __attribute__((vector_size(sizeof(Vec))));

/* (-b, a) for each pair of neighbours (a, b). */
INLINE Vec turned(Vec x) {
    static const float signs[16] = {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
    return (Vec)((Pairs)x << 32 | (Pairs)x >> 32) * v_load(signs);
}

void KERNEL(rotate)(float *out, const float *x, const float *cos, const float *sin, int64_t width,
                    bool interleaved) {
#define TURN(own, other, at)                                                                       \
    v_store_part(out + (at),                                                                       \
                 v_fma(own, v_load_part(cos + (at), n), (other) * v_load_part(sin + (at), n)), n)
    const int64_t half = width / 2;
    if (interleaved)
        EACH_VECTOR(width, const Vec a = v_load_part(x + i, n); TURN(a, turned(a), i));
    else
        EACH_VECTOR(half, const Vec a = v_load_part(x + i, n), b = v_load_part(x + half + i, n);
                    TURN(a, -b, i); TURN(b, a, half + i));
}
