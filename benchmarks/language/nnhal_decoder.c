/* A saved stand-in's decoder, called as examples/c/generate.c calls it. */
#include <nnhal/nnhal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "decoder.h"

enum { INPUT_IDS, POSITION_IDS, ATTENTION_MASK, LOGITS_TO_KEEP };
enum { PIECE = 256 };

static nnhal_instance *instance;
static nnhal_call *call;
static uint32_t length_state;
static int64_t length;

static void check(nnhal_status status) {
    if (status != NNHAL_OK) {
        fprintf(stderr, "%s\n", nnhal_last_message());
        exit(1);
    }
}

void open_decoder(const char *path, int threads, int capacity) {
    nnhal_model *model;
    check(nnhal_model_open(path, &model));
    check(nnhal_model_add_device(model, "cpu"));
    check(nnhal_model_set_fallback(model, false));
    check(nnhal_model_set_threads(model, threads));
    check(nnhal_model_build(model));
    check(nnhal_model_find_state(model, "length", &length_state));
    check(nnhal_instance_create(model, &instance));
    check(nnhal_call_create(instance, &call));
    check(nnhal_call_set_input(call, ATTENTION_MASK, NNHAL_BOOL, (int64_t[]){1, capacity}, 2,
                               memset(malloc(capacity), 1, capacity), capacity));
}

void clear_cache(void) {
    length = 0;
    check(nnhal_instance_write_state(instance, length_state, &length, sizeof length));
}

const float *feed(const int32_t *tokens, int count, int *vocabulary) {
    for (int64_t piece; count > 0; count -= piece) {
        int64_t ids[PIECE], positions[PIECE];
        piece = count < PIECE ? count : PIECE;
        for (int i = 0; i < piece; i++) {
            ids[i] = *tokens++;
            positions[i] = length++;
        }
        const int64_t shape[] = {1, piece}, last = piece - 1, size = piece * sizeof *ids;
        check(nnhal_call_set_input(call, INPUT_IDS, NNHAL_INT64, shape, 2, ids, size));
        check(nnhal_call_set_input(call, POSITION_IDS, NNHAL_INT64, shape, 2, positions, size));
        check(
            nnhal_call_set_input(call, LOGITS_TO_KEEP, NNHAL_INT64, shape, 1, &last, sizeof last));
        check(nnhal_call_run(call));
    }
    NNHAL_INIT(nnhal_array, logits);
    check(nnhal_call_get_output(call, 0, &logits));
    *vocabulary = (int)(logits.size / sizeof(float));
    return logits.data;
}
