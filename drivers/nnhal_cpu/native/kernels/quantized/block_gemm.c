/* Many rounded rows times weights in blocks. The codes of a few columns are spread over the lanes
 * of a panel, which stays in the cache while all rows pass by. */
#include "kernels/quantized/declarations.h"
#include "simd/quantized/codes.h"

enum { COLUMNS = PASS_VECTORS * LANES, PASS = PASS_ROWS * COLUMNS };

/* 1 if a run takes a pass for each nibble of its codes. */
INLINE int plane_shift(int bits) { return bits == 8 && !MULTIPLIES_BYTES; }

/* For the vector of columns from `first` on. Those past the last repeat it. */
INLINE void pack_codes(float *panel, const BlockRows *w, int64_t first, int bits) {
    const int64_t bytes = w->depth * bits / 8;
    const uint64_t quads = RUN * bits / 32;
    const uint8_t *rows[LANES];
    UNROLL for (int i = 0; i < LANES; i++) rows[i] =
        w->codes + lesser(first + i, w->rows - 1) * bytes;
    for (int64_t at = 0; at < bytes; at += sizeof(Bytes)) {
        const int count = (int)lesser(sizeof(Bytes), bytes - at);
        Vec square[LANES];
        UNROLL for (int i = 0; i < LANES; i++) square[i] = (Vec)b_load(rows[i] + at, count);
        v_transpose(square);
        UNROLL for (int i = 0; i < LANES; i++) {
            if (4 * i >= count)
                break;
            const uint64_t quad = (uint64_t)at / 4 + i;
            const Bytes codes = (Bytes)square[i];
            float *to = panel + (quad / quads << plane_shift(bits)) * PASS + quad % quads * COLUMNS;
            if (bits == 8 && MULTIPLIES_BYTES) {
                v_store(to, (Vec)(codes ^ BYTE_SIGN));
            } else {
                v_store(to, (Vec)low_nibbles(codes));
                v_store(to + (bits == 8 ? PASS : 4 * COLUMNS), (Vec)high_nibbles(codes));
            }
        }
    }
}

static __attribute__((noinline)) void load_terms(Vec square[LANES], const float *terms,
                                                 const BlockRows *w, int64_t first) {
    UNROLL for (int i = 0; i < LANES; i++) square[i] =
        v_load(terms + lesser(first + i, w->rows - 1) * w->blocks);
    v_transpose(square);
}

static void pack_terms(float *panel, const BlockRows *w, int64_t first) {
    Vec scales[LANES], zeros[LANES];
    float *to = panel + PASS_STEPS * COLUMNS;
    for (int64_t run = 0, loaded = 0; run < w->depth / RUN; run++, to += PASS) {
        const uint64_t block = run >> w->shift;
        if (block == (uint64_t)loaded) {
            load_terms(scales, w->scales + block, w, first);
            if (w->zeros)
                load_terms(zeros, w->zeros + block, w, first);
            loaded += LANES;
        }
        const Vec scale = scales[block % LANES];
        const Vec zero = w->zeros ? zeros[block % LANES] : v_set(w->zero);
        v_store(to, scale);
        v_store(to + COLUMNS, ((float)(w->bits == 8 ? BYTE_SIGN : 0) - zero) * scale);
        if (plane_shift(w->bits)) {
            v_store(to += PASS, scale * 16);
            v_store(to + COLUMNS, v_zero());
        }
    }
}

#define EACH_SUM                                                                                   \
    UNROLL for (int r = 0; r < CODE_ROWS; r++) UNROLL for (int v = 0; v < PASS_VECTORS; v++)

static __attribute__((noinline)) void multiply_tile(float *out, int64_t stride, const float *panel,
                                                    const int8_t *x, const BlockRows *w,
                                                    uintptr_t ahead, int64_t ahead_step) {
    const int shift = plane_shift(w->bits);
    const int64_t pitch = staged_bytes(LEVELS, w->depth), runs = padded_runs(w->depth);
    const int64_t passes = w->depth / RUN << shift;
    Vec sums[CODE_ROWS][PASS_VECTORS];
    EACH_SUM sums[r][v] = v_zero();
    for (int64_t pass = 0; pass < passes; pass++, panel += PASS, ahead += ahead_step) {
        const int64_t run = pass >> shift;
        __builtin_prefetch((const void *)ahead, 0, 2);
        const int8_t *levels[CODE_ROWS];
        UNROLL for (int r = 0; r < CODE_ROWS; r++) {
            levels[r] = x + r * pitch + run * RUN;
            OPAQUE(levels[r]);
        }
        Tally tallies[CODE_ROWS][PASS_VECTORS] = {{{0}}};
        UNROLL for (int step = 0; step < PASS_STEPS; step++) {
            Bytes codes[PASS_VECTORS];
            UNROLL for (int v = 0; v < PASS_VECTORS; v++) codes[v] =
                (Bytes)v_kept(v_load(panel + step * COLUMNS + v * LANES));
            EACH_SUM tallies[r][v] = tally_step(tallies[r][v], codes[v], levels[r], step);
        }
        const float *scales = panel + PASS_STEPS * COLUMNS;
        EACH_SUM {
            const float *step = (const float *)(x + r * pitch + runs * RUN) + run;
            const Vec products = to_floats(tally_times(tallies[r][v], 1)) * *step;
            sums[r][v] =
                v_fma(products, v_load(scales + v * LANES),
                      v_fma(v_set(step[runs]), v_load(scales + COLUMNS + v * LANES), sums[r][v]));
        }
    }
    EACH_SUM v_store(out + r * stride + v * LANES, sums[r][v]);
}

void KERNEL(multiply_code_panel)(float *out, int64_t stride, const BlockRows *w, const int8_t *x,
                                 int64_t rows, float *panel) {
    for (int64_t first = 0; first < COLUMNS; first += LANES) {
        if (w->bits == 4)
            pack_codes(panel + first, w, first, 4);
        else
            pack_codes(panel + first, w, first, 8);
        pack_terms(panel + first, w, first);
    }
    /* The tiles fetch the codes of the next panel between them. */
    const int64_t bytes = COLUMNS * w->depth * w->bits / 8;
    const int64_t passes = w->depth / RUN << plane_shift(w->bits);
    const int64_t step = lesser(ceil_div(bytes, passes * ceil_div(rows, CODE_ROWS)), CACHE_LINE);
    uintptr_t ahead = (uintptr_t)w->codes + bytes;
    for (int64_t next = 0; next < rows; next += CODE_ROWS, ahead += passes * step) {
        const int64_t row = lesser(next, rows - CODE_ROWS);
        multiply_tile(out + row * stride, stride, panel, x + row * staged_bytes(LEVELS, w->depth),
                      w, ahead, step);
    }
}
