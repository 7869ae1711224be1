/* Attention in blocks of keys, with an online softmax. Everything is transposed, with one query in
 * each lane: keys and values need no packing, and the softmax needs no sums across lanes. */
#include "kernels/online_softmax.h"
#include "kernels/tile.h"

/* out[row] = out[row] * keep + a[row] * panel, where `out` has the panel's width. */
typedef struct Product {
    float *out;
    const float *a, *panel;
    int64_t row_stride, depth_stride, depth;
    const Vec *keep; /* NULL to overwrite */
} Product;

INLINE void multiply_tile(const Product *p, int64_t row, int rows, int vectors, bool in_bf16) {
    Tile sums;
    EACH_CELL sums[r][v] = v_zero();
    const float *a[TILE_ROWS], *panel = p->panel;
    const float *line = p->a + row * p->row_stride;
    UNROLL for (int r = 0; r < rows; r++, line += p->row_stride) {
        OPAQUE(line);
        a[r] = line;
    }
    int64_t k = 0, left = p->depth;
    for (; left >= STEPS; left -= STEPS)
        UNROLL for (int i = 0; i < STEPS; i++, k += p->depth_stride, panel += vectors * LANES) {
            OPAQUE(k);
            tile_step(sums, a, k, panel, rows, vectors, in_bf16);
        }
    for (; left > 0; left--, k += p->depth_stride, panel += vectors * LANES)
        tile_step(sums, a, k, panel, rows, vectors, in_bf16);
    float *out = p->out + row * vectors * LANES;
    if (p->keep)
        EACH_CELL sums[r][v] =
            v_fma(v_load(out + (r * vectors + v) * LANES), p->keep[v], sums[r][v]);
    EACH_CELL v_store(out + (r * vectors + v) * LANES, sums[r][v]);
}

#define DEFINE(rows, vectors)                                                                      \
    static void tile_##rows##x##vectors(const Product *p, int64_t row, bool in_bf16) {             \
        if (TILE_EXISTS(rows, vectors) && SUPPORTS_BF16 && in_bf16)                                \
            multiply_tile(p, row, rows, vectors, true);                                            \
        else if (TILE_EXISTS(rows, vectors))                                                       \
            multiply_tile(p, row, rows, vectors, false);                                           \
    }
EACH_TILE_SHAPE(DEFINE)

static void multiply(const Product *p, int64_t rows, int vectors, bool in_bf16) {
#define ENTRY(rows, vectors) [vectors - 1][rows - 1] = tile_##rows##x##vectors,
    static __typeof__(tile_1x1) *const shapes[4][6] = {EACH_TILE_SHAPE(ENTRY)};
    const Tiling tiles = tiling(rows);
    for (int64_t i = 0, row = 0; i < tiles.count; i++) {
        const int height = tiles.height + (i < tiles.tall);
        shapes[vectors - 1][height - 1](p, row, in_bf16);
        row += height;
    }
}

static void to_bf16_in_place(float *panel, int64_t depth, int64_t width) {
    if (SUPPORTS_BF16)
        BF16_KERNELS->panel(panel, &(Matrix){panel, depth, width, width, 1, 0});
}

/* So many keys or values from `first` on, as floats. */
static const float *as_floats(const Head *head, const void *all, int64_t first, int64_t rows,
                              int64_t size, int64_t *stride) {
    const void *x = stored_at(all, first * *stride, head->dtype);
    if (head->dtype == NNHAL_FLOAT32)
        return x;
    if (*stride == size)
        KERNEL(widen)(head->widened, x, rows * size, head->dtype);
    for (int64_t row = 0; *stride != size && row < rows; row++)
        KERNEL(widen)(head->widened + row * size, stored_at(x, row * *stride, head->dtype), size,
                      head->dtype);
    *stride = size;
    return head->widened;
}

static void score(const Head *head, float *scores, const float *queries, int64_t first,
                  int64_t keys, int vectors) {
    Product p = {scores, NULL, queries, head->key_stride, 1, head->depth, NULL};
    p.a = as_floats(head, head->key, first, keys, head->depth, &p.row_stride);
    if (SUPPORTS_BF16 && head->bf16_scratch) {
        const Gemm rows = {keys, 1, p.a, p.row_stride, .b.depth = p.depth};
        p.a = head->bf16_scratch;
        p.row_stride = bf16_stride(p.depth, LANES);
        p.depth = ceil_div(p.depth, 2);
        BF16_KERNELS->rows(head->bf16_scratch, p.row_stride, &rows);
    }
    multiply(&p, keys, vectors, head->bf16_scratch);
    for (int64_t i = 0; head->soft_cap && i < keys * vectors * LANES; i += LANES)
        v_store(scores + i, capped(v_load(scores + i), head->soft_cap));
}

static void accumulate_values(const Head *head, float *sums, float *weights, const Vec *keep,
                              int64_t first, int64_t keys, int vectors) {
    Product p = {sums, NULL, weights, 1, head->value_stride, keys, first ? keep : NULL};
    p.a = as_floats(head, head->value, first, keys, head->width, &p.depth_stride);
    if (SUPPORTS_BF16 && head->bf16_scratch) {
        BF16_KERNELS->panel(head->bf16_scratch,
                            &(Matrix){p.a, keys, head->width, p.depth_stride, 1, 0});
        to_bf16_in_place(weights, keys, vectors * LANES);
        p.a = head->bf16_scratch;
        p.depth_stride = round_up(head->width, LANES);
        p.depth = ceil_div(keys, 2);
    }
    multiply(&p, head->width, vectors, head->bf16_scratch);
}

/* Four keys' booleans are transposed together, as one float. */
static void add_boolean_mask(const Head *head, float *scores, int64_t first, int64_t keys,
                             int64_t width) {
    float *quads = scores + KEY_BLOCK * PANEL, *rows = quads + KEY_BLOCK * PANEL / 4;
    for (int64_t query = 0; query < head->queries; query++) {
        const uint8_t *mask = (const uint8_t *)head->mask + query * head->mask_query_stride;
        if (head->mask_key_stride)
            memcpy((uint8_t *)rows + query * KEY_BLOCK, mask + first, keys);
        else
            memset((uint8_t *)rows + query * KEY_BLOCK, *mask, keys);
    }
    KERNEL(pack_panel)(quads,
                       &(Matrix){rows, ceil_div(keys, 4), head->queries, 1, KEY_BLOCK / 4, 0});
    for (int64_t key = 0; key < keys; key++, scores += width) {
        uint32_t bit = 0;
        ((uint8_t *)&bit)[key % 4] = 1;
        for (int64_t i = 0; i < width; i += LANES) {
            const Ints hidden = ((Bits)v_load(quads + key / 4 * width + i) & bit) == 0;
            v_store(scores + i, v_load(scores + i) + (Vec)(hidden & (Ints)v_set(-INFINITY)));
        }
    }
}

/* As they are in a mask for padding, even if the model has spread it over the queries. */
static bool rows_are_alike(const Head *head, int64_t first, int64_t keys) {
    const int64_t size = head->boolean_mask ? 1 : FLOAT_BYTES, stride = head->mask_query_stride;
    const char *mask = (const char *)head->mask + first * size;
    for (int64_t query = head->queries - 1; stride && query > 0; query--)
        if (head->mask_key_stride != 1 || memcmp(mask, mask + query * stride * size, keys * size))
            return false;
    return true;
}

static void add_mask(const Head *head, float *scores, int64_t first, int64_t keys, int64_t width) {
    if (rows_are_alike(head, first, keys)) {
        for (int64_t key = 0; key < keys; key++, scores += width) {
            const float term = mask_term(head, head->mask, (first + key) * head->mask_key_stride);
            for (int64_t i = 0; term != 0 && i < width; i += LANES)
                v_store(scores + i, v_load(scores + i) + term);
        }
    } else if (head->boolean_mask) {
        add_boolean_mask(head, scores, first, keys, width);
    } else {
        float *terms = scores + KEY_BLOCK * PANEL;
        const Matrix mask = {(const float *)head->mask + first * head->mask_key_stride,
                             keys,
                             head->queries,
                             head->mask_key_stride,
                             head->mask_query_stride,
                             0};
        KERNEL(pack_panel)(terms, &mask);
        KERNEL(add)(keys * width, scores, (const void *[]){scores, terms});
    }
}

static void apply_causal_mask(const Head *head, float *scores, int64_t first, int64_t keys,
                              int64_t width) {
    for (int64_t key = greater(0, head->first_query + 1 - first); key < keys; key++)
        KERNEL(fill)(scores + key * width, &(float){-INFINITY}, first + key - head->first_query);
}

static void apply_window(const Head *head, float *scores, int64_t first, int64_t keys,
                         int64_t width) {
    for (int64_t key = 0; key < keys; key++) {
        const int64_t seeing = greater(0, first + key + head->window - head->first_query);
        if (seeing >= width)
            return;
        KERNEL(fill)(scores + key * width + seeing, &(float){-INFINITY}, width - seeing);
    }
}

INLINE Vec normalized(const Head *head, Vec x, Vec total) {
    return head->zero_masked_rows ? v_select(v_equal(total, v_zero()), v_zero(), x * (1 / total))
                                  : x * (1 / total);
}

/* The sums of so many blocks of keys are set aside, as more would lose precision. */
enum { ROUND_BLOCKS = 128 };

/* What the rounds so far have summed, relative to their own maxima. */
typedef struct Rounds {
    float *sums;
    Vec maxima[TILE_VECTORS], totals[TILE_VECTORS];
} Rounds;

static float *round_sums(const Head *head) {
    return head->scratch + (head->depth + head->width + 2 * KEY_BLOCK) * PANEL;
}

/* Takes the `count` sums of so many `blocks`, in rows of `vectors`. They start again from 0, unless
 * these are the `last` keys: then they become those of all rounds. */
static void end_round(Rounds *rounds, int64_t blocks, bool last, float *sums, int64_t count,
                      int vectors, const Vec *maxima, Vec *totals) {
    const bool first = blocks == ROUND_BLOCKS;
    Vec keep[TILE_VECTORS];
    for (int v = 0; v < vectors; v++) {
        keep[v] = first ? v_zero() : exp_nonpositive(rounds->maxima[v] - finite_max(maxima[v]));
        rounds->maxima[v] = maxima[v];
        rounds->totals[v] = first ? totals[v] : v_fma(rounds->totals[v], keep[v], totals[v]);
        totals[v] = last ? rounds->totals[v] : v_zero();
    }
    for (int64_t i = 0; i < count; i += LANES) {
        Vec sum = v_load(sums + i);
        if (!first)
            sum = v_fma(v_load(rounds->sums + i), keep[i / LANES % vectors], sum);
        v_store(rounds->sums + i, sum);
        v_store(sums + i, last ? sum : v_zero());
    }
}

INLINE bool ends_round(int64_t blocks, bool last) {
    return blocks % ROUND_BLOCKS == 0 || (last && blocks > ROUND_BLOCKS);
}

static void attend_keys(const Head *head, int64_t end) {
    const int vectors = (int)ceil_div(head->queries, LANES);
    const int64_t width = vectors * LANES;
    float *queries = head->scratch, *sums = queries + head->depth * PANEL;
    float *scores = sums + head->width * PANEL;
    KERNEL(pack_panel)
    (queries, &(Matrix){head->query, head->depth, head->queries, 1, head->query_stride, 0});
    for (int64_t i = 0; i < head->depth * width; i += LANES)
        v_store(queries + i, v_load(queries + i) * head->scale);
    if (head->bf16_scratch)
        to_bf16_in_place(queries, head->depth, width);
    Vec maxima[TILE_VECTORS], totals[TILE_VECTORS], keep[TILE_VECTORS];
    for (int v = 0; v < TILE_VECTORS; v++) {
        maxima[v] = v_set(-INFINITY);
        totals[v] = v_zero();
    }
    const int64_t block = lesser(KEY_BLOCK, round_up(ceil_div(end, ceil_div(end, KEY_BLOCK)), 12));
    Rounds rounds;
    rounds.sums = round_sums(head);
    for (int64_t first = 0, blocks = 1; first < end; first += block, blocks++) {
        const int64_t keys = lesser(block, end - first);
        score(head, scores, queries, first, keys, vectors);
        if (head->mask)
            add_mask(head, scores, first, keys, width);
        if (head->causal)
            apply_causal_mask(head, scores, first, keys, width);
        if (head->window)
            apply_window(head, scores, first, keys, width);
        for (int v = 0; v < vectors; v++)
            keep[v] =
                KERNEL(online_softmax)(scores + v * LANES, keys, width, &maxima[v], &totals[v]);
        accumulate_values(head, sums, scores, keep, first, keys, vectors);
        if (ends_round(blocks, first + keys == end))
            end_round(&rounds, blocks, first + keys == end, sums, head->width * width, vectors,
                      maxima, totals);
    }
    for (int v = 0; v < vectors; v++) {
        const Vec total = totals[v];
        for (float *sum = sums + v * LANES; sum < sums + head->width * width; sum += width)
            v_store(sum, normalized(head, v_load(sum), total));
    }
    KERNEL(transpose)(head->out, head->out_stride, sums, width, head->width, head->queries);
}

void KERNEL(attend)(const Head *head) {
    const int64_t end =
        head->causal ? lesser(head->keys, head->first_query + head->queries) : head->keys;
    if (end > 0)
        attend_keys(head, end);
    for (int64_t query = 0; end <= 0 && query < head->queries; query++)
        KERNEL(fill)(head->out + query * head->out_stride, &(float){0}, head->width);
}
