/* Runs in the background, on threads and across a fork: `background CPU_LIBRARY FILE`.
 *
 * The model adds its four floats to its state. `cpu` runs it behind a gate, which stands for a
 * driver that takes as long as the test likes and heeds no signal. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

#define AWAIT(condition)                                                                           \
    while (!(condition))                                                                           \
    usleep(100)

static const nnhal_driver *cpu;
static const char *path;
static atomic_bool closed, opens_after_cancel;
static atomic_int inside, contexts;

static nnhal_status execute(const nnhal_partition *partition, const nnhal_execution *execution,
                            nnhal_error *error) {
    inside++;
    AWAIT(!closed || (opens_after_cancel && __atomic_load_n(execution->signal, __ATOMIC_RELAXED)));
    if (closed)
        usleep(20000);
    nnhal_execution heedless = *execution;
    heedless.signal = NULL;
    heedless.deadline_ns = 0;
    const nnhal_status status = cpu->execute(partition, &heedless, error);
    inside--;
    return status;
}

static nnhal_status get_traits(uint32_t device, const nnhal_settings *settings,
                               nnhal_traits *traits, nnhal_error *error) {
    const nnhal_status status = cpu->get_traits(device, settings, traits, error);
    traits->abilities = 0;
    return status;
}

static nnhal_status create_context(uint32_t device, const nnhal_settings *settings,
                                   nnhal_context **context, nnhal_error *error) {
    contexts++;
    return cpu->create_context(device, settings, context, error);
}

static void release_context(nnhal_context *context) {
    cpu->release_context(context);
    contexts--;
}

typedef struct Session {
    void *bytes;
    nnhal_model *model;
    nnhal_instance *instance;
    nnhal_call *call;
    atomic_int callbacks, successes;
    nnhal_status status;
    pthread_t thread;
} Session;

static const float ones[4] = {1, 1, 1, 1};

static nnhal_call *new_call(const Session *s, const float *x) {
    nnhal_call *call;
    OK(nnhal_call_create(s->instance, &call));
    OK(nnhal_call_set_input(call, 0, NNHAL_FLOAT32, NULL, 0, x, sizeof ones));
    return call;
}

static void begin(Session *s, nnhal_ownership ownership) {
    enum { ROOM = 1 << 16 };
    *s = (Session){.bytes = aligned_alloc(64, ROOM)};
    FILE *file = fopen(path, "rb");
    OK(nnhal_model_open_memory(s->bytes, fread(s->bytes, 1, ROOM, file), ownership, &s->model));
    fclose(file);
    OK(nnhal_model_set_threads(s->model, 1));
    OK(nnhal_model_set_profile(s->model, true));
    OK(nnhal_model_build(s->model));
    OK(nnhal_instance_create(s->model, &s->instance));
    s->call = new_call(s, ones);
}

static void end(Session *s) {
    nnhal_model_release(s->model);
    nnhal_instance_release(s->instance);
    nnhal_call_release(s->call);
    free(s->bytes);
}

static float sum(const nnhal_call *call) {
    NNHAL_INIT(nnhal_array, array);
    OK(nnhal_call_get_output(call, 0, &array));
    return ((const float *)array.data)[3];
}

static float next_sum(nnhal_call *call) {
    OK(nnhal_call_run(call));
    return sum(call);
}

static void note(nnhal_call *call, nnhal_status status, void *user) {
    Session *s = user;
    s->status = status;
    s->thread = pthread_self();
    EXPECT(status != NNHAL_CANCELLED || strstr(nnhal_last_message(), "cancelled"));
    EXPECT(nnhal_call_wait(call, -1) == status);
    s->callbacks++;
}

static void a_run_takes_a_copy_and_calls_back_once(Session *s) {
    float x[4] = {0, 0, 0, 5};
    OK(nnhal_call_set_input(s->call, 0, NNHAL_FLOAT32, NULL, 0, x, sizeof x));
    closed = true;
    OK(nnhal_call_start(s->call, note, s));
    x[3] = 200;
    EXPECT(nnhal_call_wait(s->call, 0) == NNHAL_PENDING);
    EXPECT(nnhal_call_wait(s->call, 0.001) == NNHAL_PENDING);
    EXPECT(nnhal_call_run(s->call) == NNHAL_INVALID_ARGUMENT);
    EXPECT(nnhal_call_start(s->call, note, s) == NNHAL_INVALID_ARGUMENT);
    EXPECT(nnhal_call_set_output(s->call, 0, NULL, 0) == NNHAL_INVALID_ARGUMENT);
    closed = false;
    OK(nnhal_call_wait(s->call, -1));
    EXPECT(s->callbacks == 1 && !s->status && !pthread_equal(s->thread, pthread_self()));
    EXPECT(sum(s->call) == 5);
    OK(nnhal_call_start(s->call, note, s));
    EXPECT(nnhal_call_wait(s->call, -1) == NNHAL_INVALID_ARGUMENT && s->callbacks == 2);
    EXPECT(strstr(nnhal_last_message(), "x is too large"));
}

static void runs_on_one_state_keep_their_order(Session *s) {
    nnhal_call *calls[20];
    closed = true;
    for (int i = 0; i < 20; i++)
        OK(nnhal_call_start(calls[i] = new_call(s, ones), NULL, NULL));
    OK(nnhal_call_cancel(calls[19]));
    EXPECT(nnhal_call_wait(calls[19], -1) == NNHAL_CANCELLED);
    closed = false;
    OK(nnhal_instance_reset(s->instance));
    for (int i = 0; i < 20; nnhal_call_release(calls[i++]))
        EXPECT(i == 19 || (!nnhal_call_wait(calls[i], -1) && sum(calls[i]) == i + 1));
    EXPECT(next_sum(s->call) == 1);
}

static void a_cancelled_run_ends_before_its_driver_and_leaves_the_state(Session *s) {
    closed = true;
    OK(nnhal_call_start(s->call, note, s));
    AWAIT(inside);
    OK(nnhal_call_cancel(s->call));
    EXPECT(nnhal_call_wait(s->call, -1) == NNHAL_CANCELLED && inside && s->callbacks == 1);
    closed = false;
    EXPECT(next_sum(s->call) == 1);
}

static void *cancel_once_inside(void *call) {
    AWAIT(inside);
    EXPECT(nnhal_call_wait(call, 0) == NNHAL_PENDING);
    OK(nnhal_call_cancel(call));
    closed = false;
    return NULL;
}

static void another_thread_may_cancel_a_run_that_blocks(Session *s) {
    pthread_t thread;
    closed = true;
    EXPECT(!pthread_create(&thread, NULL, cancel_once_inside, s->call));
    EXPECT(nnhal_call_run(s->call) == NNHAL_CANCELLED && !inside);
    pthread_join(thread, NULL);
    EXPECT(next_sum(s->call) == 1);
}

static void a_deadline_holds_whatever_the_driver_does(Session *s) {
    float buffer[4] = {0};
    OK(nnhal_call_set_output(s->call, 0, buffer, sizeof buffer));
    OK(nnhal_call_set_deadline(s->call, 0.01));
    closed = true;
    EXPECT(nnhal_call_run(s->call) == NNHAL_DEADLINE_EXCEEDED);
    OK(nnhal_call_start(s->call, note, s));
    EXPECT(nnhal_call_wait(s->call, -1) == NNHAL_DEADLINE_EXCEEDED && s->callbacks == 1);
    closed = false;
    AWAIT(!inside);
    EXPECT(buffer[3] == 0);
    OK(nnhal_call_set_deadline(s->call, 1000));
    EXPECT(next_sum(s->call) == 1 && buffer[3] == 1);
}

static void restart(nnhal_call *call, nnhal_status status, void *user) {
    Session *s = user;
    EXPECT(!status && sum(call) == ++s->callbacks);
    if (s->callbacks < 50)
        OK(nnhal_call_start(call, restart, s));
}

static void a_callback_may_begin_the_next_run(Session *s) {
    OK(nnhal_call_start(s->call, restart, s));
    OK(nnhal_call_wait(s->call, -1));
    EXPECT(s->callbacks == 50 && sum(s->call) == 50);
}

static void restart_for_good(nnhal_call *call, nnhal_status status, void *user) {
    ((Session *)user)->callbacks++;
    status = nnhal_call_start(call, restart_for_good, user);
    EXPECT(status == NNHAL_OK || status == NNHAL_CANCELLED);
}

static void a_release_ends_a_chain_of_runs(Session *s) {
    for (int i = 0; i < 30; i++) {
        s->callbacks = 0;
        nnhal_call *call = new_call(s, ones);
        OK(nnhal_call_start(call, restart_for_good, s));
        AWAIT(s->callbacks >= i);
        nnhal_call_release(call);
        EXPECT(s->callbacks > 0);
    }
}

static void release_all(nnhal_call *call, nnhal_status status, void *user) {
    Session *s = user;
    OK(status);
    if (s->successes)
        OK(nnhal_call_start(call, NULL, NULL));
    end(s);
    EXPECT(s->successes || !contexts);
    s->callbacks++;
}

static void a_callback_may_release_everything(Session *s) {
    for (int restarts = 0; restarts < 2; restarts++) {
        s->successes = restarts;
        OK(nnhal_call_start(s->call, release_all, s));
        AWAIT(s->callbacks);
        begin(s, NNHAL_BORROW);
    }
}

static void a_release_waits_for_a_driver_only_with_borrowed_memory(Session *s) {
    for (int borrowed = 1; borrowed >= 0; borrowed--) {
        opens_after_cancel = borrowed;
        closed = true;
        OK(nnhal_call_start(s->call, note, s));
        AWAIT(inside);
        end(s);
        EXPECT(s->callbacks == 1 && s->status == NNHAL_CANCELLED);
        EXPECT(borrowed ? !inside && !contexts : inside);
        closed = false;
        begin(s, NNHAL_COPY);
    }
}

static void *use_freely(void *user) {
    Session *s = user;
    nnhal_call *call = new_call(s, ones);
    for (int i = 0; i < 100; i++) {
        NNHAL_INIT(nnhal_partition_info, info);
        OK(nnhal_model_get_partition(s->model, 0, &info));
        OK(nnhal_call_set_deadline(call, i % 7 ? 0 : 1e-5 * i));
        if (i % 3)
            OK(nnhal_call_start(call, NULL, NULL));
        if (i % 3 == 2)
            OK(nnhal_call_cancel(call));
        const nnhal_status status = i % 3 ? nnhal_call_wait(call, -1) : nnhal_call_run(call);
        EXPECT(!status || status == NNHAL_CANCELLED || status == NNHAL_DEADLINE_EXCEEDED);
        s->successes += !status;
    }
    nnhal_call_release(call);
    return NULL;
}

static void the_state_counts_the_successes_of_many_threads(Session *s) {
    pthread_t threads[8];
    for (int i = 0; i < 8; i++)
        EXPECT(!pthread_create(&threads[i], NULL, use_freely, s));
    for (int i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
    EXPECT(s->successes > 400 && next_sum(s->call) == s->successes + 1);
}

static void the_child_of_a_fork_uses_what_it_inherits(Session *s) {
    OK(nnhal_call_start(s->call, NULL, NULL));
    OK(nnhal_call_wait(s->call, -1));
    /* The driver still has the cancelled run when the process forks. */
    closed = true;
    OK(nnhal_call_start(s->call, NULL, NULL));
    AWAIT(inside);
    OK(nnhal_call_cancel(s->call));
    EXPECT(nnhal_call_wait(s->call, -1) == NNHAL_CANCELLED);
    const pid_t child = fork();
    closed = false;
    EXPECT(next_sum(s->call) == 2);
    OK(nnhal_call_start(s->call, NULL, NULL));
    EXPECT(!nnhal_call_wait(s->call, -1) && sum(s->call) == 3);
    if (!child) {
        end(s);
        _exit(0);
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static void (*const tests[])(Session *) = {
    a_run_takes_a_copy_and_calls_back_once,
    runs_on_one_state_keep_their_order,
    a_cancelled_run_ends_before_its_driver_and_leaves_the_state,
    another_thread_may_cancel_a_run_that_blocks,
    a_deadline_holds_whatever_the_driver_does,
    a_callback_may_begin_the_next_run,
    a_release_ends_a_chain_of_runs,
    a_callback_may_release_everything,
    a_release_waits_for_a_driver_only_with_borrowed_memory,
    the_state_counts_the_successes_of_many_threads,
    the_child_of_a_fork_uses_what_it_inherits,
};

int main(int count, char **arguments) {
    EXPECT(count == 3);
    path = arguments[2];
    const nnhal_driver *(*get_driver)(void) =
        dlsym(dlopen(arguments[1], RTLD_NOW), "nnhal_get_driver");
    static nnhal_driver gated;
    gated = *(cpu = get_driver());
    gated.execute = execute;
    gated.get_traits = get_traits;
    gated.create_context = create_context;
    gated.release_context = release_context;
    OK(nnhal_register_driver(&gated));
    size_t total = sizeof tests / sizeof *tests;
#ifdef WITHOUT_FORK
    total--;
#endif
    for (size_t i = 0; i < total; i++) {
        Session session;
        fprintf(stderr, "test %zu\n", i);
        begin(&session, NNHAL_BORROW);
        tests[i](&session);
        end(&session);
        AWAIT(!contexts);
    }
    return 0;
}
