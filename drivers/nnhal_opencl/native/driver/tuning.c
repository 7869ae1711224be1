/* Chooses among a step's tiles and work-group sizes, by timing them where there is a budget. */
#include "driver/driver.h"
#include "plan/variants.h"

/* Below this work, the cost of a launch hides any difference. */
enum { LEAST_WORK = 1 << 15, REPEATS = 3 };

/* NNHAL_UNSUPPORTED if the device cannot build or run the variant. */
static nnhal_status take_variant(nnhal_context *context, Step *step, const Variant *variant,
                                 nnhal_error *error) {
    const CustomKernel *custom = step->launch.custom;
    ProgramSource source;
    nnhal_error why = {.struct_size = sizeof why};
    ocl_program_source(step, variant, &source);
    nnhal_status status =
        ocl_find_kernel(context->hardware, &source, step->launch.kernel, &step->kernel, &why);
    if (status == NNHAL_UNSUPPORTED)
        return nnhal_fail(error, custom ? NNHAL_INVALID_ARGUMENT : status, step->operation,
                          "the OpenCL kernel of %.60s %.170s",
                          custom ? custom->name : step->launch.file, why.message);
    if (status != NNHAL_OK)
        return nnhal_fail(error, status, step->operation, "%s", why.message);
    if (custom)
        OCL_TRY(ocl_check_signature(step, step->kernel->handle, error));
    if ((size_t)variant->items > step->kernel->most_items ||
        step->kernel->local_bytes > (cl_ulong)context->hardware->limits.local_bytes)
        return nnhal_fail(error, NNHAL_UNSUPPORTED, step->operation,
                          "the device's work-groups are too small for the kernel %s",
                          step->launch.kernel);
    step->variant = *variant;
    return NNHAL_OK;
}

static const Choice *choice_for(const nnhal_context *context, const Step *step) {
    char problem[PROBLEM_SIZE];
    if (!context->choices)
        return NULL;
    ocl_name_problem(step, problem);
    return ocl_find_choice(context, problem);
}

/* The variant that was chosen, or else the first that fits. */
static nnhal_status settle(nnhal_context *context, Step *step, nnhal_error *error) {
    Variant variants[MOST_VARIANTS];
    const int count = ocl_list_variants(&context->limits, &step->launch, variants);
    const Choice *choice = choice_for(context, step);
    for (int i = 0; choice && i < count; i++)
        if (!strcmp(variants[i].name, choice->variant) &&
            take_variant(context, step, &variants[i], error) == NNHAL_OK)
            return NNHAL_OK;
    if (!count)
        return nnhal_fail(error, NNHAL_UNSUPPORTED, step->operation, "its grid is too large");
    nnhal_status status = NNHAL_UNSUPPORTED;
    for (int i = 0; i < count && status == NNHAL_UNSUPPORTED; i++)
        status = take_variant(context, step, &variants[i], error);
    return status;
}

/* The least time of `repeats` runs. */
static nnhal_status run_step(Hardware *hardware, const Step *step, int repeats, int64_t *least,
                             nnhal_error *error) {
    cl_int code = CL_SUCCESS;
    pthread_mutex_lock(&hardware->running);
    *least = INT64_MAX;
    for (int i = 0; i < repeats && code == CL_SUCCESS; i++) {
        cl_event event;
        if ((code = ocl_enqueue_step(hardware, step, &event)) == CL_SUCCESS) {
            code = ocl.WaitForEvents(1, &event);
            *least = lesser(*least, ocl_nanoseconds(event));
            ocl.ReleaseEvent(event);
        }
    }
    pthread_mutex_unlock(&hardware->running);
    return ocl_check(code, "run a kernel", error);
}

/* Building the variants counts as tuning. */
static nnhal_status measure(nnhal_context *context, Step *step, int64_t deadline_ns,
                            nnhal_error *error) {
    Variant variants[MOST_VARIANTS];
    const int count = ocl_list_variants(&context->limits, &step->launch, variants);
    const Variant *best = NULL;
    int64_t best_time = INT64_MAX, before = ocl_now();
    for (const Variant *variant = variants; variant < variants + count; variant++) {
        if (best && (context->tuning_seconds <= 0 || ocl_is_last_resort(variant)))
            break;
        OCL_TRY(ocl_check_deadline(deadline_ns, error));
        const nnhal_status status = take_variant(context, step, variant, error);
        int64_t time = INT64_MAX;
        if (status != NNHAL_UNSUPPORTED)
            OCL_TRY(status ? status : run_step(context->hardware, step, REPEATS, &time, error));
        if (time < best_time)
            best = variant, best_time = time;
        const int64_t now = ocl_now();
        context->tuning_seconds -= (now - before) * 1e-9;
        before = now;
    }
    char problem[PROBLEM_SIZE];
    ocl_name_problem(step, problem);
    return !best || ocl_add_choice(context, problem, best->name) ? NNHAL_OK : ocl_no_memory(error);
}

static bool would_time(const nnhal_context *context, const Step *step) {
    return context->tuning_seconds > 0 && step->launch.work >= LEAST_WORK &&
           !choice_for(context, step);
}

/* Runs the graph on zeros, so that each step that is timed finds valid offsets. */
static nnhal_status time_steps(nnhal_context *context, Plan *plan, int64_t deadline_ns,
                               nnhal_error *error) {
    Hardware *hardware = context->hardware;
    cl_int code = CL_SUCCESS;
    pthread_mutex_lock(&hardware->running);
    for (const Storage *storage = plan->storages; storage && !code; storage = storage->next)
        code = storage->lasting ? ocl_clear(hardware, storage) : CL_SUCCESS;
    pthread_mutex_unlock(&hardware->running);
    OCL_TRY(ocl_check(code, "clear a buffer", error));
    for (Step *step = plan->first; step && context->tuning_seconds > 0; step = step->next) {
        int64_t unused;
        if (would_time(context, step)) {
            OCL_TRY(measure(context, step, deadline_ns, error));
            continue;
        }
        OCL_TRY(ocl_check_deadline(deadline_ns, error));
        OCL_TRY(settle(context, step, error));
        OCL_TRY(run_step(hardware, step, 1, &unused, error));
    }
    return NNHAL_OK;
}

static nnhal_status tune(nnhal_context *context, Plan *plan, int64_t deadline_ns,
                         nnhal_error *error) {
    /* Runs go on between the steps, so they must not have these buffers. */
    Arena own = {0};
    nnhal_status status = ocl_bind_scratch(context->hardware, &own, plan, error);
    if (status == NNHAL_OK)
        status = time_steps(context, plan, deadline_ns, error);
    ocl_unbind_scratch(plan);
    ocl_shrink_arena(&own, NULL);
    return status;
}

nnhal_status ocl_choose_kernels(nnhal_context *context, Plan *plan, int64_t deadline_ns,
                                nnhal_error *error) {
    const Step *timed = plan->first;
    while (timed && !would_time(context, timed))
        timed = timed->next;
    if (timed)
        OCL_TRY(tune(context, plan, deadline_ns, error));
    for (Step *step = plan->first; step; step = step->next) {
        OCL_TRY(ocl_check_deadline(deadline_ns, error));
        OCL_TRY(settle(context, step, error));
    }
    return NNHAL_OK;
}
