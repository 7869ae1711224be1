/* Which of a plan's usual decisions a context reverses, for each kind of node. */
#pragma once

#include "base/sizes.h"

typedef struct Choice {
    uint64_t operation; /* its digest */
    uint64_t reversed;
} Choice;

typedef struct Choices {
    Choice *entries; /* sorted by operation */
    int64_t count;
    int64_t budget_ns; /* what is left for timing */
} Choices;

const Choice *choices_find(const Choices *choices, uint64_t operation);
/* Whether there was memory for it. An operation keeps the choice that it has. */
bool choices_add(Choices *choices, Choice choice);
void choices_release(Choices *choices);
