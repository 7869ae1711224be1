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

enum { MOST_SIDE_CALLS = 4 };

/* A tensor during a call. Its value is on the host, on one device, on both, or nowhere yet. */
typedef struct Slot {
    void *data;
    uint64_t size;
    Buffer *owner;  /* of `data`, unless that is an argument or a constant */
    Buffer *remote; /* on the device */
    /* For a value that never changes: where its copy on a device is kept from call to call. */
    Buffer *_Atomic *saved;
    bool read_only;
    bool is_result;  /* the host will ask for it */
    uint32_t output; /* from 1: the argument in which it may be computed */
} Slot;

/* A partition, prepared for one set of sizes. */
typedef struct Prepared {
    Link link;
    nnhal_partition *handle;
    int users;        /* locked */
    int64_t run_ns;   /* locked: how long the last run took, or 0 */
    bool has_results; /* locked */
    uint64_t bytes;   /* that its driver and its results hold */
    int64_t *symbols;
    uint64_t *sizes;   /* in bytes, of the inputs and then the outputs */
    Buffer **results;  /* of a partition that depends on shapes alone */
    int32_t *in_place; /* for each output, as in nnhal_partition_traits */
} Prepared;

typedef struct Context {
    Device device;
    const char *name;
    Scheduler *scheduler; /* NULL if its calls take no turns */
    const Memory *memory; /* NULL if it works in the host's */
    bool enqueues;
    nnhal_context *handle;
    uint64_t prepared_bytes; /* locked */
    bool created;
    bool busy; /* locked: one thread at a time prepares, releases and exports */
} Context;

typedef struct Partition {
    const PartitionRecord *record;
    Program graph;
    Context *context;
    const struct Partition *beside; /* the next step's, if the two can overlap */
    FlatGraph *flat;                /* for whoever has made the context busy */
    /* All else is locked. */
    List prepared; /* the most recently used first */
    uint32_t prepared_count;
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
    Buffer *_Atomic *saved; /* for each constant: its copy on a device, or NULL */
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
    _Atomic uint64_t transfers;
    const void *_Atomic known_zeros; /* the constant that was last found to be all zeros */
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
    Slot seeded;     /* the first value of its generator of random numbers, if it has one */
    Slot states[];   /* locked. Only the head of `queue` replaces or appends to them. */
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
    Slot *states; /* those that the call reads or would commit, and afterwards the old ones */
    /* These fit `sized_for`. All slots are empty between two calls. */
    const Executable *sized_for;
    Slot *slots;
    Sizes sizes;
    int64_t *key;
    Operand *operands;
    const nnhal_buffer **operand_list;
    Buffer *timings;
    Failure failure;
} Workspace;

struct Call {
    Instance *instance;
    Model *model;
    CallMode mode;
    void *user;
    CallOptions options;
    Call *parent; /* of a side call, which keeps it */

    /* For the thread that runs it. */
    Executable *executable;
    uint32_t step;
    bool is_bound, has_begun, has_kept_states;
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
    bool stopped, has_left_work, holds_arrays;
    bool writing;     /* to a restricted output */
    bool unstoppable; /* ... by a driver that cannot be interrupted */
    bool has_stepped; /* with its present turn */
    Call *outer;      /* the call from inside which it was made, while that one waits for it */
    Scheduler *outer_scheduler; /* where the outer call had its turn */
    nnhal_priority outer_priority;
    Call *sides[MOST_SIDE_CALLS], *awaited; /* whose results it has yet to take */
    uint32_t side_count;
    Signal signal;
    Turn place, turn; /* among the calls of its instance or model, and at one device */
    Task advancing, expiry, callback;

    Workspace workspace;
};

static inline const Program *program_of(const Call *call) { return &call->executable->program; }

static inline Slot constant_slot(const Executable *executable, uint32_t index) {
    const Constant *constant = &executable->constants[index];
    return (Slot){.data = (void *)constant->data,
                  .size = constant->size,
                  .saved = &executable->saved[index],
                  .read_only = true};
}

static inline bool slot_has_value(const Slot *slot) { return slot->data || slot->remote; }

static inline bool is_constant(const Slot *slot) { return slot->saved && !slot->owner; }

static inline bool is_argument(const Slot *slot) {
    return slot->data && !slot->owner && !slot->saved;
}

static inline Slot slot_share(Slot slot) {
    buffer_retain(slot.owner);
    buffer_retain(slot.remote);
    return slot;
}

/* Leaves it without a value. `call` may be NULL. */
static inline void slot_release(Call *call, Slot *slot) {
    BufferPool *pool = call ? &call->workspace.pool : NULL;
    if (slot->owner)
        buffer_release(pool, slot->owner);
    if (slot->remote)
        buffer_release(pool, slot->remote);
    *slot = (Slot){.is_result = slot->is_result, .output = slot->output};
}

/* Takes over the references of `value`. */
static inline void slot_assign(Call *call, uint32_t tensor, Slot value) {
    Slot *slot = &call->workspace.slots[tensor];
    slot_release(call, slot);
    value.is_result = slot->is_result;
    value.output = slot->output;
    *slot = value;
}

static inline Slot *slot_at(Call *call, uint32_t tensor) {
    const uint32_t number = program_of(call)->tensors[tensor].constant;
    Slot *slot = &call->workspace.slots[tensor];
    if (number && !slot_has_value(slot))
        slot_assign(call, tensor, constant_slot(call->executable, number - 1));
    return slot;
}

static inline Slot slot_of(Buffer *buffer, uint64_t size) {
    return (Slot){.data = buffer->data, .size = size, .owner = buffer};
}

/* It takes no reference. */
static inline Slot argument_slot(const Argument *argument, uint64_t size) {
    Buffer *array = argument->array;
    if (array && array->memory)
        return (Slot){.size = size, .remote = array};
    return (Slot){.data = array ? array->data : argument->data, .size = size};
}

/* On its device, if it has one. */
static inline Operand operand_of(Slot slot) {
    const nnhal_buffer buffer = {sizeof buffer,
                                 slot.remote ? NNHAL_MEMORY_DEVICE : NNHAL_MEMORY_HOST,
                                 slot.remote ? slot.remote->data : slot.data, slot.size};
    return (Operand){buffer, slot.remote ? slot.remote : slot.owner, slot.read_only};
}

/* Whether it runs only once for each set of sizes. */
static inline bool keeps_results(const Partition *partition) {
    const Context *context = partition->context;
    return partition->record->flags & PARTITION_FROM_SHAPES && !context->memory &&
           context->device.layout.alignment == 1;
}

/* model.c */

/* With the lock: the program for a call that avoids these devices, with one more user, or NULL. */
Executable *executable_acquire(Model *model, uint64_t avoided_devices);
void executable_release(Model *model, Executable *executable);
/* Or NULL. */
const Context *context_with(const Executable *executable, const Memory *memory);

/* state.c */

/* Of an instance and of a call: each state's value, then each one's shape if that has changed. */
size_t state_slot_count(const Model *model);
void load_states(Call *call);
/* Fills up each state that has symbolic sizes with zeros, to those of the run. */
nnhal_status grow_states(Call *call);
nnhal_status fetch_states(Call *call);
/* After a run: what commit_states, which needs the lock, will give the instance. */
nnhal_status keep_states(Call *call);
void commit_states(Call *call);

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
/* With the lock: a call has its arrays from its admission to its outcome. */
nnhal_status claim_arrays(Call *call);
void give_back_arrays(Call *call);

/* call.c. The first five need the lock. */

/* Waits for a turn, unless the last step's still holds. */
nnhal_status call_take_turn(Call *call, const Context *context);
void call_leave_device(Call *call);
/* Moves the call to a worker, if a step of this length would keep its caller too long. Only a
 * `sure` one is known to take no longer, and to stop at a deadline. */
nnhal_status call_keep_caller_free(Call *call, double expected_ns, bool sure);
/* Around what writes to restricted outputs. */
nnhal_status call_begin_writing(Call *call, bool interruptible);
void call_end_writing(Call *call);
/* NNHAL_OK unless the call is stopped or late. */
nnhal_status call_poll(Call *call);
/* For one step of `call`, or NULL. Once it has started, `call` has that reference. */
Call *side_call_new(Call *call);
bool side_call_start(Call *side);
/* Unless the call must wait, the side call with that index has ended, and is the caller's. */
nnhal_status side_call_await(Call *call, uint32_t index);

/* steps.c */

nnhal_status run_steps(Call *call);
nnhal_status run_partition(Call *call, const StepRecord *step);

/* operands.c */

nnhal_status deliver_inputs(Call *call, const StepRecord *step, const Context *context);
/* Fills the workspace's operands. `placed` counts the outputs that have memory, failure or not. */
nnhal_status place_operands(Call *call, const StepRecord *step, const Partition *partition,
                            const Prepared *prepared, uint32_t *placed, bool *restricted);
void assign_outputs(Call *call, const StepRecord *step, uint32_t placed);

/* transfers.c. Those that copy between memories may suspend the call, but for the last. */

/* `layout` counts only on the host, which is a `memory` of NULL. */
nnhal_status allocate_slot(Call *call, const Memory *memory, Layout layout, uint64_t size,
                           Slot *slot);
bool suits(const Slot *slot, Layout layout);
/* These two give the slot a copy of its own: on the host, and on a device. */
nnhal_status stage(Call *call, Slot *slot, Layout layout);
nnhal_status duplicate_on(Call *call, Slot *slot, const Memory *memory);
/* To the host, and to where a device reads it. They leave a slot that has no value alone. */
nnhal_status fetch(Call *call, Slot *slot);
nnhal_status deliver(Call *call, Slot *slot, const Context *context);
/* For a result, whose `array` is NULL if it goes to the host. */
nnhal_status prepare_to_store(Call *call, Slot *slot, const Buffer *array);
nnhal_status store_in_array(Call *call, Slot *slot, Buffer *array);

/* fences.c */

/* `call` may be NULL. */
nnhal_status copy_and_wait(Call *call, Operand source, Operand target, nnhal_error *error);
nnhal_status enqueue_and_wait(Call *call, const nnhal_driver *driver, Prepared *prepared,
                              const nnhal_execution *execution, nnhal_error *error);

/* overlap.c */

void find_overlaps(Executable *executable);
nnhal_status start_aside(Call *call, const StepRecord *step, bool *started);
/* Takes the results that `step` may need, or with NULL all. */
nnhal_status join_side_calls(Call *call, const StepRecord *step);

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
nnhal_status fail_transfer(Call *call, const Memory *memory, nnhal_status status,
                           nnhal_error *error);
/* For a status of running or copying. */
Fault fault_of(nnhal_status status);
