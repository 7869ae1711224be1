/* What the files of the executor share. A field marked "locked" needs the runtime's lock. */
#pragma once

#include "executor/executor.h"
#include "scheduler/scheduler.h"
#include "scheduler/threads.h"

/* A status of the executor's own: the call waits for a turn or for another thread, and the thread
 * that gets this must touch it no more. */
enum { SUSPENDED = -1 };

#define TRY(expression)                                                                            \
    do {                                                                                           \
        const nnhal_status tried = (expression);                                                   \
        if (tried != NNHAL_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

/* A tensor during a call. It has no value while `data` is NULL. */
typedef struct Slot {
    void *data;
    uint64_t size;
    Buffer *owner;
    bool read_only;
    uint32_t output; /* from 1: the argument in which it may be computed */
} Slot;

/* A partition, prepared for one set of sizes. */
typedef struct Prepared {
    Link link;
    nnhal_partition *handle;
    int users;             /* locked */
    int64_t run_ns;        /* locked: how long the last run took, or 0 */
    bool has_results;      /* locked */
    uint64_t driver_bytes; /* an estimate, for a device with memory per shape */
    int64_t *symbols;
    uint64_t *sizes;  /* in bytes, of the inputs and then the outputs */
    Buffer **results; /* of a partition that depends on shapes alone */
} Prepared;

typedef struct Context {
    Device device;
    const char *name;
    Scheduler *scheduler; /* NULL if its calls take no turns */
    nnhal_context *handle;
    bool created;
    bool busy; /* locked: one thread at a time prepares, releases and exports */
} Context;

typedef struct Partition {
    const PartitionRecord *record;
    Program graph;
    Context *context;
    FlatGraph *flat; /* for whoever has made the context busy */
    /* All else is locked. */
    List prepared; /* the most recently used first */
    uint32_t prepared_count;
    uint64_t result_bytes, driver_bytes;
    bool proven;     /* a guarded run has passed */
    int64_t *stored; /* the symbols of each shape that is worth storing */
    uint32_t stored_count;
    /* The last new shape, and how long it took to prepare and to run. */
    int64_t *last_symbols, last_prepare_ns, last_run_ns;
    uint64_t *profile_ns; /* in all, then for each operation */
} Partition;

/* A program with its devices. */
typedef struct Executable {
    struct Executable *next; /* locked */
    Program program;
    const Constant *constants;
    Context *contexts;
    Partition *partitions;
    Context *first_scheduled;
    uint64_t devices; /* a bit for each number */
    uint32_t most_operands, most_operations, most_symbols;
    void *user;
    int users;           /* locked */
    uint64_t runs;       /* locked */
    uint32_t generation; /* locked */
} Executable;

struct Model {
    const Host *host;
    ModelOptions options;
    Executable *signature;
    /* All else is locked. */
    Executable *executables;
    uint64_t failed_devices;
    Scheduler background_queue;
    Call *spare_calls;
    uint32_t spare_count;
};

struct Instance {
    Model *model;
    Scheduler queue; /* locked: the calls on its state */
    bool has_run;    /* locked */
    Slot states[];   /* locked: replaced and never changed, by the head of `queue` */
};

typedef enum Phase { PHASE_NEW, PHASE_WAITING, PHASE_READY, PHASE_RUNNING, PHASE_ENDED } Phase;

/* Whether another device might succeed where one has failed. */
typedef enum Fault { FAULT_NONE, FAULT_THIS_CALL, FAULT_LASTING } Fault;

/* What outlasts a call, to spare the next one its allocations. */
typedef struct Workspace {
    Call *next_spare;
    Condition changed;
    BufferPool pool;
    Buffer *signal;
    Argument *inputs, *outputs;
    /* These fit `sized_for`. All slots are empty between two calls. */
    const Executable *sized_for;
    Slot *slots;
    Sizes sizes;
    int64_t *key;
    Operand *operands;
    const nnhal_buffer **operand_list;
    uint64_t *timings_ns;
    Failure failure;
} Workspace;

struct Call {
    Instance *instance;
    Model *model;
    CallMode mode;
    void *user;
    CallOptions options;

    /* For the thread that runs it. */
    Executable *executable;
    uint32_t step;
    bool is_bound, has_begun;
    bool is_first; /* run on its state */
    int64_t began_ns;
    uint64_t avoided_devices;
    Fault fault;
    uint32_t faulty_device;

    /* Locked. */
    Phase phase;
    int references;
    uint32_t generation;
    nnhal_status status;
    bool on_worker, has_started, has_outcome, reserves_threads;
    bool stopped;
    bool writing;     /* to a restricted output */
    bool unstoppable; /* ... by a driver that cannot be interrupted */
    bool has_stepped; /* with its present turn */
    Call *outer;      /* the call from inside which it was made, while that one waits for it */
    Scheduler *outer_scheduler; /* where the outer call had its turn */
    nnhal_priority outer_priority;
    Signal signal;
    Turn place, turn; /* among the calls of its instance or model, and at one device */
    Task advancing, expiry, callback;

    Workspace workspace;
};

static inline const Program *program_of(const Call *call) { return &call->executable->program; }

static inline Slot slot_at(const Call *call, uint32_t tensor) {
    const uint32_t number = program_of(call)->tensors[tensor].constant;
    if (!number)
        return call->workspace.slots[tensor];
    const Constant *constant = &call->executable->constants[number - 1];
    return (Slot){(void *)constant->data, constant->size, NULL, true, 0};
}

/* Takes over the reference of `value`. */
static inline void slot_assign(Call *call, uint32_t tensor, Slot value) {
    Slot *slot = &call->workspace.slots[tensor];
    buffer_release(&call->workspace.pool, slot->owner);
    value.output = slot->output;
    *slot = value;
}

static inline Slot slot_of(Buffer *buffer, uint64_t size) {
    return (Slot){buffer->data, size, buffer, false, 0};
}

/* model.c */

/* With the lock: the program for a call that avoids these devices, with one more user, or NULL. */
Executable *executable_acquire(Model *model, uint64_t avoided_devices);
void executable_release(Model *model, Executable *executable);
Slot initial_state(const Model *model, uint32_t index);

/* arguments.c */

/* Moves the call to `executable`, whose user it takes over, with no tensor and no size. */
nnhal_status workspace_switch(Call *call, Executable *executable);
void workspace_clear(Call *call);
void workspace_free(Workspace *workspace);
nnhal_status bind_sizes(Call *call);
nnhal_status bind_symbol(Call *call, uint32_t symbol, int64_t value);
/* Fills the slots from the arguments and the state, and afterwards the outputs from the slots. */
void load_arguments(Call *call);
nnhal_status store_results(Call *call);
bool output_fits(const Call *call, uint32_t index, uint64_t size);

/* call.c. The first four need the lock. */

/* Waits for a turn, unless the last step's still holds. */
nnhal_status call_take_turn(Call *call, const Context *context);
/* Moves the call to a worker, if a step of this length would keep its caller too long. Only a
 * `sure` one is known to take no longer, and to stop at a deadline. */
nnhal_status call_keep_caller_free(Call *call, double expected_ns, bool sure);
/* Around what writes to restricted outputs. */
nnhal_status call_begin_writing(Call *call, bool interruptible);
void call_end_writing(Call *call);
/* NNHAL_OK unless the call is stopped or late. */
nnhal_status call_poll(Call *call);

/* steps.c */

nnhal_status run_steps(Call *call);

/* host_steps.c */

nnhal_status run_kernel(Call *call, const StepRecord *step);
nnhal_status write_sizes(Call *call, const StepRecord *step);
nnhal_status read_sizes(Call *call, const StepRecord *step);
nnhal_status set_sizes(Call *call, const StepRecord *step);
nnhal_status check_condition(Call *call, const StepRecord *step);

/* partitions.c */

/* With the lock: what is prepared for `key`, or NULL. */
Prepared *prepared_find(Partition *partition, const int64_t *key);
/* What is prepared for the call's `key`, now if need be, with one more user. */
nnhal_status prepared_acquire(Call *call, Partition *partition, Prepared **result);
/* Fills the call's `key`. False if a symbol has no value yet. */
bool gather_key(Call *call, const Partition *partition);
bool mark_stored(Partition *partition, const int64_t *key);
nnhal_status prepare_partitions(Call *call);
nnhal_status export_partitions(Call *call);
void prepared_free(Partition *partition, Prepared *prepared);

/* guard.c */

/* `execute` on other output buffers, whose ends show whether the driver gave the right shapes. */
nnhal_status execute_guarded(const Partition *partition, const Prepared *prepared,
                             const nnhal_execution *execution, Operand *outputs,
                             nnhal_error *error);

/* failures.c. Each gives the status that it has recorded. */

__attribute__((format(printf, 3, 4))) nnhal_status call_fail(Call *call, nnhal_status status,
                                                             const char *format, ...);
/* Appends to the message. */
__attribute__((format(printf, 2, 3))) void explain(Call *call, const char *format, ...);
void explain_shape(Call *call, uint32_t rank, const int64_t *shape);
void explain_symbols(Call *call, const Program *program, Span symbols, Sizes sizes,
                     const char *lead);
/* Puts the operators before the message. */
nnhal_status blame(Call *call, const Program *program, Span origins);
nnhal_status fail_malformed(Call *call);
nnhal_status fail_memory(Call *call, uint64_t size);
nnhal_status fail_size(Call *call, const Program *program, uint32_t rank, const int64_t *shape);
nnhal_status check_constraints(Call *call, const Program *program, Span constraints, Sizes sizes);
nnhal_status fail_driver(Call *call, const Partition *partition, nnhal_status status,
                         nnhal_error *error, Fault fault);
