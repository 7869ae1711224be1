/* The libFuzzer target: asks the `cpu` driver about a graph, prepares it and runs it, then does the
 * same with its exported partition, damaged. Any status is fine; a crash or a long wait is not. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>

#include "graphs.h"

enum { MOST_REPAIRS = 12, MOST_CPU_SECONDS = 20, RUN_NS = 50 * 1000 * 1000 };

/* The first words of an input. */
typedef struct Manner {
    uint64_t isa, threads, data_seed, damage;
} Manner;

static const nnhal_driver *driver;

static void give_up(int signal) {
    (void)signal;
    fputs("fuzz_cpu: one input took too much processor time\n", stderr);
    abort();
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    driver = nnhal_get_driver();
    signal(SIGVTALRM, give_up);
    return 0;
}

/* A changed size or attribute seldom leaves the outputs' shapes right. The driver's message says
 * what they must be, and following it lets such graphs reach the kernels. */
static bool repair(Input *input, nnhal_graph *graph, const nnhal_error *error) {
    static const char hint[] = "the output must have the shape [";
    if (strncmp(error->message, hint, sizeof hint - 1) != 0 || error->operation < 0)
        return false;
    int64_t shape[MOST_AXES];
    uint32_t rank = 0;
    for (char *at = (char *)error->message + sizeof hint - 1; rank < MOST_AXES && *at != ']';) {
        shape[rank++] = strtoll(at, &at, 10);
        at += *at == ',';
    }
    nnhal_tensor *output =
        (nnhal_tensor *)graph->tensors[graph->operations[error->operation]->outputs[0]];
    output->rank = rank;
    output->shape = memcpy(allocate(input, rank * sizeof *shape), shape, rank * sizeof *shape);
    return true;
}

static void ask(Input *input, const nnhal_settings *settings, nnhal_graph *graph) {
    const uint32_t count =
        graph && NNHAL_HAS(nnhal_graph, graph, operation_count) ? graph->operation_count : 0;
    nnhal_support **answers = allocate(input, count * sizeof *answers);
    for (uint32_t i = 0; i < count; i++) {
        answers[i] = allocate(input, sizeof **answers);
        answers[i]->struct_size = sizeof **answers;
    }
    for (int repairs = 0; repairs < MOST_REPAIRS; repairs++) {
        nnhal_error error = {.struct_size = sizeof error, .operation = -1};
        if (driver->get_support(0, settings, graph, answers, &error) == NNHAL_OK ||
            !repair(input, graph, &error))
            return;
    }
}

static const nnhal_buffer **buffers(Input *input, const nnhal_graph *graph, const uint32_t *indices,
                                    uint32_t count, uint64_t seed) {
    const nnhal_buffer **list = allocate(input, count * sizeof *list);
    for (uint32_t i = 0; i < count; i++) {
        const nnhal_tensor *tensor = graph->tensors[indices[i]];
        nnhal_buffer *buffer = allocate(input, sizeof *buffer);
        *buffer = (nnhal_buffer){sizeof *buffer, NNHAL_MEMORY_HOST,
                                 made_up_data(input, tensor, seed + 2 * i), size_in_bytes(tensor)};
        list[i] = buffer;
    }
    return list;
}

static void run(Input *input, const nnhal_graph *graph, const nnhal_partition *partition,
                uint64_t seed) {
    for (uint32_t i = 0; i < graph->tensor_count; i++)
        if (size_in_bytes(graph->tensors[i]) < 0)
            return;
    nnhal_execution execution = {
        .struct_size = sizeof execution,
        .input_count = graph->input_count,
        .output_count = graph->output_count,
        .inputs = buffers(input, graph, graph->inputs, graph->input_count, seed),
        .outputs = buffers(input, graph, graph->outputs, graph->output_count, seed)};
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    execution.deadline_ns = now.tv_sec * INT64_C(1000000000) + now.tv_nsec + RUN_NS;
    driver->execute(partition, &execution, &(nnhal_error){.struct_size = sizeof(nnhal_error)});
}

/* Overwrites the export's last bytes: the packed weights, which no checksum of the driver covers.
 */
static void run_damaged(Input *input, const nnhal_settings *settings, const nnhal_graph *graph,
                        const nnhal_partition *original, const Manner *manner) {
    nnhal_error error = {.struct_size = sizeof error};
    uint64_t size = 0;
    void *data = NULL;
    nnhal_context *context = NULL;
    nnhal_partition *partition = NULL;
    if (driver->export_partition(original, NULL, 0, &size, &error) == NNHAL_OK &&
        size <= 16 * MOST_BYTES && posix_memalign(&data, 64, size) == 0 &&
        driver->export_partition(original, data, size, &size, &error) == NNHAL_OK &&
        driver->create_context(0, settings, &context, &error) == NNHAL_OK) {
        const uint64_t damaged = size * (manner->damage % 16) / 16;
        memset((char *)data + size - damaged, (uint8_t)(manner->damage >> 4), damaged);
        if (driver->import_partition(context, graph, data, size, &partition, &error) == NNHAL_OK) {
            run(input, graph, partition, manner->data_seed);
            driver->release_partition(partition);
        }
        driver->release_context(context);
    }
    free(data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = MOST_CPU_SECONDS}, NULL);
    Input input = {data, size, NULL};
    Manner manner;
    manner.isa = next_word(&input);
    manner.threads = next_word(&input);
    manner.data_seed = next_word(&input);
    manner.damage = next_word(&input);
    static char isas[][24] = {"NNHAL_CPU_ISA=", "NNHAL_CPU_ISA=scalar", "NNHAL_CPU_ISA=avx2"};
    putenv(isas[manner.isa % 3]);
    const nnhal_settings settings = {.struct_size = sizeof settings,
                                     .threads = 1 + manner.threads % 3};
    nnhal_graph *graph = read_graph(&input);
    ask(&input, &settings, graph);
    nnhal_error error = {.struct_size = sizeof error};
    nnhal_context *context;
    nnhal_partition *partition;
    if (driver->create_context(0, &settings, &context, &error) != NNHAL_OK)
        abort();
    if (driver->prepare(context, graph, &partition, &error) == NNHAL_OK) {
        run(&input, graph, partition, manner.data_seed);
        if (manner.damage)
            run_damaged(&input, &settings, graph, partition, &manner);
        driver->release_partition(partition);
    }
    driver->release_context(context);
    release_input(&input);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);
    return 0;
}
