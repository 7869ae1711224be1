/* The nnhal driver ABI.
 *
 * A driver is a shared library that exports one symbol, nnhal_get_driver.
 *
 * Versions
 *   - NNHAL_ABI_VERSION changes only when old drivers cannot work any more. The host refuses a
 *     driver that reports another one. Every version's table starts with struct_size and
 *     abi_version.
 *   - Structs and the function table only grow at the end. Each starts with struct_size, set by
 *     whoever allocates it to its own sizeof. None ends in padding. A field marked "since" may be
 *     absent: touch it only if NNHAL_HAS says it is there. All others are always there. The
 *     revision that it names counts additions to this header.
 *   - Lists of structs are lists of pointers, so that a longer struct moves nothing.
 *   - Enum values never change. Refuse an operator, type or attribute that you do not know,
 *     and take an unknown priority, preference or signal for 0. The host ignores bits that it does
 *     not know, takes an unknown device kind for a tool, and an unknown status for NNHAL_FAILED.
 *   - The feature level counts additions to the operator set and is independent of the ABI. An
 *     operator's number keeps its meaning, its operands and its attributes for good.
 *
 * Calls
 *   - No pointer is NULL unless its comment allows that, or it points to no elements.
 *   - A function may be called from any thread. It lets no exception escape, and leaves the
 *     thread's floating-point mode as it found it. After a failure the host releases nothing that
 *     the call would have made, and may go on using the context.
 *
 * Lifetimes
 *   - What the host passes is borrowed for that call, with one exception: the data of a constant
 *     stays valid and unchanged until the context that it was prepared in is released.
 *   - What the driver returns by pointer stays valid until the library is unloaded, unless the
 *     function says otherwise.
 *   - The host releases every partition before its context, and neither while a call uses it.
 *   - Work that gave a fence lasts until that fence has fired. Until then the host keeps the work's
 *     partition, its fence, its signal, its timings and the memory of its buffers. The structs that
 *     describe the work may go as soon as the call returns, and a fence that it waits for as soon
 *     as that one has fired.
 *
 * Concurrency
 *   - Calls of prepare, release_partition and the import and export functions on one context
 *     never overlap each other. Every other overlap is allowed, including several calls of execute
 *     on one partition: the driver keeps them apart, with scratch memory for each or by
 *     running them in turn.
 *   - The child of a fork neither uses nor releases inherited handles. It creates new contexts.
 */
#ifndef NNHAL_DRIVER_H
#define NNHAL_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#include "operators.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifdef _WIN32
#define NNHAL_EXPORT __declspec(dllexport)
#else
#define NNHAL_EXPORT __attribute__((visibility("default")))
#endif

/* Whether the struct behind `pointer`, of type `type`, is long enough to hold `field`. */
#define NNHAL_HAS(type, pointer, field)                                                            \
    ((pointer)->struct_size >= offsetof(type, field) + sizeof((pointer)->field))

enum { NNHAL_ABI_VERSION = 1, NNHAL_MESSAGE_SIZE = 256 };

/* Errors */

typedef int32_t nnhal_status;
enum {
    NNHAL_OK = 0,
    NNHAL_INVALID_GRAPH = 1,    /* the graph is malformed */
    NNHAL_INVALID_ARGUMENT = 2, /* a buffer, an option, or a value such as an index is wrong */
    NNHAL_UNSUPPORTED = 3,
    NNHAL_UNAVAILABLE = 4, /* the hardware or its library is absent */
    NNHAL_OUT_OF_MEMORY = 5,
    NNHAL_DEADLINE_EXCEEDED = 6,
    NNHAL_CANCELLED = 7,
    NNHAL_UNFIT = 8, /* an exported partition does not suit this build, device or graph */
    NNHAL_FAILED = 9,
    NNHAL_PENDING = 100 /* no error: a wait has ended before what it waited for */
};

/* Allocated by the host. A driver fills it whenever it returns something other than NNHAL_OK. */
typedef struct nnhal_error {
    uint32_t struct_size;
    nnhal_status code;
    int32_t operation;                /* index into the graph's operations, or -1 */
    char message[NNHAL_MESSAGE_SIZE]; /* UTF-8, ends with a NUL */
} nnhal_error;

/* Graphs */

typedef int32_t nnhal_dtype;
enum {
    NNHAL_BOOL = 1, /* one byte, 0 or 1 */
    NNHAL_INT8 = 2,
    NNHAL_INT16 = 3,
    NNHAL_INT32 = 4,
    NNHAL_INT64 = 5,
    NNHAL_UINT8 = 6,
    NNHAL_UINT16 = 7,
    NNHAL_UINT32 = 8,
    NNHAL_UINT64 = 9,
    NNHAL_FLOAT16 = 10,
    NNHAL_FLOAT32 = 11,
    NNHAL_FLOAT64 = 12,
    NNHAL_BFLOAT16 = 13 /* the upper half of a float32; see NNHAL_ABILITY_BFLOAT16 */
};

/* real = scale * (stored - zero_point). An operation with quantized tensors means: dequantize the
 * inputs, compute, then quantize the outputs, rounding half to even and saturating. */
typedef struct nnhal_quantization {
    uint32_t struct_size;
    int32_t axis;   /* -1 for one scale for the whole tensor */
    uint64_t count; /* 1, or the size of that axis */
    const float *scales;
    const int32_t *zero_points;
} nnhal_quantization;

/* Dense and row-major. The rank may be 0, and so may any size. */
typedef struct nnhal_tensor {
    uint32_t struct_size;
    nnhal_dtype dtype;
    uint32_t rank;
    const int64_t *shape;
    const nnhal_quantization *quantization; /* or NULL */
    /* Not 0 for a constant. Within one context, an id always names the same type and data, so
     * packed weights can be shared among the partitions prepared for different shapes. */
    uint64_t constant_id;
    const void *data; /* a constant's elements, aligned to their size */
    uint64_t data_size;
    /* Not 0 if `data` lies in a read-only mapping of a file. A driver that has made its own copy
     * may then pass those pages to madvise(MADV_DONTNEED), which leaves them readable. */
    uint64_t mapped;
    /* Since revision 2. In get_support, for a tensor with symbolic sizes: the least and the
     * greatest size that each axis may have, with INT64_MAX for no bound. Otherwise NULL. */
    const int64_t *min_shape, *max_shape;
} nnhal_tensor;

typedef int32_t nnhal_attribute_kind;
enum {
    NNHAL_ATTRIBUTE_INTS = 1,   /* integers, booleans and nnhal_dtype values */
    NNHAL_ATTRIBUTE_FLOATS = 2, /* may be infinite */
    NNHAL_ATTRIBUTE_STRING = 3
};

/* A single number is a list of one. Every attribute of an operator is always present. */
typedef struct nnhal_attribute {
    uint32_t struct_size;
    nnhal_attribute_kind kind;
    const char *name;
    uint64_t count;
    const int64_t *ints;
    const double *floats;
    const char *string;
} nnhal_attribute;

typedef int32_t nnhal_layout;
enum { NNHAL_LAYOUT_DENSE = 0, NNHAL_LAYOUT_ROWS = 1, NNHAL_LAYOUT_STRIDED = 2 };

/* How a custom operator declares an attribute. List: it is a tuple, even where it has one entry.
 * Enumerated: it holds booleans, element types, or a string from a fixed set. */
typedef uint32_t nnhal_form;
enum { NNHAL_FORM_LIST = 1, NNHAL_FORM_ENUMERATED = 2 };

/* The file that a custom operator's installed package has for this driver. Its format is the
 * driver's own affair. No model can name one. */
typedef struct nnhal_kernel {
    uint32_t struct_size;
    uint32_t dtypes; /* bit 1 << dtype for each type that the first input may have */
    const char *path;
    const nnhal_layout *layouts; /* what it can read, for each input of the operation */
    /* Since revision 2: what the operator's definition knows and its operation does not say. For
     * each attribute, its NNHAL_FORM_ bits, and the place of a string in its fixed set, or 0. */
    const nnhal_form *forms;
    const int32_t *choices;
    uint64_t declared_inputs; /* counting optional ones that are left out */
    int64_t work_items; /* of a GPU's grid for these shapes, or -1 if the package has no rule */
} nnhal_kernel;

typedef struct nnhal_operation {
    uint32_t struct_size;
    nnhal_operator number; /* NNHAL_OP_CUSTOM: see domain, name and version */
    const char *domain;    /* a custom operator's namespace; "" for a built-in one */
    const char *name;
    uint32_t version;
    uint32_t input_count; /* optional inputs come last, and are left out */
    uint32_t output_count;
    uint32_t attribute_count;
    const uint32_t *inputs; /* indices into the graph's tensors */
    const uint32_t *outputs;
    const nnhal_attribute *const *attributes;
    const nnhal_kernel *kernel; /* or NULL. A driver may claim a custom operator without one. */
} nnhal_operation;

/* Operations are in an order in which they can run. A tensor is a constant, an input of the graph,
 * or the output of exactly one operation. The graph's outputs are distinct outputs of operations;
 * later operations may read them too. A driver answers anything else with NNHAL_INVALID_GRAPH. */
typedef struct nnhal_graph {
    uint32_t struct_size;
    uint32_t tensor_count;
    uint32_t operation_count;
    uint32_t input_count;
    uint32_t output_count;
    const nnhal_tensor *const *tensors;
    const nnhal_operation *const *operations;
    const uint32_t *inputs;
    const uint32_t *outputs;
    /* Since revision 2. In prepare and import_partition: when the host stops waiting, on
     * CLOCK_MONOTONIC, or 0. A driver may then give up with NNHAL_DEADLINE_EXCEEDED. */
    int64_t deadline_ns;
} nnhal_graph;

/* Devices */

typedef int32_t nnhal_device_kind;
enum { NNHAL_KIND_CPU = 1, NNHAL_KIND_GPU = 2, NNHAL_KIND_ACCELERATOR = 3, NNHAL_KIND_TOOL = 4 };

typedef struct nnhal_device {
    uint32_t struct_size;
    nnhal_device_kind kind;
    const char *name; /* the part after "driver:"; "" for a driver's only device */
    const char *description;
} nnhal_device;

typedef int32_t nnhal_precision;
enum { NNHAL_PRECISION_EXACT = 0, NNHAL_PRECISION_RELAXED = 1 };

typedef int32_t nnhal_preference;
enum {
    NNHAL_PREFERENCE_LATENCY = 0,
    NNHAL_PREFERENCE_THROUGHPUT = 1, /* executions will overlap */
    NNHAL_PREFERENCE_LOW_POWER = 2   /* no thread may spin */
};

typedef struct nnhal_settings {
    uint32_t struct_size;
    nnhal_precision precision;
    uint32_t threads;      /* at least 1, counting the thread that calls execute */
    uint32_t option_count; /* the driver's own options; refuse those that you do not know */
    const nnhal_attribute *const *options;
    /* A context uses the choices in `tuning`, which an earlier one exported. While it prepares, it
     * may spend `tuning_seconds` in all on timing those that it lacks. */
    double tuning_seconds;
    const void *tuning;
    uint64_t tuning_size;
    nnhal_preference preference;
    uint32_t reserved;
    /* Since revision 2, and only with NNHAL_ABILITY_TARGETS. NULL, or the driver's name for
     * hardware that need not be this machine's. Traits, support and exported partitions are then
     * that hardware's, and nothing is executed. Refuse an unknown name, and list the known ones. */
    const char *target;
} nnhal_settings;

/* Ways in which results may differ from the reference. Conformance has a bound for each. */
enum {
    NNHAL_DEVIATION_WINOGRAD = 1,
    NNHAL_DEVIATION_HALF_FLOATS = 2,
    NNHAL_DEVIATION_APPROXIMATE_FUNCTIONS = 4,
    NNHAL_DEVIATION_NAN_NOT_PROPAGATED = 8,
    NNHAL_DEVIATION_SIGNED_ZEROS = 16,
    NNHAL_DEVIATION_DENORMALS_FLUSHED = 32,
    NNHAL_DEVIATION_INT64_AS_INT32 = 64
};

enum { NNHAL_SETTING_PRECISION = 1, NNHAL_SETTING_THREADS = 2, NNHAL_SETTING_PREFERENCE = 4 };

/* Interruptible: execute follows its deadline and signal within milliseconds. The host then starts
 * urgent work at once, beside the work that it has asked to yield.
 * Memory per shape: each partition holds weights and working memory of its own, which it does not
 * share through its context. Unless describe_partition says how much, the host takes that for the
 * bytes of all its tensors.
 * Targets: the driver reads `target` in its settings.
 * Bfloat16: the driver knows that type. Any other driver never gets a graph that has it. */
enum {
    NNHAL_ABILITY_INTERRUPTIBLE = 1,
    NNHAL_ABILITY_MEMORY_PER_SHAPE = 2,
    NNHAL_ABILITY_TARGETS = 4,
    NNHAL_ABILITY_BFLOAT16 = 8
};

/* How a device behaves under given settings. Allocated and zeroed by the host. */
typedef struct nnhal_traits {
    uint32_t struct_size;
    uint32_t deviations;       /* NNHAL_DEVIATION_ bits */
    uint32_t ignored_settings; /* NNHAL_SETTING_ bits */
    /* All that results depend on beside the driver's code: libraries, firmware, instruction set. */
    char fingerprint[NNHAL_MESSAGE_SIZE];
    uint32_t abilities; /* NNHAL_ABILITY_ bits */
    /* Since revision 2. What the driver needs of the host buffers that it gets: an address that
     * is a multiple of `alignment`, a power of two, and `padding` bytes past the end that it may
     * read. Each is at most 4,096, and 0 asks for nothing. The host copies what does not comply. */
    uint32_t alignment, padding;
} nnhal_traits;

/* The answer for one operation. Allocated and zeroed by the host. */
typedef struct nnhal_support {
    uint32_t struct_size;
    int32_t supported;
    char reason[NNHAL_MESSAGE_SIZE]; /* why not, such as "groups=32, only groups=1 is supported" */
} nnhal_support;

/* Execution */

/* A block of a device's memory. It belongs to no context, so models can pass it to each other. */
typedef struct nnhal_memory nnhal_memory;
/* Fires once, when some work has succeeded or failed, and touches no buffer any more. */
typedef struct nnhal_fence nnhal_fence;

typedef int32_t nnhal_memory_kind;
enum { NNHAL_MEMORY_HOST = 1, NNHAL_MEMORY_DEVICE = 2 };

/* Unless the traits ask for more, host memory is aligned to the element's size and no further, and
 * nothing past `size` may be read. For device memory, `data` is a nnhal_memory of the same device,
 * and the buffer is its first `size` bytes. A driver with memory takes both kinds in any place. */
typedef struct nnhal_buffer {
    uint32_t struct_size;
    nnhal_memory_kind memory;
    void *data;
    uint64_t size; /* in bytes */
} nnhal_buffer;

typedef int32_t nnhal_handle_kind;
enum {
    NNHAL_HANDLE_FILE = 1,  /* a file descriptor, such as that of a dma-buf or a memfd */
    NNHAL_HANDLE_NATIVE = 2 /* the handle of the driver's own API, such as a cl_mem */
};

/* Memory as another library or process knows it. */
typedef struct nnhal_handle {
    uint32_t struct_size;
    nnhal_handle_kind kind;
    int64_t value;         /* the descriptor, or the handle's bits */
    uint64_t offset, size; /* in bytes */
} nnhal_handle;

/* What work waits for before it touches a buffer: fences of the same device. If one of them fails,
 * so does the work. Nothing else orders two pieces of work. */
typedef struct nnhal_waits {
    uint32_t struct_size;
    uint32_t count;
    nnhal_fence *const *fences;
} nnhal_waits;

/* Allocated by the host, which sets all of `in_place` to -1 and the rest to 0. */
typedef struct nnhal_partition_traits {
    uint32_t struct_size;
    uint32_t output_count;
    /* For each output: an input of the same size that may be the very same buffer, or -1. No two
     * outputs name one input. The host uses that for state and in loops. A run then writes only
     * those bytes of it that the operator changes, even if the run fails. */
    int32_t *in_place;
    /* Of the host and the device together: what releasing this partition would free. */
    uint64_t memory_bytes;
} nnhal_partition_traits;

typedef int32_t nnhal_priority;
enum { NNHAL_PRIORITY_LOW = -1, NNHAL_PRIORITY_MEDIUM = 0, NNHAL_PRIORITY_HIGH = 1 };

/* To cancel, return NNHAL_CANCELLED. To yield, pause while the signal lasts, but never for good. */
enum { NNHAL_SIGNAL_NONE = 0, NNHAL_SIGNAL_CANCEL = 1, NNHAL_SIGNAL_YIELD = 2 };

/* Inputs are read-only and may overlap each other. An output overlaps no other buffer, unless it is
 * the input that describe_partition names for it, and then that overlaps no third. It has the shape
 * that the graph gave it, and a run that succeeds leaves all of it right. */
typedef struct nnhal_execution {
    uint32_t struct_size;
    nnhal_priority priority;
    uint32_t input_count;
    uint32_t output_count;
    const nnhal_buffer *const *inputs;
    const nnhal_buffer *const *outputs;
    int64_t deadline_ns;            /* on CLOCK_MONOTONIC, or 0 for none */
    const volatile int32_t *signal; /* a NNHAL_SIGNAL_ value to poll, or NULL */
    /* NULL, or one zeroed slot for each operation. A fused group is booked to one member. */
    uint64_t *timings_ns;
} nnhal_execution;

/* The table */

typedef struct nnhal_context nnhal_context;     /* one model on one device; owns packed weights */
typedef struct nnhal_partition nnhal_partition; /* one graph, prepared for its shapes */

/* `device` is an index into the list that get_devices gives. Only an optional function may be NULL,
 * or lie beyond struct_size. */
typedef struct nnhal_driver {
    uint32_t struct_size;
    uint32_t abi_version;
    uint32_t feature_level;
    const char *name; /* with no space, ':', '.' or ',' */
    const char *version;

    /* NNHAL_UNAVAILABLE, with the reason, where the hardware is absent. */
    nnhal_status (*get_devices)(const nnhal_device *const **devices, uint32_t *count,
                                nnhal_error *error);
    nnhal_status (*get_traits)(uint32_t device, const nnhal_settings *settings,
                               nnhal_traits *traits, nnhal_error *error);
    /* One answer for each operation. A claim is a promise that prepare and execute will work. For
     * a model with symbolic sizes the graph has sample sizes, and their bounds. If prepare refuses
     * other sizes with NNHAL_UNSUPPORTED, the host gives those calls to another device. */
    nnhal_status (*get_support)(uint32_t device, const nnhal_settings *settings,
                                const nnhal_graph *graph, nnhal_support *const *answers,
                                nnhal_error *error);

    nnhal_status (*create_context)(uint32_t device, const nnhal_settings *settings,
                                   nnhal_context **context, nnhal_error *error);
    void (*release_context)(nnhal_context *context);

    /* Called again for each new set of shapes, which may be every call of the model. */
    nnhal_status (*prepare)(nnhal_context *context, const nnhal_graph *graph,
                            nnhal_partition **partition, nnhal_error *error);
    void (*release_partition)(nnhal_partition *partition);

    nnhal_status (*execute)(const nnhal_partition *partition, const nnhal_execution *execution,
                            nnhal_error *error);

    /* Optional, as a pair. Sets *size to the bytes needed, and writes them if `data` is not NULL
     * and `capacity` is enough. */
    nnhal_status (*export_partition)(const nnhal_partition *partition, void *data,
                                     uint64_t capacity, uint64_t *size, nnhal_error *error);
    /* `graph` is the one that was prepared. `data` is aligned to 64 bytes and, like a constant,
     * lives as long as the context. NNHAL_UNFIT makes the host call prepare instead. */
    nnhal_status (*import_partition)(nnhal_context *context, const nnhal_graph *graph,
                                     const void *data, uint64_t size, nnhal_partition **partition,
                                     nnhal_error *error);
    /* Optional. The context's choices, given and timed, in the manner of export_partition. Equal
     * choices give equal bytes. */
    nnhal_status (*export_tuning)(const nnhal_context *context, void *data, uint64_t capacity,
                                  uint64_t *size, nnhal_error *error);

    /* All that follows is since revision 2. */

    /* Optional. */
    void (*describe_partition)(const nnhal_partition *partition, nnhal_partition_traits *traits);

    /* Optional, as a pair, which `enqueue` and `copy` need. wait_fence gives the status and the
     * error of the fence's work, as often as it is asked and to several threads at once. If the
     * fence has not fired by `deadline_ns`, which may have passed, it gives NNHAL_PENDING. */
    nnhal_status (*wait_fence)(nnhal_fence *fence, int64_t deadline_ns, nnhal_error *error);
    void (*release_fence)(nnhal_fence *fence);

    /* Optional. Starts what `execute` does, and returns without waiting for the work or for
     * `waits`. If it fails, no work is under way and there is no fence. */
    nnhal_status (*enqueue)(const nnhal_partition *partition, const nnhal_execution *execution,
                            const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error);

    /* Optional, as three. The memory's contents are unspecified, and `size` is not 0. */
    nnhal_status (*allocate)(uint32_t device, uint64_t size, nnhal_memory **memory,
                             nnhal_error *error);
    void (*release_memory)(nnhal_memory *memory);
    /* Starts a copy as `enqueue` starts a run. The buffers have one size and do not overlap, and at
     * least one is the device's. Copies should go on beside the device's runs. */
    nnhal_status (*copy)(uint32_t device, const nnhal_buffer *source, const nnhal_buffer *target,
                         const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error);

    /* Optional, as a pair. Lets the host read and write all of the memory at *data. No work uses it
     * from then until unmap_memory has returned, and it is not mapped twice. */
    nnhal_status (*map_memory)(nnhal_memory *memory, void **data, nnhal_error *error);
    nnhal_status (*unmap_memory)(nnhal_memory *memory, nnhal_error *error);

    /* Optional. The same bytes as the handle's, with no copy: NNHAL_UNSUPPORTED for a kind that the
     * device cannot share. The driver takes a reference of its own, as dup does. */
    nnhal_status (*import_memory)(uint32_t device, const nnhal_handle *handle,
                                  nnhal_memory **memory, nnhal_error *error);
    /* Optional. Fills in a handle of the kind that is set, which lasts as long as the memory. No
     * work uses the memory during the call. */
    nnhal_status (*export_memory)(nnhal_memory *memory, nnhal_handle *handle, nnhal_error *error);

    /* Optional. At most 64 characters that change with the driver's sources, compiler and flags. A
     * certificate knows a driver by them where that is linked in, and has no library of its own. */
    const char *build_id;
} nnhal_driver;

NNHAL_EXPORT const nnhal_driver *nnhal_get_driver(void);

#ifdef __cplusplus
}
#endif

#endif
