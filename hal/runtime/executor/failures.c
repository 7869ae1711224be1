/* Messages that name the operator, the device and the sizes. */
#include <inttypes.h>

#include "executor/internal.h"

static void append_list(char *text, const char *format, va_list arguments) {
    const size_t length = strlen(text);
    vsnprintf(text + length, FAILURE_TEXT_SIZE - length, format, arguments);
}

__attribute__((format(printf, 2, 3))) static void append(char *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_list(text, format, arguments);
    va_end(arguments);
}

nnhal_status call_fail(Call *call, nnhal_status status, const char *format, ...) {
    Failure *failure = &call->workspace.failure;
    failure->status = status;
    failure->of_driver = false;
    failure->where[0] = failure->message[0] = '\0';
    call->fault = FAULT_NONE;
    va_list arguments;
    va_start(arguments, format);
    append_list(failure->message, format, arguments);
    va_end(arguments);
    return status;
}

void explain(Call *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_list(call->workspace.failure.message, format, arguments);
    va_end(arguments);
}

void explain_shape(Call *call, uint32_t rank, const int64_t *shape) {
    explain(call, "[");
    for (uint32_t axis = 0; axis < rank && axis < PROGRAM_MAX_RANK; axis++)
        explain(call, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    explain(call, "%s]", rank > PROGRAM_MAX_RANK ? ", ..." : "");
}

void explain_symbols(Call *call, const Program *program, Span symbols, Sizes sizes,
                     const char *lead) {
    for (uint32_t i = 0; i < symbols.count && i < FAILURE_TEXT_SIZE; i++) {
        const uint32_t symbol = program->symbol_refs[symbols.first + i];
        if (sizes.known && !sizes.known[symbol])
            continue;
        explain(call, "%s%s=%" PRId64, lead, program->text + program->symbols[symbol].name,
                sizes.values[symbol]);
        lead = ", ";
    }
}

static void append_origins(char *text, const Program *program, Span origins) {
    /* A fused operator may stand for hundreds, and the cause must still fit. */
    for (uint32_t i = 0; i < origins.count; i++) {
        if (strlen(text) > FAILURE_TEXT_SIZE / 3) {
            append(text, ", ...");
            break;
        }
        const OriginRecord *origin = &program->origins[origins.first + i];
        append(text, "%s%.100s", i ? ", " : "", program->text + origin->name);
        if (program->text[origin->source])
            append(text, " (%.250s)", program->text + origin->source);
    }
}

nnhal_status blame(Call *call, const Program *program, Span origins) {
    Failure *failure = &call->workspace.failure;
    append_origins(failure->where, program, origins);
    return failure->status;
}

nnhal_status fail_malformed(Call *call) {
    return call_fail(call, NNHAL_INVALID_GRAPH,
                     "step %u of the compiled program does not fit its tensors and sizes",
                     call->step);
}

nnhal_status fail_memory(Call *call, uint64_t size) {
    return call_fail(call, NNHAL_OUT_OF_MEMORY,
                     "there is not enough memory to run: %" PRIu64 " bytes are needed", size);
}

nnhal_status fail_size(Call *call, const Program *program, uint32_t rank, const int64_t *shape) {
    bool negative = false;
    for (uint32_t axis = 0; axis < rank; axis++)
        negative |= shape[axis] < 0;
    call_fail(call, NNHAL_INVALID_ARGUMENT, "these sizes give a tensor of the shape ");
    explain_shape(call, rank, shape);
    if (negative)
        explain(call, ", which has a negative size");
    else
        explain(call, ", and nnhal's limit is %" PRId64 " bytes", program->header->tensor_limit);
    return NNHAL_INVALID_ARGUMENT;
}

nnhal_status check_constraints(Call *call, const Program *program, Span constraints, Sizes sizes) {
    const ConstraintRecord *broken = broken_constraint(program, constraints, sizes);
    if (!broken)
        return NNHAL_OK;
    call_fail(call, NNHAL_INVALID_ARGUMENT, "%s", "");
    char *message = call->workspace.failure.message;
    append_origins(message, program, broken->origins);
    explain_symbols(call, program, broken->symbols, sizes, " cannot take ");
    explain(call, "%s", *message ? ": " : "");
    const char *text = program->text + broken->message;
    for (uint32_t i = 0; i < broken->arguments.count && strchr(text, 1); i++) {
        const int length = (int)(strchr(text, 1) - text);
        int64_t value;
        if (!evaluate(program, broken->arguments.first + i, sizes, &value))
            return fail_malformed(call);
        explain(call, "%.*s%" PRId64, length, text, value);
        text += length + 1;
    }
    explain(call, "%s", text);
    return NNHAL_INVALID_ARGUMENT;
}

Fault fault_of(nnhal_status status) {
    return status == NNHAL_OUT_OF_MEMORY ? FAULT_THIS_CALL
           : status == NNHAL_UNAVAILABLE ? FAULT_LASTING
                                         : FAULT_NONE;
}

static nnhal_status take_error(Call *call, nnhal_status status, nnhal_error *error) {
    /* The host has checked the graph, so a driver that calls it malformed is at fault. */
    if (status <= NNHAL_INVALID_GRAPH || status >= NNHAL_UNFIT) {
        if (!error->message[0])
            snprintf(error->message, sizeof error->message, "error code %d", status);
        status = NNHAL_FAILED;
    }
    call_fail(call, status, "%.*s", (int)sizeof error->message, error->message);
    call->workspace.failure.of_driver = true;
    return status;
}

/* `context` is NULL for a device that the program does not use. */
static nnhal_status blame_device(Call *call, const char *name, const Context *context,
                                 Fault fault) {
    Failure *failure = &call->workspace.failure;
    const nnhal_status status = failure->status;
    append(failure->where, "%sdevice '%s'", failure->where[0] ? " on " : "", name);
    /* A wrong or late call is no device's fault. */
    if (context && status != NNHAL_INVALID_ARGUMENT && status != NNHAL_DEADLINE_EXCEEDED &&
        status != NNHAL_CANCELLED) {
        call->fault = fault;
        call->faulty_device = context->device.number;
    }
    return status;
}

nnhal_status fail_driver(Call *call, const Partition *partition, nnhal_status status,
                         nnhal_error *error, Fault fault) {
    take_error(call, status, error);
    const Program *graph = &partition->graph;
    if ((uint32_t)error->operation < count_of(graph, TABLE_OPERATIONS))
        blame(call, graph, graph->operations[error->operation].origins);
    return blame_device(call, partition->context->name, partition->context, fault);
}

nnhal_status fail_transfer(Call *call, const Memory *memory, nnhal_status status,
                           nnhal_error *error) {
    take_error(call, status, error);
    return blame_device(call, memory->name, context_with(call->executable, memory),
                        fault_of(status));
}
