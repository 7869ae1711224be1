/* Attention for a few queries, which would leave most lanes empty if each had one. The lanes run
 * along a key or a value, and the queries of a group of heads share each load. */
#include "kernels/declarations.h"
#include "kernels/online_softmax.h"
#include "simd/long_sum.h"
#include "simd/stored.h"
#include "simd/totals.h"

/* The keys, or the vectors of a value, in a tile. */
enum { SIDE = 4 };

typedef float Scores[QUERIES_AT_ONCE][LONGEST_SPAN + LANES];

#define EACH_QUERY UNROLL for (int q = 0; q < count; q++)

/* Memory stays busy: a span's values are fetched while its keys are scored, and the next span's
 * keys while its values are mixed. Rows that lie apart are left to the processor. */
INLINE void score(Scores scores, const Head *head, const Query *queries, int count,
                  nnhal_dtype type) {
    const int64_t size = stored_size(type), depth = head->depth;
    const bool dense = head->value_stride == depth;
    const float *query[QUERIES_AT_ONCE];
    EACH_QUERY query[q] = queries[q].data;
    for (int64_t first = 0; first < head->keys; first += SIDE) {
        const char *keys[SIDE];
        UNROLL for (int k = 0; k < SIDE; k++) keys[k] =
            (const char *)head->key + lesser(first + k, head->keys - 1) * head->key_stride * size;
        const uintptr_t ahead = (uintptr_t)head->value + dense * first * depth * size;
        Vec sums[QUERIES_AT_ONCE][SIDE];
        EACH_QUERY UNROLL for (int k = 0; k < SIDE; k++) sums[q][k] = v_zero();
        EACH_VECTOR(depth, {
            prefetch_span(ahead + SIDE * i * size, SIDE * LANES * size);
            Vec parts[QUERIES_AT_ONCE];
            EACH_QUERY parts[q] = v_load_part(query[q] + i, n);
            UNROLL for (int k = 0; k < SIDE; k++) {
                const Vec key = v_kept(v_load_stored(type, keys[k], i, n));
                EACH_QUERY sums[q][k] = v_accumulate(parts[q], key, sums[q][k]);
            }
        });
        EACH_QUERY v_store_totals(scores[q] + first, sums[q]);
    }
}

/* Turns scores into weights, and puts their maximum and their total after the query's sums. */
static void weigh(float *scores, const Head *head, const Query *query) {
    const int64_t begin = clamped(query->begin, 0, head->keys);
    const int64_t end = clamped(query->end, begin, head->keys);
    const int64_t padded = round_up(head->keys, LANES);
    for (int64_t key = head->keys; key < padded; key++)
        scores[key] = 0;
    for (int64_t i = 0; i < padded; i += LANES)
        v_store(scores + i, capped(v_load(scores + i) * head->scale, head->soft_cap));
    for (int64_t key = begin; query->mask && key < end; key++)
        scores[key] += mask_term(head, query->mask, key * head->mask_key_stride);
    for (int64_t key = 0; key < begin; key++)
        scores[key] = -INFINITY;
    for (int64_t key = end; key < padded; key++)
        scores[key] = -INFINITY;
    Vec most = v_set(-INFINITY), total = v_zero();
    for (int64_t i = 0; i < padded; i += LANES)
        most = v_max(v_load(scores + i), most);
    const float max = v_greatest(most);
    const Vec base = finite_max(v_set(max));
    for (int64_t i = 0; i < padded; i += LANES) {
        const Vec weights = exp_nonpositive(v_load(scores + i) - base);
        v_store(scores + i, weights);
        total += weights;
    }
    query->sums[head->width] = max;
    query->sums[head->width + 1] = v_total(total);
}

/* So many `vectors` of `n` elements of the values, from element `at` on. */
INLINE void mix_tile(Scores weights, const Head *head, const Query *queries, int count,
                     nnhal_dtype type, int64_t at, int vectors, int n) {
    const int64_t size = stored_size(type), keys = head->keys, stride = head->value_stride * size;
    const bool dense = head->key_stride == head->width;
    const int64_t step = dense ? vectors * LANES * size : 0;
    uintptr_t ahead = (uintptr_t)head->key + dense * keys * (head->width + at) * size;
    const char *value = (const char *)head->value + at * size;
    Vec sums[QUERIES_AT_ONCE][SIDE];
    EACH_QUERY UNROLL for (int v = 0; v < vectors; v++) sums[q][v] = v_zero();
    for (int64_t key = 0; key < keys; key++, value += stride, ahead += step) {
        prefetch_span(ahead, vectors * LANES * size);
        Vec weight[QUERIES_AT_ONCE];
        EACH_QUERY weight[q] = v_set(weights[q][key]);
        UNROLL for (int v = 0; v < vectors; v++) {
            const Vec part = v_kept(v_load_stored(type, value, v * LANES, n));
            EACH_QUERY sums[q][v] = v_accumulate(weight[q], part, sums[q][v]);
        }
    }
    EACH_QUERY UNROLL for (int v = 0; v < vectors; v++)
        v_store_part(queries[q].sums + at + v * LANES, sums[q][v], n);
}

INLINE void attend(const Head *head, const Query *queries, int count, nnhal_dtype type) {
    Scores scores;
    score(scores, head, queries, count, type);
    for (int q = 0; q < count; q++)
        weigh(scores[q], head, &queries[q]);
    int64_t at = 0;
    for (; at + SIDE * LANES <= head->width; at += SIDE * LANES)
        mix_tile(scores, head, queries, count, type, at, SIDE, LANES);
    for (; at < head->width; at += LANES)
        mix_tile(scores, head, queries, count, type, at, 1, (int)lesser(LANES, head->width - at));
}

#define DEFINE(count)                                                                              \
    static void attend_##count(const Head *head, const Query *queries) {                           \
        WITH_STORED_TYPE(head->dtype, attend(head, queries, count, type));                         \
    }
DEFINE(1)
DEFINE(2)
DEFINE(3)

void KERNEL(attend_span)(const Head *head, const Query *queries) {
    static __typeof__(attend_1) *const counts[QUERIES_AT_ONCE] = {attend_1, attend_2, attend_3};
    counts[head->queries - 1](head, queries);
}

void KERNEL(join_spans)(float *out, float *sums, int64_t spans, int64_t stride, int64_t width,
                        bool zero_if_masked) {
    float max = -INFINITY, *const end = sums + spans * stride;
    for (float *span = sums; span < end; span += stride)
        max = span[width] > max ? span[width] : max;
    double total = 0;
    for (float *span = sums; span < end; span += stride) {
        span[width] = exp_nonpositive(span[width] - finite_max(v_set(max)))[0];
        total += (double)span[width] * span[width + 1];
    }
    if (total == 0 && (zero_if_masked || !spans)) {
        memset(out, 0, width * sizeof *out);
        return;
    }
    EACH_VECTOR(width, {
        LongSum sum = {0};
        for (const float *span = sums; span < end; span += stride)
            long_sum_add(&sum, v_load_part(span + i, n) * span[width]);
        v_store_part(out + i, long_sum_value(&sum, 1) * (float)(1 / total), n);
    });
}
