/* llama.cpp with its default settings, for timer.c and, as a library, for llama_cpp.py. */
#include <llama.h>
#include <stdlib.h>
#include <string.h>

#include "decoder.h"

static struct llama_model *model;
static struct llama_context *context;

static void ignore(enum ggml_log_level level, const char *text, void *data) {
    (void)level, (void)text, (void)data;
}

void open_decoder(const char *path, int threads, int capacity) {
    llama_log_set(ignore, NULL);
    llama_backend_init();
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = capacity;
    settings.n_threads = settings.n_threads_batch = threads;
    if (!(model = llama_model_load_from_file(path, llama_model_default_params())) ||
        !(context = llama_init_from_model(model, settings)))
        exit(1);
}

void clear_cache(void) { llama_memory_clear(llama_get_memory(context), false); }

const float *feed(const int32_t *tokens, int count, int *vocabulary) {
    if (llama_decode(context, llama_batch_get_one((llama_token *)tokens, count)))
        exit(1);
    *vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    return llama_get_logits_ith(context, -1);
}

void score(const int32_t *tokens, int count, float *logits) {
    struct llama_batch batch = llama_batch_get_one((llama_token *)tokens, count);
    batch.logits = memset(malloc(count), 1, count);
    clear_cache();
    if (llama_decode(context, batch))
        exit(1);
    const size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    memcpy(logits, llama_get_logits(context), count * vocabulary * sizeof *logits);
    free(batch.logits);
}

void close_decoder(void) {
    llama_free(context);
    llama_model_free(model);
}

int quantize(const char *source, const char *target, int file_type) {
    llama_log_set(ignore, NULL);
    llama_backend_init();
    llama_model_quantize_params settings = llama_model_quantize_default_params();
    settings.ftype = file_type;
    return llama_model_quantize(source, target, &settings) != 0;
}
