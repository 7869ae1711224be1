/* Reads an input as an option's name, a NUL and its value. */
#include "options/options.h"

#include "api/api.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    char *text = memcpy(calloc(size + 2, 1), bytes, size);
    nnhal_model *model = calloc(1, sizeof *model);
    model->references = 1;
    /* That one would read any file. */
    const char *problem =
        strcmp(text, "certificates") ? set_text_option(model, text, text + strlen(text) + 1) : NULL;
    if (problem && !*problem)
        abort();
    nnhal_model_release(model);
    free(text);
    return 0;
}
