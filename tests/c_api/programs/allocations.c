/* Counts and fails the allocations of the runtime, of `cpu` and of `sample`, which are linked in
 * with these functions wrapped. The model has one float32 input.
 *
 *   allocations steady FILE
 *       Runs with known shapes must allocate nothing.
 *   allocations fail FILE MODE FOLDER [CERTIFICATE LIBRARY]
 *       Fails each in turn, and prints each first output as hex. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "expect.h"

enum { MOST_LIVE = 4096, MOST_BYTES = 1 << 23 };

static atomic_long attempts, doomed, allocations;
static void *_Atomic live[MOST_LIVE];

static bool fails(void) { return ++attempts == doomed && (errno = ENOMEM); }

static bool exchange(void *old, void *new) {
    for (int i = 0; i < MOST_LIVE; i++)
        if (live[i] == old && atomic_compare_exchange_strong(&live[i], &(void *){old}, new))
            return true;
    return false;
}

static void *tracked(void *block) {
    allocations++;
    EXPECT(exchange(NULL, block));
    return block;
}

#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size) { return fails() ? NULL : tracked(__real_malloc(size)); }

WRAP(void *, calloc, size_t count, size_t size) {
    return fails() ? NULL : tracked(__real_calloc(count, size));
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size) {
    return fails() ? NULL : tracked(__real_aligned_alloc(alignment, size));
}

WRAP(void *, realloc, void *block, size_t size) {
    if (fails())
        return NULL;
    exchange(block, NULL);
    return tracked(__real_realloc(block, size));
}

WRAP(void, free, void *block) {
    exchange(block, NULL);
    __real_free(block);
}

WRAP(void *, mmap, void *place, size_t size, int protection, int flags, int file, off_t offset) {
    void *block = fails() ? MAP_FAILED : __real_mmap(place, size, protection, flags, file, offset);
    return block == MAP_FAILED || flags & MAP_FIXED ? block : tracked(block);
}

WRAP(int, munmap, void *block, size_t size) {
    exchange(block, NULL);
    return __real_munmap(block, size);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *how, void *(*body)(void *),
     void *user) {
    return fails() ? EAGAIN : __real_pthread_create(thread, how, body, user);
}

/* While it is not 0, each look at the clock takes 2 ms. Tuning is then quick, and repeatable. */
static _Thread_local int64_t pretended_ms;

WRAP(int, clock_gettime, clockid_t clock, struct timespec *time) {
    if (!pretended_ms)
        return __real_clock_gettime(clock, time);
    pretended_ms += 2;
    *time = (struct timespec){pretended_ms / 1000, pretended_ms % 1000 * 1000000};
    return 0;
}

/* Fails only for the doomed allocation, and succeeds when it is tried again. */
#define STEP(call)                                                                                 \
    do {                                                                                           \
        const bool was_ahead = attempts < doomed;                                                  \
        const nnhal_status status = (call);                                                        \
        if (status != NNHAL_OK) {                                                                  \
            EXPECT(status == NNHAL_OUT_OF_MEMORY && was_ahead && attempts >= doomed);              \
            EXPECT(strstr(nnhal_last_message(), "memory") ||                                       \
                   strstr(nnhal_last_message(), "thread"));                                        \
            OK(call);                                                                              \
        }                                                                                          \
    } while (0)

/* A certificate is for a library, which then takes the place of the `sample` that is linked in. */
static const char *certificate, *library;
static float input[MOST_BYTES / 4], buffers[2][MOST_BYTES / 4];

/* A symbolic first axis gets `rows`. */
static void set_input(const nnhal_model *model, nnhal_call *call, int64_t rows) {
    NNHAL_INIT(nnhal_port, port);
    OK(nnhal_model_get_input(model, 0, &port));
    int64_t shape[4], count = 1;
    for (uint32_t axis = 0; axis < port.rank; axis++)
        count *= shape[axis] = port.shape[axis] < 0 ? rows : port.shape[axis];
    for (int64_t i = 0; i < count; i++)
        input[i] = (float)(i * 7 % 11 - 4) / 4;
    OK(nnhal_call_set_input(call, 0, NNHAL_FLOAT32, shape, port.rank, input, 4 * count));
}

static nnhal_status run(nnhal_call *call, bool background) {
    const nnhal_status status =
        background ? nnhal_call_start(call, NULL, NULL) : nnhal_call_run(call);
    return status == NNHAL_OK ? nnhal_call_wait(call, -1) : status;
}

static void print_output(const nnhal_call *call) {
    NNHAL_INIT(nnhal_array, array);
    OK(nnhal_call_get_output(call, 0, &array));
    for (uint64_t i = 0; i < array.size; i++)
        printf("%02x", ((const uint8_t *)array.data)[i]);
    printf("\n");
}

static nnhal_status open_copy(const char *path, nnhal_model **model) {
    FILE *file = fopen(path, "rb");
    const size_t size = fread(buffers, 1, sizeof buffers, file);
    fclose(file);
    return nnhal_model_open_memory(buffers, size, NNHAL_COPY, model);
}

static void use_model(const char *path, nnhal_tuning_mode mode, const char *folder, bool again) {
    nnhal_model *model;
    nnhal_instance *instance;
    nnhal_call *call;
    const nnhal_attribute option = {.struct_size = sizeof option,
                                    .kind = NNHAL_ATTRIBUTE_INTS,
                                    .name = "memory_mb",
                                    .count = 1,
                                    .ints = &(int64_t){8}};
    STEP(library ? nnhal_load_drivers(library) : nnhal_register_driver(nnhal_get_driver()));
    STEP(again ? open_copy(path, &model) : nnhal_model_open(path, &model));
    STEP(nnhal_model_add_device(model, "sample"));
    STEP(nnhal_model_set_cache_dir(model, folder));
    STEP(nnhal_model_set_tuning_cache_dir(model, folder));
    if (certificate)
        STEP(nnhal_model_add_certificate(model, certificate));
    else
        STEP(nnhal_model_set_driver_option(model, "sample", &option));
    OK(nnhal_model_set_tuning_mode(model, mode));
    OK(nnhal_model_set_profile(model, true));
    pretended_ms = mode != NNHAL_TUNING_OFF;
    STEP(nnhal_model_build(model));
    pretended_ms = 0;
    STEP(nnhal_instance_create(model, &instance));
    STEP(nnhal_call_create(instance, &call));
    set_input(model, call, 3);
    if (again)
        OK(nnhal_call_set_output(call, 0, buffers[0], MOST_BYTES));
    else
        STEP(nnhal_call_prepare(call));
    OK(nnhal_call_set_deadline(call, again ? 1000 : 0));
    for (int background = 0; background < 2; background++) {
        STEP(run(call, background));
        print_output(call);
        STEP(nnhal_instance_reset(instance));
    }
    nnhal_model_release(model);
    nnhal_instance_release(instance);
    nnhal_call_release(call);
}

typedef struct Outcome {
    long attempts, live;
} Outcome;

/* In a process of its own, so that what happens once in a process happens each time. */
static Outcome try_failing(long which, const char *path, nnhal_tuning_mode mode,
                           const char *parent) {
    int ends[2], status;
    Outcome outcome = {0};
    EXPECT(!pipe(ends));
    if (!fork()) {
        char folder[4096];
        snprintf(folder, sizeof folder, "%s/%ld", parent, which);
        doomed = which;
        use_model(path, mode, folder, false);
        use_model(path, mode, folder, true);
        outcome.attempts = attempts;
        for (int i = 0; i < MOST_LIVE; i++)
            outcome.live += live[i] != NULL;
        exit(write(ends[1], &outcome, sizeof outcome) != sizeof outcome);
    }
    close(ends[1]);
    wait(&status);
    if (status || read(ends[0], &outcome, sizeof outcome) != sizeof outcome) {
        fprintf(stderr, "with allocation %ld failed\n", which);
        exit(1);
    }
    close(ends[0]);
    return outcome;
}

static void fail_each(const char *path, nnhal_tuning_mode mode, const char *folder) {
    /* Two drivers, each with a device and that with a scheduler, last as long as the process. So
     * does the note of one's memory. */
    enum { LASTING = 7 };
    for (long which = 1;; which++) {
        const Outcome outcome = try_failing(which, path, mode, folder);
        if (outcome.live > LASTING) {
            fprintf(stderr, "%ld blocks are left with allocation %ld failed\n", outcome.live,
                    which);
            exit(1);
        }
        if (outcome.attempts < which)
            return;
    }
}

static void run_steadily(const char *path, bool own_buffers, bool background) {
    static const int64_t rows[] = {2, 9000, 300};
    nnhal_model *model;
    nnhal_instance *instance;
    nnhal_call *call;
    uint32_t inputs, outputs;
    OK(nnhal_model_open(path, &model));
    OK(nnhal_model_port_counts(model, &inputs, &outputs));
    OK(nnhal_model_build(model));
    OK(nnhal_instance_create(model, &instance));
    OK(nnhal_call_create(instance, &call));
    for (uint32_t i = 0; own_buffers && i < outputs; i++)
        OK(nnhal_call_set_output(call, i, buffers[i], MOST_BYTES));
    for (int turn = 0; turn < 12; turn++) {
        const long before = allocations;
        set_input(model, call, rows[turn % 3]);
        OK(run(call, background));
        if (turn == 7)
            OK(nnhal_instance_reset(instance));
        EXPECT(turn ? turn < 3 || allocations == before : allocations > before);
    }
    nnhal_call_release(call);
    nnhal_instance_release(instance);
    nnhal_model_release(model);
}

int main(int count, char **arguments) {
    certificate = count == 7 ? arguments[5] : NULL;
    library = count == 7 ? arguments[6] : NULL;
    if (count >= 5)
        fail_each(arguments[2], atoi(arguments[3]), arguments[4]);
    for (int way = 0; count == 3 && way < 4; way++)
        run_steadily(arguments[2], way & 1, way & 2);
    return count != 3 && count < 5;
}
