/* The kernels for quantized tensors, as one table for each instruction set. They follow the rules
 * of kernels/kernels.h. */
#pragma once

#include "kernels/kernels.h"
#include "kernels/quantized/blocks.h"

typedef enum Storage { STORAGE_BYTE, STORAGE_WORD, STORAGE_INT32, STORAGE_FLOAT } Storage;

/* How elements stand for reals. The level of an element is its bits xor `flip`, which makes signed
 * bytes and words unsigned, and real = scale * (level - zero). */
typedef struct QuantParams {
    Storage storage;
    int32_t flip, zero;
    float scale;
} QuantParams;

static inline int64_t storage_size(Storage storage) { return lesser(1 << storage, 4); }

/* Products
 *
 * A step multiplies four bytes of the input with four bytes of weights for each column: either
 * levels with int8, two int16 with two int16, or, in patches, a float32 with a float32. */

typedef enum Form { FORM_BYTES, FORM_WORDS, FORM_FLOATS } Form;

enum { STEP = 4, MOST_ROWS = 192, WEIGHT_BOUND = INT16_MAX / UINT8_MAX };

static inline int64_t element_size(Form form) { return 1 << form; }

/* What becomes of the sums. */
typedef enum OutputMode {
    OUTPUT_BYTES,  /* they fit int32, and are scaled in float32 to 8 bits */
    OUTPUT_FLOATS, /* the same, but left as float32 */
    OUTPUT_SUMS,   /* they fit int32, and are the result */
    OUTPUT_WIDE    /* they are gathered in float64, which holds them exactly, and scaled there */
} OutputMode;

/* Packed weights are a run of panels, the last only as wide as the vectors that it needs. A panel
 * has rows of STEP bytes for each column: TERM_ROWS of terms, then one for each step.
 *
 * The terms are the int32 that a sum starts from, and the float32 scale and offset that bring it
 * to steps of the output. For OUTPUT_WIDE they are the start and the scale, both as float64. */
enum { TERM_START, TERM_SCALE, TERM_OFFSET, TERM_ROWS = 4 };

typedef struct Levels {
    int32_t zero, low, high;
} Levels;

typedef struct OutputStage {
    OutputMode output_mode;
    Storage storage;
    int32_t flip;
    Levels own;
    /* With a residual, the result is own_scale * (level - own.zero) + residual_scale * its level +
     * residual_offset, in steps from sum.zero. */
    Levels sum;
    float own_scale, residual_scale, residual_offset;
    int32_t residual_flip;
} OutputStage;

/* The least and the greatest of some floats and 0. `high` is NaN if any is not finite. */
typedef struct MinMax {
    float low, high;
} MinMax;

/* The quantization of a slice of a float input, which a run computes. A step is x / factor with
 * halves rounded to even, or x * factor with halves rounded away from zero. Products of words and
 * floats take such an input in steps from `zero`. Those of bytes take levels, and are packed for a
 * zero point of 1. */
typedef struct DynamicParams {
    float scale, factor;
    int32_t zero;
    bool divides;
} DynamicParams;

/* For rounding away from zero: a full half would also carry what is just below one. */
#define NEARLY_HALF 0x1.fffffep-2f

/* At most MOST_ROWS rows of a product. A row of the input is `segments` runs of `steps` steps. */
typedef struct Block {
    Form form;
    bool by_column; /* each column has a step of its own in the input, and a run has one step */
    /* Bytes, in segments of an even number of steps. Of the four weights in the first or the
     * second halves of two steps, those of one sign add up to at most WEIGHT_BOUND. */
    bool bounded;
    int64_t rows, columns, segments, steps;
    const char *x;
    const int64_t *row_offsets, *segment_offsets; /* in bytes */
    const char *panels;
    /* Optional: a panel of one vector of the weights' zero point, whose sums are subtracted. */
    const char *zero_panel;
    char *out;
    int64_t out_stride;
    const uint8_t *residual; /* optional; laid out as `out`, and may be `out` */
    const OutputStage *output_stage;
    const DynamicParams *dynamic; /* optional, for each row */
} Block;

enum { POINTS = 16 };

/* Up to 2x2 outputs of a 3x3 convolution. */
typedef struct Tile {
    int64_t offset, row; /* of its corner: in the input, in bytes, and in the block's output */
    int height, width;
    bool starts_line;
    const DynamicParams *dynamic_params; /* optional */
} Tile;

/* For each of the POINTS, the tiles have a matrix of words, and one of a panel of sums. */
typedef struct Tiles {
    const Tile *tiles;
    int64_t count, line_rows;
    char *points, *sums;
    int64_t point_pitch, sum_pitch; /* in bytes, from one matrix to the next */
    const int64_t *point_offsets;   /* of each tile within a matrix of words */
} Tiles;

/* A rectangle of a depthwise convolution, at most MOST_ROWS outputs wide. Pairs are down, then
 * across. */
typedef struct Patch {
    const char *x;                       /* at `begin` */
    int64_t pitches[2];                  /* of `x`, in bytes */
    bool flips;                          /* its bytes are signed... */
    const DynamicParams *dynamic_params; /* ...or it is float32 */
    float padding, *floats;              /* room for one panel of each pixel */
    int64_t sizes[2], begin[2], end[2];  /* what the windows span, and what of it is not padding */
    int64_t taps[2], strides[2], dilations[2], outputs[2], line_rows;
} Patch;

/* Makes one step of each element of as many rows as a step holds, for `runs` runs of `count`. A
 * NULL row holds the zero point. Up to four vectors beyond the end of each run are overwritten. */
typedef struct Zip {
    Form form;
    QuantParams quant;
    const char *rows[4];
    int64_t runs, count, row_stride;
    uint32_t *out;
    int64_t out_stride;
} Zip;

/* `count` weights of each of at most one vector of columns, and where their steps go. */
typedef struct PackArgs {
    Form form;
    const uint8_t *weights;
    int64_t columns, count, column_stride, depth_stride;
    int32_t flip;
    const int32_t *zeros; /* a whole vector of levels, which words have taken off */
    char *out;
    int64_t pitch; /* in bytes, from one step to the next */
    int64_t *sums; /* a whole vector; the weights less their zero point are added to it */
} PackArgs;

/* Light operators */

/* A function of one byte. `changes` has each half as rows of 16, each xor the row before it. */
typedef struct Lookup {
    uint8_t bytes[256], changes[256];
} Lookup;

/* Rows of elements. With `repeats`, each row is one element over and over. */
typedef struct Plane {
    char *data;
    int64_t stride;
    bool repeats;
    QuantParams quant;
} Plane;

typedef enum Binary {
    BINARY_ADD,
    BINARY_SUB,
    BINARY_MAXIMUM,
    BINARY_MINIMUM,
    BINARY_MUL,
    BINARY_DIV,
    BINARY_PRELU
} Binary;

/* The sum over `divisor`, the greatest or the least of bytes or words. */
typedef struct ReduceParams {
    Combine combine;
    float divisor;
    QuantParams from, to;
} ReduceParams;

#define EACH_QUANTIZED_KERNEL(X)                                                                   \
    X(void, multiply_block, (const Block *block))                                                  \
    /* Bytes or words as the input of a product. */                                                \
    X(void, stage, (Form form, void *out, const void *x, int64_t count, const QuantParams *quant)) \
    X(MinMax, find_min_max, (const float *x, int64_t count))                                       \
    X(void, stage_floats,                                                                          \
      (Form form, void *out, const float *x, int64_t count, const DynamicParams *dynamic_params))  \
    /* From words, of which it reads up to a vector too many. */                                   \
    X(void, transform_tiles,                                                                       \
      (const Tiles *tiles, const char *x, int64_t line_pitch, int64_t channels))                   \
    /* These two take the weights and the output of `block`. Its rows are pixels. */               \
    X(void, multiply_tiles, (const Tiles *tiles, const Block *block))                              \
    X(void, convolve_patch, (const Patch *patch, const Block *block))                              \
    X(void, zip_rows, (const Zip *zip))                                                            \
    X(void, pack_weights, (const PackArgs *args))                                                  \
    /* `out` and `x` have the same stride, and may be the same. */                                 \
    X(void, look_up,                                                                               \
      (const Lookup *table, uint8_t *out, const uint8_t *x, int64_t rows, int64_t columns,         \
       int64_t stride))                                                                            \
    /* These two write no int32. */                                                                \
    X(void, requantize, (const Plane *out, const Plane *x, int64_t rows, int64_t columns))         \
    X(void, combine_planes,                                                                        \
      (Binary binary, const Plane *out, const Plane *a, const Plane *b, int64_t rows,              \
       int64_t columns))                                                                           \
    X(void, reduce_taps, (const ReduceParams *params, void *out, const Taps *taps))                \
    /* For each row, the index of the first of its greatest bytes after the xor. */                \
    X(void, find_greatest,                                                                         \
      (int64_t *out, const uint8_t *x, int64_t rows, int64_t length, uint8_t flip))                \
    X(void, reduce_run, (const ReduceParams *params, void *out, const void *x, int64_t count))     \
    X(void, stage_row, (Staging staging, void *out, const float *x, int64_t depth))                \
    X(void, dequantize_rows, (float *out, const BlockRows *w))                                     \
    /* Gives out[STREAMS][rows]. */                                                                \
    X(void, multiply_codes, (float *out, const BlockRows *w, Staging staging, const void *row))    \
    /* For one panel of columns, all of which it writes, and at least `code_rows` rows. */         \
    X(void, multiply_code_panel,                                                                   \
      (float *out, int64_t stride, const BlockRows *w, const int8_t *x, int64_t rows,              \
       float *panel))

typedef struct QuantizedKernels {
    int64_t lanes, panel, code_rows;
    bool multiplies_bytes, multiplies_bounded; /* the second: see Block */
    int32_t byte_sign; /* what FORM_BYTES takes off the input's levels: 0, or 0x80 for int8 */
    MultiplyNibbles *multiply_nibbles; /* or NULL */
#define FIELD(result, name, parameters) result(*name) parameters;
    EACH_QUANTIZED_KERNEL(FIELD)
#undef FIELD
} QuantizedKernels;

/* The last needs VNNI. */
extern const QuantizedKernels quantized_scalar, quantized_avx2, quantized_avx512;
extern const QuantizedKernels quantized_neon, quantized_neondot;
