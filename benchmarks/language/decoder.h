/* What timer.c needs of a runtime. A failure ends the process. */
#pragma once

#include <stdint.h>

void open_decoder(const char *path, int threads, int capacity);
void clear_cache(void);
/* Appends the tokens to the cache, and gives the logits of the next one. */
const float *feed(const int32_t *tokens, int count, int *vocabulary);
