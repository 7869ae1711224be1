#include "kernels/declarations.h"
#include "simd/functions.h"
#include "simd/long_sum.h"

/* How many terms a lane adds up in float before they join the total. */
enum { SUM_BLOCK = 64 };

/* The terms of exactly 1 are counted apart, so that a logarithm near 0 keeps its precision. */
INLINE Vec add_power(Vec shifted, Vec *sum, Vec *ones) {
    /* A product that underflows is slow, and masks are full of them. */
    const Mask vanishes = v_less(shifted, v_set(-104));
    const Vec power = v_select(vanishes, v_zero(), v_exp(v_select(vanishes, v_zero(), shifted)));
    const Mask is_max = v_equal(shifted, v_zero());
    *sum += v_select(is_max, v_zero(), power);
    *ones += v_select(is_max, power, v_zero());
    return power;
}

void KERNEL(softmax_row)(bool logarithm, float *out, const float *x, int64_t count) {
    /* A NaN that the maximum drops still reaches the total. */
    Vec maxima = v_set(-INFINITY);
    EACH_VECTOR(count, maxima = v_max(v_load_filled(x + i, n, -INFINITY), maxima));
    const float max = v_greatest(maxima);
    double rest = 0, extra_ones = -1;
    for (int64_t start = 0; start < count; start += SUM_BLOCK * LANES) {
        const int64_t length = lesser(SUM_BLOCK * LANES, count - start);
        Vec sum = v_zero(), ones = v_zero();
        EACH_VECTOR(length, {
            const Vec power =
                add_power(v_load_filled(x + start + i, n, -INFINITY) - max, &sum, &ones);
            if (!logarithm)
                v_store_part(out + start + i, power, n);
        });
        rest += v_total(sum);
        extra_ones += v_total(ones);
    }
    if (logarithm) {
        const float shift = (float)log1p(rest + extra_ones);
        EACH_VECTOR(count, v_store_part(out + i, (v_load_part(x + i, n) - max) - shift, n));
    } else {
        const float factor = (float)(1 / (rest + extra_ones + 1));
        EACH_VECTOR(count, v_store_part(out + i, v_load_part(out + i, n) * factor, n));
    }
}

void KERNEL(softmax_columns)(bool logarithm, float *out, const float *x, int64_t rows, int columns,
                             int64_t stride) {
    Vec max = v_set(-INFINITY);
    LongSum rest = {0}, extra_ones = {0};
    long_sum_add(&extra_ones, v_set(-1));
    for (int64_t row = 0; row < rows; row++)
        max = v_max(v_load_part(x + row * stride, columns), max);
    for (int64_t start = 0; start < rows; start += SUM_BLOCK) {
        Vec sum = v_zero(), ones = v_zero();
        for (int64_t row = start; row < lesser(start + SUM_BLOCK, rows); row++) {
            const Vec shifted = v_load_part(x + row * stride, columns) - max;
            const Vec power = add_power(shifted, &sum, &ones);
            v_store_part(out + row * stride, logarithm ? shifted : power, columns);
        }
        long_sum_add(&rest, sum);
        long_sum_add(&extra_ones, ones);
    }
    const Vec others = long_sum_value(&rest, 1) + long_sum_value(&extra_ones, 1);
    const Vec term = logarithm ? v_log1p(others) : 1 / (others + 1);
    for (int64_t row = 0; row < rows; row++, out += stride) {
        const Vec kept = v_load_part(out, columns);
        v_store_part(out, logarithm ? kept - term : kept * term, columns);
    }
}

/* Moments are taken in doubles about the first element, so one pass loses nothing to cancellation.
 */
void KERNEL(normalize_row)(float *out, const float *x, const float *scale, const float *bias,
                           int64_t count, double epsilon) {
    const double origin = bias ? x[0] : 0;
    Wide sums[4] = {{0}}, squares[4] = {{0}};
    int64_t k = 0;
    for (; k + 2 * LANES <= count; k += 2 * LANES) {
        UNROLL for (int j = 0; j < 4; j++) {
            const Wide offset = v_load_wide(x + k + j * LANES / 2) - origin;
            sums[j] += offset;
            squares[j] += offset * offset;
        }
    }
    for (; k + LANES / 2 <= count; k += LANES / 2) {
        const Wide offset = v_load_wide(x + k) - origin;
        sums[0] += offset;
        squares[0] += offset * offset;
    }
    const double share = 1.0 / count;
    double sum = wide_total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    double square = wide_total((squares[0] + squares[1]) + (squares[2] + squares[3]));
    for (; k < count; k++) {
        sum += x[k] - origin;
        square += (x[k] - origin) * (x[k] - origin);
    }
    const double shift = bias ? sum / count : 0, mean = origin + shift;
    const float factor = (float)(1 / sqrt(square * share - shift * shift + epsilon));
    if (!bias) {
        EACH_VECTOR(count, Vec normal = v_load_part(x + i, n) * factor;
                    v_store_part(out + i, normal * v_load_part(scale + i, n), n));
        return;
    }
    const float high = (float)mean, low = (float)(mean - high);
    EACH_VECTOR(
        count, Vec normal = ((v_load_part(x + i, n) - high) - low) * factor; v_store_part(
            out + i, v_fma(normal, v_load_part(scale + i, n), v_load_part(bias + i, n)), n));
}

void KERNEL(column_moments)(double *restrict sums, double *restrict squares, const float *x,
                            const float *origin, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < columns; i++)
        sums[i] = squares[i] = 0;
    for (; rows >= 4; rows -= 4, x += 4 * columns) {
        for (int64_t i = 0; i < columns; i++) {
            const double from = origin[i], a = x[i] - from, b = x[columns + i] - from;
            const double c = x[2 * columns + i] - from, d = x[3 * columns + i] - from;
            sums[i] += (a + b) + (c + d);
            squares[i] += (a * a + b * b) + (c * c + d * d);
        }
    }
    for (; rows > 0; rows--, x += columns) {
        for (int64_t i = 0; i < columns; i++) {
            const double offset = (double)x[i] - origin[i];
            sums[i] += offset;
            squares[i] += offset * offset;
        }
    }
}

void KERNEL(rescale_columns)(float *out, const float *x, const float *terms, int64_t rows,
                             int64_t columns) {
    const float *mean = terms, *factor = mean + columns, *bias = factor + columns;
    for (; rows > 0; rows--, x += columns, out += columns)
        EACH_VECTOR(
            columns, Vec centred = v_load_part(x + i, n) - v_load_part(mean + i, n); v_store_part(
                out + i, v_fma(centred, v_load_part(factor + i, n), v_load_part(bias + i, n)), n));
}
