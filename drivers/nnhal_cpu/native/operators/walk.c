#include "operators/walk.h"

#include <string.h>

#include "loops/loops.h"

enum { TILE_ELEMENTS = 4096, TRANSPOSED_COLUMNS = 64 };

static bool continues(const Walk *walk, int outer, int inner, int64_t inner_size) {
    for (int i = 0; i < walk->operands; i++)
        if (walk->strides[i][outer] != walk->strides[i][inner] * inner_size)
            return false;
    return true;
}

void walk_shape(Walk *walk, int rank, const int64_t *shape) {
    int kept = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] == 1)
            continue;
        if (kept && continues(walk, kept - 1, axis, shape[axis]))
            walk->shape[kept - 1] *= shape[axis];
        else
            walk->shape[kept++] = shape[axis];
        for (int i = 0; i < walk->operands; i++)
            walk->strides[i][kept - 1] = walk->strides[i][axis];
    }
    if (kept < 2) {
        walk->shape[1] = kept ? walk->shape[0] : 1;
        walk->shape[0] = 1;
        for (int i = 0; i < walk->operands; i++) {
            walk->strides[i][1] = kept ? walk->strides[i][0] : 1;
            walk->strides[i][0] = 0;
        }
    }
    walk->rank = kept < 2 ? 2 : kept;
    walk->tile_columns = lesser(walk->shape[walk->rank - 1], TILE_ELEMENTS);
}

typedef struct Tour {
    const Walk *walk;
    Visitor *visitor;
    const void *argument;
    int64_t counts[MAX_RANK], steps[MAX_RANK]; /* of tiles, and of elements in one */
} Tour;

static void visit_tiles(const void *argument, int64_t begin, int64_t end, int worker) {
    const Tour *tour = argument;
    const Walk *walk = tour->walk;
    const int rows = walk->rank - 2, columns = walk->rank - 1;
    int64_t at[MAX_RANK];
    (void)worker;
    for (int64_t axis = columns, rest = begin; axis >= 0; rest /= tour->counts[axis--])
        at[axis] = rest % tour->counts[axis] * tour->steps[axis];
    for (; begin < end; begin++) {
        int64_t offsets[MAX_OPERANDS] = {0};
        for (int i = 0; i < walk->operands; i++)
            for (int axis = 0; axis <= columns; axis++)
                offsets[i] += at[axis] * walk->strides[i][axis];
        tour->visitor(tour->argument, walk, offsets,
                      lesser(tour->steps[rows], walk->shape[rows] - at[rows]),
                      lesser(tour->steps[columns], walk->shape[columns] - at[columns]));
        for (int axis = columns; axis >= 0 && (at[axis] += tour->steps[axis]) >= walk->shape[axis];)
            at[axis--] = 0;
    }
}

void walk_tiles(const Walk *walk, int threads, int64_t cost, Visitor *visitor,
                const void *argument) {
    const int rows = walk->rank - 2, columns = walk->rank - 1;
    const int64_t elements = product(walk->shape, walk->rank);
    if (elements == 0)
        return;
    if (rows == 0 && elements <= TILE_ELEMENTS) {
        visitor(argument, walk, (const int64_t[MAX_OPERANDS]){0}, walk->shape[0], walk->shape[1]);
        return;
    }
    Tour tour = {walk, visitor, argument, {0}, {0}};
    for (int axis = 0; axis <= columns; axis++) {
        tour.steps[axis] = axis == columns ? walk->tile_columns
                           : axis == rows  ? TILE_ELEMENTS / walk->tile_columns
                                           : 1;
        tour.counts[axis] = ceil_div(walk->shape[axis], tour.steps[axis]);
    }
    const int64_t tiles = product(tour.counts, walk->rank);
    parallel_for(threads, tiles, 30 + elements / tiles * cost / 16, visit_tiles, &tour);
}

typedef struct Copy {
    const Kernels *kernels;
    int64_t size;
    char *to;
    const char *from;
} Copy;

static void copy_tile(const void *argument, const Walk *walk, const int64_t *offsets, int64_t rows,
                      int64_t columns) {
    const Copy *copy = argument;
    void *to = copy->to + offsets[0] * copy->size;
    const void *from = copy->from + offsets[1] * copy->size;
    if (copy->size == FLOAT_BYTES && column_stride(walk, 0) == 1 && row_stride(walk, 1) == 1 &&
        column_stride(walk, 1) > 1)
        copy->kernels->transpose(to, row_stride(walk, 0), from, column_stride(walk, 1), columns,
                                 rows);
    else
        copy_plane(copy->size, rows, columns, to, row_stride(walk, 0), column_stride(walk, 0), from,
                   row_stride(walk, 1), column_stride(walk, 1));
}

static void swap(int64_t *values, int a, int b) {
    const int64_t kept = values[a];
    values[a] = values[b];
    values[b] = kept;
}

/* Makes the tiles squares that are contiguous one way in the source and the other in the target. */
static void tile_for_transposing(Walk *walk) {
    const int rows = walk->rank - 2;
    for (int axis = 0; axis <= rows; axis++) {
        if (walk->strides[1][axis] == 1) {
            swap(walk->shape, axis, rows);
            swap(walk->strides[0], axis, rows);
            swap(walk->strides[1], axis, rows);
            const bool few_rows = walk->shape[rows] <= TRANSPOSED_COLUMNS / 4;
            walk->tile_columns =
                lesser(walk->tile_columns, TRANSPOSED_COLUMNS * (few_rows ? 4 : 1));
            return;
        }
    }
}

void copy_strided(const Call *call, int64_t size, int rank, const int64_t *shape, void *to,
                  const int64_t *to_strides, const void *from, const int64_t *from_strides) {
    Walk walk;
    walk.operands = 2;
    for (int i = 0; i < 2; i++) {
        const int64_t *strides = i ? from_strides : to_strides;
        if (strides)
            memcpy(walk.strides[i], strides, rank * sizeof *strides);
        else
            dense_strides(rank, shape, walk.strides[i]);
    }
    walk_shape(&walk, rank, shape);
    const bool scattered = column_stride(&walk, 1) > 1;
    if (scattered)
        tile_for_transposing(&walk);
    walk_tiles(&walk, call->threads, scattered ? 10 : size, copy_tile,
               &(Copy){call->kernels, size, to, from});
}
