/* The executor, as its host sees it. It follows programs, and decides nothing that they could.
 *
 * A Model has one or more programs with the same inputs, outputs and states. A call takes the first
 * whose devices all work. An Instance has a state of its own. Threads may share all three. */
#pragma once

#include "executor/arrays.h"
#include "program/flat_graph.h"

typedef struct Model Model;
typedef struct Instance Instance;
typedef struct Call Call;
typedef struct Preparation Preparation;

enum { MOST_DEVICES = 64, FAILURE_TEXT_SIZE = 1024 };
/* What the options are by default. */
enum { DEVICE_TIMEOUT_SECONDS = 120, PREPARED_BYTES = 256 << 20 };

typedef struct Failure {
    nnhal_status status;
    bool of_driver;
    char where[FAILURE_TEXT_SIZE]; /* the operator and the device, where a driver is at fault */
    char message[FAILURE_TEXT_SIZE];
} Failure;

/* What stands behind an entry of a program's table of devices. */
typedef struct Device {
    const nnhal_driver *driver;
    uint32_t index;
    const nnhal_settings *settings;
    uint32_t number; /* below MOST_DEVICES, and the same in all programs of a model */
    nnhal_device_kind kind;
    nnhal_preference preference;
    uint32_t threads; /* as in its settings; with 0, its calls take no turns */
    bool interruptible, memory_per_shape;
    Layout layout;
    bool guarded; /* whether to check the ends of each partition's first outputs */
} Device;

/* A driver's `prepare` and `execute` get the first members of these. One that the host itself
 * implements may read the rest. */
typedef struct SizedGraph {
    nnhal_graph graph;
    uint32_t partition, symbol_count;
    const int64_t *symbols;
} SizedGraph;

typedef struct Operand {
    nnhal_buffer buffer;
    Buffer *owner; /* NULL for a constant, or for an argument in the host's memory */
    bool read_only;
} Operand;

/* Each is optional, and is called without the lock. `program` is what model_add was given. */
typedef struct Host {
    /* Takes the place of preparation_build for custom operators, and for shapes worth storing if
     * the model `stores` any. */
    nnhal_status (*prepare)(Call *call, void *program, Preparation *preparation,
                            nnhal_error *error);
    /* Gets each shape that is worth storing, in a CALL_EXPORT. */
    nnhal_status (*export)(Call *call, void *program, Preparation *preparation, nnhal_error *error);
    /* Whether the call may go on without the device, and without those in the bits of `avoided`.
     * The host may add a program for that. A `lasting` failure holds for all later calls too. */
    bool (*fall_back)(Call *call, uint32_t device, bool lasting, uint64_t avoided);
    /* A background call has its outcome. The host gets a reference with it. */
    void (*completed)(Call *call);
    /* The runtime has let go of a call's arguments, for good. */
    void (*disposed)(void *user);
} Host;

typedef struct ModelOptions {
    nnhal_priority priority;
    uint32_t cores; /* that the process may use */
    bool profile, stores;
    bool keeps_buffers;      /* of all sizes, so that no run with known shapes allocates */
    bool arguments_expire;   /* at a call's outcome, unless call_copy_inputs has kept them */
    double device_timeout;   /* seconds after which a fence counts as one that never fires */
    uint64_t prepared_bytes; /* that a device may hold for a model's sets of sizes */
    void *user;
} ModelOptions;

/* Models and instances. Each must outlive what was made from it. */

Model *model_new(const Host *host, ModelOptions options);
extern const char no_memory_for_program[];
/* Gives NULL, or what is wrong. All that it is given must outlive the model, but for `devices`. */
const char *model_add(Model *model, const void *data, uint64_t size, const Constant *constants,
                      uint32_t constant_count, const Device *devices, uint32_t device_count,
                      bool preferred, void *user);
void model_free(Model *model);

/* The first program that was added. */
const Program *model_signature(const Model *model);
/* That of its first value. A state that has symbolic sizes grows from there. */
uint64_t model_state_size(const Model *model, uint32_t index);
bool model_state_grows(const Model *model, uint32_t index);
/* The `user` of the program that a new call would take, or NULL. */
void *model_current(Model *model);
/* The context of a device of the first program, or NULL. No call may be under way. */
nnhal_context *model_context(const Model *model, uint32_t device);
/* Has the host's `prepare` see this shape too. False if there is no memory. */
bool model_mark_stored(Model *model, void *program, uint32_t partition, const int64_t *symbols);
/* Over the runs so far: of the whole partition for `slot` 0, then of each operation. 0 with no
 * profile. */
double model_mean_ns(Model *model, void *program, uint32_t partition, uint32_t slot);

/* The bytes that its calls have copied between memories. */
uint64_t model_transfers(const Model *model);

/* With the first state, or with that which a CALL_READ_STATE has found. The two share its memory
 * until one of them changes it, and have one seed. Otherwise `seed` starts its random numbers. */
Instance *instance_new(Model *model, const Call *reading, uint64_t seed);
void instance_free(Instance *instance);
/* Gives the host a copy of the state that lies on devices, as far as it can, ahead of a fork. */
void instance_mirror(Instance *instance);

/* Calls */

typedef enum CallMode {
    CALL_RUN,
    CALL_PREPARE, /* needs only the inputs' shapes */
    CALL_EXPORT,
    CALL_READ_STATE,
    CALL_WRITE_STATE,
    CALL_RESET_STATE,
    CALL_STEP /* the executor's own */
} CallMode;

typedef struct Argument {
    void *data; /* an output may have none, and call_result then gives it */
    uint32_t rank;
    int64_t shape[PROGRAM_MAX_RANK];
    /* Of an input: the memory is read-only. Of an output: its owner may use it again as soon as the
     * call has an outcome. All other memory stays until `disposed`. */
    bool restricted;
    /* An output with `any_shape` takes any result of up to `capacity` bytes, and then has its
     * shape. */
    bool any_shape;
    uint64_t capacity;
    Buffer *owner; /* of an input, or NULL: a reference that the call takes over */
    /* NULL, or such a reference to an array, which takes the place of `data`. As an output it is
     * restricted. */
    Buffer *array;
    bool stays; /* an output with no memory: it becomes an array, where it was computed */
} Argument;

typedef struct CallOptions {
    int64_t deadline_ns; /* or 0 */
    /* If not 0, the call moves to another thread rather than keep its caller for longer. */
    int64_t patience_ns;
    bool background;
    bool in_place; /* on its caller's thread, even if a driver then overstays the deadline */
} CallOptions;

/* With one reference, or NULL if there is no memory. */
Call *call_new(Instance *instance, CallMode mode, void *user);
void call_retain(Call *call);
void call_release(Call *call);
void *call_user(const Call *call);
void *call_model_user(const Call *call);

/* A call is set up in this order. A CALL_PREPARE that is not bound prepares what has no symbols. */
Argument *call_inputs(Call *call);
/* Checks the inputs' shapes. Then each output has its shape, with -1 where the run decides. */
nnhal_status call_bind(Call *call);
Argument *call_outputs(Call *call);
/* For restricted outputs, which must overlap no other argument. */
nnhal_status call_check_overlaps(Call *call);
/* Lets the call outlast its inputs' memory. */
nnhal_status call_copy_inputs(Call *call);
/* Releases a result of an earlier call, for this one to use again. */
void call_recycle(Call *call, Buffer *buffer);
/* For a CALL_READ_STATE, so that call_state has it; and for a CALL_WRITE_STATE, which copies it. */
void call_want_state(Call *call, uint32_t index);
/* `shape` is NULL for that of its first value. */
nnhal_status call_give_state(Call *call, uint32_t index, const void *data, const int64_t *shape);
/* If it succeeds, call_start must follow. */
nnhal_status call_admit(Call *call, CallOptions options);
void call_start(Call *call);

/* Runs a call that is not in the background, or waits for it. False if it has no outcome after a
 * wait of `timeout_ns`, which is endless if 0. */
bool call_wait(Call *call, int64_t timeout_ns);
/* False if it is too late. Without `force`, also while a driver that cannot be interrupted writes
 * to a restricted output. The outcome comes once none is written any more. */
bool call_cancel(Call *call, bool force);
bool call_has_started(Call *call);

/* Of a call that has its outcome. A stopped one has no `call_failure`: its driver may be running.
 */
nnhal_status call_status(const Call *call);
bool call_was_stopped(const Call *call);
const Failure *call_failure(const Call *call);
/* Whether a device or a thread may go on with its work, and hold up `disposed`. */
bool call_has_left_work(Call *call);
/* The data of an output or of a state, until the call is released. */
const void *call_result(Call *call, uint32_t index, uint64_t *size);
const void *call_state(const Call *call, uint32_t index);
/* Gives its rank. */
uint32_t call_state_shape(const Call *call, uint32_t index, int64_t *shape);
/* What holds a result that has no argument to go to: NULL for a constant, an array if it stays. */
Buffer *call_result_owner(Call *call, uint32_t index);

/* For drivers and hooks that the host implements. */

/* The call that this thread is running, or NULL. */
Call *call_current(void);
nnhal_priority call_priority(const Call *call);
int64_t call_deadline(const Call *call);
/* It holds one int32_t. */
Buffer *call_signal(Call *call);
/* Keeps `*mirror` equal to the signal, until it is given NULL. */
void call_mirror_signal(Call *call, int32_t *mirror);

/* One partition at one set of sizes. Its context is the hook's alone meanwhile. */
struct Preparation {
    SizedGraph sized;
    const Device *device;
    nnhal_context *context;
    nnhal_partition *handle;
    bool is_built; /* or imported */
    bool worth_storing;
};

nnhal_status preparation_build(Preparation *preparation, nnhal_error *error);
/* `data` must be as a driver's `import_partition` needs it. */
nnhal_status preparation_import(Preparation *preparation, const void *data, uint64_t size,
                                nnhal_error *error);
