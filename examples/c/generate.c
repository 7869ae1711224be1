/* Continues a text, given as the numbers of its tokens, with the likeliest ones. The model is from
 * a stand-in's `save`, and its state holds the key-value cache.
 *
 *   generate FOLDER/decoder.nnhal COUNT TOKEN...
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <nnhal/nnhal.h>

enum { INPUT_IDS, POSITION_IDS, ATTENTION_MASK, LOGITS_TO_KEEP };
/* A run's working memory grows with its tokens, so a long prompt goes in pieces. */
enum { PIECE = 256 };

static void require(int condition, const char *message) {
    if (!condition) {
        fprintf(stderr, "generate: %s\n", message);
        exit(EXIT_FAILURE);
    }
}

static void check(nnhal_status status) { require(status == NNHAL_OK, nnhal_last_message()); }

static int64_t number(const char *text) {
    char *end;
    const long long value = strtoll(text, &end, 10);
    require(end != text && !*end && value >= 0 && value <= INT32_MAX, "expected a whole number");
    return value;
}

/* Appends `count` tokens to the `length` that the cache has, and gives the likeliest next one. */
static int64_t step(nnhal_call *call, const int64_t *tokens, int64_t length, int64_t count) {
    int64_t positions[PIECE];
    for (int64_t i = 0; i < count; i++)
        positions[i] = length + i;
    const int64_t shape[] = {1, count}, last = count - 1;
    const uint64_t size = (uint64_t)count * sizeof(int64_t);
    check(nnhal_call_set_input(call, INPUT_IDS, NNHAL_INT64, shape, 2, tokens + length, size));
    check(nnhal_call_set_input(call, POSITION_IDS, NNHAL_INT64, shape, 2, positions, size));
    check(nnhal_call_set_input(call, LOGITS_TO_KEEP, NNHAL_INT64, shape, 1, &last, sizeof last));
    check(nnhal_call_run(call));

    NNHAL_INIT(nnhal_array, output);
    check(nnhal_call_get_output(call, 0, &output));
    require(output.dtype == NNHAL_FLOAT32, "the model gives no float32 logits");
    const float *logits = output.data;
    size_t best = 0;
    for (size_t i = 1; i < output.size / sizeof *logits; i++)
        if (logits[i] > logits[best])
            best = i;
    return (int64_t)best;
}

int main(int argc, char **argv) {
    require(argc > 3, "usage: generate MODEL COUNT TOKEN...");
    const int64_t prompt = argc - 3, total = prompt + number(argv[2]);
    int64_t *tokens = malloc((size_t)total * sizeof *tokens);
    char *mask = malloc((size_t)total);
    require(tokens && mask, "out of memory");
    for (int64_t i = 0; i < prompt; i++)
        tokens[i] = number(argv[3 + i]);

    nnhal_model *model;
    nnhal_instance *instance;
    nnhal_call *call;
    check(nnhal_model_open(argv[1], &model));
    check(nnhal_model_build(model));
    check(nnhal_instance_create(model, &instance));
    check(nnhal_call_create(instance, &call));

    /* The mask's width is the cache's capacity. A 0 in it would hide padding. */
    memset(mask, 1, (size_t)total);
    const int64_t shape[] = {1, total};
    check(nnhal_call_set_input(call, ATTENTION_MASK, NNHAL_BOOL, shape, 2, mask, (uint64_t)total));

    for (int64_t length = 0, known = prompt; known < total;) {
        const int64_t count = known - length < PIECE ? known - length : PIECE;
        const int64_t next = step(call, tokens, length, count);
        if ((length += count) == known) {
            printf("%" PRId64 "\n", tokens[known++] = next);
            fflush(stdout);
        }
    }

    nnhal_call_release(call);
    nnhal_instance_release(instance);
    nnhal_model_release(model);
    free(tokens);
    free(mask);
    return EXIT_SUCCESS;
}
