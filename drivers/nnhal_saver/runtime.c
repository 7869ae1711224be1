/* Driver calls recorded by nnhal's saver. They are at the end of this file, after the few functions
 * that make them. Their data is in params.bin.
 *
 *   cc -I "$(python -c 'import nnhal; print(nnhal.get_include())')" saver_output.c -o replay -ldl
 *   ./replay LIBRARY [--device INDEX] [--params FILE] [--outputs FILE] [--kernels FOLDER]
 *
 * --outputs writes the bytes of every output, in order. --kernels says where the kernels of custom
 * operators are now. The exit status is 1 if a call fails or an output differs from the recorded
 * one, and 2 if the library or params.bin cannot be used.
 */
#define _POSIX_C_SOURCE 200809L

#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <nnhal/driver.h>

/* The recording's vocabulary */

typedef struct {
    uint64_t offset, size; /* in params.bin */
} Span;

typedef struct {
    nnhal_operation operation;
    const char *origin; /* its names in the model */
} Named;

typedef struct {
    nnhal_kernel kernel;
    const char *driver; /* the only one that can use it */
} Kernel;

typedef struct {
    nnhal_settings settings;
    const char *backend; /* the driver that the options are for */
    const char *forward; /* the driver that ran the calls, or "" */
    Span tuning;
} Setup;

/* A context, partition, memory or fence goes by the number of the call that made it. */
typedef struct {
    void (*run)(void);
    int returned;
    nnhal_status recorded;
    const Span *outputs;
    const Setup *setup;
    const nnhal_graph *graph;
    nnhal_context *context;
    nnhal_partition *partition;
    size_t owner;
    nnhal_memory *memory;
    nnhal_fence *fence;
    int mapped, succeeded;
} Call;

#define COUNT(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define LIST(count, items, type, ...)                                                              \
    .count = COUNT(type, __VA_ARGS__), .items = (const type[]) { __VA_ARGS__ }
#define EMPTY(items, type) .items = (const type[1]){0}
#define NEW(type, ...) &(type){.struct_size = sizeof(type), __VA_ARGS__}
/* An offset stands for the address until locate_data has run. */
#define AT(offset) (const void *)(uintptr_t)(offset)

#define TENSOR(type, ...) NEW(nnhal_tensor, .dtype = type, __VA_ARGS__)
#define SHAPE(...) LIST(rank, shape, int64_t, __VA_ARGS__)
#define NO_SHAPE EMPTY(shape, int64_t)
#define CONSTANT(id, offset, size) .constant_id = id, .data = AT(offset), .data_size = size
#define PER_TENSOR(scale, zero_point)                                                              \
    .quantization = NEW(nnhal_quantization, -1, 1, &(float){scale}, &(int32_t){zero_point})
#define PER_AXIS(axis, count, scales, zero_points)                                                 \
    .quantization = NEW(nnhal_quantization, axis, count, AT(scales), AT(zero_points))

#define OPERATION(origin, number, domain, name, version, ...)                                      \
    &(Named){{sizeof(nnhal_operation), number, domain, name, version, __VA_ARGS__}, origin}        \
         .operation
#define INPUTS(...) LIST(input_count, inputs, uint32_t, __VA_ARGS__)
#define NO_INPUTS EMPTY(inputs, uint32_t)
#define OUTPUTS(...) LIST(output_count, outputs, uint32_t, __VA_ARGS__)
#define NO_OUTPUTS EMPTY(outputs, uint32_t)
#define ATTRIBUTES(count, ...)                                                                     \
    .attribute_count = count, .attributes = (const nnhal_attribute *const[]) { __VA_ARGS__ }
#define OPTIONS(count, ...)                                                                        \
    .option_count = count, .options = (const nnhal_attribute *const[]) { __VA_ARGS__ }
#define ATTRIBUTE(kind, name, ...) NEW(nnhal_attribute, NNHAL_ATTRIBUTE_##kind, name, __VA_ARGS__)
#define INTS(name, ...) ATTRIBUTE(INTS, name, LIST(count, ints, int64_t, __VA_ARGS__))
#define NO_INTS(name) ATTRIBUTE(INTS, name, EMPTY(ints, int64_t))
#define FLOATS(name, ...) ATTRIBUTE(FLOATS, name, LIST(count, floats, double, __VA_ARGS__))
#define NO_FLOATS(name) ATTRIBUTE(FLOATS, name, EMPTY(floats, double))
#define STRING(name, text) ATTRIBUTE(STRING, name, .count = 1, .string = text)

/* The list stands for the replaying driver's own kernel until locate_data has run. */
#define KERNELS(...)                                                                               \
    .kernel = (const nnhal_kernel *)(Kernel[]) {                                                   \
        __VA_ARGS__, { .driver = NULL }                                                            \
    }
#define KERNEL(driver, path, dtypes, ...)                                                          \
    {{sizeof(nnhal_kernel), dtypes, path, (const nnhal_layout[]){__VA_ARGS__}, .forms = NULL},     \
     driver}

#define SPANS(...)                                                                                 \
    (const Span[]) { __VA_ARGS__ }

/* For each buffer its memory, or 0 for the host's; for each output the input that it is, or -1. */
#define MEMORIES(...) ((const size_t[]){__VA_ARGS__})
#define IN_PLACE(...) ((const int32_t[]){__VA_ARGS__})
#define WAITS(...) ((const size_t[]){__VA_ARGS__, 0})

/* Each entry registers itself, so the file is a whole program wherever the recording stopped. */
#define CALL(number)                                                                               \
    static void call_##number(void);                                                               \
    __attribute__((constructor)) static void add_call_##number(void) {                             \
        call_at(number)->run = call_##number;                                                      \
    }                                                                                              \
    static void call_##number(void)
#define RETURNED(number, status, spans)                                                            \
    static const Span *const outputs_##number = spans;                                             \
    __attribute__((constructor)) static void add_result_##number(void) {                           \
        Call *call = call_at(number);                                                              \
        call->returned = 1, call->recorded = status, call->outputs = outputs_##number;             \
    }                                                                                              \
    struct ends_with_a_semicolon

extern const char params_header[];

/* The state of the replay */

static const nnhal_driver *driver;
static uint32_t device;
static Call *calls;
static size_t call_count, current;
static const unsigned char *params;
static size_t params_size;
static char params_path[4096];
static const char *kernels_folder;
static FILE *outputs_file;
static nnhal_error error;
static int failures;
/* Of the host's buffers: the most that the driver's traits have asked for. */
static size_t alignment = sizeof(double), padding;

#define OFFERS(function) (NNHAL_HAS(nnhal_driver, driver, function) && driver->function)

__attribute__((noreturn, format(printf, 1, 2))) static void quit(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(2);
}

static void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory)
        quit("out of memory");
    return memory;
}

Call *call_at(size_t number) {
    if (number >= call_count) {
        Call *more = zeroed(2 * number + 1, sizeof *more);
        if (calls)
            memcpy(more, calls, call_count * sizeof *more);
        free(calls);
        calls = more, call_count = 2 * number + 1;
    }
    return &calls[number];
}

static const void *bytes_at(uint64_t offset, uint64_t size) {
    if (offset > params_size || size > params_size - offset)
        quit("%s is truncated: it has %zu bytes, and call %zu needs %llu", params_path, params_size,
             current, (unsigned long long)(offset + size));
    return params + offset;
}

static void locate_kernel(nnhal_operation *operation) {
    Kernel *found = (Kernel *)operation->kernel;
    while (found && found->driver && strcmp(found->driver, driver->name))
        found++;
    operation->kernel = found && found->driver ? &found->kernel : NULL;
    if (operation->kernel && kernels_folder) {
        const char *slash = strrchr(found->kernel.path, '/');
        const char *file = slash ? slash + 1 : found->kernel.path;
        size_t size = strlen(kernels_folder) + strlen(file) + 2;
        char *moved = zeroed(1, size);
        snprintf(moved, size, "%s/%s", kernels_folder, file);
        found->kernel.path = moved;
    }
}

static void locate_data(const nnhal_graph *graph) {
    calls[current].graph = graph;
    for (uint32_t i = 0; i < graph->operation_count; i++)
        locate_kernel((nnhal_operation *)graph->operations[i]);
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        nnhal_tensor *tensor = (nnhal_tensor *)graph->tensors[i];
        nnhal_quantization *q = (nnhal_quantization *)tensor->quantization;
        if (tensor->constant_id)
            tensor->data = bytes_at((uintptr_t)tensor->data, tensor->data_size);
        if (q && q->axis >= 0) {
            q->scales = bytes_at((uintptr_t)q->scales, 4 * q->count);
            q->zero_points = bytes_at((uintptr_t)q->zero_points, 4 * q->count);
        }
    }
}

/* Options, targets and tuning mean nothing to another driver than their own. */
static nnhal_settings settings_of(const Setup *setup) {
    nnhal_settings settings = setup->settings;
    if (strcmp(driver->name, setup->backend))
        settings.option_count = 0, settings.target = NULL;
    if (!strcmp(driver->name, setup->forward)) {
        settings.tuning = bytes_at(setup->tuning.offset, setup->tuning.size);
        settings.tuning_size = setup->tuning.size;
    }
    return settings;
}

static void learn_demands(const Setup *setup) {
    nnhal_settings settings = settings_of(setup);
    nnhal_traits traits = {.struct_size = sizeof traits};
    error = (nnhal_error){.struct_size = sizeof error, .operation = -1};
    if (driver->get_traits(device, &settings, &traits, &error) != NNHAL_OK)
        return;
    alignment = traits.alignment > alignment ? traits.alignment : alignment;
    padding = traits.padding > padding ? traits.padding : padding;
}

/* Its list is for `free`. */
static nnhal_partition_traits traits_of(const Call *prepared) {
    uint32_t count = prepared->graph->output_count;
    nnhal_partition_traits traits = {sizeof traits, count, zeroed(count, sizeof(int32_t)), 0};
    memset(traits.in_place, 0xFF, count * sizeof(int32_t));
    if (OFFERS(describe_partition))
        driver->describe_partition(prepared->partition, &traits);
    return traits;
}

/* Reports */

static const char *status_name(nnhal_status status) {
    static const char *const names[] = {
        "NNHAL_OK",          "NNHAL_INVALID_GRAPH", "NNHAL_INVALID_ARGUMENT",  "NNHAL_UNSUPPORTED",
        "NNHAL_UNAVAILABLE", "NNHAL_OUT_OF_MEMORY", "NNHAL_DEADLINE_EXCEEDED", "NNHAL_CANCELLED",
        "NNHAL_UNFIT",       "NNHAL_FAILED"};
    return status >= 0 && status <= NNHAL_FAILED ? names[status] : "an unknown code";
}

static void print_operation(const nnhal_graph *graph, uint32_t index) {
    const Named *named = (const Named *)graph->operations[index];
    printf("operation %u, %s (", index, named->operation.name);
    for (const char *c = named->origin; *c; c++)
        putchar((unsigned char)*c < ' ' ? '?' : *c);
    putchar(')');
}

/* Prints before the call, so that the last line names the one that crashed. */
static void begin(const char *function) {
    printf("call %zu, %s: ", current, function);
    fflush(stdout);
    error = (nnhal_error){.struct_size = sizeof error, .operation = -1};
}

static int interrupted(nnhal_status status) {
    return status == NNHAL_DEADLINE_EXCEEDED || status == NNHAL_CANCELLED;
}

static int end(nnhal_status status) {
    const Call *call = &calls[current];
    printf("%s (%d)", status_name(status), (int)status);
    if (status != NNHAL_OK) {
        if (call->graph && (uint32_t)error.operation < call->graph->operation_count) {
            printf(" at ");
            print_operation(call->graph, (uint32_t)error.operation);
        }
        printf(": %.*s", NNHAL_MESSAGE_SIZE, error.message);
        failures += status != NNHAL_UNFIT && !(interrupted(status) && interrupted(call->recorded));
    }
    if (!call->returned)
        printf("; the recorded call never returned");
    else if (call->recorded != status)
        printf("; recorded: %s", status_name(call->recorded));
    putchar('\n');
    return status == NNHAL_OK;
}

/* Whether the recorded call gave an error, from which the host went on. */
static int refused(void) { return calls[current].returned && calls[current].recorded != NNHAL_OK; }

static int skipped(int possible, const char *reason) {
    if (!possible)
        printf("skipped, %s\n", reason);
    return !possible;
}

/* Outputs, against the recorded ones */

static size_t element_size(nnhal_dtype dtype) {
    static const size_t sizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2};
    return sizes[dtype];
}

static size_t element_count(const nnhal_tensor *tensor) {
    size_t count = 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        count *= (size_t)tensor->shape[i];
    return count;
}

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? (1024.0 + fraction) * (1 << exponent) / (1 << 25)
                                 : fraction / 16777216.0;
    return bits >> 15 ? -size : size;
}

static double from_bfloat16(uint16_t bits) {
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

/* For floats and quantized types. */
static double element(nnhal_dtype dtype, const void *data, size_t i) {
    return dtype == NNHAL_FLOAT64    ? ((const double *)data)[i]
           : dtype == NNHAL_FLOAT32  ? ((const float *)data)[i]
           : dtype == NNHAL_FLOAT16  ? from_half(((const uint16_t *)data)[i])
           : dtype == NNHAL_BFLOAT16 ? from_bfloat16(((const uint16_t *)data)[i])
           : dtype == NNHAL_INT8     ? ((const int8_t *)data)[i]
           : dtype == NNHAL_UINT8    ? ((const uint8_t *)data)[i]
           : dtype == NNHAL_INT16    ? ((const int16_t *)data)[i]
           : dtype == NNHAL_UINT16   ? ((const uint16_t *)data)[i]
                                     : (double)((const int32_t *)data)[i];
}

static double float_tolerance(const Call *partition) {
    int coarse = partition->setup->settings.precision == NNHAL_PRECISION_RELAXED;
    for (uint32_t i = 0; i < partition->graph->tensor_count; i++) {
        const nnhal_tensor *tensor = partition->graph->tensors[i];
        coarse |= tensor->quantization || tensor->dtype == NNHAL_FLOAT16 ||
                  tensor->dtype == NNHAL_BFLOAT16;
    }
    return coarse ? 5e-2 : 1e-4;
}

/* By the rules of `nnhal verify`. */
static int close_enough(const nnhal_tensor *tensor, const void *got, const void *recorded,
                        double tolerance) {
    if (tensor->dtype < NNHAL_FLOAT16 && !tensor->quantization)
        return 0;
    size_t count = element_count(tensor);
    double largest = 0, worst = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        double a = element(tensor->dtype, got, i), b = element(tensor->dtype, recorded, i);
        double gap = a == b || (isnan(a) && isnan(b)) ? 0 : isnan(a - b) ? INFINITY : fabs(a - b);
        largest = isfinite(b) && fabs(b) > largest ? fabs(b) : largest;
        worst = gap > worst ? gap : worst;
        total += gap;
    }
    printf("largest error %.3g in values up to %.3g, ", worst, largest);
    double step = (double)(1ULL << 8 * (element_size(tensor->dtype) - 1));
    return tensor->quantization ? worst <= 16 * step && total <= step * (double)count
                                : worst <= tolerance * largest;
}

static void check_output(const Call *partition, uint32_t index, const nnhal_buffer *output) {
    if (outputs_file && fwrite(output->data, 1, output->size, outputs_file) != output->size)
        quit("cannot write the outputs: %s", strerror(errno));
    if (!calls[current].outputs)
        return;
    const void *recorded = bytes_at(calls[current].outputs[index].offset, output->size);
    if (!*partition->setup->forward)
        return;
    const nnhal_tensor *tensor = partition->graph->tensors[partition->graph->outputs[index]];
    printf("    output %u: ", index);
    if (!memcmp(output->data, recorded, output->size))
        puts("identical to the recording");
    else if (close_enough(tensor, output->data, recorded, float_tolerance(partition)))
        puts("within tolerance of the recording");
    else
        puts("DIFFERS from the recording"), failures++;
}

/* The driver's functions */

void get_devices(void) {
    const nnhal_device *const *devices;
    uint32_t count = 0;
    begin("get_devices");
    if (!end(driver->get_devices(&devices, &count, &error)) || device >= count)
        quit("driver '%s' has no device %u", driver->name, device);
    printf("    %s %s: %s\n", driver->name, driver->version,
           devices[device]->description ? devices[device]->description : "");
}

void get_traits(const Setup *setup) {
    nnhal_settings settings = settings_of(setup);
    nnhal_traits traits = {.struct_size = sizeof traits};
    begin("get_traits");
    if (end(driver->get_traits(device, &settings, &traits, &error)))
        printf("    fingerprint: %.*s\n    deviations: %u\n", NNHAL_MESSAGE_SIZE,
               traits.fingerprint, traits.deviations);
}

void get_support(const Setup *setup, const nnhal_graph *graph) {
    nnhal_settings settings = settings_of(setup);
    locate_data(graph);
    nnhal_support *answers = zeroed(graph->operation_count, sizeof *answers);
    nnhal_support **list = zeroed(graph->operation_count, sizeof *list);
    for (uint32_t i = 0; i < graph->operation_count; i++)
        answers[i].struct_size = sizeof *answers, list[i] = &answers[i];
    begin("get_support");
    int answered = end(driver->get_support(device, &settings, graph, list, &error));
    for (uint32_t i = 0; answered && i < graph->operation_count; i++) {
        if (!answers[i].supported) {
            printf("    refuses ");
            print_operation(graph, i);
            printf(": %.*s\n", NNHAL_MESSAGE_SIZE, answers[i].reason);
        }
    }
    free(list);
    free(answers);
}

void create_context(const Setup *setup) {
    nnhal_settings settings = settings_of(setup);
    begin("create_context");
    if (end(driver->create_context(device, &settings, &calls[current].context, &error)))
        calls[current].setup = setup, learn_demands(setup);
}

static void adopt(size_t context) {
    calls[current].owner = context;
    calls[current].setup = calls[context].setup;
}

static void prepare_located(size_t context, const nnhal_graph *graph) {
    begin("prepare");
    if (!skipped(calls[context].setup != NULL, "there is no context") &&
        end(driver->prepare(calls[context].context, graph, &calls[current].partition, &error)))
        adopt(context);
}

void prepare(size_t context, const nnhal_graph *graph) {
    locate_data(graph);
    prepare_located(context, graph);
}

void import_partition(size_t context, const nnhal_graph *graph, Span data) {
    const Call *owner = &calls[context];
    locate_data(graph);
    begin("import_partition");
    int own = owner->setup && !strcmp(driver->name, owner->setup->forward);
    if (!skipped(own && OFFERS(import_partition), "this driver did not export the data") &&
        end(driver->import_partition(owner->context, graph, bytes_at(data.offset, data.size),
                                     data.size, &calls[current].partition, &error)))
        adopt(context);
    else if (calls[current].recorded == NNHAL_OK)
        prepare_located(context, graph);
}

static nnhal_status export_once(const Call *source, void *data, uint64_t *size) {
    return source->owner ? driver->export_partition(source->partition, data, *size, size, &error)
                         : driver->export_tuning(source->context, data, *size, size, &error);
}

static void export_from(const Call *source, const char *function, int offered) {
    begin(function);
    if (skipped(offered && source->setup, "there is nothing to export"))
        return;
    uint64_t size = 0;
    nnhal_status status = export_once(source, NULL, &size);
    if (status == NNHAL_OK) {
        void *data = zeroed(1, size);
        status = export_once(source, data, &size);
        free(data);
    }
    end(status);
}

void export_partition(size_t partition) {
    export_from(&calls[partition], "export_partition", OFFERS(export_partition));
}

void export_tuning(size_t context) {
    export_from(&calls[context], "export_tuning", OFFERS(export_tuning));
}

void describe_partition(size_t partition) {
    const Call *prepared = &calls[partition];
    begin("describe_partition");
    if (skipped(prepared->setup && OFFERS(describe_partition), "there is nothing to describe"))
        return;
    nnhal_partition_traits traits = traits_of(prepared);
    printf("it holds %llu bytes\n", (unsigned long long)traits.memory_bytes);
    for (uint32_t i = 0; i < traits.output_count; i++)
        if (traits.in_place[i] >= 0)
            printf("    output %u may be input %d\n", i, (int)traits.in_place[i]);
    free(traits.in_place);
}

/* Memory. Where the driver has none, or an earlier call has failed, the host's stands in. */

void allocate(const Setup *setup, uint64_t size) {
    learn_demands(setup);
    begin("allocate");
    if (!skipped(OFFERS(allocate) && !refused(), "the host's memory stands in") &&
        !end(driver->allocate(device, size, &calls[current].memory, &error)))
        calls[current].memory = NULL;
}

/* A new file stands for the recorded one. */
void import_memory(const Setup *setup, uint64_t size, nnhal_handle_kind kind) {
    FILE *file =
        kind == NNHAL_HANDLE_FILE && OFFERS(import_memory) && !refused() ? tmpfile() : NULL;
    nnhal_status status = NNHAL_UNSUPPORTED;
    if (file && !ftruncate(fileno(file), (off_t)size)) {
        learn_demands(setup);
        begin("import_memory");
        nnhal_handle handle = {sizeof handle, kind, fileno(file), 0, size};
        status = driver->import_memory(device, &handle, &calls[current].memory, &error);
        if (status == NNHAL_UNSUPPORTED)
            puts("skipped, the driver takes no files");
        else if (!end(status))
            calls[current].memory = NULL;
    }
    if (file)
        fclose(file);
    if (status == NNHAL_UNSUPPORTED)
        calls[current].memory = NULL, allocate(setup, size);
}

void export_memory(size_t memory, nnhal_handle_kind kind) {
    nnhal_handle handle = {.struct_size = sizeof handle, .kind = kind};
    begin("export_memory");
    if (skipped(calls[memory].memory && OFFERS(export_memory), "there is nothing to export"))
        return;
    nnhal_status status = driver->export_memory(calls[memory].memory, &handle, &error);
    if (!skipped(status != NNHAL_UNSUPPORTED, "the driver has no such handles"))
        end(status);
}

void map_memory(size_t memory) {
    void *data;
    begin("map_memory");
    if (!skipped(calls[memory].memory && OFFERS(map_memory), "there is nothing to map"))
        calls[memory].mapped = end(driver->map_memory(calls[memory].memory, &data, &error));
}

void unmap_memory(size_t memory) {
    begin("unmap_memory");
    if (!skipped(calls[memory].mapped, "nothing is mapped"))
        end(driver->unmap_memory(calls[memory].memory, &error));
    calls[memory].mapped = 0;
}

/* Work. Each piece finds its recorded inputs, and is over before the next call. */

/* A buffer as the driver gets it, and its bytes on the host. */
typedef struct {
    nnhal_buffer given, host;
} Operand;

/* A block of its own and of the exact size, so that valgrind sees a stray access. */
static Operand new_operand(size_t size, const Span *content, size_t memory) {
    void *data;
    if (posix_memalign(&data, alignment, size + padding + !size))
        quit("out of memory");
    memset(data, 0xFF, size + padding);
    if (content)
        memcpy(data, bytes_at(content->offset, size), size);
    nnhal_buffer host = {sizeof host, NNHAL_MEMORY_HOST, data, size};
    nnhal_buffer remote = {sizeof remote, NNHAL_MEMORY_DEVICE, calls[memory].memory, size};
    return (Operand){remote.data ? remote : host, host};
}

static nnhal_status await(nnhal_status started, nnhal_fence *const *fence) {
    return started == NNHAL_OK ? driver->wait_fence(*fence, INT64_MAX, &error) : started;
}

/* A copy that is not in the recording, to or from an operand's bytes on the host. */
static nnhal_status transfer(const Operand *operand, int upload) {
    if (operand->given.memory == NNHAL_MEMORY_HOST || !operand->host.size)
        return NNHAL_OK;
    const nnhal_buffer *ends[] = {&operand->given, &operand->host};
    nnhal_waits none = {.struct_size = sizeof none};
    nnhal_fence *fence;
    nnhal_status status = driver->copy(device, ends[upload], ends[!upload], &none, &fence, &error);
    if (status == NNHAL_OK)
        status = await(status, &fence), driver->release_fence(fence);
    return status;
}

/* Those of the fences that exist. The list is for `free`. */
static nnhal_waits waits_for(const size_t *numbers) {
    uint32_t count = 0;
    while (numbers && numbers[count])
        count++;
    nnhal_fence **fences = zeroed(count, sizeof *fences);
    nnhal_waits waits = {sizeof waits, 0, fences};
    for (uint32_t i = 0; i < count; i++)
        if (calls[numbers[i]].fence && calls[numbers[i]].succeeded)
            fences[waits.count++] = calls[numbers[i]].fence;
    return waits;
}

static nnhal_status keep_fence(nnhal_status started, nnhal_fence *const *fence) {
    calls[current].fence = started == NNHAL_OK ? *fence : NULL;
    nnhal_status status = await(started, fence);
    calls[current].succeeded = status == NNHAL_OK;
    return status;
}

void copy(const Span *content, const size_t *memories, const size_t *numbers) {
    begin("copy");
    if (skipped(calls[memories[0]].memory || calls[memories[1]].memory, "there is no memory"))
        return;
    Operand source = new_operand(content->size, content, memories[0]);
    Operand target = new_operand(content->size, NULL, memories[1]);
    nnhal_waits waits = waits_for(numbers);
    nnhal_fence *fence;
    nnhal_status status = transfer(&source, 1);
    if (status == NNHAL_OK)
        status = keep_fence(
            driver->copy(device, &source.given, &target.given, &waits, &fence, &error), &fence);
    if (end(status == NNHAL_OK ? transfer(&target, 0) : status) &&
        memcmp(target.host.data, bytes_at(content->offset, content->size), content->size))
        puts("    the target DIFFERS from the source"), failures++;
    free((void *)waits.fences);
    free(source.host.data);
    free(target.host.data);
}

/* The deadline, in nanoseconds from now, is set only where the recorded call missed it. An output
 * is its input only where this driver allows that too. With no `waits`, it executes. */
static void run(size_t partition, nnhal_priority priority, int64_t deadline, int timed,
                const Span *inputs, const size_t *memories, const int32_t *in_place,
                const nnhal_waits *waits) {
    const Call *prepared = &calls[partition];
    if (skipped(prepared->setup != NULL, "there is no partition"))
        return;
    const nnhal_graph *graph = calls[current].graph = prepared->graph;
    uint32_t given = graph->input_count, count = given + graph->output_count;
    Operand *operands = zeroed(count, sizeof *operands);
    const nnhal_buffer **list = zeroed(count, sizeof *list);
    int32_t *allowed = in_place ? traits_of(prepared).in_place : NULL;
    nnhal_status status = NNHAL_OK;
    for (uint32_t i = 0; i < count; i++) {
        const nnhal_tensor *tensor =
            graph->tensors[i < given ? graph->inputs[i] : graph->outputs[i - given]];
        int32_t source = in_place && i >= given ? in_place[i - given] : -1;
        operands[i] =
            new_operand(element_count(tensor) * element_size(tensor->dtype),
                        i < given ? &inputs[i] : NULL, memories && source < 0 ? memories[i] : 0);
        if (source >= 0 && source == allowed[i - given])
            operands[i].given = operands[source].given;
        if (i < given && status == NNHAL_OK)
            status = transfer(&operands[i], 1);
        list[i] = &operands[i].given;
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    deadline += (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
    nnhal_status recorded = calls[current].recorded;
    int32_t request = recorded == NNHAL_CANCELLED ? NNHAL_SIGNAL_CANCEL : NNHAL_SIGNAL_NONE;
    nnhal_execution execution = {
        .struct_size = sizeof execution,
        .priority = priority,
        .input_count = given,
        .output_count = graph->output_count,
        .inputs = list,
        .outputs = list + given,
        .deadline_ns = recorded == NNHAL_DEADLINE_EXCEEDED ? deadline : 0,
        .signal = &request,
        .timings_ns = timed ? zeroed(graph->operation_count, sizeof(uint64_t)) : NULL,
    };
    nnhal_fence *fence;
    if (status == NNHAL_OK)
        status = waits ? keep_fence(driver->enqueue(prepared->partition, &execution, waits, &fence,
                                                    &error),
                                    &fence)
                       : driver->execute(prepared->partition, &execution, &error);
    for (uint32_t i = given; i < count && status == NNHAL_OK; i++)
        status = transfer(&operands[i], 0);
    for (uint32_t i = end(status) ? given : count; i < count; i++) {
        int on_host = operands[i].given.memory == NNHAL_MEMORY_HOST;
        check_output(prepared, i - given, on_host ? &operands[i].given : &operands[i].host);
    }
    for (uint32_t i = 0; i < count; i++)
        free(operands[i].host.data);
    free(execution.timings_ns);
    free(allowed);
    free(list);
    free(operands);
}

void execute(size_t partition, nnhal_priority priority, int64_t deadline, int timed,
             const Span *inputs, const size_t *memories, const int32_t *in_place) {
    begin("execute");
    run(partition, priority, deadline, timed, inputs, memories, in_place, NULL);
}

void enqueue(size_t partition, nnhal_priority priority, int64_t deadline, int timed,
             const Span *inputs, const size_t *memories, const int32_t *in_place,
             const size_t *numbers) {
    nnhal_waits waits = waits_for(numbers);
    begin(OFFERS(enqueue) ? "enqueue" : "enqueue, as execute");
    run(partition, priority, deadline, timed, inputs, memories, in_place,
        OFFERS(enqueue) ? &waits : NULL);
    free((void *)waits.fences);
}

/* Releases */

static void release(size_t number) {
    Call *call = &calls[number];
    if (call->fence)
        driver->release_fence(call->fence);
    if (call->mapped)
        driver->unmap_memory(call->memory, &error);
    if (call->memory)
        driver->release_memory(call->memory);
    call->fence = NULL, call->memory = NULL, call->mapped = 0;
    if (!call->setup)
        return;
    call->setup = NULL;
    if (call->owner) {
        driver->release_partition(call->partition);
        return;
    }
    for (size_t other = number; other < call_count; other++)
        if (calls[other].owner == number)
            release(other);
    driver->release_context(call->context);
}

static void release_as(const char *function, size_t number) {
    begin(function);
    release(number);
    puts("done");
}

void release_partition(size_t partition) { release_as("release_partition", partition); }

void release_context(size_t context) { release_as("release_context", context); }

void release_memory(size_t memory) { release_as("release_memory", memory); }

void release_fence(size_t fence) { release_as("release_fence", fence); }

/* The program */

static void load_driver(const char *library) {
    char path[sizeof params_path];
    snprintf(path, sizeof path, "%s%s", strchr(library, '/') || access(library, F_OK) ? "" : "./",
             library);
    void *handle = dlopen(path, RTLD_NOW);
    if (!handle)
        quit("cannot load %s: %s", library, dlerror());
    void *symbol = dlsym(handle, "nnhal_get_driver");
    if (!symbol)
        quit("%s does not export nnhal_get_driver", library);
    const nnhal_driver *(*get_driver)(void);
    memcpy(&get_driver, &symbol, sizeof get_driver);
    if (!(driver = get_driver()))
        quit("nnhal_get_driver of %s gave NULL", library);
    if (driver->abi_version != NNHAL_ABI_VERSION)
        quit("%s has ABI version %u, and this program has %d", library, driver->abi_version,
             NNHAL_ABI_VERSION);
#define REQUIRE(entry) (OFFERS(entry) ? (void)0 : quit("the table of %s lacks " #entry, library))
    REQUIRE(name), REQUIRE(version), REQUIRE(get_devices), REQUIRE(get_traits);
    REQUIRE(get_support), REQUIRE(create_context), REQUIRE(release_context), REQUIRE(prepare);
    REQUIRE(release_partition), REQUIRE(execute);
}

/* Reads the file `name` that lies beside `neighbour`, if it is this recording's. A mapping would
 * change with the file. */
static int read_params(const char *neighbour, const char *name) {
    const char *slash = strrchr(neighbour, '/');
    int folder = slash ? (int)(slash - neighbour) + 1 : 0;
    snprintf(params_path, sizeof params_path, "%.*s%s", folder, neighbour, name);
    FILE *file = fopen(params_path, "rb");
    if (!file)
        return 0;
    char header[64];
    size_t length = strlen(params_header);
    struct stat status;
    void *data = NULL;
    if (fread(header, 1, length, file) == length && !memcmp(header, params_header, length) &&
        !fstat(fileno(file), &status)) {
        if (posix_memalign(&data, 64, (size_t)status.st_size))
            quit("there is no memory for %s", params_path);
        rewind(file);
        params_size = fread(data, 1, (size_t)status.st_size, file);
    }
    fclose(file);
    params = data;
    return data != NULL;
}

static int same_file(const char *one, const char *other) {
    struct stat a, b;
    return !stat(one, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

int main(int argc, char **argv) {
    const char *library = NULL, *given = NULL, *outputs = NULL;
    int understood = 1;
    for (int i = 1; i < argc; i++) {
        char *rest = "";
        if (!strcmp(argv[i], "--device") && i + 1 < argc)
            device = (uint32_t)strtoul(argv[++i], &rest, 10);
        else if (!strcmp(argv[i], "--params") && i + 1 < argc)
            given = argv[++i];
        else if (!strcmp(argv[i], "--outputs") && i + 1 < argc)
            outputs = argv[++i];
        else if (!strcmp(argv[i], "--kernels") && i + 1 < argc)
            kernels_folder = argv[++i];
        else if (!library && argv[i][0] != '-')
            library = argv[i];
        else
            understood = 0;
        understood &= !*rest;
    }
    if (!library || !understood)
        quit("usage: %s LIBRARY [--device INDEX] [--params FILE] [--outputs FILE] [--kernels "
             "FOLDER]",
             argv[0]);
    if (given ? !read_params("", given)
              : !read_params("", "params.bin") && !read_params(argv[0], "params.bin") &&
                    !read_params(__FILE__, "params.bin"))
        quit("%s is missing, truncated or of another recording; name this one's with --params",
             given ? given : "params.bin");
    if (outputs && (same_file(outputs, params_path) || same_file(outputs, library) ||
                    same_file(outputs, __FILE__)))
        quit("cannot write %s: it is an input; choose another name", outputs);
    if (outputs && !(outputs_file = fopen(outputs, "wb")))
        quit("cannot write %s: %s", outputs, strerror(errno));
    load_driver(library);
    for (current = 0; current < call_count; current++)
        if (calls[current].run)
            calls[current].run();
    for (size_t number = 0; number < call_count; number++)
        release(number);
    free(calls);
    if (outputs_file && fclose(outputs_file))
        quit("cannot write %s: %s", outputs, strerror(errno));
    if (failures)
        printf("calls or outputs that went wrong: %d\n", failures);
    return failures > 0;
}

/* The recording */
