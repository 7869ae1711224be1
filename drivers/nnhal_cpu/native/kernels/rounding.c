/* From float32 to whole numbers, which is what models that quantize as they run spend time on. */
#include <math.h>

#include "kernels/declarations.h"

/* From this size on, a float has no fraction: adding it rounds, half to even. */
#define NO_FRACTION 0x1p23f

INLINE Vec v_round(Vec x) {
    const Vec size = v_abs(x);
    return v_select(v_less(size, v_set(NO_FRACTION)),
                    v_with_sign((size + NO_FRACTION) - NO_FRACTION, x), x);
}

INLINE Vec v_floor(Vec x) {
    const Vec nearest = v_round(x);
    return v_select(v_less(x, nearest), nearest - 1, nearest);
}

#define UNARY(name, expression)                                                                    \
    void KERNEL(name)(int64_t count, void *out, const void *const *in) {                           \
        const float *xs = in[0];                                                                   \
        EACH_VECTOR(count, const Vec x = v_load_part(xs + i, n);                                   \
                    v_store_part((float *)out + i, expression, n));                                \
    }

UNARY(round_to_even, v_round(x))
UNARY(round_downward, v_floor(x))
UNARY(round_upward, -v_floor(-x))
UNARY(round_to_zero, v_with_sign(v_floor(v_abs(x)), x))
/* The magnitude passes NaN on, and gives +0 for either zero. */
UNARY(sign, v_select(v_less(v_zero(), v_abs(x)), v_with_sign(v_set(1), x), v_abs(x)))

enum { CAST_CHUNK = 256 };

/* Saturates to 64 bits, then wraps around. Chunks that int32 holds take the processor's way. */
#define CAST(name, type)                                                                           \
    void KERNEL(name)(int64_t count, void *out, const void *const *in) {                           \
        for (int64_t first = 0; first < count; first += CAST_CHUNK) {                              \
            const int n = (int)lesser(CAST_CHUNK, count - first);                                  \
            const float *x = (const float *)in[0] + first;                                         \
            type *y = (type *)out + first;                                                         \
            int fits = 1;                                                                          \
            for (int i = 0; i < n; i++)                                                            \
                fits &= fabsf(x[i]) < 0x1p31f;                                                     \
            if (fits)                                                                              \
                for (int i = 0; i < n; i++)                                                        \
                    y[i] = (type)(int32_t)x[i];                                                    \
            else                                                                                   \
                for (int i = 0; i < n; i++)                                                        \
                    y[i] = (type)(fabsf(x[i]) < 0x1p63f ? (int64_t)x[i] : x[i] > 0 ? -1 : 0);      \
        }                                                                                          \
    }

CAST(cast_to_8, uint8_t)
CAST(cast_to_32, uint32_t)
