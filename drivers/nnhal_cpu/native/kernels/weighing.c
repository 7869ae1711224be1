#include "kernels/weighing.h"

Vec KERNEL(weigh)(float *scores, int64_t keys, int64_t width, Vec *peak, Vec *total) {
    const int64_t whole = keys / ABREAST * ABREAST;
    Vec most[ABREAST], sum = v_zero();
    UNROLL for (int i = 0; i < ABREAST; i++) most[i] = *peak;
    for (int64_t key = 0; key < whole; key += ABREAST)
        UNROLL for (int i = 0; i < ABREAST; i++) most[i] =
            v_max(v_load(scores + (key + i) * width), most[i]);
    for (int64_t key = whole; key < keys; key++)
        most[0] = v_max(v_load(scores + key * width), most[0]);
    UNROLL for (int i = 1; i < ABREAST; i++) most[0] = v_max(most[i], most[0]);
    const Vec base = finite_peak(most[0]), keep = weight_of(*peak - base);
    for (int64_t key = 0; key < whole; key += ABREAST, scores += ABREAST * width) {
        Vec weights[ABREAST];
        UNROLL for (int i = 0; i < ABREAST; i++) weights[i] =
            weight_of(v_load(scores + i * width) - base);
        UNROLL for (int i = 0; i < ABREAST; i++) v_store(scores + i * width, weights[i]);
        UNROLL for (int i = 1; i < ABREAST; i++) weights[0] += weights[i];
        sum += weights[0];
    }
    for (int64_t key = whole; key < keys; key++, scores += width) {
        const Vec weight = weight_of(v_load(scores) - base);
        v_store(scores, weight);
        sum += weight;
    }
    *peak = most[0];
    *total = v_fma(*total, keep, sum);
    return keep;
}
