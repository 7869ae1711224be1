#include "graphs.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ITEMS = 255 };

typedef struct Allocation {
    struct Allocation *next;
    void *memory;
} Allocation;

int64_t next_word(Input *input) {
    int64_t word = 0;
    if (input->size >= sizeof word) {
        memcpy(&word, input->data, sizeof word);
        input->data += sizeof word;
        input->size -= sizeof word;
    }
    return word;
}

void *allocate(Input *input, size_t size) {
    Allocation *allocation = malloc(sizeof *allocation);
    *allocation = (Allocation){input->allocations, calloc(1, size)};
    input->allocations = allocation;
    return allocation->memory;
}

void release_input(Input *input) {
    for (Allocation *next; input->allocations; input->allocations = next) {
        next = input->allocations->next;
        free(input->allocations->memory);
        free(input->allocations);
    }
}

static uint32_t next_count(Input *input) { return next_word(input) & MOST_ITEMS; }

/* Each struct starts with a word of flaws, which is 0 for a sound one. Its lowest byte shortens the
 * struct, and each further bit turns one of its pointers, or the one to it, into NULL. */
static void *unless_flawed(uint64_t flaws, int bit, void *pointer) {
    return flaws >> (8 + bit) & 1 ? NULL : pointer;
}

static void *as_struct(Input *input, uint64_t flaws, const void *fields, uint32_t size) {
    const uint32_t cut = flaws & 0xff;
    size = cut + sizeof size > size ? sizeof size : size - cut;
    void *copy = memcpy(allocate(input, size), fields, size);
    return unless_flawed(flaws, 0, memcpy(copy, &size, sizeof size));
}

/* The low `size` bytes of each of `count` words. */
static void *read_array(Input *input, uint32_t count, size_t size) {
    char *items = allocate(input, count * size);
    for (uint32_t i = 0; i < count; i++) {
        const int64_t word = next_word(input);
        memcpy(items + i * size, &word, size);
    }
    return items;
}

static void *read_bytes(Input *input, uint32_t count, uint32_t spare) {
    return memcpy(allocate(input, count + spare), read_array(input, (count + 7) / 8, 8), count);
}

static char *read_string(Input *input) { return read_bytes(input, next_count(input), 1); }

static void *read_list(Input *input, uint32_t count, void *(*read_item)(Input *)) {
    void **items = allocate(input, count * sizeof *items);
    for (uint32_t i = 0; i < count; i++)
        items[i] = read_item(input);
    return items;
}

static int element_size(nnhal_dtype dtype) {
    static const int sizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2};
    return dtype >= NNHAL_BOOL && dtype <= NNHAL_BFLOAT16 ? sizes[dtype] : 0;
}

int64_t size_in_bytes(const nnhal_tensor *tensor) {
    int64_t bytes = element_size(tensor->dtype);
    if (!bytes || (tensor->rank && !tensor->shape))
        return -1;
    bool large = false;
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 0)
            return 0;
        large |= tensor->shape[axis] < 0 || tensor->shape[axis] > MOST_BYTES / bytes;
        bytes *= large ? 1 : tensor->shape[axis];
    }
    return large ? -1 : bytes;
}

static void keep_booleans(const nnhal_tensor *tensor, uint8_t *data, int64_t bytes) {
    for (int64_t i = 0; tensor->dtype == NNHAL_BOOL && i < bytes; i++)
        data[i] &= 1;
}

void *made_up_data(Input *input, const nnhal_tensor *tensor, uint64_t seed) {
    const int64_t bytes = size_in_bytes(tensor), size = element_size(tensor->dtype);
    const bool any_bits = seed & 1;
    uint8_t *data = allocate(input, bytes);
    for (int64_t at = 0; at < bytes; at += size) {
        seed = seed * 6364136223846793005u + 1442695040888963407u;
        const uint64_t bits = any_bits ? seed ^ seed >> 32 : seed >> 63;
        const double real = (double)(seed >> 56) / 64 - 2;
        const float single = (float)real;
        const bool is_real = !any_bits && tensor->dtype >= NNHAL_FLOAT32;
        memcpy(data + at, !is_real ? (void *)&bits : size == 4 ? (void *)&single : &real, size);
    }
    keep_booleans(tensor, data, bytes);
    return data;
}

static void *read_quantization(Input *input) {
    const uint64_t flaws = next_word(input);
    nnhal_quantization q = {.axis = (int32_t)next_word(input)};
    q.count = next_count(input);
    q.scales = unless_flawed(flaws, 1, read_array(input, q.count, sizeof(float)));
    q.zero_points = unless_flawed(flaws, 2, read_array(input, q.count, sizeof(int32_t)));
    return as_struct(input, flaws, &q, sizeof q);
}

/* A constant has a seed for its elements, then its first bytes. */
static void read_constant(Input *input, nnhal_tensor *tensor) {
    static uint64_t last_id;
    const uint64_t seed = next_word(input);
    const uint32_t given = next_count(input);
    const void *first = read_bytes(input, given, 0);
    const int64_t bytes = size_in_bytes(tensor);
    tensor->constant_id = ++last_id;
    if (bytes < 0)
        return;
    uint8_t *data = memcpy(made_up_data(input, tensor, seed), first, given < bytes ? given : bytes);
    keep_booleans(tensor, data, bytes);
    tensor->data = data;
    tensor->data_size = bytes;
}

static void *read_tensor(Input *input) {
    const uint64_t flaws = next_word(input);
    nnhal_tensor tensor = {.dtype = (nnhal_dtype)next_word(input)};
    tensor.rank = next_count(input) % MOST_AXES;
    tensor.shape = unless_flawed(flaws, 1, read_array(input, tensor.rank, sizeof(int64_t)));
    if (next_word(input) & 1)
        tensor.quantization = read_quantization(input);
    if (next_word(input) & 1)
        read_constant(input, &tensor);
    tensor.data = unless_flawed(flaws, 2, (void *)tensor.data);
    return as_struct(input, flaws, &tensor, sizeof tensor);
}

static void *read_attribute(Input *input) {
    const uint64_t flaws = next_word(input);
    nnhal_attribute attribute = {.kind = (nnhal_attribute_kind)next_word(input), .count = 1};
    attribute.name = unless_flawed(flaws, 1, read_string(input));
    if (attribute.kind == NNHAL_ATTRIBUTE_STRING) {
        attribute.string = unless_flawed(flaws, 2, read_string(input));
    } else {
        attribute.count = next_count(input);
        void *items = unless_flawed(flaws, 2, read_array(input, attribute.count, 8));
        attribute.ints = attribute.kind == NNHAL_ATTRIBUTE_INTS ? items : NULL;
        attribute.floats = attribute.kind == NNHAL_ATTRIBUTE_FLOATS ? items : NULL;
    }
    return as_struct(input, flaws, &attribute, sizeof attribute);
}

static void *read_indices(Input *input, uint32_t *count) {
    *count = next_count(input);
    return read_array(input, *count, sizeof(uint32_t));
}

static void *read_operation(Input *input) {
    const uint64_t flaws = next_word(input);
    nnhal_operation operation = {.number = (nnhal_operator)next_word(input), .version = 1};
    operation.domain = unless_flawed(flaws, 4, "");
    operation.name = unless_flawed(flaws, 5, "Fuzzed");
    operation.inputs = unless_flawed(flaws, 1, read_indices(input, &operation.input_count));
    operation.outputs = unless_flawed(flaws, 2, read_indices(input, &operation.output_count));
    operation.attribute_count = next_count(input);
    operation.attributes =
        unless_flawed(flaws, 3, read_list(input, operation.attribute_count, read_attribute));
    return as_struct(input, flaws, &operation, sizeof operation);
}

nnhal_graph *read_graph(Input *input) {
    const uint64_t flaws = next_word(input);
    nnhal_graph graph = {.tensor_count = next_count(input)};
    graph.tensors = unless_flawed(flaws, 1, read_list(input, graph.tensor_count, read_tensor));
    graph.operation_count = next_count(input);
    graph.operations =
        unless_flawed(flaws, 2, read_list(input, graph.operation_count, read_operation));
    graph.inputs = unless_flawed(flaws, 3, read_indices(input, &graph.input_count));
    graph.outputs = unless_flawed(flaws, 4, read_indices(input, &graph.output_count));
    return as_struct(input, flaws, &graph, sizeof graph);
}
