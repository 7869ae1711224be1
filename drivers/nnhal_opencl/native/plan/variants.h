/* The work-groups and tiles in which a step can run. */
#pragma once

#include "plan/plan.h"

/* A work-group of `down` x `across` items, each with `height` x `width` sums. */
typedef struct Tile {
    int down, across, height, width, depth;
} Tile;

enum { MOST_VARIANTS = 20 };

/* Those within the limits, the likeliest first. Gives their number. */
int ocl_list_variants(const Limits *limits, const Launch *launch, Variant *variants);
/* Whether a variant is only for a device that can run no other, and not worth timing. */
bool ocl_is_last_resort(const Variant *variant);
