#include "operators/gemm.h"

enum {
    /* Weights up to this many floats stay in a core's cache while short blocks of rows pass by. */
    RESIDENT_WEIGHTS = 96 << 10,
    SHORT_BLOCK = 96,
    /* A block of narrow rows has so many floats, to hide the cost of starting it. */
    SHORT_FLOATS = 4 << 10,
    LIGHT_WEIGHTS = 256 << 10,
    /* Others are streamed once for each block, so blocks are as tall as the cache allows. */
    TALL_BLOCK = 264,
    TALL_FLOATS_PER_LANE = 8 << 10,
    SHORTEST_BLOCK = 24,
    PIECES_PER_THREAD = 4,
    /* The multiplications that make a piece long enough to hide the cost of starting it. */
    PIECE_WORK = 1 << 21,
    /* Narrower layers gain little from bfloat16. They also come first in a network, from where
     * their errors grow the most. */
    LEAST_BF16_SIDE = 48
};

typedef struct Packing {
    const Kernels *kernels;
    const GemmWeights *rhs;
    const float *data;
    float *packed;
} Packing;

static void pack_panels(const void *argument, int64_t begin, int64_t end, int worker) {
    const Packing *job = argument;
    const GemmWeights *rhs = job->rhs;
    const int64_t panel = job->kernels->panel, panels = ceil_div(rhs->shape.columns, panel);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t matrix = i / panels, column = i % panels * panel;
        Matrix b = rhs->shape;
        b.data = job->data + rhs->start + matrix / rhs->taps * rhs->group_stride +
                 matrix % rhs->taps * rhs->tap_stride + column * b.column_stride;
        b.columns = lesser(panel, b.columns - column);
        float *packed = job->packed + matrix * packed_matrix_size(job->kernels, rhs) +
                        column * packed_shape(rhs).depth;
        (rhs->in_bf16 ? job->kernels->bf16->panel : job->kernels->pack_panel)(packed, &b);
    }
}

void pack_gemm_weights(const Context *context, const GemmWeights *rhs, const float *data,
                       float *packed) {
    const int64_t panel = context->kernels->panel;
    parallel_for(context->threads, rhs->groups * rhs->taps * ceil_div(rhs->shape.columns, panel),
                 rhs->shape.depth * panel, pack_panels,
                 &(Packing){context->kernels, rhs, data, packed});
}

nnhal_status cache_gemm_weights(Context *context, GemmWeights *rhs, const Tensor *tensor,
                                const float **packed, nnhal_error *error) {
    *packed = NULL;
    if (!tensor->constant_id)
        return NNHAL_OK;
    const Matrix *b = &rhs->shape;
    rhs->in_bf16 = context->bf16 && lesser(b->depth, b->columns) >= LEAST_BF16_SIDE;
    const WeightKey key = {
        tensor->constant_id,
        (uintptr_t)pack_gemm_weights,
        {b->depth, b->columns, b->depth_stride, b->column_stride, rhs->start, rhs->taps},
        rhs->groups * rhs->taps * packed_matrix_size(context->kernels, rhs) * FLOAT_BYTES};
    bool fresh;
    float *memory = weights_reserve(&context->weights, key, &fresh);
    if (!memory)
        return out_of_memory(error, "packed weights");
    if (fresh)
        pack_gemm_weights(context, rhs, tensor->constant, memory);
    *packed = memory;
    return NNHAL_OK;
}

int64_t bf16_bytes(const Kernels *kernels, const GemmWeights *rhs, int64_t rows) {
    const int64_t stride = bf16_stride(rhs->shape.depth, kernels->lanes);
    return rhs->in_bf16 ? times(rows, stride * FLOAT_BYTES) + kernels->lanes * FLOAT_BYTES : 0;
}

void convert_lhs_to_bf16(const Kernels *kernels, Gemm *gemm, float *bf16_scratch, bool there) {
    const int64_t stride = bf16_stride(gemm->b.depth, kernels->lanes);
    if (!there)
        kernels->bf16->rows(bf16_scratch, stride, gemm);
    gemm->in_bf16 = true;
    gemm->segments = 1;
    gemm->a = bf16_scratch;
    gemm->a_stride = stride;
    gemm->a_rows = NULL;
    gemm->b.depth = ceil_div(gemm->b.depth, 2);
}

/* Threads that keep to the same rows from one operator to the next find them in their own caches.
 * But then each reads all the weights, which few rows cannot make up for. */
static bool shares_rows(const GemmPlan *p, Node *node, int threads) {
    const Matrix b = packed_shape(&p->rhs);
    const bool light = b.depth * b.columns <= LIGHT_WEIGHTS;
    if (!p->packed || p->rows < SHORTEST_BLOCK * threads)
        return false;
    return decide(node, DECIDE_SHARED_ROWS, light || p->rows >= 2 * SHORTEST_BLOCK * threads);
}

static int64_t column_unit(const GemmPlan *p, const Kernels *kernels) {
    return p->rows == 1 && p->packed ? ROW_VECTORS * kernels->lanes : kernels->panel;
}

/* Processors with wider vectors also have larger caches. */
static int64_t block_height(const Matrix *b, bool resident, const Kernels *kernels) {
    const int64_t fitting = resident ? SHORT_FLOATS / (b->depth + b->columns)
                                     : TALL_FLOATS_PER_LANE * kernels->lanes / greater(b->depth, 1);
    return clamped(fitting, SHORT_BLOCK, TALL_BLOCK);
}

static void divide(GemmPlan *p, Node *node, const Context *context) {
    const Matrix packed = packed_shape(&p->rhs), *b = &packed;
    const int64_t panels = ceil_div(b->columns, column_unit(p, context->kernels)),
                  threads = context->threads;
    const bool resident =
        p->packed && p->rows > SHORT_BLOCK &&
        decide(node, DECIDE_SHORT_BLOCKS, b->depth * b->columns <= RESIDENT_WEIGHTS);
    const int64_t wanted = threads > 1 ? PIECES_PER_THREAD * threads : 1;
    p->columns_first = !shares_rows(p, node, context->threads);
    p->row_blocks = ceil_div(p->rows, block_height(b, resident, context->kernels));
    if (!p->columns_first)
        p->row_blocks = round_up(p->row_blocks, threads);
    const int64_t work = times(ceil_div(p->rows, p->row_blocks), b->depth * b->columns);
    p->column_blocks = clamped(
        greater(work / PIECE_WORK, ceil_div(wanted, p->batches * p->row_blocks)), 1, panels);
    if (p->column_blocks > panels / 2)
        p->column_blocks = panels;
    /* With few pieces, one that is left over keeps all other threads waiting. */
    const int64_t more = p->columns_first ? 1 : threads;
    for (; p->row_blocks + more <= p->rows / SHORTEST_BLOCK; p->row_blocks += more) {
        const int64_t pieces = p->batches * p->row_blocks * p->column_blocks;
        if (pieces >= wanted && (pieces % threads == 0 || pieces >= 4 * wanted))
            break;
    }
    p->block_rows = ceil_div(p->rows, p->row_blocks);
}

nnhal_status plan_gemm(GemmPlan *gemm_plan, Node *node, const Tensor *weights, Context *context,
                       nnhal_error *error) {
    if (weights)
        TRY(cache_gemm_weights(context, &gemm_plan->rhs, weights, &gemm_plan->packed, error));
    if (gemm_plan->rows && gemm_plan->rhs.shape.columns)
        divide(gemm_plan, node, context);
    if (!gemm_plan->packed)
        gemm_plan->scratch = DEPTH_BLOCK * context->kernels->panel * FLOAT_BYTES;
    else if (gemm_plan->rhs.in_bf16)
        gemm_plan->scratch =
            CACHE_LINE + bf16_bytes(context->kernels, &gemm_plan->rhs, gemm_plan->block_rows);
    node->worker_scratch = greater(node->worker_scratch, gemm_plan->scratch);
    return NNHAL_OK;
}

typedef struct Job {
    const Call *call;
    const GemmPlan *gemm_plan;
    const Gemm *whole;
    Locate *locate;
} Job;

/* The bound between blocks `i - 1` and `i`, of `blocks` that hold whole units where they can. */
static int64_t bound(int64_t i, int64_t blocks, int64_t total, int64_t unit) {
    return lesser(total, ceil_div(total, unit) * i / blocks * unit);
}

static Piece piece_at(const GemmPlan *p, const Kernels *kernels, int64_t index) {
    const int64_t blocks = p->row_blocks * p->column_blocks;
    const bool batches_inside = p->batches_share_rows && !p->columns_first;
    const int64_t block = batches_inside ? index / p->batches : index % blocks;
    const int64_t down = p->columns_first ? block % p->row_blocks : block / p->column_blocks;
    const int64_t across = p->columns_first ? block / p->row_blocks : block % p->column_blocks;
    const int64_t columns = p->rhs.shape.columns, unit = column_unit(p, kernels);
    Piece piece = {.batch = batches_inside ? index % p->batches : index / blocks};
    piece.row = p->rows * down / p->row_blocks;
    piece.rows = p->rows * (down + 1) / p->row_blocks - piece.row;
    piece.column = bound(across, p->column_blocks, columns, unit);
    piece.columns = bound(across + 1, p->column_blocks, columns, unit) - piece.column;
    return piece;
}

static const float *packed_at(const GemmPlan *p, const Kernels *kernels, const Piece *piece) {
    return p->packed + piece->batch % p->rhs.groups * packed_matrix_size(kernels, &p->rhs) +
           piece->column * packed_shape(&p->rhs).depth;
}

/* A worker's scratch starts with the first of the rows that it has converted, counted through the
 * batches: its next piece is mostly of the same rows. */
static void reset_converted_rows(const Call *call, const GemmPlan *p, int workers) {
    for (int worker = 0; p->rhs.in_bf16 && worker < workers; worker++)
        *(int64_t *)worker_scratch(call, worker) = -1;
}

static void convert_piece(const Job *job, const Piece *piece, Gemm *gemm, char *scratch) {
    int64_t *held = (int64_t *)scratch;
    const int64_t first = piece->batch * job->gemm_plan->rows + piece->row;
    convert_lhs_to_bf16(job->call->kernels, gemm, (float *)(scratch + CACHE_LINE), *held == first);
    *held = first;
}

static void multiply_piece(const Job *job, Piece piece, const Piece *next, int worker) {
    const GemmPlan *p = job->gemm_plan;
    const Kernels *kernels = job->call->kernels;
    Gemm gemm = *job->whole;
    const int64_t corner = piece.row * gemm.c_stride + piece.column;
    gemm.rows = piece.rows;
    gemm.a = offset_optional(gemm.a, piece.row * gemm.a_stride);
    gemm.c += corner;
    gemm.addend = offset_optional(gemm.addend, corner);
    gemm.bias = offset_optional(gemm.bias, piece.column);
    gemm.b = p->rhs.shape;
    gemm.b.columns = piece.columns;
    char *scratch = worker_scratch(job->call, worker);
    piece.scratch = scratch + p->scratch;
    if (p->packed) {
        gemm.packed = packed_at(p, kernels, &piece);
        gemm.upcoming = next ? packed_at(p, kernels, next) : NULL;
    } else {
        gemm.b.data = offset_optional(job->whole->b.data,
                                      p->rhs.start + piece.column * gemm.b.column_stride +
                                          piece.batch % p->rhs.groups * p->rhs.group_stride);
        gemm.scratch = (float *)scratch;
    }
    if (job->locate)
        job->locate(job->call, &piece, &gemm);
    if (p->rhs.in_bf16)
        convert_piece(job, &piece, &gemm, scratch);
    kernels->gemm(&gemm);
}

static void multiply_pieces(const void *argument, int64_t begin, int64_t end, int worker) {
    const Job *job = argument;
    const GemmPlan *p = job->gemm_plan;
    const int64_t pieces = p->batches * p->row_blocks * p->column_blocks;
    for (Piece piece = piece_at(p, job->call->kernels, begin), next; begin < end; piece = next) {
        next = piece_at(p, job->call->kernels, ++begin);
        /* Weights are packed in the order of their operators, so the next one's lie past these. */
        const bool ends_share = begin * job->call->threads % pieces == 0;
        const Piece beyond = {.batch = p->batches - 1,
                              .column = round_up(p->rhs.shape.columns, job->call->kernels->lanes)};
        multiply_piece(job, piece, ends_share ? &beyond : &next, worker);
    }
}

void run_gemm_rows(const Call *call, const GemmPlan *p, const Gemm *whole, Locate *locate,
                   int64_t begin, int64_t end) {
    Piece piece = {.columns = p->rhs.shape.columns};
    reset_converted_rows(call, p, 1);
    for (piece.row = begin; piece.row < end; piece.row += piece.rows) {
        piece.rows = ceil_div(end - piece.row, ceil_div(end - piece.row, p->block_rows));
        for (piece.batch = 0; piece.batch < p->batches; piece.batch++)
            multiply_piece(&(Job){call, p, whole, locate}, piece, NULL, 0);
    }
}

void run_gemm(const Call *call, const GemmPlan *p, const Gemm *whole, Locate *locate) {
    const int64_t blocks = p->row_blocks * p->column_blocks, lanes = call->kernels->lanes;
    if (blocks == 0)
        return;
    /* Loading the weights takes as long as multiplying a few rows by them. */
    const int64_t cycles = times((p->rows + 4) * ceil_div(p->rhs.shape.columns, lanes),
                                 packed_shape(&p->rhs).depth / 2 + 4);
    reset_converted_rows(call, p, call->threads);
    parallel_for(call->threads, p->batches * blocks, cycles / blocks, multiply_pieces,
                 &(Job){call, p, whole, locate});
}
