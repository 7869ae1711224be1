/* timer MODEL THREADS CAPACITY [PROMPT NEW]...
 *
 * For each pair, feeds a prompt of that length and decodes so many more tokens greedily. Prints a
 * line of JSON for each. The time of the first prompt includes opening the model. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "decoder.h"

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int32_t next_token(const int32_t *tokens, int count) {
    int vocabulary, best = 0;
    const float *logits = feed(tokens, count, &vocabulary);
    float greatest = logits[0];
    for (int i = 1; i < vocabulary; i++)
        if (__builtin_expect(logits[i] > greatest, 0))
            greatest = logits[best = i];
    return best;
}

/* getrusage would count the parent's memory too. */
static long peak_kilobytes(void) {
    long peak = 0;
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; fgets(line, sizeof line, status);)
        sscanf(line, "VmHWM: %ld", &peak);
    fclose(status);
    return peak;
}

int main(int count, char **arguments) {
    if (count < 6 || count % 2)
        return 2;
    double start = seconds();
    open_decoder(arguments[1], atoi(arguments[2]), atoi(arguments[3]));
    for (int pair = 4; pair < count; pair += 2, start = seconds()) {
        const int prompt = atoi(arguments[pair]), end = prompt + atoi(arguments[pair + 1]);
        int32_t *tokens = calloc(end + 1, sizeof *tokens);
        for (int i = 0; i < prompt; i++)
            tokens[i] = 1000 + i % 61 * 37;
        tokens[prompt] = next_token(tokens, prompt);
        const double fed = seconds();
        for (int i = prompt; i < end; i++)
            tokens[i + 1] = next_token(tokens + i, 1);
        printf("{\"prompt\": %f, \"decoding\": %f, \"peak_kb\": %ld, \"tokens\": [", fed - start,
               seconds() - fed, peak_kilobytes());
        for (int i = prompt; i <= end; i++)
            printf("%d%s", tokens[i], i < end ? ", " : "]}\n");
        free(tokens);
        clear_cache();
    }
    return 0;
}
