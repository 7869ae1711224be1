#include "tuning/choices.h"

#include <stdlib.h>
#include <string.h>

static int64_t position(const Choices *choices, uint64_t operation) {
    int64_t low = 0;
    for (int64_t high = choices->count; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (choices->entries[middle].operation < operation)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const Choice *choices_find(const Choices *choices, uint64_t operation) {
    const int64_t i = position(choices, operation);
    return i < choices->count && choices->entries[i].operation == operation ? &choices->entries[i]
                                                                            : NULL;
}

bool choices_add(Choices *choices, Choice choice) {
    if (choices_find(choices, choice.operation))
        return true;
    const int64_t i = position(choices, choice.operation);
    Choice *entries = realloc(choices->entries, (choices->count + 1) * sizeof choice);
    if (!entries)
        return false;
    memmove(&entries[i + 1], &entries[i], (choices->count++ - i) * sizeof choice);
    entries[i] = choice;
    choices->entries = entries;
    return true;
}

void choices_release(Choices *choices) {
    free(choices->entries);
    *choices = (Choices){0};
}
