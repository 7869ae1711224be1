/* A model's inputs: read from the flags and their files, or drawn at random. */
#include <errno.h>

#include "cli.h"

/* To its end, since a pipe has no size. */
static void read_file(const char *path, Array *array) {
    FILE *file = system_open(path, "rb");
    char *content = NULL;
    size_t size = 0;
    for (size_t capacity = 0; file && size == capacity;) {
        if (capacity > SIZE_MAX / 4 || !(content = realloc(content, capacity += capacity + 65536)))
            fail("cannot read %s: out of memory", path);
        size += fread(content + size, 1, capacity - size, file);
    }
    const char *flaw = !file || ferror(file) ? strerror(errno) : npy_parse(content, size, array);
    if (flaw)
        fail("cannot read %s: %s", path, flaw);
    fclose(file);
    free(content);
}

static void read_input(Input *input, const char *source, bool named) {
    free(input->array.data);
    const bool is_number = named && !source[strspn(source, "0123456789")];
    input->path = !is_number && system_exists(source) ? source : NULL;
    const char *flaw = NULL;
    if (input->path)
        read_file(source, &input->array);
    else if ((flaw = literal_parse(source, input->port.dtype, &input->array)))
        fail("input '%s': expected %s, but %.200s is not a file, and %s", input->port.name,
             input->port.type, source, flaw);
}

/* The input that the text of a flag names, or NULL. Both a name and a path may hold "=". */
static Input *named_input(const Inputs *inputs, const nnhal_model *model, const char *text) {
    Input *found = NULL;
    for (Input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        const size_t length = strlen(input->port.name);
        if (!strncmp(text, input->port.name, length) && text[length] == '=' &&
            (!found || length > strlen(found->port.name)))
            found = input;
    }
    if (system_exists(text)) {
        const char *source = found ? text + strlen(found->port.name) + 1 : NULL;
        if (source && system_exists(source))
            fail("--input %s: write ./%s, or %s=./%s", text, text, found->port.name, source);
        return NULL;
    }
    if (!found && text[strcspn(text, "=/")] == '=') {
        /* The library's message lists the names that there are. */
        char *name = copy_text(text, strcspn(text, "="));
        nnhal_model_find_input(model, name, &(uint32_t){0});
        free(name);
        fail("%s", nnhal_last_message());
    }
    return found;
}

static void read_given(const List *flags, const nnhal_model *model, Inputs *inputs) {
    bool *named = allocate(flags->count, sizeof *named);
    for (size_t i = 0; i < flags->count; i++) {
        Input *input = named_input(inputs, model, flags->items[i]);
        if ((named[i] = input != NULL))
            read_input(input, flags->items[i] + strlen(input->port.name) + 1, true);
    }
    /* What has no name goes to the inputs that no flag names, in their order. */
    uint32_t next = 0;
    for (size_t i = 0; i < flags->count; i++) {
        if (named[i])
            continue;
        while (next < inputs->count && inputs->items[next].array.data)
            next++;
        if (next == inputs->count)
            fail("the model has no input left for %s", flags->items[i]);
        read_input(&inputs->items[next], flags->items[i], false);
    }
    free(named);
}

/* SplitMix64. */
static uint64_t random_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* A sum of twelve uniform numbers is close to normal, and the same with any maths library. */
static double random_normal(uint64_t *state) {
    double sum = -6;
    for (int i = 0; i < 12; i++)
        sum += (double)(random_bits(state) >> 32) * 0x1p-32;
    return sum;
}

static void draw(Input *input, uint64_t *state) {
    Array *array = &input->array;
    const char *flaw = array_allocate(array);
    if (flaw)
        fail("cannot make input '%s': %s", input->port.name, flaw);
    const ElementType *type = &element_types[array->dtype];
    /* Wider integers are indices or masks, and nearly all of those may be 0 or 1. */
    const bool whole_range = type->kind != 'b' && (input->port.quantization || type->size == 1);
    for (size_t i = 0; i < array->size / type->size; i++)
        if (type->kind == 'f')
            store_float(array, i, random_normal(state));
        else
            store_integer(array, i, whole_range ? random_bits(state) : random_bits(state) % 4 != 0);
}

static void draw_missing(const Command *command, Inputs *inputs) {
    uint64_t state = command->seed ? whole_number("seed", command->seed, 0, UINT64_MAX) : 0;
    choose_shapes(command, inputs);
    bool *drawn = allocate(inputs->count, sizeof *drawn), any = false;
    for (uint32_t i = 0; i < inputs->count; i++)
        if ((drawn[i] = !inputs->items[i].array.data))
            draw(&inputs->items[i], &state);
    for (uint32_t i = 0; i < inputs->count; i++) {
        if (!drawn[i])
            continue;
        fputs(any ? ", " : "nnhal-run: random values for ", stderr);
        print_text(stderr, inputs->items[i].port.name);
        fputc(' ', stderr);
        print_shape(stderr, inputs->items[i].array.shape, inputs->items[i].array.rank);
        any = true;
    }
    fputs(any ? "\n" : "", stderr);
    free(drawn);
}

Inputs inputs_read(const Command *command, const nnhal_model *model) {
    Inputs inputs;
    uint32_t output_count;
    check(nnhal_model_port_counts(model, &inputs.count, &output_count));
    inputs.items = allocate(inputs.count, sizeof *inputs.items);
    for (uint32_t i = 0; i < inputs.count; i++) {
        inputs.items[i].port.struct_size = sizeof(nnhal_port);
        check(nnhal_model_get_input(model, i, &inputs.items[i].port));
    }
    read_given(&command->inputs, model, &inputs);
    draw_missing(command, &inputs);
    return inputs;
}

void inputs_release(Inputs *inputs) {
    for (uint32_t i = 0; i < inputs->count; i++)
        free(inputs->items[i].array.data);
    free(inputs->items);
}
