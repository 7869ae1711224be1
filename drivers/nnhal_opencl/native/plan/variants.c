#include "plan/variants.h"

/* In order of preference. `lanes.cl` has room for the largest, and the last is for a kernel that
 * takes too many registers for the others. */
static const int group_sizes[] = {128, 256, 64, 16};

/* A GPU wants many work-items with a few sums each; a CPU few, with whole vector registers. The
 * last of each is for products with few rows. */
static const Tile gpu_tiles[] = {
    {16, 16, 4, 4, 16}, {16, 16, 8, 4, 16}, {8, 8, 8, 8, 8}, {8, 8, 4, 4, 16}, {2, 32, 2, 2, 32}};
static const Tile cpu_tiles[] = {
    {8, 4, 8, 16, 32}, {4, 8, 8, 16, 32}, {16, 4, 4, 8, 32}, {1, 4, 4, 16, 32}};
static const Tile smallest_tile = {1, 1, 4, 4, 8};

typedef struct VariantList {
    Variant *items;
    int count;
} VariantList;

static void add(VariantList *list, const Variant *variant) {
    for (int i = 0; i < list->count; i++)
        if (!strcmp(list->items[i].name, variant->name))
            return;
    if (variant->groups <= INT32_MAX / variant->items)
        list->items[list->count++] = *variant;
}

static void add_tile(VariantList *list, const Limits *limits, const Launch *launch,
                     const Tile *tile) {
    const Grid *grid = &launch->grid;
    const int rows = tile->down * tile->height, columns = tile->across * tile->width;
    const int64_t elements = rows * (tile->depth + 1) + tile->depth * columns;
    const int64_t local_bytes = elements * nnhal_dtype_size(launch->dtype) + 16 * rows;
    Variant variant = {.tile = tile, .items = tile->down * tile->across};
    variant.groups = grid->count * ceil_div(grid->rows, rows) * ceil_div(grid->columns, columns);
    snprintf(variant.name, sizeof variant.name, "%dx%dx%dx%dx%d", tile->down, tile->across,
             tile->height, tile->width, tile->depth);
    if (variant.items <= limits->work_group_size && local_bytes <= limits->local_bytes)
        add(list, &variant);
}

static void add_tiles(VariantList *list, const Limits *limits, const Launch *launch) {
    const Tile *tiles = limits->is_cpu ? cpu_tiles : gpu_tiles;
    const int count = limits->is_cpu ? LENGTH(cpu_tiles) : LENGTH(gpu_tiles);
    const Tile *thin = &tiles[count - 1];
    if (launch->grid.rows <= 2 * thin->down * thin->height)
        add_tile(list, limits, launch, thin);
    for (int i = 0; i < count; i++)
        add_tile(list, limits, launch, &tiles[i]);
    add_tile(list, limits, launch, &smallest_tile);
}

static void add_group(VariantList *list, const Grid *grid, int items, int lanes) {
    Variant variant = {.items = items, .lanes = lanes};
    variant.groups = grid->kind == GRID_GROUPS ? grid->count : ceil_div(grid->count * lanes, items);
    snprintf(variant.name, sizeof variant.name, "%d/%d", items, lanes);
    add(list, &variant);
}

int ocl_list_variants(const Limits *limits, const Launch *launch, Variant *variants) {
    VariantList list = {variants, 0};
    const Grid *grid = &launch->grid;
    if (grid->kind == GRID_TILES) {
        add_tiles(&list, limits, launch);
        return list.count;
    }
    const int64_t most = power_of_two(limits->work_group_size);
    const int64_t lanes[] = {greater(grid->lanes, 1), 1, 8, 32};
    /* Every work-item of such a group repeats some of the work, which a CPU does in turn. */
    if (grid->kind == GRID_GROUPS)
        add_group(&list, grid, lesser(limits->is_cpu ? 16 : 64, most), 1);
    for (int i = 0; i < LENGTH(group_sizes); i++) {
        const int items = lesser(group_sizes[i], most);
        for (int k = 0; k < (grid->kind == GRID_LANES ? LENGTH(lanes) : 1); k++)
            add_group(&list, grid, items, lesser(lanes[k], items));
    }
    return list.count;
}

bool ocl_is_last_resort(const Variant *variant) { return variant->tile == &smallest_tile; }
