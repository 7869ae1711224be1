/* Each lane has a transform of its own, or a later part of one. See Planes for what lies past a
 * run's end: stores go upward, so that each covers what the one before has spilt. */
#include "kernels/declarations.h"

typedef struct Complex {
    Vec real, imaginary;
} Complex;

INLINE Complex load(Planes x, int64_t at) {
    return (Complex){v_load(x.real + at), v_load(x.imaginary + at)};
}

INLINE void store(Planes out, int64_t at, Complex z) {
    v_store(out.real + at, z.real);
    v_store(out.imaginary + at, z.imaginary);
}

INLINE Complex plus(Complex a, Complex b) {
    return (Complex){a.real + b.real, a.imaginary + b.imaginary};
}

INLINE Complex minus(Complex a, Complex b) {
    return (Complex){a.real - b.real, a.imaginary - b.imaginary};
}

INLINE Complex times_i(Complex z) { return (Complex){-z.imaginary, z.real}; }

INLINE Complex add_scaled(Complex sum, Complex z, float factor) {
    return (Complex){v_fma(z.real, v_set(factor), sum.real),
                     v_fma(z.imaginary, v_set(factor), sum.imaginary)};
}

INLINE Complex multiplied(Complex z, Phasor factor) {
    return add_scaled((Complex){z.real * factor.real, z.imaginary * factor.real}, times_i(z),
                      factor.imaginary);
}

/* Points `j` and `radix - j` meet the same cosines, and sines of opposite signs. */
INLINE void odd_butterfly(Complex *z, int radix, const Phasor *roots, int64_t step) {
    Complex sums[MOST_RADIX / 2 + 1], differences[MOST_RADIX / 2 + 1];
    const Complex first = z[0];
    _Pragma("GCC unroll 2") for (int j = 1; j <= radix / 2; j++) {
        sums[j] = plus(z[j], z[radix - j]);
        differences[j] = minus(z[j], z[radix - j]);
        z[0] = plus(z[0], sums[j]);
    }
    _Pragma("GCC unroll 2") for (int k = 1; k <= radix / 2; k++) {
        Complex even = first, odd = {v_zero(), v_zero()};
        int power = 0;
        _Pragma("GCC unroll 2") for (int j = 1; j <= radix / 2; j++) {
            power += power + k < radix ? k : k - radix;
            even = add_scaled(even, sums[j], roots[power * step].real);
            odd = add_scaled(odd, differences[j], roots[power * step].imaginary);
        }
        z[k] = plus(even, times_i(odd));
        z[radix - k] = minus(even, times_i(odd));
    }
}

INLINE void butterfly(Complex *z, int radix, const Phasor *roots, int64_t step) {
    if (radix == 2) {
        const Complex sum = plus(z[0], z[1]);
        z[1] = minus(z[0], z[1]);
        z[0] = sum;
    } else if (radix == 4) {
        const Complex a = plus(z[0], z[2]), b = minus(z[0], z[2]), c = plus(z[1], z[3]),
                      d = times_i(minus(z[1], z[3]));
        z[0] = plus(a, c), z[1] = minus(b, d), z[2] = minus(a, c), z[3] = plus(b, d);
    } else {
        odd_butterfly(z, radix, roots, step);
    }
}

#define EACH_POINT(first, statement)                                                               \
    if (__builtin_constant_p(radix)) {                                                             \
        UNROLL for (int j = first; j < radix; j++) statement;                                      \
    } else {                                                                                       \
        for (int j = first; j < radix; j++)                                                        \
            statement;                                                                             \
    }

INLINE void pass(const FftPass *given, int radix) {
    const FftPass p = *given;
    const int64_t last = greater(p.run - LANES, 0);
    for (int64_t group = 0; group < p.groups; group++) {
        for (int64_t i = 0; i < p.run; i += LANES) {
            const int64_t at = lesser(i, last);
            Complex z[MOST_RADIX];
            EACH_POINT(0, z[j] = load(p.x, (group + j * p.groups) * p.run + at))
            butterfly(z, radix, p.roots, p.groups * p.step);
            store(p.out, radix * group * p.run + at, z[0]);
            EACH_POINT(1, store(p.out, (radix * group + j) * p.run + at,
                                multiplied(z[j], p.roots[group * j * p.step])))
        }
    }
}

void KERNEL(fft_pass)(const FftPass *given) {
    switch (given->radix) {
    case 2:
        pass(given, 2);
        break;
    case 3:
        pass(given, 3);
        break;
    case 4:
        pass(given, 4);
        break;
    case 5:
        pass(given, 5);
        break;
    default:
        pass(given, given->radix);
    }
}

void KERNEL(fft_multiply)(Planes out, int64_t out_stride, Planes x, int64_t x_stride,
                          const Phasor *factors, int64_t step, int64_t count) {
    for (int64_t k = 0; k < count; k++)
        store(out, k * out_stride, multiplied(load(x, k * x_stride), factors[k * step]));
}

void KERNEL(fft_fold)(Planes out, Planes x, int64_t width, const Phasor *roots, int64_t half,
                      bool inverse) {
    const float scale = inverse ? (float)(0.5 / half) : 0.5f, sign = inverse ? 1 : -1;
    for (int64_t k = 0; k <= half; k++) {
        const Complex own = load(x, k * width), other = load(x, (half - k) * width);
        const Complex a = {own.real * scale, own.imaginary * scale},
                      b = {other.real * scale, other.imaginary * -scale};
        const Phasor turn = {roots[k].imaginary, sign * roots[k].real};
        store(out, k * width, plus(plus(a, b), multiplied(minus(a, b), turn)));
    }
}
