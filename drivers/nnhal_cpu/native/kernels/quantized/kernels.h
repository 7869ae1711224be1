/* The kernels for quantized tensors, as one table for each instruction set. They follow the rules
 * of kernels/kernels.h. */
#pragma once

#include "kernels/kernels.h"

typedef enum Storage { STORAGE_BYTE, STORAGE_WORD, STORAGE_INT32, STORAGE_FLOAT } Storage;

/* How elements stand for reals. The level of an element is its bits xor `flip`, which makes signed
 * bytes and words unsigned, and real = scale * (level - zero). */
typedef struct Coding {
    Storage storage;
    int32_t flip, zero;
    float scale;
} Coding;

static inline int64_t storage_size(Storage storage) { return lesser(1 << storage, 4); }

/* Products
 *
 * A step multiplies four bytes of the input with four bytes of weights for each column: either
 * levels with int8, or two int16 with two int16. */

typedef enum Form { FORM_BYTES, FORM_WORDS } Form;

enum { STEP = 4, MOST_ROWS = 192 };

static inline int64_t element_size(Form form) { return form == FORM_BYTES ? 1 : 2; }

/* What becomes of the sums. */
typedef enum Ending {
    ENDING_BYTES,  /* they fit int32, and are scaled in float32 to 8 bits */
    ENDING_FLOATS, /* the same, but left as float32 */
    ENDING_SUMS,   /* they fit int32, and are the result */
    ENDING_WIDE    /* they are gathered in float64, which holds them exactly, and scaled there */
} Ending;

/* Packed weights are a run of panels, the last only as wide as the vectors that it needs. A panel
 * has rows of STEP bytes for each column: TERM_ROWS of terms, then one for each step.
 *
 * The terms are the int32 that a sum starts from, and the float32 scale and offset that bring it
 * to steps of the output. For ENDING_WIDE they are the start and the scale, both as float64. */
enum { TERM_START, TERM_SCALE, TERM_OFFSET, TERM_ROWS = 4 };

typedef struct Levels {
    int32_t zero, low, high;
} Levels;

typedef struct Finish {
    Ending ending;
    Storage storage;
    int32_t flip;
    Levels own;
    /* With a residual, the result is own_scale * (level - own.zero) + residual_scale * its level +
     * residual_offset, in steps from sum.zero. */
    Levels sum;
    float own_scale, residual_scale, residual_offset;
    int32_t residual_flip;
} Finish;

/* At most MOST_ROWS rows of a product. A row of the input is `segments` runs of `steps` steps. */
typedef struct Block {
    Form form;
    bool by_column; /* each column has a step of its own in the input, and a run has one step */
    int64_t rows, columns, segments, steps;
    const char *x;
    const int64_t *row_offsets, *segment_offsets; /* in bytes */
    const char *panels;
    /* Optional: a panel of one vector of the weights' zero point, whose sums are subtracted. */
    const char *zero_panel;
    char *out;
    int64_t out_stride;
    const uint8_t *residual; /* optional; laid out as `out`, and may be `out` */
    const Finish *finish;
} Block;

/* Makes one step of each element of as many rows as a step holds, for `runs` runs of `count`. A
 * NULL row holds the zero point. Up to four vectors beyond the end of each run are overwritten. */
typedef struct Zip {
    Form form;
    Coding coding;
    const char *rows[4];
    int64_t runs, count, row_stride;
    uint32_t *out;
    int64_t out_stride;
} Zip;

/* `count` weights of each of at most one vector of columns, and where their steps go. */
typedef struct Packet {
    Form form;
    const uint8_t *weights;
    int64_t columns, count, column_stride, depth_stride;
    int32_t flip;
    const int32_t *zeros; /* a whole vector of levels, which words have taken off */
    char *out;
    int64_t pitch; /* in bytes, from one step to the next */
    int64_t *sums; /* a whole vector; the weights less their zero point are added to it */
} Packet;

/* Light operators */

/* Rows of elements. With `repeats`, each row is one element over and over. */
typedef struct Plane {
    char *data;
    int64_t stride;
    bool repeats;
    Coding coding;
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
typedef struct Folding {
    Combine combine;
    float divisor;
    Coding from, to;
} Folding;

#define EACH_QUANTIZED_KERNEL(X)                                                                   \
    X(void, multiply_block, (const Block *block))                                                  \
    /* Bytes or words as the input of a product. */                                                \
    X(void, stage, (Form form, void *out, const void *x, int64_t count, const Coding *coding))     \
    X(void, zip_rows, (const Zip *zip))                                                            \
    X(void, pack_weights, (const Packet *packet))                                                  \
    /* `out` and `x` have the same stride, and may be the same. */                                 \
    X(void, look_up,                                                                               \
      (const uint8_t *table, uint8_t *out, const uint8_t *x, int64_t rows, int64_t columns,        \
       int64_t stride))                                                                            \
    /* These two write no int32. */                                                                \
    X(void, recode, (const Plane *out, const Plane *x, int64_t rows, int64_t columns))             \
    X(void, combine_planes,                                                                        \
      (Binary binary, const Plane *out, const Plane *a, const Plane *b, int64_t rows,              \
       int64_t columns))                                                                           \
    X(void, fold_taps, (const Folding *folding, void *out, const Taps *taps))                      \
    /* For each row, the index of the first of its greatest bytes after the xor. */                \
    X(void, find_greatest,                                                                         \
      (int64_t *out, const uint8_t *x, int64_t rows, int64_t length, uint8_t flip))                \
    X(void, fold_run, (const Folding *folding, void *out, const void *x, int64_t count))

typedef struct QuantizedKernels {
    int64_t lanes, panel;
    bool multiplies_bytes;
    int32_t byte_sign; /* what FORM_BYTES takes off the input's levels: 0, or 0x80 for int8 */
#define FIELD(result, name, parameters) result(*name) parameters;
    EACH_QUANTIZED_KERNEL(FIELD)
#undef FIELD
} QuantizedKernels;

/* The last needs VNNI. */
extern const QuantizedKernels quantized_scalar, quantized_avx2, quantized_avx512;
extern const QuantizedKernels quantized_neon, quantized_neondot;
