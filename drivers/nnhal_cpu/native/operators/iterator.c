#include "operators/iterator.h"

#include <string.h>

#include "loops/loops.h"

enum { TILE_ELEMENTS = 4096, TRANSPOSED_COLUMNS = 64, FEW_REPEATS = 4 };

static bool continues(const Iterator *iterator, int outer, int inner, int64_t inner_size) {
    for (int i = 0; i < iterator->operands; i++)
        if (iterator->strides[i][outer] != iterator->strides[i][inner] * inner_size)
            return false;
    return true;
}

void coalesce_axes(Iterator *iterator, int rank, const int64_t *shape) {
    int kept = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] == 1)
            continue;
        if (kept && continues(iterator, kept - 1, axis, shape[axis]))
            iterator->shape[kept - 1] *= shape[axis];
        else
            iterator->shape[kept++] = shape[axis];
        for (int i = 0; i < iterator->operands; i++)
            iterator->strides[i][kept - 1] = iterator->strides[i][axis];
    }
    if (kept < 2) {
        iterator->shape[1] = kept ? iterator->shape[0] : 1;
        iterator->shape[0] = 1;
        for (int i = 0; i < iterator->operands; i++) {
            iterator->strides[i][1] = kept ? iterator->strides[i][0] : 1;
            iterator->strides[i][0] = 0;
        }
    }
    iterator->rank = kept < 2 ? 2 : kept;
    iterator->tile_columns = lesser(iterator->shape[iterator->rank - 1], TILE_ELEMENTS);
}

typedef struct TileJob {
    const Iterator *iterator;
    Visitor *visitor;
    const void *argument;
    int64_t counts[MAX_RANK], steps[MAX_RANK]; /* of tiles, and of elements in one */
} TileJob;

static void visit_tiles(const void *argument, int64_t begin, int64_t end, int worker) {
    const TileJob *job = argument;
    const Iterator *iterator = job->iterator;
    const int rows = iterator->rank - 2, columns = iterator->rank - 1;
    int64_t at[MAX_RANK];
    (void)worker;
    for (int64_t axis = columns, rest = begin; axis >= 0; rest /= job->counts[axis--])
        at[axis] = rest % job->counts[axis] * job->steps[axis];
    for (; begin < end; begin++) {
        int64_t offsets[MAX_OPERANDS] = {0};
        for (int i = 0; i < iterator->operands; i++)
            for (int axis = 0; axis <= columns; axis++)
                offsets[i] += at[axis] * iterator->strides[i][axis];
        job->visitor(job->argument, iterator, offsets,
                     lesser(job->steps[rows], iterator->shape[rows] - at[rows]),
                     lesser(job->steps[columns], iterator->shape[columns] - at[columns]));
        for (int axis = columns;
             axis >= 0 && (at[axis] += job->steps[axis]) >= iterator->shape[axis];)
            at[axis--] = 0;
    }
}

void for_each_tile(const Iterator *iterator, int threads, int64_t cost, Visitor *visitor,
                   const void *argument) {
    const int rows = iterator->rank - 2, columns = iterator->rank - 1;
    const int64_t elements = product(iterator->shape, iterator->rank);
    if (elements == 0)
        return;
    if (rows == 0 && elements <= TILE_ELEMENTS) {
        visitor(argument, iterator, (const int64_t[MAX_OPERANDS]){0}, iterator->shape[0],
                iterator->shape[1]);
        return;
    }
    TileJob job = {iterator, visitor, argument, {0}, {0}};
    for (int axis = 0; axis <= columns; axis++) {
        job.steps[axis] = axis == columns ? iterator->tile_columns
                          : axis == rows  ? TILE_ELEMENTS / iterator->tile_columns
                                          : 1;
        job.counts[axis] = ceil_div(iterator->shape[axis], job.steps[axis]);
    }
    const int64_t tiles = product(job.counts, iterator->rank);
    parallel_for(threads, tiles, 30 + elements / tiles * cost / 16, visit_tiles, &job);
}

typedef struct Copy {
    const Kernels *kernels;
    int64_t size;
    char *to;
    const char *from;
} Copy;

static void copy_tile(const void *argument, const Iterator *iterator, const int64_t *offsets,
                      int64_t rows, int64_t columns) {
    const Copy *copy = argument;
    void *to = copy->to + offsets[0] * copy->size;
    const void *from = copy->from + offsets[1] * copy->size;
    /* Repeating each element a few times is transposing as many copies of their row. */
    const bool repeats = column_stride(iterator, 1) == 0 && columns <= FEW_REPEATS;
    if (copy->size == FLOAT_BYTES && column_stride(iterator, 0) == 1 &&
        row_stride(iterator, 1) == 1 && (column_stride(iterator, 1) > 1 || repeats))
        copy->kernels->transpose(to, row_stride(iterator, 0), from, column_stride(iterator, 1),
                                 columns, rows);
    else
        copy_2d(copy->size, rows, columns, to, row_stride(iterator, 0), column_stride(iterator, 0),
                from, row_stride(iterator, 1), column_stride(iterator, 1));
}

static void swap(int64_t *values, int a, int b) {
    const int64_t kept = values[a];
    values[a] = values[b];
    values[b] = kept;
}

/* Makes the tiles squares that are contiguous one way in the source and the other in the target. */
static void tile_for_transposing(Iterator *iterator) {
    const int rows = iterator->rank - 2;
    for (int axis = 0; axis <= rows; axis++) {
        if (iterator->strides[1][axis] == 1) {
            swap(iterator->shape, axis, rows);
            swap(iterator->strides[0], axis, rows);
            swap(iterator->strides[1], axis, rows);
            const bool few_rows = iterator->shape[rows] <= TRANSPOSED_COLUMNS / 4;
            iterator->tile_columns =
                lesser(iterator->tile_columns, TRANSPOSED_COLUMNS * (few_rows ? 4 : 1));
            return;
        }
    }
}

void copy_strided(const Call *call, int64_t size, int rank, const int64_t *shape, void *to,
                  const int64_t *to_strides, const void *from, const int64_t *from_strides) {
    Iterator iterator;
    iterator.operands = 2;
    for (int i = 0; i < 2; i++) {
        const int64_t *strides = i ? from_strides : to_strides;
        if (strides)
            memcpy(iterator.strides[i], strides, rank * sizeof *strides);
        else
            dense_strides(rank, shape, iterator.strides[i]);
    }
    coalesce_axes(&iterator, rank, shape);
    const bool scattered = column_stride(&iterator, 1) > 1;
    if (scattered)
        tile_for_transposing(&iterator);
    for_each_tile(&iterator, call->threads, scattered ? 10 : size, copy_tile,
                  &(Copy){call->kernels, size, to, from});
}
