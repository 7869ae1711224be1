/* Each thread's message, and what else all functions of the API do alike. */
#include "api/api.h"

static _Thread_local char message[MESSAGE_SIZE];

uint32_t nnhal_api_level(void) { return NNHAL_API_LEVEL; }

const char *nnhal_version(void) { return NNHAL_RELEASE; }

const char *nnhal_last_message(void) { return message; }

static void append(size_t length, const char *format, va_list arguments) {
    /* An argument may be the message itself. */
    char text[MESSAGE_SIZE];
    vsnprintf(text, sizeof text, format, arguments);
    /* A model's names must not steer a terminal. */
    for (const char *at = text; *at && length < sizeof message - 1; at++)
        message[length++] = ((unsigned char)*at < ' ' && *at != '\n') || *at == 0x7f ? '?' : *at;
    message[length] = '\0';
}

nnhal_status refuse(nnhal_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append(0, format, arguments);
    va_end(arguments);
    return status;
}

void refuse_more(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append(strlen(message), format, arguments);
    va_end(arguments);
}

nnhal_status refuse_memory(void) {
    return refuse(NNHAL_OUT_OF_MEMORY, "there is not enough memory");
}

nnhal_status refuse_call(const Call *call, nnhal_status status) {
    if (call_was_stopped(call))
        return refuse(status, status == NNHAL_CANCELLED ? "the call was cancelled"
                                                        : "the deadline has passed");
    const Failure *failure = call_failure(call);
    const bool located = !strncmp(failure->message, failure->where, strlen(failure->where));
    return refuse(status, "%s%s%s", located ? "" : failure->where, located ? "" : ": ",
                  failure->message);
}

nnhal_status fill_struct(void *target, const void *source, size_t size) {
    const uint32_t room = target ? *(const uint32_t *)target : 0;
    if (room < 2 * sizeof room)
        return refuse(
            NNHAL_INVALID_ARGUMENT,
            "the struct to fill is NULL or has no struct_size; declare it with NNHAL_INIT");
    memcpy((char *)target + sizeof room, (const char *)source + sizeof room,
           (room < size ? room : size) - sizeof room);
    return NNHAL_OK;
}

const char *dtype_name(nnhal_dtype dtype) {
    static const char *const names[] = {
        [NNHAL_BOOL] = "bool",       [NNHAL_INT8] = "int8",       [NNHAL_INT16] = "int16",
        [NNHAL_INT32] = "int32",     [NNHAL_INT64] = "int64",     [NNHAL_UINT8] = "uint8",
        [NNHAL_UINT16] = "uint16",   [NNHAL_UINT32] = "uint32",   [NNHAL_UINT64] = "uint64",
        [NNHAL_FLOAT16] = "float16", [NNHAL_FLOAT32] = "float32", [NNHAL_FLOAT64] = "float64"};
    return nnhal_dtype_size(dtype) ? names[dtype] : "an unknown type";
}
