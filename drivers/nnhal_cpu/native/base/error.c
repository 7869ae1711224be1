#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

nnhal_status fail(nnhal_error *error, nnhal_status code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->code = code;
    error->operation = -1;
    return code;
}
