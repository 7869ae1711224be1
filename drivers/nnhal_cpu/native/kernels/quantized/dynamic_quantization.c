/* Quantizes the float input of a dynamic product. */
#include "kernels/quantized/dynamic_quantization.h"

enum { WAYS = 4 };

MinMax KERNEL(find_min_max)(const float *x, int64_t count) {
    Vec low[WAYS] = {0}, high[WAYS] = {0}, poison[WAYS] = {0};
#define MEET(way, value)                                                                           \
    const Vec real = value;                                                                        \
    low[way] = v_min(low[way], real);                                                              \
    high[way] = v_max(high[way], real);                                                            \
    poison[way] = v_fma(real, v_zero(), poison[way])
    for (; count >= WAYS * LANES; count -= WAYS * LANES, x += WAYS * LANES) {
        UNROLL for (int way = 0; way < WAYS; way++) { MEET(way, v_load(x + way * LANES)); }
    }
    EACH_VECTOR(count, MEET(0, v_load_part(x + i, n)));
    UNROLL for (int way = 1; way < WAYS; way++) {
        low[0] = v_min(low[0], low[way]);
        high[0] = v_max(high[0], high[way]);
        poison[0] += poison[way];
    }
    return (MinMax){v_least(low[0]), v_greatest(high[0] + poison[0])};
}

INLINE void stage_dynamic(Form form, bool divides, char *out, const float *x, int64_t count,
                          DynamicParams dynamic_params) {
#define STEPS quantize_steps(&dynamic_params, divides, v_load_part(x + i, n))
    if (form == FORM_BYTES)
        EACH_VECTOR(count, i_store_bytes(out + i, STEPS + (dynamic_params.zero - BYTE_SIGN), n));
    else
        EACH_VECTOR(count, i_store_words(out + 2 * i, STEPS, n));
}

void KERNEL(stage_floats)(Form form, void *out, const float *x, int64_t count,
                          const DynamicParams *dynamic_params) {
    if (dynamic_params->divides)
        stage_dynamic(form, true, out, x, count, *dynamic_params);
    else
        stage_dynamic(form, false, out, x, count, *dynamic_params);
}
