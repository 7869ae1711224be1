#include "kernels/online_softmax.h"

Vec KERNEL(online_softmax)(float *scores, int64_t keys, int64_t width, Vec *max, Vec *total) {
    const int64_t whole = keys / INTERLEAVED * INTERLEAVED;
    Vec most[INTERLEAVED], sum = v_zero();
    UNROLL for (int i = 0; i < INTERLEAVED; i++) most[i] = *max;
    for (int64_t key = 0; key < whole; key += INTERLEAVED)
        UNROLL for (int i = 0; i < INTERLEAVED; i++) most[i] =
            v_max(v_load(scores + (key + i) * width), most[i]);
    for (int64_t key = whole; key < keys; key++)
        most[0] = v_max(v_load(scores + key * width), most[0]);
    UNROLL for (int i = 1; i < INTERLEAVED; i++) most[0] = v_max(most[i], most[0]);
    const Vec base = finite_max(most[0]), keep = exp_nonpositive(*max - base);
    for (int64_t key = 0; key < whole; key += INTERLEAVED, scores += INTERLEAVED * width) {
        Vec weights[INTERLEAVED];
        UNROLL for (int i = 0; i < INTERLEAVED; i++) weights[i] =
            exp_nonpositive(v_load(scores + i * width) - base);
        UNROLL for (int i = 0; i < INTERLEAVED; i++) v_store(scores + i * width, weights[i]);
        UNROLL for (int i = 1; i < INTERLEAVED; i++) weights[0] += weights[i];
        sum += weights[0];
    }
    for (int64_t key = whole; key < keys; key++, scores += width) {
        const Vec weight = exp_nonpositive(v_load(scores) - base);
        v_store(scores, weight);
        sum += weight;
    }
    *max = most[0];
    *total = v_fma(*total, keep, sum);
    return keep;
}
