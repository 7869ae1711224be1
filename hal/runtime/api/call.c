/* An application's call: its arguments, and one run of the executor after another. */
#include <inttypes.h>

#include "api/api.h"

/* An input as it was set, or an output's buffer and its last result. */
typedef struct Port {
    void *data;
    Buffer *array; /* in place of `data` */
    uint64_t size;
    uint32_t rank;
    int64_t shape[PROGRAM_MAX_RANK];
    bool is_set;
    bool was_result; /* an input that was one, whose memory a run has taken back */
    const void *result;
    uint64_t result_size;
    Buffer *owner; /* of the result */
} Port;

struct nnhal_call {
    nnhal_instance *instance;
    int64_t timeout_ns;
    nnhal_callback callback;
    void *user;
    bool has_results;
    /* These need the lock. */
    Condition changed;
    uint32_t generation;
    Call *run; /* that is under way */
    int held;  /* runs that the executor still has: a driver may outlast its run's outcome */
    int cancelling, calling_back;
    bool has_run;
    bool abandoned; /* one of those that are held has left work behind */
    enum { IN_USE, RELEASING, RELEASED } life;
    nnhal_instance *kept; /* `instance`, until the call has let go of it */
    nnhal_status status;
    char message[MESSAGE_SIZE];
    Port ports[]; /* the inputs, then the outputs */
};

/* The call whose callback this thread is in. */
static _Thread_local const nnhal_call *in_callback;

static nnhal_model *model_of(const nnhal_call *call) { return call->instance->model; }

/* The child of a fork has none of the threads that its parent's runs and callbacks were on. */
static void lock_call(const nnhal_call *locked) {
    nnhal_call *call = (nnhal_call *)locked;
    os_lock();
    if (call->generation == os_generation())
        return;
    call->generation = os_generation();
    os_condition_init(&call->changed);
    call->has_run &= !call->run;
    call->run = NULL;
    call->held = call->cancelling = 0;
    call->calling_back = in_callback == call;
}

/* Releases the lock, and what a released call needs no more. */
static void unlock_call(nnhal_call *call) {
    const bool unused = call->life == RELEASED && !call->held;
    const bool last = unused && !call->calling_back;
    nnhal_instance *instance = unused ? call->kept : NULL;
    if (unused)
        call->kept = NULL;
    os_wake_all(&call->changed);
    os_unlock();
    nnhal_instance_release(instance);
    if (last) {
        os_condition_destroy(&call->changed);
        free(call);
    }
}

static bool is_idle(const nnhal_call *call) {
    lock_call(call);
    const bool idle = !call->run;
    os_unlock();
    return idle;
}

#define REQUIRE_IDLE(call)                                                                         \
    REQUIRE(call, "the call is NULL");                                                             \
    REQUIRE(is_idle(call), "a run of the call is under way; wait for it first")

nnhal_status nnhal_call_create(nnhal_instance *instance, nnhal_call **created) {
    REQUIRE(created, "the place for the call is NULL");
    *created = NULL;
    REQUIRE(instance, "the instance is NULL");
    const size_t ports = (size_t)instance->model->input_count + instance->model->output_count;
    nnhal_call *call = calloc(1, sizeof *call + ports * sizeof(Port));
    if (!call)
        return refuse_memory();
    call->instance = call->kept = instance;
    call->generation = os_generation();
    os_condition_init(&call->changed);
    instance->references++;
    *created = call;
    return NNHAL_OK;
}

void call_disposed(void *user) {
    nnhal_call *call = user;
    lock_call(call);
    call->abandoned &= --call->held > 0;
    unlock_call(call);
}

static bool is_aligned(const void *data, nnhal_dtype dtype) {
    return (uintptr_t)data % nnhal_dtype_size(dtype) == 0;
}

static void set_memory(Port *port, void *data, uint64_t size, const nnhal_device_array *array) {
    Buffer *old = port->array;
    port->data = data;
    port->size = array ? array->size : size;
    port->array = array ? buffer_retain(array->buffer) : NULL;
    buffer_release(NULL, old);
}

/* An array may be larger than the input. */
static nnhal_status set_input(nnhal_call *call, uint32_t index, nnhal_dtype dtype,
                              const int64_t *shape, uint32_t rank, const void *data, uint64_t size,
                              const nnhal_device_array *array) {
    const nnhal_port *port = &model_of(call)->ports[index];
    const bool implied = !shape;
    if (implied) {
        shape = port->shape;
        rank = port->rank;
    }
    bool fits = dtype == port->dtype && rank == port->rank;
    for (uint32_t axis = 0; fits && axis < rank; axis++)
        fits = shape[axis] >= 0 && (port->shape[axis] < 0 || shape[axis] == port->shape[axis]);
    if (!fits) {
        refuse(NNHAL_INVALID_ARGUMENT, "input '%s': expected %s, got %s%s", port->name, port->type,
               dtype_name(dtype), implied ? " with no shape" : "[");
        for (uint32_t axis = 0; !implied && axis < rank && axis < PROGRAM_MAX_RANK; axis++)
            refuse_more("%s%" PRId64, axis ? ", " : "", shape[axis]);
        refuse_more("%s", implied ? "" : "]");
        return NNHAL_INVALID_ARGUMENT;
    }
    const int64_t needed = byte_size(&model_of(call)->alternatives[0].program, dtype, rank, shape);
    if (needed < 0)
        return refuse(NNHAL_INVALID_ARGUMENT, "input '%s': its shape is past nnhal's limit",
                      port->name);
    if (array ? size < (uint64_t)needed : size != (uint64_t)needed)
        return refuse(NNHAL_INVALID_ARGUMENT,
                      "input '%s': its shape needs %" PRId64 " bytes, but its size is %" PRIu64,
                      port->name, needed, size);
    if (!is_aligned(data, dtype))
        return refuse(NNHAL_INVALID_ARGUMENT,
                      "input '%s': the data must be aligned to its elements' size", port->name);
    Port *input = &call->ports[index];
    /* The executor takes NULL for a tensor that has no value. */
    set_memory(input, size || array ? (void *)data : input->shape, size, array);
    input->rank = rank;
    memmove(input->shape, shape, rank * sizeof *shape);
    input->is_set = true;
    return NNHAL_OK;
}

nnhal_status nnhal_call_set_input(nnhal_call *call, uint32_t index, nnhal_dtype dtype,
                                  const int64_t *shape, uint32_t rank, const void *data,
                                  uint64_t size) {
    REQUIRE_IDLE(call);
    REQUIRE(index < model_of(call)->input_count, "the model has no input with that index");
    REQUIRE((shape || !rank) && (data || !size), "the shape or the data is NULL");
    return set_input(call, index, dtype, shape, rank, data, size, NULL);
}

nnhal_status nnhal_call_set_device_input(nnhal_call *call, uint32_t index, nnhal_dtype dtype,
                                         const int64_t *shape, uint32_t rank,
                                         nnhal_device_array *array) {
    REQUIRE_IDLE(call);
    REQUIRE(index < model_of(call)->input_count, "the model has no input with that index");
    REQUIRE((shape || !rank) && array, "the shape or the array is NULL");
    return set_input(call, index, dtype, shape, rank, NULL, array->size, array);
}

nnhal_status nnhal_call_set_device_output(nnhal_call *call, uint32_t index,
                                          nnhal_device_array *array) {
    REQUIRE_IDLE(call);
    REQUIRE(index < model_of(call)->output_count, "the model has no output with that index");
    set_memory(&call->ports[model_of(call)->input_count + index], NULL, 0, array);
    return NNHAL_OK;
}

nnhal_status nnhal_call_set_output(nnhal_call *call, uint32_t index, void *data,
                                   uint64_t capacity) {
    REQUIRE_IDLE(call);
    const nnhal_model *model = model_of(call);
    REQUIRE(index < model->output_count, "the model has no output with that index");
    REQUIRE(data || !capacity, "the buffer is NULL");
    REQUIRE(capacity <= UINTPTR_MAX - (uintptr_t)data, "the capacity is more than there is memory");
    REQUIRE(is_aligned(data, model->ports[model->input_count + index].dtype),
            "the buffer must be aligned to its elements' size");
    set_memory(&call->ports[model->input_count + index], data, capacity, NULL);
    return NNHAL_OK;
}

nnhal_status nnhal_call_set_deadline(nnhal_call *call, double seconds) {
    REQUIRE_IDLE(call);
    REQUIRE(seconds >= 0, "the deadline must be 0 or more seconds");
    call->timeout_ns = seconds > 0 && seconds < NEVER_SECONDS ? (int64_t)(seconds * 1e9) + 1 : 0;
    return NNHAL_OK;
}

/* What holds an input that is, or lies in, a result of the last run. */
static Buffer *owner_of(const nnhal_call *call, const void *data) {
    const Port *outputs = call->ports + model_of(call)->input_count;
    for (uint32_t i = 0; i < model_of(call)->output_count; i++)
        if (outputs[i].owner &&
            (uintptr_t)data - (uintptr_t)outputs[i].result < outputs[i].result_size)
            return outputs[i].owner;
    return NULL;
}

static nnhal_status bind_arguments(nnhal_call *call, Call *run, CallMode mode, bool outlasts) {
    const nnhal_model *model = model_of(call);
    for (uint32_t i = 0; i < model->input_count; i++) {
        const Port *port = &call->ports[i];
        Argument *input = &call_inputs(run)[i];
        input->data = port->data;
        input->array = buffer_retain(port->array);
        input->rank = port->rank;
        input->owner = buffer_retain(owner_of(call, port->data));
        memcpy(input->shape, port->shape, port->rank * sizeof *port->shape);
    }
    TRY(call_bind(run));
    if (mode != CALL_RUN)
        return NNHAL_OK;
    bool has_buffers = false;
    for (uint32_t i = 0; i < model->output_count; i++) {
        const Port *port = &call->ports[model->input_count + i];
        Argument *output = &call_outputs(run)[i];
        output->data = port->data;
        output->capacity = port->size;
        output->array = buffer_retain(port->array);
        has_buffers |= output->restricted = output->any_shape = port->data || port->array;
    }
    if (has_buffers)
        TRY(call_check_overlaps(run));
    return outlasts ? call_copy_inputs(run) : NNHAL_OK;
}

/* Their memory goes to `run`, if there is one. */
static void forget_results(nnhal_call *call, Call *run) {
    Port *outputs = call->ports + model_of(call)->input_count;
    for (Port *input = call->ports; run && input < outputs; input++)
        if (owner_of(call, input->data))
            *input = (Port){.was_result = true};
    for (uint32_t i = 0; i < model_of(call)->output_count; i++) {
        if (run)
            call_recycle(run, outputs[i].owner);
        else
            buffer_release(NULL, outputs[i].owner);
        outputs[i].owner = NULL;
    }
}

static void take_results(nnhal_call *call, Call *run) {
    Port *outputs = call->ports + model_of(call)->input_count;
    for (uint32_t i = 0; i < model_of(call)->output_count; i++) {
        Port *port = &outputs[i];
        const Argument *output = &call_outputs(run)[i];
        const void *result = call_result(run, i, &port->result_size);
        const bool given = port->data || port->array;
        port->result = given ? port->data : result;
        port->owner = given ? NULL : buffer_retain(call_result_owner(run, i));
        port->rank = output->rank;
        memcpy(port->shape, output->shape, output->rank * sizeof *output->shape);
    }
    call->has_results = true;
}

/* Makes the call idle again. */
static void end_run(nnhal_call *call, Call *run, CallMode mode, nnhal_status status) {
    const bool has_left_work = call_has_left_work(run);
    lock_call(call);
    while (call->cancelling)
        os_wait(&call->changed, 0);
    if (mode == CALL_RUN) {
        call->has_run = true;
        call->status = status;
        strcpy(call->message, status == NNHAL_OK ? "" : nnhal_last_message());
    }
    call->abandoned |= has_left_work;
    call->run = NULL;
    unlock_call(call);
    call_release(run);
}

static nnhal_status require_inputs(const nnhal_call *call) {
    const nnhal_model *model = model_of(call);
    for (uint32_t i = 0; i < model->input_count; i++)
        if (!call->ports[i].is_set)
            return refuse(NNHAL_INVALID_ARGUMENT,
                          "missing input '%s': %sgive it with nnhal_call_set_input",
                          model->ports[i].name,
                          call->ports[i].was_result ? "a result serves for one run, so " : "");
    return NNHAL_OK;
}

nnhal_status nnhal_call_get_output_shape(nnhal_call *call, uint32_t index, int64_t *shape) {
    REQUIRE_IDLE(call);
    REQUIRE(index < model_of(call)->output_count, "the model has no output with that index");
    REQUIRE(shape, "the place for the shape is NULL");
    TRY(require_inputs(call));
    Call *run = call_new(call->instance->instance, CALL_PREPARE, NULL);
    if (!run)
        return refuse_memory();
    const nnhal_status status = bind_arguments(call, run, CALL_PREPARE, false);
    const Argument *output = &call_outputs(run)[index];
    if (status == NNHAL_OK)
        memcpy(shape, output->shape, output->rank * sizeof *shape);
    else
        refuse_call(run, status);
    call_release(run);
    return status;
}

static nnhal_status begin_run(nnhal_call *call, CallMode mode, bool background, Call **begun) {
    const nnhal_model *model = model_of(call);
    call->has_results &= mode != CALL_RUN;
    TRY(require_inputs(call));
    TRY(model_check_snapshots(model));
    const int64_t deadline_ns =
        mode == CALL_RUN && call->timeout_ns ? os_now() + call->timeout_ns : 0;
    Call *run = *begun = call_new(call->instance->instance, mode, call);
    if (!run)
        return refuse_memory();
    nnhal_status status = bind_arguments(call, run, mode, background || deadline_ns);
    if (status == NNHAL_OK)
        status =
            call_admit(run, (CallOptions){.deadline_ns = deadline_ns, .background = background});
    /* No driver has been asked yet: a thread is what is lacking. */
    if (status != NNHAL_OK)
        status = refuse_call(run, status == NNHAL_FAILED ? NNHAL_OUT_OF_MEMORY : status);
    else if (mode == CALL_RUN)
        forget_results(call, run);
    lock_call(call);
    call->held++;
    call->run = status == NNHAL_OK ? run : NULL;
    const bool released = call->life != IN_USE;
    os_unlock();
    if (status != NNHAL_OK) {
        call_release(run);
        return status;
    }
    if (released)
        call_cancel(run, true);
    call_start(run);
    return NNHAL_OK;
}

static nnhal_status outcome_of(nnhal_call *call, Call *run, CallMode mode) {
    if (call_status(run) != NNHAL_OK)
        return refuse_call(run, call_status(run));
    TRY(model_check_snapshots(model_of(call)));
    if (mode == CALL_RUN)
        take_results(call, run);
    return NNHAL_OK;
}

static nnhal_status perform(nnhal_call *call, CallMode mode) {
    Call *run;
    TRY(begin_run(call, mode, false, &run));
    call_wait(run, 0);
    const nnhal_status status = outcome_of(call, run, mode);
    end_run(call, run, mode, status);
    return status;
}

/* A callback that always begins another run must not hold up a release. */
static nnhal_status check_in_use(const nnhal_call *call) {
    lock_call(call);
    const bool in_use = call->life == IN_USE;
    os_unlock();
    return in_use ? NNHAL_OK : refuse(NNHAL_CANCELLED, "the call has been released");
}

nnhal_status nnhal_call_prepare(nnhal_call *call) {
    REQUIRE_IDLE(call);
    return perform(call, CALL_PREPARE);
}

nnhal_status nnhal_call_run(nnhal_call *call) {
    REQUIRE_IDLE(call);
    return perform(call, CALL_RUN);
}

nnhal_status nnhal_call_start(nnhal_call *call, nnhal_callback callback, void *user) {
    REQUIRE_IDLE(call);
    TRY(check_in_use(call));
    call->callback = callback;
    call->user = user;
    Call *run;
    return begin_run(call, CALL_RUN, true, &run);
}

void call_completed(Call *run) {
    nnhal_call *call = call_user(run);
    const nnhal_callback callback = call->callback;
    void *user = call->user;
    const nnhal_status status = outcome_of(call, run, CALL_RUN);
    lock_call(call);
    call->calling_back++;
    os_unlock();
    /* Both references go before the callback, so that its next run finds this one's memory. */
    call_release(run);
    end_run(call, run, CALL_RUN, status);
    if (callback) {
        in_callback = call;
        callback(call, status, user);
    }
    lock_call(call);
    in_callback = NULL;
    call->calling_back--;
    unlock_call(call);
}

/* With the lock. */
static bool is_quiet(const nnhal_call *call) {
    return !call->run && (in_callback == call || !call->calling_back);
}

nnhal_status nnhal_call_wait(nnhal_call *call, double seconds) {
    REQUIRE(call, "the call is NULL");
    REQUIRE(seconds == seconds, "the time is not a number");
    const int64_t until_ns =
        seconds >= 0 && seconds < NEVER_SECONDS ? os_now() + (int64_t)(seconds * 1e9) : 0;
    lock_call(call);
    while (!is_quiet(call) && !(until_ns && os_now() >= until_ns))
        os_wait(&call->changed, until_ns);
    const nnhal_status status =
        !is_quiet(call) ? refuse(NNHAL_PENDING, "the run is still under way")
        : !call->has_run
            ? refuse(NNHAL_INVALID_ARGUMENT, "nnhal_call_wait: the call has not been run")
        : call->status ? refuse(call->status, "%s", call->message)
                       : NNHAL_OK;
    os_unlock();
    return status;
}

nnhal_status nnhal_call_cancel(nnhal_call *call) {
    REQUIRE(call, "the call is NULL");
    lock_call(call);
    Call *run = call->run;
    call->cancelling += run != NULL;
    os_unlock();
    if (!run)
        return NNHAL_OK;
    call_cancel(run, true);
    os_lock();
    call->cancelling--;
    os_wake_all(&call->changed);
    os_unlock();
    return NNHAL_OK;
}

/* With the lock. A driver that is still at work is left to it, unless it reads borrowed memory. */
static bool may_release(const nnhal_call *call) {
    return !call->run && call->calling_back == (in_callback == call) &&
           (!call->held || (call->abandoned && !model_of(call)->borrowed));
}

void nnhal_call_release(nnhal_call *call) {
    if (!call)
        return;
    lock_call(call);
    call->life = RELEASING;
    os_unlock();
    nnhal_call_cancel(call);
    os_lock();
    while (!may_release(call))
        os_wait(&call->changed, 0);
    os_unlock();
    forget_results(call, NULL);
    for (size_t i = 0; i < (size_t)model_of(call)->input_count + model_of(call)->output_count; i++)
        set_memory(&call->ports[i], NULL, 0, NULL);
    os_lock();
    call->life = RELEASED;
    unlock_call(call);
}

nnhal_status nnhal_call_get_output(const nnhal_call *call, uint32_t index, nnhal_array *array) {
    REQUIRE_IDLE(call);
    const nnhal_model *model = model_of(call);
    REQUIRE(index < model->output_count, "the model has no output with that index");
    REQUIRE(call->has_results || call->has_run, "the call has not been run");
    REQUIRE(call->has_results, "the last run has failed");
    const Port *port = &call->ports[model->input_count + index];
    const nnhal_array result = {.dtype = model->ports[model->input_count + index].dtype,
                                .rank = port->rank,
                                .shape = port->shape,
                                .data = port->result,
                                .size = port->result_size};
    return fill_struct(array, &result, sizeof result);
}
