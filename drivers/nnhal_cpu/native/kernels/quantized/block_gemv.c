/* One staged row times weights in blocks, straight from the model's own codes. */
#include "kernels/quantized/declarations.h"
#include "kernels/streams.h"
#include "simd/quantized/codes.h"

enum { VECTOR_BYTES = sizeof(Bytes) };

/* One row of weights from each stream. */
typedef struct Group {
    const uint8_t *codes;
    const float *scales, *zeros;
    int64_t code_stride, scale_stride;
} Group;

typedef struct Operands {
    const char *row;
    const float *steps, *sums;
    Ints runs, blocks; /* those of each lane, counted from the vector's first */
    Vec zero;
    int shift;
    int64_t further;
} Operands;

INLINE int lanes_in_run(int bits) { return RUN * bits / 32; }

INLINE Vec spread(const float *p, Ints picks, int bits) {
    return lanes_in_run(bits) >= LANES ? v_set(*p) : v_spread(p, picks);
}

INLINE int code_bits(Staging staging) {
    return staging == LEVELS || staging == FLOATS_BY_BYTE ? 8 : 4;
}

/* What the products count the codes from. */
INLINE float middle(Staging staging) { return staging == LEVELS ? MIDDLE_CODE : 0; }

/* `offset` plus each lane's products with the inputs at `x`. */
INLINE Vec products(Bytes codes, const char *x, Vec step, Vec offset, Staging staging) {
    if (staging == LEVELS)
        return v_fma(to_floats(byte_products(codes, i_load(x))), step, offset);
    if (staging == LEVELS_BY_VECTOR) {
        const Tally even = tally_start(low_nibbles(codes), i_load(x));
        const Tally all = tally_add(even, high_nibbles(codes), i_load(x + VECTOR_BYTES));
        return v_fma(to_floats(tally_times(all, 1)), step, offset);
    }
    const int bits = code_bits(staging);
    UNROLL for (int shift = 0; shift < 32; shift += bits, x += VECTOR_BYTES) offset =
        v_fma(to_floats((Ints)((Bits)codes >> shift) & ((1 << bits) - 1)), v_load((const float *)x),
              offset);
    return offset;
}

/* Adds the products with `count` bytes of codes, from byte `at` on. */
INLINE void multiply_vector(Vec sums[STREAMS], const Group *g, const Operands *x, Ints blocks,
                            uint64_t at, int count, Staging staging, bool with_zeros) {
    const int bits = code_bits(staging);
    const uint64_t run = at / (RUN * bits / 8), block = run >> x->shift;
    const char *inputs = x->row + at * (8 / bits) * (has_levels(staging) ? 1 : FLOAT_BYTES);
    const Vec step = has_levels(staging) ? spread(x->steps + run, x->runs, bits) : v_zero();
    /* Each lane takes an equal share of its run's sum. */
    const float share = -1.0f / lanes_in_run(bits);
    const Vec offset =
        spread(x->sums + run, x->runs, bits) * (with_zeros ? v_set(share) : x->zero * share);
    fetch_ahead((uintptr_t)g->codes + at + x->further, g->code_stride, count);
    UNROLL for (int r = 0; r < STREAMS; r++) {
        const Bytes codes = (Bytes)v_kept((Vec)b_load(g->codes + r * g->code_stride + at, count));
        const int64_t term = r * g->scale_stride + block;
        const Vec own = with_zeros
                            ? (spread(g->zeros + term, blocks, bits) - middle(staging)) * offset
                            : offset;
        sums[r] = v_accumulate(products(codes, inputs, step, own, staging),
                               spread(g->scales + term, blocks, bits), sums[r]);
    }
}

INLINE void multiply_rows(float *out, const BlockRows *w, const char *row, Staging staging,
                          bool with_zeros) {
    const int bits = code_bits(staging);
    const int64_t bytes = w->depth * bits / 8, whole = bytes / VECTOR_BYTES * VECTOR_BYTES;
    const float *steps = (const float *)(row + steps_offset(staging, w->depth));
    Operands x = {row,
                  steps,
                  steps + padded_runs(w->depth),
                  .zero = v_set(w->zero - middle(staging)),
                  .shift = w->shift,
                  .further = w->further};
    UNROLL for (int i = 0; i < LANES; i++) x.runs[i] = i / lanes_in_run(bits);
    x.blocks = x.runs >> (int)lesser(w->shift, 2);
    /* Lanes past the end of a row must not meet the next row's scales, which may be infinite. */
    const Ints last_blocks = x.blocks & (x.runs < (int)((bytes - whole) / (RUN * bits / 8)));
    for (int64_t i = 0; i < w->rows; i++) {
        const Group g = {w->codes + i * bytes, w->scales + i * w->blocks,
                         with_zeros ? w->zeros + i * w->blocks : NULL, w->apart * bytes,
                         w->rows * w->blocks};
        UNROLL for (int t = 0; t <= with_zeros; t++) {
            const int64_t pitch = w->upcoming[t].pitch;
            const uintptr_t next = w->upcoming[t].start + i * pitch;
            for (int64_t at = 0; at < pitch; at += CACHE_LINE)
                UNROLL for (int s = 0; s < STREAMS; s++)
                    __builtin_prefetch((const void *)(next + s * w->apart * pitch + at));
        }
        Vec sums[STREAMS] = {{0}};
        for (int64_t at = 0; at < whole; at += VECTOR_BYTES)
            multiply_vector(sums, &g, &x, x.blocks, at, VECTOR_BYTES, staging, with_zeros);
        if (VECTOR_BYTES > RUN * bits / 8 && whole < bytes)
            multiply_vector(sums, &g, &x, last_blocks, whole, (int)(bytes - whole), staging,
                            with_zeros);
        v_scatter_totals(out + i, w->rows, sums);
    }
}

#define EACH_STAGING(X) X(LEVELS) X(LEVELS_BY_VECTOR) X(FLOATS_BY_NIBBLE) X(FLOATS_BY_BYTE)
#define DEFINE(staging)                                                                            \
    static void multiply_##staging(float *out, const BlockRows *w, const void *row) {              \
        if (w->zeros)                                                                              \
            multiply_rows(out, w, row, staging, true);                                             \
        else                                                                                       \
            multiply_rows(out, w, row, staging, false);                                            \
    }
EACH_STAGING(DEFINE)

void KERNEL(multiply_codes)(float *out, const BlockRows *w, Staging staging, const void *row) {
#define ENTRY(staging) [staging] = multiply_##staging,
    static __typeof__(multiply_LEVELS) *const forms[STAGINGS] = {EACH_STAGING(ENTRY)};
    forms[staging](out, w, row);
}
