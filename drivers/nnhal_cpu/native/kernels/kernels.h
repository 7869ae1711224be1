/* The float32 kernels, as one table for each instruction set. Kernels are serial, know nothing of
 * graphs, and touch no memory beyond their operands. Strides count elements. */
#pragma once

#include "base/dtypes.h"
#include "base/sizes.h"
#include "kernels/activation.h"

typedef enum Isa { ISA_SCALAR, ISA_AVX2, ISA_AVX512, ISA_NEON, ISA_NEONDOT } Isa;

/* `count` results from dense operands. `out` may be one of them. */
typedef void Loop(int64_t count, void *out, const void *const *in);

typedef enum Combine { COMBINE_ADD, COMBINE_MUL, COMBINE_MAX, COMBINE_MIN, COMBINE_END } Combine;

/* The right-hand side of a product. Packed, it is a run of panels: [depth][panel] blocks of
 * consecutive columns. The last panel is only as wide as the vectors that it needs. */
typedef struct Matrix {
    const float *data;
    int64_t depth, columns;
    int64_t depth_stride, column_stride;
    nnhal_dtype dtype; /* 0 for floats; if set, one of STORED_FLOATS, and the columns are dense */
} Matrix;

/* A core reads several places in memory much faster than one. So a product with one row goes
 * through so many parts of its weights side by side, and fetches each so many bytes ahead. */
enum { STREAMS = 4, STREAM_AHEAD = 1024 };

static inline __attribute__((always_inline)) void prefetch_span(uintptr_t start, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch((const void *)(start + at));
}

/* Sums run in blocks of this depth, which bounds both their error and the cache that they need. */
enum { DEPTH_BLOCK = 512 };

/* A product with one row goes through so many vectors of packed columns at once, as one panel's
 * sums would wait for each other. */
enum { ROW_VECTORS = 8 };

/* c = activation(a * b + bias + addend). Each row of `a` is `segments` runs of equal length. */
typedef struct Gemm {
    int64_t rows, segments;
    const float *a; /* for one segment */
    int64_t a_stride;
    const float *const *a_rows; /* else, [segments][rows] */
    Matrix b;
    const float *packed; /* `b`, or NULL to have it packed on the way... */
    float *scratch;      /* ...in DEPTH_BLOCK rows of one panel */
    float *c;
    int64_t c_stride;
    const float *bias, *addend; /* optional; the addend is laid out as `c`, and may be `c` */
    Activation activation;
    bool in_bf16;          /* each element of `a` and `packed` is a pair: see Bf16Kernels */
    const float *upcoming; /* optional: packed weights to prefetch at the end */
    int64_t a_offset;      /* is added to each of `a_rows` */
} Gemm;

/* The outputs from `begin` to before `end` of one row of a convolution that slides. */
typedef struct SlidingRow {
    int64_t row_count;
    const float *const *rows;    /* the input rows that the window meets */
    const float *const *weights; /* for each, [window][weight_pitch], in whole vectors */
    int64_t width, channels, window, stride, dilation, before;
    int64_t pitch, out_pitch, weight_pitch;
    int64_t begin, end;
    float *out; /* the whole row, like the optional residual */
    const float *bias, *residual;
    Activation activation;
} SlidingRow;

/* The groups from `begin` to before `end`, each of `depth` inputs and `columns` outputs. The
 * weights of a row are [window][depth][lanes] for each vector of a group's outputs, `vector_stride`
 * apart. If it `permutes`, several groups fill a vector, and count as one. */
typedef struct Groups {
    int64_t begin, end, depth, columns, vector_stride;
    bool permutes;
} Groups;

/* One step of `count` units of a recurrent layer, in `rows` samples. A row of the states has
 * `units` elements. A row of the gates' terms has `width`: those of all units for one gate, then
 * the next. */
typedef struct Cells {
    int64_t rows, count, units, width;
    const float *driven, *fed; /* the terms from the input, and from the hidden state */
    const float *before;
    float *after;
} Cells;

/* The taps of one pooling window that lie on the input. */
typedef struct Taps {
    const void *first;
    int64_t counts[3], strides[3], channels;
} Taps;

/* Neighbouring outputs, whose taps are those of the first, moved on by `hop` each. */
typedef struct Pooled {
    float *out;
    int64_t count, hop, out_pitch;
} Pooled;

/* At most one panel of the queries of one attention head. */
typedef struct Head {
    int64_t queries, keys, depth, width;
    const float *query;
    const void *key, *value;
    nnhal_dtype dtype; /* of those two */
    float *out;
    int64_t query_stride, key_stride, value_stride, out_stride;
    const void *mask;
    int64_t mask_query_stride, mask_key_stride;
    int64_t first_query; /* its position among these keys, which may be negative */
    int64_t window;      /* or 0 */
    float scale, soft_cap;
    bool boolean_mask, causal, zero_masked_rows;
    float *scratch;      /* depth + 2 * (width + KEY_BLOCK) rows of one panel */
    float *widened;      /* for 16-bit keys and values: room for KEY_BLOCK of either */
    float *bf16_scratch; /* to multiply in bfloat16: room for KEY_BLOCK converted keys, or values */
} Head;

enum { KEY_BLOCK = 96 };

/* One of a few queries over one span of a head's keys. */
typedef struct Query {
    const float *data;
    const void *mask;   /* at the span's first key, or NULL */
    int64_t begin, end; /* the keys that it sees, which may reach beyond the span */
    float *sums;        /* the weighted values, then the greatest score, then the total weight */
} Query;

enum { QUERIES_AT_ONCE = 3, LONGEST_SPAN = 256 };

/* A tile of Winograd's method has a `side` of 2 or 4 outputs, and spans two more inputs. */
enum { WINOGRAD_MOST_SPAN = 6 };

/* How many times greater than the greatest input in an output's window that of its tile may be. */
#define WINOGRAD_RANGE 16.0f

typedef struct WinogradTile {
    const float *products; /* for each of the tile's points, whole vectors */
    int64_t product_stride;
    float *out; /* laid out like the optional residual */
    int64_t height, width, columns, row_stride, pixel_stride;
    const float *bias, *residual;
    float low, high;
} WinogradTile;

/* Complex points of several transforms, at most as many as a vector has lanes. Those of one index
 * lie side by side. Kernels read and write whole vectors, up to one past the end of a plane. */
typedef struct Planes {
    float *real, *imaginary;
} Planes;

typedef struct Phasor {
    float real, imaginary;
} Phasor;

enum { MOST_RADIX = 61 };

/* One of Stockham's passes, over `radix * groups` runs of `run` floats. */
typedef struct FftPass {
    Planes out, x;
    const Phasor *roots; /* of the order `radix * groups`, and `step` apart */
    int64_t step;
    int radix; /* 2, 4, or odd */
    int64_t groups, run;
} FftPass;

/* X(result, name, parameters) */
#define EACH_KERNEL(X)                                                                             \
    X(void, add, (int64_t count, void *out, const void *const *in))                                \
    X(void, subtract, (int64_t count, void *out, const void *const *in))                           \
    X(void, multiply, (int64_t count, void *out, const void *const *in))                           \
    X(void, divide, (int64_t count, void *out, const void *const *in))                             \
    X(void, maximum, (int64_t count, void *out, const void *const *in))                            \
    X(void, minimum, (int64_t count, void *out, const void *const *in))                            \
    X(void, prelu, (int64_t count, void *out, const void *const *in))                              \
    X(void, hypotenuse, (int64_t count, void *out, const void *const *in))                         \
    X(void, float16_to_float32, (int64_t count, void *out, const void *const *in))                 \
    X(void, float32_to_float16, (int64_t count, void *out, const void *const *in))                 \
    X(void, widen, (float *out, const void *x, int64_t count, nnhal_dtype dtype))                  \
    X(void, round_to_even, (int64_t count, void *out, const void *const *in))                      \
    X(void, round_downward, (int64_t count, void *out, const void *const *in))                     \
    X(void, round_upward, (int64_t count, void *out, const void *const *in))                       \
    X(void, round_to_zero, (int64_t count, void *out, const void *const *in))                      \
    X(void, sign, (int64_t count, void *out, const void *const *in))                               \
    X(void, cast_to_8, (int64_t count, void *out, const void *const *in))                          \
    X(void, cast_to_32, (int64_t count, void *out, const void *const *in))                         \
    X(void, fill, (float *out, const float *value, int64_t count))                                 \
    /* `out` and `x` have the same stride, and may be the same. */                                 \
    X(void, activate,                                                                              \
      (const Activation *activation, float *out, const float *x, int64_t rows, int64_t columns,    \
       int64_t stride))                                                                            \
    /* `rows` and `columns` are those of `x`. */                                                   \
    X(void, transpose,                                                                             \
      (float *out, int64_t out_stride, const float *x, int64_t x_stride, int64_t rows,             \
       int64_t columns))                                                                           \
    /* Packs all columns of `b` as one panel. */                                                   \
    X(void, pack_panel, (float *panel, const Matrix *b))                                           \
    X(void, gemm, (const Gemm *gemm))                                                              \
    /* out[STREAMS][columns], from the dense columns of `b` and those `apart` columns further on.  \
     */                                                                                            \
    X(void, gemv, (float *out, const Matrix *b, int64_t apart, const float *x))                    \
    X(void, depthwise, (const SlidingRow *row))                                                    \
    /* From weights[columns, 3, 3, channels], one panel for each point. */                         \
    X(void, winograd_weights,                                                                      \
      (int side, float *panels, const float *weights, int64_t columns, int64_t channels))          \
    /* Writes whole vectors, `stride` apart for each point. True if it is sure that all windows    \
     * are within WINOGRAD_RANGE of the tile, where each input counts times its channel's gain. */ \
    X(bool, winograd_input,                                                                        \
      (int side, float *out, int64_t stride, const float *const *pixels, const float *gains,       \
       int64_t channels))                                                                          \
    /* The greatest of abs(x) * gain, NaN aside. */                                                \
    X(float, greatest_scaled, (const float *x, const float *gains, int64_t channels))              \
    /* Gives the greatest magnitude in filter[3, 3, channels], and counts its weights that are not \
     * 0. Raises each gain to its channel's greatest magnitude over the filter's. */               \
    X(float, raise_gains, (float *gains, int64_t *used, const float *filter, int64_t channels))    \
    /* Whether all sums were finite. */                                                            \
    X(bool, winograd_output, (int side, const WinogradTile *tile))                                 \
    X(void, max_pool, (const Pooled *row, const Taps *taps))                                       \
    X(void, average_pool, (const Pooled *row, const Taps *taps, double divisor))                   \
    X(void, attend, (const Head *head))                                                            \
    X(void, attend_span, (const Head *head, const Query *queries))                                 \
    /* From the sums of one query over each span, `stride` apart, which it spoils. */              \
    X(void, join_spans,                                                                            \
      (float *out, float *sums, int64_t spans, int64_t stride, int64_t width,                      \
       bool zero_if_masked))                                                                       \
    X(void, rotate,                                                                                \
      (float *out, const float *x, const float *cos, const float *sin, int64_t width,              \
       bool interleaved))                                                                          \
    X(void, fft_pass, (const FftPass *pass))                                                       \
    X(void, fft_multiply,                                                                          \
      (Planes out, int64_t out_stride, Planes x, int64_t x_stride, const Phasor *factors,          \
       int64_t step, int64_t count))                                                               \
    /* From the transform of `half` pairs of real numbers, with its first point again at its end,  \
     * to that of the numbers. The inverse goes back, and divides by `2 * half`. */                \
    X(void, fft_fold,                                                                              \
      (Planes out, Planes x, int64_t width, const Phasor *roots, int64_t half, bool inverse))      \
    /* These two take any way to combine but COMBINE_MUL. */                                       \
    X(double, reduce_row, (Combine combine, const float *x, int64_t count))                        \
    X(void, reduce_columns,                                                                        \
      (Combine combine, double divisor, float *out, const float *x, int64_t rows, int64_t columns, \
       int64_t stride))                                                                            \
    X(void, softmax_row, (bool logarithm, float *out, const float *x, int64_t count))              \
    /* At most one vector of columns. */                                                           \
    X(void, softmax_columns,                                                                       \
      (bool logarithm, float *out, const float *x, int64_t rows, int columns, int64_t stride))     \
    /* Without a bias, the mean stays: that is RMS normalisation. */                               \
    X(void, normalize_row,                                                                         \
      (float *out, const float *x, const float *scale, const float *bias, int64_t count,           \
       double epsilon))                                                                            \
    /* For each column, the sums of `x - origin` and of its square. */                             \
    X(void, column_moments,                                                                        \
      (double *sums, double *squares, const float *x, const float *origin, int64_t rows,           \
       int64_t columns))                                                                           \
    /* (x - mean) * factor + bias, by column. `terms` holds the three, one after the other. */     \
    X(void, rescale_columns,                                                                       \
      (float *out, const float *x, const float *terms, int64_t rows, int64_t columns))             \
    /* Each of `count` pixels is the weighted sum of the `taps` pixels at its offsets in `x`. */   \
    X(void, interpolate,                                                                           \
      (float *out, const float *x, const int64_t *offsets, const float *weights, int taps,         \
       int64_t count, int64_t channels))                                                           \
    X(void, lstm_cells, (const Cells *cells, float *state, float clip))                            \
    /* Unless it `resets`, the candidate's recurrent term is that of a state already reset. */     \
    X(void, gru_cells, (const Cells *cells, bool resets))                                          \
    /* For a window of 3 or 5, the latter only unless it permutes, and a stride of 1 or 2. */      \
    X(void, grouped, (const SlidingRow *row, const Groups *groups))

/* For products in bfloat16. Two neighbours along the depth take the place of one float, with a zero
 * after an odd one out, so that all else is as in a float32 product of half the depth. */
typedef struct Bf16Kernels {
    /* Converts the rows of `gemm`'s left-hand side. Writes up to one vector past the last. */
    void (*rows)(float *out, int64_t out_stride, const Gemm *gemm);
    /* As pack_panel. If the rows of `b` are contiguous, it may be wider, or lie at `panel`. */
    void (*panel)(float *panel, const Matrix *b);
} Bf16Kernels;

typedef struct Kernels {
    int64_t lanes, tile_rows, panel;
    const Bf16Kernels *bf16; /* NULL if the instruction set has no bfloat16 */
#define FIELD(result, name, parameters) result(*name) parameters;
    EACH_KERNEL(FIELD)
#undef FIELD
} Kernels;

extern const Kernels kernels_scalar, kernels_avx2, kernels_avx512, kernels_neon;

/* The floats from one converted row to the next. */
static inline int64_t bf16_stride(int64_t depth, int64_t lanes) {
    return round_up(ceil_div(depth, 2), lanes);
}

/* In floats. */
static inline int64_t packed_count(const Kernels *kernels, const Matrix *b) {
    return b->depth * round_up(b->columns, kernels->lanes);
}
