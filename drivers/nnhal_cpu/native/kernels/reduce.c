/* Sums are taken in doubles, so their error does not grow with their length. */
#include <math.h>

#include "kernels/declarations.h"

static double sum_row(const float *x, int64_t count) {
    Wide sums[4] = {{0}};
    double total = 0;
    int64_t i = 0;
    if (count >= 2 * LANES) {
        for (; i + 2 * LANES <= count; i += 2 * LANES)
            UNROLL for (int j = 0; j < 4; j++) sums[j] += v_load_wide(x + i + j * LANES / 2);
        total = wide_total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    for (; i < count; i++)
        total += x[i];
    return total;
}

double KERNEL(reduce_row)(Combine combine, const float *x, int64_t count) {
    if (combine == COMBINE_ADD)
        return sum_row(x, count);
    const float sign = combine == COMBINE_MAX ? 1 : -1;
    Vec best = v_set(-INFINITY);
    EACH_VECTOR(count, best = v_maximum(best, v_load_filled(x + i, n, -sign * INFINITY) * sign));
    return v_greatest(best) * sign;
}

enum { STRIP = 256 };

static void sum_columns(double divisor, float *out, const float *x, int64_t rows, int64_t columns,
                        int64_t stride) {
    double sums[STRIP];
    for (int64_t i = 0; i < columns; i++)
        sums[i] = 0;
    for (; rows >= 4; rows -= 4, x += 4 * stride)
        for (int64_t i = 0; i < columns; i++)
            sums[i] +=
                ((double)x[i] + x[stride + i]) + ((double)x[2 * stride + i] + x[3 * stride + i]);
    for (; rows > 0; rows--, x += stride)
        for (int64_t i = 0; i < columns; i++)
            sums[i] += x[i];
    for (int64_t i = 0; i < columns; i++)
        out[i] = (float)(sums[i] / divisor);
}

void KERNEL(reduce_columns)(Combine combine, double divisor, float *out, const float *x,
                            int64_t rows, int64_t columns, int64_t stride) {
    if (combine == COMBINE_ADD) {
        for (int64_t i = 0; i < columns; i += STRIP)
            sum_columns(divisor, out + i, x + i, rows, lesser(STRIP, columns - i), stride);
        return;
    }
    Loop *pick = combine == COMBINE_MAX ? KERNEL(maximum) : KERNEL(minimum);
    KERNEL(fill)(out, &(float){combine == COMBINE_MAX ? -INFINITY : INFINITY}, columns);
    for (; rows > 0; rows--, x += stride)
        pick(columns, out, (const void *[]){out, x});
}
