/* The driver of the library $INNER, with the fault that $FAULT names. */
#include <dlfcn.h>
#include <fenv.h>
#include <nnhal/driver.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static nnhal_driver inner, outer;

static int has(const char *fault) { return !strcmp(getenv("FAULT"), fault); }

static nnhal_status execute(const nnhal_partition *partition, const nnhal_execution *execution,
                            nnhal_error *error) {
    static char *earlier;
    static void *volatile leaked;
    const nnhal_buffer *input = execution->inputs[0], *output = execution->outputs[0];
    char *x = input->data, *y = output->data;
    puts("chatter");
    if (has("early") && execution->deadline_ns)
        return NNHAL_DEADLINE_EXCEEDED;
    if (has("early"))
        usleep(30000);
    if (has("crash"))
        abort();
    while (has("hang"))
        pause();
    const nnhal_status status = inner.execute(partition, execution, error);
    if (has("wrong"))
        y[3] ^= 1;
    if (has("past"))
        y[output->size] = 1;
    if (has("before"))
        y[-1] = 1;
    if (has("input"))
        x[0] ^= 1;
    if (has("reads"))
        for (int i = 0; i < 8; i++)
            (void)((volatile char *)x)[input->size + i];
    if (has("late") && earlier && earlier != y)
        earlier[0] ^= 1;
    if (has("signal") && execution->signal && !*execution->signal)
        *(int32_t *)execution->signal = 7;
    if (has("rounding"))
        fesetround(FE_UPWARD);
    if (has("leak"))
        leaked = malloc(500);
    (void)leaked;
    earlier = y;
    return status;
}

static nnhal_status copy(uint32_t device, const nnhal_buffer *source, const nnhal_buffer *target,
                         const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error) {
    nnhal_buffer from = *source, to = *target;
    if (has("short") && to.size > 1)
        from.size = --to.size;
    return inner.copy(device, &from, &to, waits, fence, error);
}

static nnhal_status enqueue(const nnhal_partition *partition, const nnhal_execution *execution,
                            const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error) {
    const nnhal_waits none = {sizeof none, 0, NULL};
    return inner.enqueue(partition, execution, has("impatient") ? &none : waits, fence, error);
}

const nnhal_driver *nnhal_get_driver(void) {
    const nnhal_driver *(*get)(void);
    *(void **)&get = dlsym(dlopen(getenv("INNER"), RTLD_NOW), "nnhal_get_driver");
    outer = inner = *get();
    outer.execute = execute;
    outer.copy = inner.copy ? copy : NULL;
    outer.enqueue = inner.enqueue ? enqueue : NULL;
    return &outer;
}
