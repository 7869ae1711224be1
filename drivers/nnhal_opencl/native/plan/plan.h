/* A graph as kernel launches over storage that is not allocated yet. Needs no device.
 *
 * The first failure stays in the plan. What is built after it is harmless, and is dropped. */
#pragma once

#include "device/hardware.h"
#include "memory/region.h"

/* Kernels count elements in 32 bits, and grids are rounded up. */
enum { MOST_ELEMENTS = INT32_MAX - (1 << 20) };

/* How a constant goes to the device: as matrices of `rows` x `columns`, each transposed, in
 * `dtype`. With one row, that keeps the order. */
typedef struct Packing {
    uint64_t id;
    nnhal_dtype dtype;
    int64_t rows, columns;
} Packing;

typedef enum StorageKind { STORAGE_SCRATCH, STORAGE_TABLE, STORAGE_CONSTANT } StorageKind;

/* The bytes behind an argument. Scratch is written by one operation. */
typedef struct Storage {
    struct Storage *next;
    StorageKind kind;
    int64_t bytes;
    const void *table;
    const nnhal_tensor *constant; /* only while the graph is prepared */
    Packing packing;

    bool lasting; /* an input, an output or the fault, which shares its slot with nothing */
    const struct Step *last_use;
    int slot;      /* of scratch in the arena, from 1 */
    cl_mem buffer; /* for scratch, that of the run under way */
} Storage;

/* The number of lanes differs among a step's variants. */
typedef enum ArgumentKind { ARGUMENT_VALUE, ARGUMENT_BUFFER, ARGUMENT_LANES } ArgumentKind;

typedef struct Argument {
    ArgumentKind kind;
    uint32_t size;
    union {
        Storage *storage; /* or NULL */
        int32_t int32[2];
        int64_t int64;
        float float32;
        double float64;
    };
} Argument;

typedef struct Arguments {
    const Argument *items;
    int count;
} Arguments;

#define ARGUMENTS(...)                                                                             \
    ((Arguments){(Argument[]){__VA_ARGS__}, sizeof((Argument[]){__VA_ARGS__}) / sizeof(Argument)})

static inline Argument buffer(Storage *storage) {
    return (Argument){ARGUMENT_BUFFER, sizeof(cl_mem), .storage = storage};
}
static inline Argument integer(int64_t x) { return (Argument){.size = 4, .int32 = {(int32_t)x}}; }
static inline Argument pair(int64_t x, int64_t y) {
    return (Argument){.size = 8, .int32 = {(int32_t)x, (int32_t)y}};
}
static inline Argument lane_count(void) { return (Argument){.kind = ARGUMENT_LANES, .size = 4}; }
/* As the `T` of a program for `dtype`. For an integer type, it is 0. */
Argument ocl_real(nnhal_dtype dtype, double x);

/* How work is spread: a work-item for each of `count`; some `lanes` for each; a work-group for
 * each; or `count` products of `rows` x `columns` in tiles. */
typedef enum GridKind { GRID_ITEMS, GRID_LANES, GRID_GROUPS, GRID_TILES } GridKind;

typedef struct Grid {
    GridKind kind;
    int64_t count, lanes, rows, columns;
} Grid;

/* What a custom operator's kernel must declare: what an argument is for, and its type. */
typedef struct Parameter {
    const char *role, *type;
} Parameter;

typedef struct CustomKernel {
    const char *name, *text;
    Parameter *parameters;
} CustomKernel;

/* The function `kernel` of `kernels/<file>.cl`, built for `dtype` with `macros`. */
typedef struct Launch {
    const char *file, *kernel;
    nnhal_dtype dtype;
    const char *macros;
    Grid grid;
    /* Steps with one `problem` share a tuned choice, if they have enough `work`. */
    const char *problem;
    int64_t work;
    const CustomKernel *custom;
} Launch;

enum { VARIANT_NAME_SIZE = 24 };

/* One of the ways to run a step, which all have the same effect. */
typedef struct Variant {
    char name[VARIANT_NAME_SIZE];
    const struct Tile *tile;
    int32_t items, lanes;
    int64_t groups;
} Variant;

typedef struct Step {
    struct Step *previous, *next;
    int32_t operation;
    Launch launch;
    Argument *arguments;
    int argument_count;
    bool activated; /* its epilogue has another activation than a clamp */
    /* A copy that is left out where these two are one buffer. */
    Storage *copied, *copy;

    Variant variant;
    const struct DeviceKernel *kernel;
} Step;

/* A fault that a kernel reports, as the words around the value. Without `after`, there is none. */
typedef struct FaultText {
    const char *before, *after;
} FaultText;

typedef struct Plan {
    const Limits *limits;
    Region region;
    int64_t host_bytes;
    nnhal_error failure;
    int32_t operation; /* the one that is being lowered */

    Step *first, *last;
    int step_count;
    Storage *storages;
    uint32_t input_count, output_count;
    Storage **inputs, **outputs;
    int32_t *in_place;
    Storage *fault; /* or NULL, if no kernel reports any */
    FaultText *fault_texts;

    /* Of the arena's slots, from the largest, so that each plan's large tensors share buffers. */
    int slot_count;
    const Storage **slots;

    Storage spare_storage;
} Plan;

__attribute__((format(printf, 3, 4))) void ocl_fail(Plan *plan, nnhal_status status,
                                                    const char *format, ...);
static inline bool has_failed(const Plan *plan) { return plan->failure.code != NNHAL_OK; }

/* Zeroed memory that lasts as long as the plan, or NULL. */
void *ocl_take(Plan *plan, int64_t count, int64_t size);
__attribute__((format(printf, 2, 3))) const char *ocl_text(Plan *plan, const char *format, ...);

/* None of these is NULL. */
Storage *ocl_scratch(Plan *plan, int64_t count, nnhal_dtype dtype);
Storage *ocl_table(Plan *plan, const void *items, int64_t bytes);
Storage *ocl_constant(Plan *plan, const nnhal_tensor *constant, nnhal_dtype dtype, int64_t rows,
                      int64_t columns);
/* Where the operation's kernel reports a bad value. */
Storage *ocl_fault(Plan *plan, const char *before, const char *after);

/* The strides of up to three tensors along `shape`, or NULL for 0, and their first offsets. */
typedef struct Walk {
    int rank;
    const int64_t *shape, *strides[3];
    int64_t starts[3];
} Walk;

/* The table for `locate`. */
Argument ocl_walk(Plan *plan, Walk walk);
#define WALK(plan, ...) ocl_walk(plan, (Walk){.rank = __VA_ARGS__})
#define SIZES(...) ((const int64_t[]){__VA_ARGS__})

/* Adds a step with the arguments of all the lists. NULL if it has nothing to do. */
Step *ocl_add_step(Plan *plan, Launch launch, const Arguments *lists, int list_count);
/* Runs the kernel with `count` work-items, and with `count` in front of its arguments. */
Step *ocl_each(Plan *plan, Launch launch, int64_t count, Arguments arguments);
#define KERNEL(file_, kernel_, ...)                                                                \
    ((Launch){.file = file_, .kernel = kernel_, .dtype = __VA_ARGS__})
void ocl_move_to_end(Plan *plan, Step *step);

/* Finds the outputs that may be their inputs, and gives all scratch its slot. */
void ocl_plan_memory(Plan *plan);

static inline int bit_length(int64_t x) { return x > 0 ? 64 - __builtin_clzll(x) : 0; }
/* The greatest that is not above `x`, but at least 1. */
static inline int64_t power_of_two(int64_t x) { return 1LL << (bit_length(greater(x, 1)) - 1); }
