/* Filters raw 16-bit audio, 10 ms at a time. The model's state holds the end of the last frame, so
 * the result is that of filtering the whole recording at once.
 *
 *   stream lowpass.nnhal noisy.raw filtered.raw
 */
#include <stdio.h>
#include <stdlib.h>

#include <nnhal/nnhal.h>

enum { FRAME = 160 };

static void require(int condition, const char *message) {
    if (!condition) {
        fprintf(stderr, "stream: %s\n", message);
        exit(EXIT_FAILURE);
    }
}

static void check(nnhal_status status) { require(status == NNHAL_OK, nnhal_last_message()); }

int main(int argc, char **argv) {
    require(argc == 4, "usage: stream MODEL SOURCE TARGET");

    nnhal_model *model;
    check(nnhal_model_open(argv[1], &model));
    check(nnhal_model_set_threads(model, 1));
    check(nnhal_model_set_priority(model, NNHAL_PRIORITY_HIGH));
    check(nnhal_model_build(model));

    uint32_t input, output;
    check(nnhal_model_find_input(model, "samples", &input));
    check(nnhal_model_find_output(model, "filtered", &output));

    /* A second stream would get an instance of its own. */
    nnhal_instance *instance;
    nnhal_call *call;
    int16_t samples[FRAME], filtered[FRAME];
    check(nnhal_instance_create(model, &instance));
    check(nnhal_call_create(instance, &call));
    check(nnhal_call_set_output(call, output, filtered, sizeof filtered));

    FILE *source = fopen(argv[2], "rb");
    require(source != NULL, "cannot read the source");
    FILE *target = fopen(argv[3], "wbx");
    require(target != NULL, "cannot make the target, or it exists");
    /* The input's size is symbolic, so the last frame may be shorter. */
    for (size_t count; (count = fread(samples, sizeof *samples, FRAME, source));) {
        const int64_t shape[] = {(int64_t)count};
        check(nnhal_call_set_input(call, input, NNHAL_INT16, shape, 1, samples,
                                   count * sizeof *samples));
        check(nnhal_call_run(call));
        require(fwrite(filtered, sizeof *filtered, count, target) == count, "cannot write");
    }
    require(!ferror(source) && !fclose(source) && !fclose(target), "cannot read or write");

    nnhal_call_release(call);
    nnhal_instance_release(instance);
    nnhal_model_release(model);
    return EXIT_SUCCESS;
}
