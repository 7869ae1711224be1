/* A call's way from its start to its outcome: its turns, its threads, and how it stops.
 *
 * A call never blocks a thread while it waits. Its steps return SUSPENDED, and go on from the same
 * step once it is ready again: on its caller's thread, or on a worker. It holds at most a place
 * among the calls of its instance or model, and a turn at one device. */
#include "executor/internal.h"

enum {
    MOST_SPARE_CALLS = 16,
    /* How long a caller may be kept from noticing a deadline. */
    LATE_NS = 5000000
};

static _Thread_local Call *current;

Call *call_current(void) { return current; }

void *call_user(const Call *call) { return call->user; }

void *call_model_user(const Call *call) { return call->model->options.user; }

nnhal_status call_status(const Call *call) { return call->status; }

bool call_was_stopped(const Call *call) { return call->stopped; }

const Failure *call_failure(const Call *call) { return &call->workspace.failure; }

nnhal_priority call_priority(const Call *call) { return call->model->options.priority; }

int64_t call_deadline(const Call *call) { return call->options.deadline_ns; }

Buffer *call_signal(Call *call) { return call->workspace.signal; }

static uint32_t state_count(const Call *call) {
    return count_of(model_signature(call->model), TABLE_STATES);
}

/* Lifetime */

static Call *allocate(const Model *model) {
    const Header *header = model_signature(model)->header;
    Call *call = calloc(1, sizeof *call);
    Argument *arguments =
        calloc((size_t)header->inputs.count + header->outputs.count + 1, sizeof *arguments);
    Slot *states = calloc(state_slot_count(model) + 1, sizeof(Slot));
    if (!call || !arguments || !states) {
        free(states);
        free(call);
        free(arguments);
        return NULL;
    }
    call->workspace.states = states;
    call->workspace.inputs = arguments;
    call->workspace.outputs = arguments + header->inputs.count;
    call->workspace.pool.keeps = model->options.keeps_buffers;
    os_condition_init(&call->workspace.changed);
    return call;
}

static void dispose(Call *call) {
    Model *model = call->model;
    Workspace *workspace = &call->workspace;
    void *user = call->user;
    workspace_clear(call);
    Call *parent = call->parent;
    const Argument *end = workspace->outputs + model_signature(model)->header->outputs.count;
    for (Argument *argument = workspace->inputs; argument < end; argument++) {
        buffer_release(&workspace->pool, argument->owner);
        buffer_release(NULL, argument->array);
        argument->owner = argument->array = NULL;
    }
    if ((call->mode == CALL_RUN || parent) && call->status == NNHAL_OK && call->has_begun &&
        !workspace->pool.keeps)
        pool_trim(&workspace->pool);
    /* A driver that the host implements may have kept it. */
    if (workspace->signal && atomic_load(&workspace->signal->references) > 1) {
        buffer_release(NULL, workspace->signal);
        workspace->signal = NULL;
    }
    executable_release(model, call->executable);
    runtime_lock();
    const bool spare = model->spare_count < MOST_SPARE_CALLS;
    if (spare) {
        workspace->next_spare = model->spare_calls;
        model->spare_calls = call;
        model->spare_count++;
    }
    runtime_unlock();
    if (!spare) {
        workspace_free(workspace);
        free(call);
    }
    /* Last, since the host may free the model now. */
    if (parent)
        call_release(parent);
    else if (user && model->host->disposed)
        model->host->disposed(user);
}

/* `executable` is NULL for the one that the model would choose. */
static Call *create(Instance *instance, CallMode mode, Executable *executable) {
    Model *model = instance->model;
    runtime_lock();
    Call *call = model->spare_calls;
    if (call) {
        model->spare_calls = call->workspace.next_spare;
        model->spare_count--;
    }
    /* A device counts as failed only once a program can do without it. */
    if (executable)
        executable->users++;
    else
        executable = executable_acquire(model, 0);
    runtime_unlock();
    if (!call && !(call = allocate(model))) {
        executable_release(model, executable);
        return NULL;
    }
    memset(call, 0, offsetof(Call, workspace));
    call->instance = instance;
    call->model = model;
    call->mode = mode;
    call->references = 1;
    call->generation = os_generation();
    Workspace *workspace = &call->workspace;
    if (workspace_switch(call, executable) != NNHAL_OK ||
        !(workspace->signal || (workspace->signal = buffer_new(NULL, sizeof(int32_t))))) {
        dispose(call);
        return NULL;
    }
    call->signal.value = workspace->signal->data;
    signal_set(&call->signal, NNHAL_SIGNAL_NONE);
    return call;
}

Call *call_new(Instance *instance, CallMode mode, void *user) {
    Call *call = create(instance, mode, NULL);
    if (call)
        call->user = user;
    return call;
}

void call_retain(Call *call) {
    runtime_lock();
    call->references++;
    runtime_unlock();
}

void call_release(Call *call) {
    runtime_lock();
    const bool last = !--call->references;
    runtime_unlock();
    if (last)
        dispose(call);
}

/* Outcomes. These need the lock. */

static void run_disposal(Task *task) {
    runtime_unlock();
    dispose(OWNER(task, Call, callback));
    runtime_lock();
}

static void run_callback(Task *task) {
    Call *call = OWNER(task, Call, callback);
    runtime_unlock();
    call->model->host->completed(call);
    runtime_lock();
}

static void announce(Call *call) {
    if (call->has_outcome || call->writing)
        return;
    call->has_outcome = true;
    call->outer = NULL;
    give_back_arrays(call);
    task_withdraw(QUEUE_TIMERS, &call->expiry);
    os_wake_all(&call->workspace.changed);
    if (call->options.background) {
        call->references++;
        call->callback.run = run_callback;
        task_post(QUEUE_CALLBACKS, &call->callback);
    }
}

static bool is_late(const Call *call) {
    return call->options.deadline_ns && os_now() >= call->options.deadline_ns;
}

static void commit(Call *call) {
    call->executable->runs += call->mode == CALL_RUN;
    if (call->mode == CALL_RUN || call->mode == CALL_WRITE_STATE || call->mode == CALL_RESET_STATE)
        commit_states(call);
}

static void drop_reference(Call *call) {
    if (--call->references)
        return;
    call->callback.run = run_disposal;
    task_post(QUEUE_CALLBACKS, &call->callback);
}

static bool stop(Call *call, nnhal_status reason);
static void make_ready(Call *call);

static void drop_side_calls(Call *call) {
    for (call->awaited = NULL; call->side_count;) {
        Call *side = call->sides[--call->side_count];
        stop(side, NNHAL_CANCELLED);
        call->has_left_work = true;
        drop_reference(side);
    }
}

static void end(Call *call, nnhal_status status) {
    if (!call->stopped && status == NNHAL_OK && is_late(call))
        status = call_fail(call, NNHAL_DEADLINE_EXCEEDED, "the deadline has passed");
    if (!call->stopped && (call->status = status) == NNHAL_OK)
        commit(call);
    call->phase = PHASE_ENDED;
    call->writing = false;
    task_withdraw(QUEUE_CALLS, &call->advancing);
    drop_side_calls(call);
    /* The next in its queue must have entered the device's before that is given away. */
    Scheduler *device = scheduler_remove(&call->turn);
    scheduler_review(scheduler_remove(&call->place));
    scheduler_review(device);
    announce(call);
    if (call->reserves_threads)
        threads_release();
    if (call->parent && call->parent->awaited == call) {
        call->parent->awaited = NULL;
        make_ready(call->parent);
    }
    drop_reference(call);
}

/* What still runs no longer holds up others. */
static bool stop(Call *call, nnhal_status reason) {
    if (call->stopped || call->phase == PHASE_ENDED || call->generation != os_generation())
        return false;
    call->stopped = true;
    call->status = reason;
    signal_set(&call->signal, NNHAL_SIGNAL_CANCEL);
    if (call->phase == PHASE_NEW)
        return true;
    if (call->phase != PHASE_RUNNING) {
        end(call, reason);
        return true;
    }
    for (uint32_t i = 0; i < call->side_count; i++)
        stop(call->sides[i], reason);
    scheduler_review(scheduler_remove(&call->place));
    scheduler_review(call->turn.scheduler);
    announce(call);
    return true;
}

static void expire(Task *task) { stop(OWNER(task, Call, expiry), NNHAL_DEADLINE_EXCEEDED); }

nnhal_status call_poll(Call *call) {
    if (__atomic_load_n(call->signal.value, __ATOMIC_RELAXED) == NNHAL_SIGNAL_CANCEL)
        return call_fail(call, NNHAL_CANCELLED, "the call was cancelled");
    return is_late(call) ? call_fail(call, NNHAL_DEADLINE_EXCEEDED, "the deadline has passed")
                         : NNHAL_OK;
}

nnhal_status call_begin_writing(Call *call, bool interruptible) {
    TRY(call_poll(call));
    call->writing = true;
    call->unstoppable = !interruptible;
    return NNHAL_OK;
}

void call_end_writing(Call *call) {
    call->writing = false;
    if (call->stopped)
        announce(call);
}

/* Turns. These need the lock too. */

static void make_ready(Call *call) {
    call->phase = PHASE_READY;
    if (call->on_worker)
        task_post(QUEUE_CALLS, &call->advancing);
    else
        os_wake_all(&call->workspace.changed);
}

static void turn_granted(Turn *turn) {
    Call *call = OWNER(turn, Call, turn);
    if (call->phase == PHASE_WAITING)
        make_ready(call);
}

static void enter_device(Call *call, const Context *context) {
    const bool shared = call->outer_scheduler == context->scheduler;
    const Device *device = &context->device;
    call->has_stepped = false;
    call->turn = (Turn){.share = device_share(device->kind, device->preference, device->threads,
                                              call->model->options.cores),
                        .priority = shared ? call->outer_priority : call_priority(call),
                        .interruptible = device->interruptible,
                        .signal = &call->signal,
                        .granted_to = turn_granted};
    /* To wait for one device while an outer call holds another could close a circle. */
    scheduler_enter(context->scheduler, &call->turn, call->outer_scheduler != NULL);
}

static void place_granted(Turn *place) {
    Call *call = OWNER(place, Call, place);
    /* So that calls which wait for their first device are in order, and have no threads. For a
     * device with memory, they copy their inputs meanwhile. */
    const Context *first = call->executable->first_scheduled;
    if (call->on_worker && first && !first->memory && call->mode == CALL_RUN)
        enter_device(call, first);
    else
        make_ready(call);
}

nnhal_status call_take_turn(Call *call, const Context *context) {
    Turn *turn = &call->turn;
    if (turn->scheduler != context->scheduler || (call->has_stepped && scheduler_outstayed(turn))) {
        Scheduler *left = scheduler_remove(turn);
        signal_set(&call->signal, NNHAL_SIGNAL_NONE);
        enter_device(call, context);
        /* Only now, or a less urgent call would slip in between the two. */
        scheduler_review(left);
    }
    if (turn->granted)
        return NNHAL_OK;
    call->phase = PHASE_WAITING;
    return SUSPENDED;
}

void call_leave_device(Call *call) {
    if (!call->turn.scheduler)
        return;
    Scheduler *left = scheduler_remove(&call->turn);
    signal_set(&call->signal, NNHAL_SIGNAL_NONE);
    scheduler_review(left);
}

nnhal_status call_keep_caller_free(Call *call, double expected_ns, bool sure) {
    const CallOptions *options = &call->options;
    if (call->on_worker || options->in_place || !(options->deadline_ns || options->patience_ns))
        return NNHAL_OK;
    const int64_t now = os_now();
    if (!call->began_ns)
        call->began_ns = now;
    const bool timely =
        !options->deadline_ns ||
        (sure && (expected_ns < LATE_NS || 2 * expected_ns < options->deadline_ns - now));
    const bool brief =
        !options->patience_ns || now - call->began_ns + expected_ns < options->patience_ns;
    if ((timely && brief) || !threads_reserve(false))
        return NNHAL_OK;
    call->on_worker = call->reserves_threads = true;
    make_ready(call);
    return SUSPENDED;
}

/* Running */

/* Moves the call to a program that does without the device that has failed. */
static bool fall_back(Call *call) {
    Model *model = call->model;
    const bool lasting = call->fault == FAULT_LASTING;
    const uint64_t device = (uint64_t)1 << call->faulty_device;
    const uint64_t avoided = call->avoided_devices | (lasting ? 0 : device);
    if (call->fault == FAULT_NONE ||
        (call->mode != CALL_RUN && call->mode != CALL_PREPARE && call->mode != CALL_EXPORT) ||
        (model->host->fall_back &&
         !model->host->fall_back(call, call->faulty_device, lasting, avoided)))
        return false;
    runtime_lock();
    Executable *next = executable_acquire(model, avoided | device);
    drop_side_calls(call);
    if (next && lasting)
        model->failed_devices |= device;
    runtime_unlock();
    call->avoided_devices = avoided;
    call->fault = FAULT_NONE;
    return next && workspace_switch(call, next) == NNHAL_OK &&
           (!call->is_bound || bind_sizes(call) == NNHAL_OK);
}

static nnhal_status perform(Call *call) {
    if (call->mode == CALL_PREPARE)
        return prepare_partitions(call);
    if (call->mode == CALL_EXPORT)
        return export_partitions(call);
    const bool begins = !call->has_begun && !call->parent;
    if (begins)
        load_arguments(call);
    call->has_begun = true;
    if (call->parent)
        return run_partition(call, &program_of(call)->steps[call->step]);
    if (call->mode != CALL_RUN)
        return fetch_states(call);
    if (begins)
        TRY(grow_states(call));
    TRY(run_steps(call));
    return store_results(call);
}

/* With the lock, which it releases meanwhile: runs a call that is ready, as far as it can go. */
static void advance(Call *call) {
    call->phase = PHASE_RUNNING;
    call->has_started = true;
    runtime_unlock();
    Call *outer = current;
    current = call;
    nnhal_status status;
    while ((status = perform(call)) > NNHAL_OK && fall_back(call))
        ;
    current = outer;
    runtime_lock();
    if (status != SUSPENDED)
        end(call, status == NNHAL_OK ? status : call->workspace.failure.status);
}

static void advance_on_worker(Task *task) { advance(OWNER(task, Call, advancing)); }

/* Side calls */

Call *side_call_new(Call *call) {
    Call *side = create(call->instance, CALL_STEP, call->executable);
    if (!side)
        return NULL;
    call_retain(call);
    side->parent = side->outer = call;
    side->user = call->user;
    side->options.deadline_ns = call->options.deadline_ns;
    return side;
}

bool side_call_start(Call *side) {
    Call *call = side->parent;
    runtime_lock();
    const bool started = !call->stopped && threads_reserve(false);
    if (started) {
        /* It may need the very turn that this call holds. */
        call_leave_device(call);
        call->sides[call->side_count++] = side;
        side->references++;
        side->on_worker = side->reserves_threads = true;
        side->advancing.run = advance_on_worker;
        make_ready(side);
    }
    runtime_unlock();
    return started;
}

nnhal_status side_call_await(Call *call, uint32_t index) {
    Call *side = call->sides[index];
    runtime_lock();
    nnhal_status status = call_poll(call);
    if (status == NNHAL_OK && side->phase == PHASE_ENDED) {
        call->sides[index] = call->sides[--call->side_count];
    } else if (status == NNHAL_OK) {
        call_leave_device(call);
        call->awaited = side;
        call->phase = PHASE_WAITING;
        status = SUSPENDED;
    }
    runtime_unlock();
    return status;
}

/* Starting and waiting */

/* A driver or a custom operator may call a model in turn. */
static nnhal_status note_outer_call(Call *call) {
    if (!current || current->generation != os_generation())
        return NNHAL_OK;
    const bool has_turn = current->turn.granted;
    call->outer_scheduler = has_turn ? current->turn.scheduler : current->outer_scheduler;
    call->outer_priority = has_turn ? current->turn.priority : current->outer_priority;
    if (call->options.background)
        return NNHAL_OK;
    for (const Call *outer = current; outer; outer = outer->outer)
        if (outer->place.scheduler == &call->instance->queue && call->mode != CALL_PREPARE &&
            call->mode != CALL_EXPORT)
            return call_fail(
                call, NNHAL_INVALID_ARGUMENT,
                "a model with state was used from inside its own run, and would wait for "
                "itself; use an instance() of it there");
    call->outer = current;
    return NNHAL_OK;
}

nnhal_status call_admit(Call *call, CallOptions options) {
    call->options = options;
    const Argument *end =
        call->workspace.outputs + model_signature(call->model)->header->outputs.count;
    bool has_arrays = false;
    for (const Argument *argument = call->workspace.inputs; argument < end; argument++)
        has_arrays |= argument->array != NULL;
    if (!current && !options.background && !has_arrays)
        return NNHAL_OK;
    runtime_lock();
    nnhal_status status = note_outer_call(call);
    if (status == NNHAL_OK && has_arrays)
        status = claim_arrays(call);
    if (status == NNHAL_OK && options.background && !threads_reserve(options.deadline_ns != 0)) {
        give_back_arrays(call);
        status = call_fail(call, NNHAL_FAILED, "there is no thread to run the call on");
    }
    runtime_unlock();
    return status;
}

static void enqueue(Call *call) {
    const CallOptions *options = &call->options;
    call->on_worker = call->reserves_threads = options->background;
    call->references++;
    call->phase = PHASE_WAITING;
    call->advancing.run = advance_on_worker;
    if (call->stopped)
        end(call, call->status);
    else if (is_late(call))
        stop(call, NNHAL_DEADLINE_EXCEEDED);
    if (call->stopped)
        return;
    if (options->background && options->deadline_ns) {
        call->expiry = (Task){.run = expire, .due_ns = options->deadline_ns};
        task_post(QUEUE_TIMERS, &call->expiry);
    }
    call->place = (Turn){.share = 1, .granted_to = place_granted};
    if (state_count(call) && call->mode != CALL_PREPARE && call->mode != CALL_EXPORT) {
        scheduler_enter(&call->instance->queue, &call->place, false);
    } else if (options->background) {
        call->place.share /= background_calls(call->model->options.cores);
        scheduler_enter(&call->model->background_queue, &call->place,
                        call->outer_scheduler != NULL);
    } else {
        call->phase = PHASE_READY;
    }
}

void call_start(Call *call) {
    runtime_lock();
    enqueue(call);
    runtime_unlock();
}

bool call_wait(Call *call, int64_t timeout_ns) {
    const int64_t deadline_ns = call->options.deadline_ns;
    int64_t until_ns = 0;
    runtime_lock();
    while (!call->has_outcome) {
        if (call->phase == PHASE_READY && !call->on_worker) {
            advance(call);
            continue;
        }
        if (is_late(call) && stop(call, NNHAL_DEADLINE_EXCEEDED))
            continue;
        if (timeout_ns && !until_ns)
            until_ns = os_now() + timeout_ns;
        else if (timeout_ns && os_now() >= until_ns)
            break;
        const bool sooner = deadline_ns && !call->stopped && (!until_ns || deadline_ns < until_ns);
        runtime_wait(&call->workspace.changed, sooner ? deadline_ns : until_ns);
    }
    const bool has_outcome = call->has_outcome;
    runtime_unlock();
    return has_outcome;
}

bool call_cancel(Call *call, bool force) {
    runtime_lock();
    if (force || !(call->writing && call->unstoppable))
        stop(call, NNHAL_CANCELLED);
    const bool cancelled = call->stopped && call->status == NNHAL_CANCELLED;
    runtime_unlock();
    return cancelled;
}

bool call_has_left_work(Call *call) {
    runtime_lock();
    const bool has_left_work = call->stopped || call->has_left_work;
    runtime_unlock();
    return has_left_work;
}

bool call_has_started(Call *call) {
    runtime_lock();
    const bool has_started = call->has_started;
    runtime_unlock();
    return has_started;
}

void call_mirror_signal(Call *call, int32_t *mirror) {
    runtime_lock();
    call->signal.mirror = mirror;
    signal_set(&call->signal, *call->signal.value);
    runtime_unlock();
}
