/* nnhal-run: runs a compiled file through the public C API. */
#pragma once

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "array.h"

#define COUNT(items) (sizeof(items) / sizeof *(items))

typedef struct List {
    const char **items;
    size_t count;
} List;

typedef struct Command {
    const char *file, *output;
    List inputs, sizes, devices, driver_options, certificates;
    const char *precision, *priority, *preference, *threads, *tuning_mode, *tuning_budget,
        *tuning_cache_dir, *cache_dir, *isolation, *device_timeout, *prepared_bytes, *runs, *seed;
    bool fallback, require_certificates, profile, json;
} Command;

typedef struct Input {
    nnhal_port port;
    Array array;
    const char *path; /* or NULL */
} Input;

typedef struct Inputs {
    Input *items;
    uint32_t count;
} Inputs;

typedef struct Times {
    double ready_ms, first_run_ms, run_ms;
    uint64_t runs;
} Times;

/* console.c. To fail is to print one message, and to exit with the status for bad input. */
_Noreturn void fail(const char *format, ...);
void check(nnhal_status status);
void *allocate(size_t count, size_t size);
char *copy_text(const char *text, size_t length);
void print_text(FILE *stream, const char *text);
void print_json_string(const char *text);
void print_shape(FILE *stream, const int64_t *shape, uint32_t rank);
/* The exit status, once all has been printed. */
int finish_printing(void);

/* flags.c */
Command command_parse(int count, char **arguments);
void command_release(Command *command);
uint64_t whole_number(const char *flag, const char *text, uint64_t least, uint64_t most);

/* options.c */
void set_options(const Command *command, nnhal_model *model);

/* inputs.c */
Inputs inputs_read(const Command *command, const nnhal_model *model);
void inputs_release(Inputs *inputs);

/* sizes.c. Sets the shapes of the inputs that have no data. */
void choose_shapes(const Command *command, Inputs *inputs);

/* outputs.c */
typedef struct Outputs {
    struct Output {
        const char *name;
        Array array;
    } *items;
    uint32_t count;
} Outputs;
void outputs_check_folder(const Command *command, const nnhal_model *model, const Inputs *inputs);
Outputs outputs_copy(const nnhal_model *model, const nnhal_call *call);
void outputs_write(const Outputs *outputs, const char *folder);
void outputs_release(Outputs *outputs);

/* report.c */
void show_result(const Command *command, const nnhal_model *model, const Outputs *outputs,
                 Times times);

/* system.c. Paths are UTF-8. A function that fails leaves the reason in errno. */
extern const char system_separators[];
char **system_start(int *count, char **arguments);
double system_milliseconds(void);
FILE *system_open(const char *path, const char *mode);
bool system_exists(const char *path);
bool system_same_file(const char *path, const char *other);
/* It may exist. */
bool system_make_folder(const char *path);
bool system_replace(const char *from, const char *to);
void system_remove(const char *path);
long system_process_id(void);
