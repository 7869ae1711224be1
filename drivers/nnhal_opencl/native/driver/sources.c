/* The programs in `kernels/`, and the macros that they are built with. */
#include "base/digest.h"
#include "driver/driver.h"
#include "lowerings/element_types.h"
#include "lowerings/lowerings.h"
#include "plan/variants.h"

/* The build writes a line for each file: its name, and its text as a string. */
static const struct {
    const char *name, *text;
} files[] = {
#include "kernels.inc"
};

/* What comes between the prelude and a file. */
static const struct {
    const char *file, *parts[5];
} needs[] = {
    {"arithmetic", {"activations"}},
    {"functions", {"activations"}},
    {"conversion", {"stored"}},
    {"rows", {"lanes"}},
    {"windows", {"activations", "epilogue", "geometry"}},
    {"product", {"activations", "epilogue", "geometry", "stored", "matrix"}},
    {"weights", {"activations", "epilogue", "lanes", "stored", "matrix"}},
    {"decoding", {"lanes", "stored"}},
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char definitions[1 << 13];
static uint64_t digest;

static void define_numbers(void) {
    char *end = definitions;
    for (const OperatorRow *row = ocl_operators; row->lower; row++)
        end += sprintf(end, "#define OP_%s %d\n", row->name, row->number);
    for (nnhal_dtype dtype = NNHAL_BOOL; dtype <= NNHAL_BFLOAT16; dtype++)
        end += sprintf(end, "#define TYPE_%s %d\n", element_type(dtype)->name, dtype);
    for (int i = 0; i < LENGTH(files); i++)
        digest = digest_text(digest, files[i].text);
}

uint64_t ocl_sources_digest(void) {
    pthread_once(&once, define_numbers);
    return digest;
}

static void add_text(ProgramSource *source, const char *text) {
    source->parts[source->part_count++] = text;
}

static void add_file(ProgramSource *source, const char *name) {
    for (int i = 0; name && i < LENGTH(files); i++)
        if (!strcmp(files[i].name, name)) {
            add_text(source, "\n#line 1 \"");
            add_text(source, name);
            add_text(source, ".cl\"\n");
            add_text(source, files[i].text);
        }
}

void ocl_program_source(const Step *step, const Variant *variant, ProgramSource *source) {
    const Launch *launch = &step->launch;
    source->part_count = 0;
    if (launch->custom) {
        snprintf(source->key, sizeof source->key, "%s%s", launch->file, launch->macros);
        add_file(source, "custom");
        add_text(source, "\n#line 1 \"opencl.cl\"\n");
        add_text(source, launch->custom->text);
        return;
    }
    const int length = snprintf(source->key, sizeof source->key, "%s%s%s%s", launch->file,
                                element_type(launch->dtype)->macros, launch->macros,
                                step->activated ? " -DACTIVATED" : "");
    const Tile *tile = variant->tile;
    if (tile)
        snprintf(source->key + length, sizeof source->key - length,
                 " -DDOWN=%d -DACROSS=%d -DHEIGHT=%d -DWIDTH=%d -DDEPTH=%d", tile->down,
                 tile->across, tile->height, tile->width, tile->depth);
    pthread_once(&once, define_numbers);
    add_text(source, definitions);
    add_file(source, "prelude");
    for (int i = 0; i < LENGTH(needs); i++)
        for (int k = 0; k < LENGTH(needs[i].parts) && !strcmp(needs[i].file, launch->file); k++)
            add_file(source, needs[i].parts[k]);
    add_file(source, launch->file);
}
