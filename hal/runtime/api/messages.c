/* Each thread's message, and what else all functions of the API do alike. */
#include "api/api.h"

static _Thread_local char message[MESSAGE_SIZE];

uint32_t nnhal_api_level(void) { return NNHAL_API_LEVEL; }

const char *nnhal_version(void) { return NNHAL_RELEASE; }

const char *nnhal_last_message(void) { return message; }

/* Of the character at `at`, or 0 if that is cut, malformed or a control. */
static size_t printable_length(const uint8_t *at) {
    if (*at < 0x80)
        return (*at >= ' ' && *at != 0x7f) || *at == '\n';
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    const size_t length = *at >= 0xf8 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc0 ? 2 : 0;
    uint32_t code = *at & 0x7f >> length;
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    const bool is_surrogate = code >> 11 == 0x1b;
    return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

void copy_printable(char *target, size_t capacity, const char *text) {
    size_t done = 0;
    while (text[done]) {
        const size_t length = printable_length((const uint8_t *)text + done);
        const size_t step = length ? length : 1;
        if (done + step >= capacity)
            break;
        memmove(target + done, length ? text + done : "?", step);
        done += step;
    }
    target[done] = '\0';
}

static void append(size_t length, const char *format, va_list arguments) {
    /* An argument may be the message itself. */
    char text[MESSAGE_SIZE];
    vsnprintf(text, sizeof text, format, arguments);
    copy_printable(message + length, sizeof message - length, text);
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
        [NNHAL_BOOL] = "bool",        [NNHAL_INT8] = "int8",       [NNHAL_INT16] = "int16",
        [NNHAL_INT32] = "int32",      [NNHAL_INT64] = "int64",     [NNHAL_UINT8] = "uint8",
        [NNHAL_UINT16] = "uint16",    [NNHAL_UINT32] = "uint32",   [NNHAL_UINT64] = "uint64",
        [NNHAL_FLOAT16] = "float16",  [NNHAL_FLOAT32] = "float32", [NNHAL_FLOAT64] = "float64",
        [NNHAL_BFLOAT16] = "bfloat16"};
    return nnhal_dtype_size(dtype) ? names[dtype] : "an unknown type";
}
