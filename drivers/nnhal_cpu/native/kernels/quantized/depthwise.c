/* Depthwise convolution of bytes in float32, which holds such short sums exactly. Without products
 * of bytes this takes the fewest instructions, since nothing has to be zipped. */
#include "kernels/quantized/dynamic_quantization.h"
#include "kernels/quantized/tile.h"

enum { DOWN, ACROSS };

typedef enum Reading { READ_LEVELS, READ_FLIPPED, READ_MULTIPLIED, READ_DIVIDED } Reading;

static void fill_padding(const Patch *p) {
    const Vec padding = v_set(p->padding);
    for (int64_t line = 0; line < p->sizes[DOWN]; line++) {
        float *out = p->floats + line * p->sizes[ACROSS] * PANEL;
        const bool meets = line >= p->begin[DOWN] && line < p->end[DOWN];
        for (int64_t i = 0; i < (meets ? p->begin : p->sizes)[ACROSS] * PANEL; i += LANES)
            v_store(out + i, padding);
        for (int64_t i = p->end[ACROSS] * PANEL; meets && i < p->sizes[ACROSS] * PANEL; i += LANES)
            v_store(out + i, padding);
    }
}

INLINE void widen_as(Reading reading, const Patch *p, int64_t column, int columns, int vectors) {
    const int64_t size = reading < READ_MULTIPLIED ? 1 : FLOAT_BYTES, pitch = p->pitches[ACROSS];
    const int64_t pixels = p->end[ACROSS] - p->begin[ACROSS];
    const DynamicParams dynamic_params =
        p->dynamic_params ? *p->dynamic_params : (DynamicParams){0};
    for (int64_t line = p->begin[DOWN]; line < p->end[DOWN]; line++) {
        const char *x = p->x + (line - p->begin[DOWN]) * p->pitches[DOWN] + column * size;
        float *out = p->floats + (line * p->sizes[ACROSS] + p->begin[ACROSS]) * PANEL;
        for (int64_t i = 0; i < pixels; i++, x += pitch, out += PANEL) {
            UNROLL for (int v = 0; v < vectors; v++) {
                const int n = lanes_used(columns, v, vectors);
                const Ints whole =
                    size == 1 ? i_load_bytes(x + v * LANES, n) ^ (reading == READ_FLIPPED) * 0x80
                              : quantize_steps(&dynamic_params, reading == READ_DIVIDED,
                                               v_load_part((const float *)x + v * LANES, n));
                v_store(out + v * LANES, to_floats(whole));
            }
        }
    }
}

INLINE void widen(const Patch *p, int64_t column, int columns, int vectors) {
    if (p->dynamic_params && p->dynamic_params->divides)
        widen_as(READ_DIVIDED, p, column, columns, vectors);
    else if (p->dynamic_params)
        widen_as(READ_MULTIPLIED, p, column, columns, vectors);
    else if (p->flips)
        widen_as(READ_FLIPPED, p, column, columns, vectors);
    else if (columns == vectors * LANES)
        widen_as(READ_LEVELS, p, column, vectors * LANES, vectors);
    else
        widen_as(READ_LEVELS, p, column, columns, vectors);
}

/* One line of the window. With `taps` and `stride` as constants, each input is loaded once. */
INLINE void add_line(Sums sums, const Patch *p, const float *x, const float *weights, int taps,
                     int stride, int rows, int vectors) {
    for (int64_t tap = 0; !taps && tap < p->taps[ACROSS]; tap++) {
        EACH_SUM sums[r][v] = (Ints)v_fma(v_load(x + r * p->strides[ACROSS] * PANEL + v * LANES),
                                          v_load(weights + v * LANES), (Vec)sums[r][v]);
        x += p->dilations[ACROSS] * PANEL, weights += vectors * LANES;
    }
    if (!taps)
        return;
    UNROLL for (int v = 0; v < vectors; v++) {
        Vec w[5];
        UNROLL for (int tap = 0; tap < taps; tap++) w[tap] =
            v_kept(v_load(weights + (tap * vectors + v) * LANES));
        UNROLL for (int i = 0; i < (rows - 1) * stride + taps; i++) {
            const Vec input = v_kept(v_load(x + i * PANEL + v * LANES));
            UNROLL for (int r = 0; r < rows; r++) {
                if (i >= r * stride && i < r * stride + taps)
                    sums[r][v] = (Ints)v_fma(input, w[i - r * stride], (Vec)sums[r][v]);
            }
        }
    }
}

INLINE void sum_tile(Sums sums, const Patch *p, const Block *block, const float *x, int taps,
                     int stride, int rows, int vectors) {
    const float *weights = (const float *)block->panels + TERM_ROWS * vectors * LANES;
    EACH_SUM sums[r][v] = (Ints)to_floats(i_load(block->panels + v * VECTOR_BYTES));
    int64_t left = p->taps[DOWN];
    do {
        add_line(sums, p, x, weights, taps, stride, rows, vectors);
        x += p->dilations[DOWN] * p->sizes[ACROSS] * PANEL;
        weights += (taps ? taps : p->taps[ACROSS]) * vectors * LANES;
    } while (--left);
}

/* Whole vectors of bytes are stored at once. Other sums go to `kept`. */
INLINE void convolve_tile(const Patch *p, const Block *block, const TileEpilogue *epilogue,
                          Ints *kept, const float *x, int64_t row, int taps, int stride, int rows,
                          int vectors) {
    Sums sums;
    sum_tile(sums, p, block, x, taps, stride, rows, vectors);
    if (kept)
        EACH_SUM kept[r * TILE_VECTORS + v] = sums[r][v];
    else
        store_bytes(sums, block, epilogue, row, false, rows, vectors);
}

INLINE void convolve_as(Patch p, Block block, bool stores, int taps, int stride, int vectors) {
    const OutputStage output_stage = *block.output_stage;
    const TileEpilogue epilogue = {&output_stage, OUTPUT_BYTES, FORM_FLOATS, false, NULL, 0};
    const int64_t hop = (taps ? stride : p.strides[ACROSS]) * PANEL;
    Ints kept[MOST_ROWS * TILE_VECTORS];
    const Block given = block;
    block.columns = vectors * LANES;
#define TILE(rows)                                                                                 \
    convolve_tile(&p, &block, &epilogue, stores ? NULL : kept + i * TILE_VECTORS, x + i * hop,     \
                  row + i, taps, stride, rows, vectors)
    for (int64_t line = 0; line < p.outputs[DOWN]; line++) {
        const float *x = p.floats + line * p.strides[DOWN] * p.sizes[ACROSS] * PANEL;
        const int64_t row = line * p.line_rows, count = p.outputs[ACROSS];
        int64_t i = 0;
        for (; i + 4 <= count && i + 6 != count; i += 4)
            TILE(4);
        for (; i + 3 <= count; i += 3)
            TILE(3);
        for (; i < count; i++)
            TILE(1);
        if (!stores)
            KERNEL(store_rows)(kept, &given,
                               &(TileEpilogue){given.output_stage, output_stage.output_mode,
                                               FORM_FLOATS, false, p.dynamic_params, 0},
                               row, count);
    }
}

/* The usual windows have code of their own, unless bytes are multiplied as they are. */
#define EACH_WINDOW(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2)

#define DEFINE(name, stores, taps, stride)                                                         \
    static __attribute__((noinline)) void name(const Patch *p, const Block *block) {               \
        if (!(stores && MULTIPLIES_BYTES))                                                         \
            FOR_WIDTH(block->columns, convolve_as(*p, *block, stores, taps, stride, vectors));     \
    }
#define DEFINE_WINDOW(taps, stride) DEFINE(store_##taps##_##stride, true, taps, stride)
EACH_WINDOW(DEFINE_WINDOW)
DEFINE(store_any, true, 0, 0)
DEFINE(keep_any, false, 0, 0)

static void convolve(const Patch *p, const Block *block) {
#define PICK(count, stride)                                                                        \
    else if (p->taps[ACROSS] == count && p->strides[ACROSS] == stride &&                           \
             p->dilations[ACROSS] == 1) store_##count##_##stride(p, block);
    if (MULTIPLIES_BYTES || block->output_stage->output_mode != OUTPUT_BYTES ||
        block->columns % LANES)
        keep_any(p, block);
    EACH_WINDOW(PICK)
    else store_any(p, block);
}

void KERNEL(convolve_patch)(const Patch *given, const Block *block) {
    const Patch p = *given;
    fill_padding(&p);
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        const Block panel = panel_of(block, column);
        FOR_WIDTH(panel.columns, widen(&p, column, (int)panel.columns, vectors));
        convolve(given, &panel);
    }
}
