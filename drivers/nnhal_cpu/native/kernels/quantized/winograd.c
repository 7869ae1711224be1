/* Winograd's transforms for tiles of 2x2 outputs, in integers. The weights' transform is doubled
 * along each axis to keep it whole, so the sums come out exactly four times too large. */
#include "kernels/quantized/tile.h"

enum { SPAN = 4, WORD_BYTES = sizeof(int16_t) };

INLINE void transform_inputs(Words *d, int gap) {
    const Words a = d[0], b = d[gap], c = d[2 * gap], e = d[3 * gap];
    d[0] = a - c, d[gap] = b + c, d[2 * gap] = c - b, d[3 * gap] = b - e;
}

void KERNEL(transform_tiles)(const Tiles *given, const char *x, int64_t line_pitch,
                             int64_t channels) {
    const Tiles t = *given;
    const int64_t pitch = channels * WORD_BYTES;
    for (int64_t i = 0; i < t.count; i++) {
        for (int64_t at = 0; at < pitch; at += VECTOR_BYTES) {
            const char *from = x + t.tiles[i].offset + at;
            char *out = t.points + t.point_offsets[i] + at;
            Words d[POINTS];
            UNROLL for (int line = 0; line < SPAN; line++) {
                UNROLL for (int j = 0; j < SPAN; j++) d[line * SPAN + j] =
                    (Words)i_load(from + line * line_pitch + j * pitch);
                transform_inputs(d + line * SPAN, 1);
            }
            UNROLL for (int j = 0; j < SPAN; j++) {
                transform_inputs(d + j, SPAN);
                UNROLL for (int point = j; point < POINTS; point += SPAN)
                    i_store(out + point * t.point_pitch, (Ints)d[point]);
            }
        }
    }
}

enum { RUN_TILES = 24 };

typedef Ints Lines[2][2 * RUN_TILES * TILE_VECTORS];

/* Two lines of two pixels from `at` on, from the sums of one vector of columns. */
INLINE void gather_points(Lines lines, int64_t at, const char *sums, int64_t pitch, Ints start) {
    Bits halves[2][SPAN];
    UNROLL for (int j = 0; j < SPAN; j++) {
        Bits m[SPAN];
        UNROLL for (int i = 0; i < SPAN; i++) m[i] = (Bits)i_load(sums + (i * SPAN + j) * pitch);
        halves[0][j] = m[0] + m[1] + m[2];
        halves[1][j] = m[1] - m[2] - m[3];
    }
    UNROLL for (int line = 0; line < 2; line++) {
        const Bits *m = halves[line];
        lines[line][at] = (Ints)((Bits)((Ints)(m[0] + m[1] + m[2]) >> 2) + (Bits)start);
        lines[line][at + TILE_VECTORS] =
            (Ints)((Bits)((Ints)(m[1] - m[2] - m[3]) >> 2) + (Bits)start);
    }
}

/* Tiles that lie side by side are ended together. */
static void transform_output_tiles(Tiles t, const Block *block) {
    const int64_t vectors = ceil_div(block->columns, LANES);
    Lines lines;
    for (int64_t i = 0; i < t.count;) {
        const Tile *first = &t.tiles[i];
        int64_t pixels = 0;
        do {
            for (int64_t v = 0; v < vectors; v++)
                gather_points(lines, pixels * TILE_VECTORS + v,
                              t.sums + (i * TILE_VECTORS + v) * VECTOR_BYTES, t.sum_pitch,
                              i_load(block->panels + v * VECTOR_BYTES));
            pixels += t.tiles[i].width;
        } while (++i < t.count && !t.tiles[i].starts_line && pixels < 2 * RUN_TILES);
        const TileEpilogue epilogue = {block->output_stage,
                                       block->output_stage->output_mode,
                                       FORM_WORDS,
                                       true,
                                       first->dynamic_params,
                                       0};
        for (int line = 0; line < first->height; line++)
            KERNEL(store_rows)(lines[line], block, &epilogue, first->row + line * t.line_rows,
                               pixels);
    }
}

static void multiply_points(const Tiles *t, const Block *block) {
    const int64_t width = round_up(block->columns, LANES);
    Block part = {.form = FORM_WORDS,
                  .rows = t->count,
                  .columns = width,
                  .segments = 1,
                  .steps = block->steps - TERM_ROWS,
                  .row_offsets = t->point_offsets,
                  .segment_offsets = (const int64_t[]){0},
                  .out_stride = PANEL,
                  .output_stage =
                      &(const OutputStage){.output_mode = OUTPUT_SUMS, .storage = STORAGE_INT32}};
    for (int point = 0; point < POINTS; point++) {
        part.x = t->points + point * t->point_pitch;
        part.panels = block->panels + (TERM_ROWS + point * block->steps) * width * STEP;
        part.out = t->sums + point * t->sum_pitch;
        KERNEL(multiply_block)(&part);
    }
}

void KERNEL(multiply_tiles)(const Tiles *tiles, const Block *block) {
    /* Products of bytes are faster than what this saves. */
    if (MULTIPLIES_BYTES)
        return;
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        const Block panel = panel_of(block, column);
        multiply_points(tiles, &panel);
        transform_output_tiles(*tiles, &panel);
    }
}
