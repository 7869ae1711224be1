#include "cli.h"

enum { MOST_RUNS = 100000000 };

static double timed_run(nnhal_call *call) {
    const double start = system_milliseconds();
    check(nnhal_call_run(call));
    return system_milliseconds() - start;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Of `count` more runs. Noise moves it less than it does the mean or the median. */
static double tenth_percentile(nnhal_call *call, size_t count) {
    double *times = allocate(count, sizeof *times);
    for (size_t i = 0; i < count; i++)
        times[i] = timed_run(call);
    qsort(times, count, sizeof *times, compare_times);
    const double tenth = times[(count - 1) / 10];
    free(times);
    return tenth;
}

int main(int count, char **arguments) {
    arguments = system_start(&count, arguments);
    Command command = command_parse(count, arguments);
    Times times = {.runs = command.runs ? whole_number("runs", command.runs, 1, MOST_RUNS) : 1};

    nnhal_model *model;
    double start = system_milliseconds();
    check(nnhal_model_open(command.file, &model));
    set_options(&command, model);
    times.ready_ms = system_milliseconds() - start;

    /* Off the clock, and before a build that may take long. */
    Inputs inputs = inputs_read(&command, model);
    if (command.output)
        outputs_check_folder(&command, model, &inputs);

    nnhal_instance *instance;
    nnhal_call *call;
    start = system_milliseconds();
    check(nnhal_model_build(model));
    check(nnhal_instance_create(model, &instance));
    check(nnhal_call_create(instance, &call));
    times.ready_ms += system_milliseconds() - start;

    for (uint32_t i = 0; i < inputs.count; i++) {
        const Array *array = &inputs.items[i].array;
        check(nnhal_call_set_input(call, i, array->dtype, array->shape, array->rank, array->data,
                                   array->size));
    }
    times.run_ms = times.first_run_ms = timed_run(call);
    Outputs outputs = outputs_copy(model, call);
    if (command.output)
        outputs_write(&outputs, command.output);
    if (times.runs > 1)
        times.run_ms = tenth_percentile(call, (size_t)times.runs - 1);
    show_result(&command, model, &outputs, times);
    const int status = finish_printing();

    outputs_release(&outputs);
    nnhal_call_release(call);
    nnhal_instance_release(instance);
    nnhal_model_release(model);
    inputs_release(&inputs);
    command_release(&command);
    return status;
}
