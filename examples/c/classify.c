/* Prints the likeliest class of a picture, which is a text file of numbers.
 *
 *   classify digits.nnhal seven.txt
 */
#include <stdio.h>
#include <stdlib.h>

#include <nnhal/nnhal.h>

static void require(int condition, const char *message) {
    if (!condition) {
        fprintf(stderr, "classify: %s\n", message);
        exit(EXIT_FAILURE);
    }
}

static void check(nnhal_status status) { require(status == NNHAL_OK, nnhal_last_message()); }

static float *read_numbers(const char *path, size_t count) {
    FILE *file = fopen(path, "r");
    float *numbers = malloc(count * sizeof *numbers);
    require(file && numbers, "cannot read the picture");
    for (size_t i = 0; i < count; i++)
        require(fscanf(file, "%f", &numbers[i]) == 1, "the picture has too few numbers");
    require(fscanf(file, " %c", &(char){0}) == EOF, "the picture has too many numbers");
    fclose(file);
    return numbers;
}

int main(int argc, char **argv) {
    require(argc == 3, "usage: classify MODEL PICTURE");

    nnhal_model *model;
    nnhal_instance *instance;
    nnhal_call *call;
    check(nnhal_model_open(argv[1], &model));
    check(nnhal_model_build(model));
    check(nnhal_instance_create(model, &instance));
    check(nnhal_call_create(instance, &call));

    NNHAL_INIT(nnhal_port, input);
    check(nnhal_model_get_input(model, 0, &input));
    size_t count = 1;
    for (uint32_t axis = 0; axis < input.rank; axis++)
        count *= (size_t)input.sample_shape[axis];
    float *pixels = read_numbers(argv[2], count);
    check(nnhal_call_set_input(call, 0, NNHAL_FLOAT32, input.sample_shape, input.rank, pixels,
                               count * sizeof *pixels));
    check(nnhal_call_run(call));

    NNHAL_INIT(nnhal_array, output);
    check(nnhal_call_get_output(call, 0, &output));
    require(output.dtype == NNHAL_FLOAT32 && output.size, "the model gives no float32 scores");
    const float *scores = output.data;
    size_t best = 0;
    for (size_t i = 1; i < output.size / sizeof *scores; i++)
        best = scores[i] > scores[best] ? i : best;
    printf("class %zu, score %.4f\n", best, scores[best]);

    nnhal_call_release(call);
    nnhal_instance_release(instance);
    nnhal_model_release(model);
    free(pixels);
    return EXIT_SUCCESS;
}
