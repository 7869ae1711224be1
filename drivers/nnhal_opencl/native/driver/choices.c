/* Tuned choices, and their stored form: lines of a problem, a tab, and a variant's name. */
#include "driver/driver.h"
#include "lowerings/element_types.h"

void ocl_name_problem(const Step *step, char problem[PROBLEM_SIZE]) {
    const Launch *launch = &step->launch;
    snprintf(problem, PROBLEM_SIZE, "%s.%s %s%s %s", launch->file, launch->kernel,
             element_type(launch->dtype)->name, launch->macros, launch->problem);
}

const Choice *ocl_find_choice(const nnhal_context *context, const char *problem) {
    const Choice *choice = context->choices;
    while (choice && strcmp(choice->problem, problem))
        choice = choice->next;
    return choice;
}

bool ocl_add_choice(nnhal_context *context, const char *problem, const char *variant) {
    Choice **place = &context->choices;
    while (*place && strcmp((*place)->problem, problem) < 0)
        place = &(*place)->next;
    if (*place && !strcmp((*place)->problem, problem))
        return true;
    Choice *choice = malloc(sizeof *choice + strlen(problem) + 1);
    if (!choice)
        return false;
    strcpy(choice->problem, problem);
    snprintf(choice->variant, sizeof choice->variant, "%s", variant);
    choice->next = *place;
    *place = choice;
    return true;
}

bool ocl_read_choices(nnhal_context *context, const char *text, uint64_t size) {
    for (const char *end; size && (end = memchr(text, '\n', size));
         size -= end + 1 - text, text = end + 1) {
        char line[PROBLEM_SIZE + VARIANT_NAME_SIZE] = {0};
        if (end - text >= (ptrdiff_t)sizeof line)
            continue;
        char *tab = strchr(memcpy(line, text, end - text), '\t');
        if (!tab)
            continue;
        *tab = '\0';
        if (!ocl_add_choice(context, line, tab + 1))
            return false;
    }
    return true;
}

void ocl_release_choices(nnhal_context *context) {
    for (Choice *choice; (choice = context->choices); free(choice))
        context->choices = choice->next;
}

static void write_choice(const Choice *choice, ByteSink *sink) {
    put_bytes(sink, choice->problem, strlen(choice->problem));
    put_bytes(sink, "\t", 1);
    put_bytes(sink, choice->variant, strlen(choice->variant));
    put_bytes(sink, "\n", 1);
}

void ocl_write_choices(const nnhal_context *context, const Plan *plan, ByteSink *sink) {
    for (const Choice *choice = context->choices; choice && !plan; choice = choice->next)
        write_choice(choice, sink);
    for (const Step *step = plan ? plan->first : NULL; step; step = step->next) {
        char problem[PROBLEM_SIZE];
        ocl_name_problem(step, problem);
        const Choice *choice = ocl_find_choice(context, problem);
        if (choice)
            write_choice(choice, sink);
    }
}

nnhal_status ocl_export_tuning(const nnhal_context *context, void *data, uint64_t capacity,
                               uint64_t *size, nnhal_error *error) {
    (void)error;
    ByteSink counted = {0};
    ocl_write_choices(context, NULL, &counted);
    if ((*size = counted.size) <= capacity)
        ocl_write_choices(context, NULL, &(ByteSink){data, 0});
    return NNHAL_OK;
}
