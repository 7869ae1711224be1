/* One rounded row times weights in blocks, straight from the model's own codes. */
#include "kernels/quantized/declarations.h"
#include "simd/quantized/codes.h"
#include "simd/totals.h"

enum { ROWS = 4, VECTOR_BYTES = sizeof(Bytes) };

/* The rows of weights that are multiplied side by side. */
typedef struct Group {
    const uint8_t *codes;
    const float *scales, *zeros;
    int64_t code_stride, scale_stride;
} Group;

typedef struct Operands {
    const int8_t *levels;
    const float *steps, *sums;
    Ints runs, blocks; /* those of each lane, counted from the vector's first */
    Vec zero;
    int shift;
} Operands;

INLINE int lanes_in_run(int bits) { return RUN * bits / 32; }

INLINE Vec spread(const float *p, Ints picks, int bits) {
    return lanes_in_run(bits) >= LANES ? v_set(*p) : v_spread(p, picks);
}

/* Adds the products with `count` bytes of codes, from byte `at` on. */
INLINE void multiply_vector(Vec sums[ROWS], const Group *g, const Operands *x, Ints blocks,
                            uint64_t at, int count, int bits, bool with_zeros) {
    const uint64_t run = at / (RUN * bits / 8), block = run >> x->shift;
    const int8_t *levels = x->levels + at * (8 / bits);
    const Ints first = i_load(levels), second = bits == 4 ? i_load(levels + VECTOR_BYTES) : first;
    const Vec step = spread(x->steps + run, x->runs, bits);
    /* Each lane takes an equal share of its run's sum. */
    const float share = -1.0f / lanes_in_run(bits);
    const Vec offset =
        spread(x->sums + run, x->runs, bits) * (with_zeros ? v_set(share) : x->zero * share);
    UNROLL for (int r = 0; r < ROWS; r++) {
        const Bytes codes = b_load(g->codes + r * g->code_stride + at, count);
        const Ints products = bits == 8
                                  ? byte_products(codes, first)
                                  : tally_times(tally_add(tally_start(low_nibbles(codes), first),
                                                          high_nibbles(codes), second),
                                                1);
        const int64_t term = r * g->scale_stride + block;
        Vec zeros = with_zeros ? spread(g->zeros + term, blocks, bits) : v_set(1);
        zeros = with_zeros && bits == 8 && BYTE_SIGN != 0 ? zeros - BYTE_SIGN : zeros;
        sums[r] = v_fma(v_fma(to_floats(products), step, with_zeros ? zeros * offset : offset),
                        spread(g->scales + term, blocks, bits), sums[r]);
    }
}

INLINE void multiply_rows(float *out, const BlockRows *w, const int8_t *row, int bits,
                          bool with_zeros) {
    const int64_t bytes = w->depth * bits / 8, whole = bytes / VECTOR_BYTES * VECTOR_BYTES;
    Operands x = {row, rounded_steps(row, w->depth), rounded_sums(row, w->depth),
                  .zero = v_set(w->zero - (bits == 8 ? BYTE_SIGN : 0)), .shift = w->shift};
    UNROLL for (int i = 0; i < LANES; i++) x.runs[i] = i / lanes_in_run(bits);
    x.blocks = x.runs >> (int)lesser(w->shift, 2);
    /* Lanes past the end of a row must not meet the next row's scales, which may be infinite. */
    const Ints last_blocks = x.blocks & (x.runs < (int)((bytes - whole) / (RUN * bits / 8)));
    for (int64_t first = 0; first < w->rows;) {
        const bool full = first + ROWS <= w->rows;
        const Group g = {w->codes + first * bytes, w->scales + first * w->blocks,
                         with_zeros ? w->zeros + first * w->blocks : NULL, full ? bytes : 0,
                         full ? w->blocks : 0};
        const uintptr_t ahead = (uintptr_t)g.codes + ROWS * bytes + WEIGHTS_AHEAD;
        Vec sums[ROWS] = {{0}};
        for (int64_t at = 0; at < whole; at += VECTOR_BYTES) {
            prefetch_span(ahead + ROWS * at, ROWS * VECTOR_BYTES);
            multiply_vector(sums, &g, &x, x.blocks, at, VECTOR_BYTES, bits, with_zeros);
        }
        if (VECTOR_BYTES > RUN * bits / 8 && whole < bytes) {
            prefetch_span(ahead + ROWS * whole, ROWS * VECTOR_BYTES);
            multiply_vector(sums, &g, &x, last_blocks, whole, (int)(bytes - whole), bits,
                            with_zeros);
        }
        v_store_totals(out + first, sums);
        first += full ? ROWS : 1;
    }
}

void KERNEL(multiply_codes)(float *out, const BlockRows *w, const int8_t *row) {
    if (w->bits == 4 && w->zeros)
        multiply_rows(out, w, row, 4, true);
    else if (w->bits == 4)
        multiply_rows(out, w, row, 4, false);
    else if (w->zeros)
        multiply_rows(out, w, row, 8, true);
    else
        multiply_rows(out, w, row, 8, false);
}
