/* C = A B in tiles through local memory, for matrix products and, with WINDOWED, convolutions,
 * whose A is read straight from the image.
 *
 * A work-group of DOWN x ACROSS items computes a tile of C, and each item HEIGHT rows of WIDTH
 * columns in registers. The tiles of A and B are DEPTH deep. With HALF_MATH they are multiplied in
 * 16 bits, and each tile's sums are then added up in 32. A long sum of tiles is COMPENSATED. With
 * STORED_WEIGHTS, B is the transpose of a matrix of `matrix.cl`. */

#define ITEMS (DOWN * ACROSS)
#define TILE_ROWS (DOWN * HEIGHT)
#define TILE_COLUMNS (ACROSS * WIDTH)
#define WIDE(name) JOIN(name, WIDTH)

#ifdef HALF_MATH
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define Factor half
#else
#define Factor T
#endif

#ifdef HALF_WEIGHTS
#define Weight half
#define load_weight(p, i) vload_half(i, p)
#define load_weights(p) WIDE(vload_half)(0, p)
#else
#define Weight T
#define load_weight(p, i) (p)[i]
#define load_weights(p) WIDE(vload)(0, p)
#endif

#ifdef STORED_WEIGHTS
#define B_ARGUMENTS MATRIX_ARGUMENTS
#else
#define B_ARGUMENTS global const Weight *b
#endif

#ifdef WINDOWED
/* `taps` has, for each k, the offset within the window and in w the channel. */
#define SOURCE_ARGUMENTS constant Geometry *g, global const int4 *taps
#define SOURCE g, taps

/* Where A's element k lies for the row that starts at `origin`, or -1 in the padding. */
int element_at(SOURCE_ARGUMENTS, int4 origin, int k) {
    int offset = offset_of(g, origin.w, origin.xyz + taps[k].xyz);
    return offset < 0 ? -1 : offset + taps[k].w;
}

bool four_adjacent(SOURCE_ARGUMENTS, int k) { return taps[k + 3].w == taps[k].w + 3; }

int4 row_origin(SOURCE_ARGUMENTS, int row) { return origin_of(g, row); }
#else
#define SOURCE_ARGUMENTS int a_pitch
#define SOURCE a_pitch

int element_at(SOURCE_ARGUMENTS, int4 origin, int k) { return origin.x + k; }

bool four_adjacent(SOURCE_ARGUMENTS, int k) { return true; }

int4 row_origin(SOURCE_ARGUMENTS, int row) { return row * a_pitch; }
#endif

/* `batches` walks to each product's A, B and C. B is dense, `[depth, columns]`. Each product's
 * bias starts `bias_step` after that of the one before. */
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void
product(constant int4 *batches, int rows, int columns, int depth, int c_pitch, int bias_step,
        SOURCE_ARGUMENTS, global const T *a, B_ARGUMENTS, global T *c, EPILOGUE_ARGUMENTS) {
    /* The spare column spreads a column's elements over the memory banks. */
    local Factor a_tile[TILE_ROWS][DEPTH + 1];
    local Factor b_tile[DEPTH][TILE_COLUMNS];
    local int4 origins[TILE_ROWS];

    int tiles_across = (columns - 1) / TILE_COLUMNS + 1, tiles_down = (rows - 1) / TILE_ROWS + 1;
    int tile = get_group_id(0), batch = tile / (tiles_across * tiles_down);
    int top = tile / tiles_across % tiles_down * TILE_ROWS;
    int left = tile % tiles_across * TILE_COLUMNS;
    int item = get_local_id(0), down = item / ACROSS, across = item % ACROSS * WIDTH;
    int3 start = locate(batches, batch);

    for (int r = item; r < TILE_ROWS; r += ITEMS) {
        origins[r] = row_origin(SOURCE, min(top + r, rows - 1));
    }
    WIDE(T) sums[HEIGHT];
#ifdef COMPENSATED
    WIDE(T) excesses[HEIGHT] = {0};
#endif
#pragma unroll
    for (int r = 0; r < HEIGHT; r++) {
        sums[r] = 0;
    }

    for (int front = 0; front < depth; front += DEPTH) {
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = item; i < TILE_ROWS * DEPTH / 4; i += ITEMS) {
            int r = i / (DEPTH / 4), d = i % (DEPTH / 4) * 4, k = front + d;
            if (k + 4 <= depth && four_adjacent(SOURCE, k)) {
                int at = element_at(SOURCE, origins[r], k);
                JOIN(T, 4) four = at < 0 ? (JOIN(T, 4))0 : vload4(0, a + start.x + at);
                vstore4(JOIN(convert_, JOIN(Factor, 4))(four), 0, &a_tile[r][d]);
            } else {
                for (int j = 0; j < 4; j++) {
                    int at = k + j < depth ? element_at(SOURCE, origins[r], k + j) : -1;
                    a_tile[r][d + j] = at < 0 ? 0 : a[start.x + at];
                }
            }
        }
#ifdef STORED_WEIGHTS
        for (int i = item; i < TILE_COLUMNS * DEPTH / 8; i += ITEMS) {
            int n = i / (DEPTH / 8), d = i % (DEPTH / 8) * 8;
            bool present = left + n < columns && front + d < depth;
            float eight[8];
            vstore8(present ? eight_weights(MATRIX, left + n, front + d) : (float8)0, 0, eight);
#pragma unroll
            for (int j = 0; j < 8; j++) {
                b_tile[d + j][n] = eight[j];
            }
        }
#else
        for (int i = item; i < DEPTH * ACROSS; i += ITEMS) {
            int d = i / ACROSS, n = i % ACROSS * WIDTH;
            int present = front + d < depth ? columns - left - n : 0;
            global const Weight *from =
                b + start.y + (present > 0 ? (front + d) * columns + left + n : 0);
            if (present >= WIDTH) {
                WIDE(vstore)(JOIN(convert_, WIDE(Factor))(load_weights(from)), 0, &b_tile[d][n]);
            } else {
                for (int j = 0; j < WIDTH; j++) {
                    b_tile[d][n + j] = j < present ? load_weight(from, j) : 0;
                }
            }
        }
#endif
        barrier(CLK_LOCAL_MEM_FENCE);

        WIDE(Factor) partial[HEIGHT];
#pragma unroll
        for (int r = 0; r < HEIGHT; r++) {
            partial[r] = 0;
        }
#pragma unroll 2
        for (int d = 0; d < DEPTH; d++) {
            WIDE(Factor) weights = WIDE(vload)(0, &b_tile[d][across]);
#pragma unroll
            for (int r = 0; r < HEIGHT; r++) {
                partial[r] += a_tile[down + r * DOWN][d] * weights;
            }
        }
#pragma unroll
        for (int r = 0; r < HEIGHT; r++) {
#ifdef COMPENSATED
            ADD_COMPENSATED(WIDE(T), sums[r], excesses[r], JOIN(convert_, WIDE(T))(partial[r]));
#else
            sums[r] += JOIN(convert_, WIDE(T))(partial[r]);
#endif
        }
    }

    /* A copy that may be indexed freely, so that `sums` can stay in registers. */
    T results[HEIGHT][WIDTH];
#pragma unroll
    for (int r = 0; r < HEIGHT; r++) {
        WIDE(vstore)(sums[r], 0, results[r]);
    }
    for (int r = 0; r < HEIGHT; r++) {
        int row = top + down + r * DOWN;
        int present = row < rows ? min(WIDTH, columns - left - across) : 0;
        for (int j = 0; j < present; j++) {
            int column = left + across + j, at = start.z + row * c_pitch + column;
            c[at] = finish(EPILOGUE, results[r][j], batch * bias_step + column, at);
        }
    }
}
