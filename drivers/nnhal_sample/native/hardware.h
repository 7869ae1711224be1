/* The accelerator, as its vendor's library would present it. simulator/ stands in for the chip.
 *
 * It has memory of its own, a copy engine, and seven instructions on tensors of rank 4 that hold
 * float16 or quantized int8.
 */
#ifndef SAMPLE_HARDWARE_H
#define SAMPLE_HARDWARE_H

#include <stdbool.h>
#include <stdint.h>

/* Of this machine's card, and of the newest. A card runs only the programs of its own revision. */
enum { HW_REVISION = 1, HW_NEWEST_REVISION = 2 };

/* NNHAL_SAMPLE_UNPLUGGED=1 in the environment makes this a machine without the card. */
bool hw_present(void);

/* Memory. All of these may be called from several threads. */

typedef struct hw_heap hw_heap;
typedef struct hw_block hw_block;

hw_heap *hw_reserve(uint64_t capacity);
void hw_release(hw_heap *heap);
/* NULL if the heap is full. */
hw_block *hw_allocate(hw_heap *heap, uint64_t size);
void hw_free(hw_block *block);
void hw_upload(hw_block *block, uint64_t offset, const void *data, uint64_t size);
void hw_download(const hw_block *block, uint64_t offset, void *data, uint64_t size);

/* Pages: blocks of no heap, which can be mapped and shared. The card has 4 GiB of them, or what
 * NNHAL_SAMPLE_MEMORY_MB in the environment says. A failure gives NULL or -1, and sets errno. */

hw_block *hw_allocate_pages(uint64_t size);
hw_block *hw_import_pages(int file, uint64_t offset, uint64_t size);
/* A descriptor that the block owns, and where in its file the block starts. */
int hw_export_pages(hw_block *block, uint64_t *offset);
void hw_free_pages(hw_block *block);
uint64_t hw_size(const hw_block *block);
void *hw_address(const hw_block *block);

/* The copy engine. Both addresses are multiples of HW_BURST, and it reads whole bursts. */
enum { HW_BURST = 16 };
void hw_copy(void *target, const void *source, uint64_t size);

/* Instructions. They hold no pointer, so they can be stored as they are. */

/* From HW_ADD on, they read an element before they write that place, and so can work in place. */
enum { HW_CONVOLVE, HW_MAX_POOL, HW_AVERAGE_POOL, HW_ADD, HW_SUB, HW_MUL, HW_CLAMP };
/* int32 is for the biases of int8 convolutions. */
enum { HW_FLOAT16, HW_INT8, HW_INT32 };
enum { HW_MAX_INPUTS = 3 };

typedef struct hw_scaling {
    float scale;
    int32_t zero_point;
} hw_scaling;

typedef struct hw_operand {
    uint32_t format;
    /* 0 if `scaling` holds for all elements. Else they are that many runs of equal length, and the
     * operand's block starts with a hw_scaling for each. */
    uint32_t channels;
    hw_scaling scaling;
    uint64_t offset; /* of the elements in the block */
    int64_t shape[4];
} hw_operand;

typedef struct hw_instruction {
    uint32_t opcode, input_count;
    hw_operand inputs[HW_MAX_INPUTS], output;
    /* For the two middle axes. An average also counts that much of the padding. */
    int64_t window[2], strides[2], dilations[2], before[2], counted_before[2], counted_after[2];
    double low, high;
} hw_instruction;

typedef struct hw_launch {
    const hw_instruction *instruction;
    const hw_block *inputs[HW_MAX_INPUTS];
    hw_block *output;
    int64_t latency_us;
    /* Asked many times a millisecond. The instruction is abandoned once it says no. */
    bool (*proceed)(void *caller);
    void *caller;
} hw_launch;

/* False if the instruction was abandoned, or if the simulator ran out of memory. */
bool hw_run(const hw_launch *launch);

#endif
