/* Contexts and partitions, and the functions of the driver's table that are about them. */
#pragma once

#include "device/programs.h"
#include "plan/plan.h"

/* A constant on the device. */
typedef struct Weights {
    struct Weights *next;
    Packing packing;
    cl_mem buffer;
} Weights;

/* A buffer of the arena, and the plan that it was last enlarged for. */
typedef struct ArenaSlot {
    cl_mem buffer;
    int64_t bytes;
    const Plan *sized_for;
} ArenaSlot;

/* The scratch memory of all shapes and partitions of a model, as runs on a device take turns. */
typedef struct Arena {
    ArenaSlot *slots;
    int count;
} Arena;

/* The best variant of a problem. A context's are sorted by problem. */
typedef struct Choice {
    struct Choice *next;
    char variant[VARIANT_NAME_SIZE];
    char problem[];
} Choice;

enum { WEIGHT_BUCKETS = 256 };

struct nnhal_context {
    Hardware *hardware;
    Limits limits;
    Weights *weights[WEIGHT_BUCKETS];
    Choice *choices;
    double tuning_seconds;
    pthread_mutex_t arena_lock; /* taken after the hardware's `running` */
    Arena arena;
};

struct nnhal_partition {
    nnhal_context *context;
    Plan plan;
};

/* settings.c */
nnhal_status ocl_read_settings(const Hardware *hardware, const nnhal_settings *settings,
                               Limits *limits, nnhal_error *error);
nnhal_status ocl_get_traits(uint32_t device, const nnhal_settings *settings, nnhal_traits *traits,
                            nnhal_error *error);

/* sources.c */
void ocl_program_source(const Step *step, const Variant *variant, ProgramSource *source);
/* Changes with any kernel. */
uint64_t ocl_sources_digest(void);

/* signatures.c: holds a custom operator's kernel to its prototype. */
nnhal_status ocl_check_signature(const Step *step, cl_kernel kernel, nnhal_error *error);

/* weights.c: gives a constant its buffer, which lasts as long as the context. */
nnhal_status ocl_upload_weights(nnhal_context *context, Storage *storage, nnhal_error *error);
void ocl_release_weights(nnhal_context *context);

/* arena.c: gives a buffer to all scratch of the plan that has none. */
nnhal_status ocl_bind_scratch(const Hardware *hardware, Arena *arena, const Plan *plan,
                              nnhal_error *error);
void ocl_unbind_scratch(const Plan *plan);
/* Frees the buffers that were sized for the plan, or with NULL all. */
void ocl_shrink_arena(Arena *arena, const Plan *plan);
/* What ocl_shrink_arena would free for a plan that has run. */
int64_t ocl_arena_share(const Arena *arena, const Plan *plan);

/* tuning.c: gives each step its variant and its kernel. */
nnhal_status ocl_choose_kernels(nnhal_context *context, Plan *plan, int64_t deadline_ns,
                                nnhal_error *error);

/* choices.c */
enum { PROBLEM_SIZE = 256 };
void ocl_name_problem(const Step *step, char problem[PROBLEM_SIZE]);
const Choice *ocl_find_choice(const nnhal_context *context, const char *problem);
/* Both are false if memory runs out. A choice that is known stays. Damaged lines count as none. */
bool ocl_add_choice(nnhal_context *context, const char *problem, const char *variant);
bool ocl_read_choices(nnhal_context *context, const char *text, uint64_t size);
void ocl_release_choices(nnhal_context *context);

/* Counts what is put, and writes it unless `data` is NULL. */
typedef struct ByteSink {
    char *data;
    uint64_t size;
} ByteSink;

static inline void put_bytes(ByteSink *sink, const void *data, uint64_t size) {
    if (sink->data)
        memcpy(sink->data + sink->size, data, size);
    sink->size += size;
}

/* Those of the plan's steps, or with NULL all. */
void ocl_write_choices(const nnhal_context *context, const Plan *plan, ByteSink *sink);
nnhal_status ocl_export_tuning(const nnhal_context *context, void *data, uint64_t capacity,
                               uint64_t *size, nnhal_error *error);

/* partition.c */
nnhal_status ocl_prepare(nnhal_context *context, const nnhal_graph *graph,
                         nnhal_partition **partition, nnhal_error *error);
void ocl_release_partition(nnhal_partition *partition);
void ocl_describe_partition(const nnhal_partition *partition, nnhal_partition_traits *traits);

/* archive.c */
nnhal_status ocl_export_partition(const nnhal_partition *partition, void *data, uint64_t capacity,
                                  uint64_t *size, nnhal_error *error);
nnhal_status ocl_import_partition(nnhal_context *context, const nnhal_graph *graph,
                                  const void *data, uint64_t size, nnhal_partition **partition,
                                  nnhal_error *error);

/* execution.c */
nnhal_status ocl_check_deadline(int64_t deadline_ns, nnhal_error *error);
/* These two are for a caller that holds the hardware's `running`. `event` may be NULL. */
cl_int ocl_enqueue_step(const Hardware *hardware, const Step *step, cl_event *event);
cl_int ocl_clear(const Hardware *hardware, const Storage *storage);
/* How long a kernel ran, once it has. */
int64_t ocl_nanoseconds(cl_event event);
nnhal_status ocl_execute(const nnhal_partition *partition, const nnhal_execution *execution,
                         nnhal_error *error);
nnhal_status ocl_enqueue(const nnhal_partition *partition, const nnhal_execution *execution,
                         const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error);
