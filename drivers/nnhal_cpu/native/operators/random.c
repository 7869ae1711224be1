/* RandomBits: Philox 4x32-10. */
#include <string.h>

#include "operators/checks.h"
#include "operators/families.h"

enum { BLOCK_WORDS = 4, ROUNDS = 10, BLOCK_CYCLES = 40 };

static nnhal_status check_random_bits(Check *check) {
    Tensor *const *inputs = check->node->inputs;
    int64_t count;
    TRY(read_int(check, "count", 0, INT64_MAX, &count));
    TRY(require_same_dtype(check, 0));
    TRY(require_shape(check, inputs[0], 1, &(int64_t){2}, "key"));
    TRY(require_shape(check, inputs[1], 1, &(int64_t){BLOCK_WORDS}, "counter"));
    return require_result(check, 1, &count);
}

static void draw_blocks(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const uint32_t *key = input(call, 0), *counter = input(call, 1);
    const uint64_t first = counter[0] | (uint64_t)counter[1] << 32,
                   upper = counter[2] | (uint64_t)counter[3] << 32;
    const int64_t count = call->node->outputs[0]->count;
    uint32_t *out = output(call, 0);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const uint64_t low = first + (uint64_t)i, high = upper + (low < first);
        uint32_t a = (uint32_t)low, b = low >> 32, c = (uint32_t)high, d = high >> 32;
        for (uint32_t round = 0; round < ROUNDS; round++) {
            const uint64_t left = (uint64_t)a * 0xD2511F53, right = (uint64_t)c * 0xCD9E8D57;
            a = (uint32_t)(right >> 32) ^ b ^ (key[0] + round * 0x9E3779B9);
            c = (uint32_t)(left >> 32) ^ d ^ (key[1] + round * 0xBB67AE85);
            b = (uint32_t)right, d = (uint32_t)left;
        }
        const uint32_t block[BLOCK_WORDS] = {a, b, c, d};
        if ((i + 1) * BLOCK_WORDS <= count)
            memcpy(out + i * BLOCK_WORDS, block, sizeof block);
        else
            memcpy(out + i * BLOCK_WORDS, block, count % BLOCK_WORDS * sizeof *out);
    }
}

static nnhal_status run_random_bits(const Call *call) {
    parallel_for(call->threads, ceil_div(call->node->outputs[0]->count, BLOCK_WORDS), BLOCK_CYCLES,
                 draw_blocks, call);
    return NNHAL_OK;
}

const Operator random_operators[] = {{NNHAL_OP_RANDOM_BITS, 2, 2, 1, DTYPE_BIT(NNHAL_UINT32),
                                      .check = check_random_bits, .run = run_random_bits},
                                     {0}};
