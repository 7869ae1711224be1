/* Does each command of a request, even after one has failed. */
#include <fenv.h>
#include <float.h>

#include "agent.h"

static const struct {
    const char *name;
    nnhal_status (*perform)(Command *command);
    size_t function; /* its offset in the driver's table, or 0 */
} commands[] = {
#define PLAIN(name) {#name, do_##name, 0},
#define DRIVERS(name) {#name, do_##name, offsetof(nnhal_driver, name)},
    COMMANDS(PLAIN, DRIVERS)};

static bool is_offered(size_t offset) {
    const nnhal_driver *table = driver;
    void (*function)(void) = NULL;
    if (table)
        memcpy(&function, (const char *)table + offset, sizeof function);
    return function != NULL;
}

static nnhal_status perform(const char *name, Command *command) {
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (!strcmp(name, commands[i].name) &&
            (!commands[i].function || is_offered(commands[i].function)))
            return commands[i].perform(command);
    return nnhal_fail(&command->error, NNHAL_FAILED, -1, "the agent cannot do '%.40s'", name);
}

/* What is wrong with this thread's floating-point mode, which is then set right. */
static const char *spoilt_arithmetic(void) {
    volatile double tiny = DBL_MIN, quarter = tiny / 4;
    const char *flaw = quarter * 4 != tiny            ? "flushing denormals"
                       : fegetround() != FE_TONEAREST ? "with another rounding mode"
                                                      : NULL;
    if (flaw)
        fesetenv(FE_DFL_ENV);
    return flaw;
}

void answer(Bytes request, Writer *reply) {
    for (Reader reader = {request, false}; reader.rest.size && !reader.malformed;) {
        const char *name = read_text(&reader);
        Command command = {.arguments = {read_bytes(&reader), false},
                           .error = {.struct_size = sizeof command.error, .operation = -1}};
        nnhal_status status = perform(name, &command);
        const char *flaw = spoilt_arithmetic();
        if (flaw)
            status = nnhal_fail(&command.error, NNHAL_FAILED, -1,
                                "the driver left the calling thread %s", flaw);
        if ((command.out_of_memory = command.results.out_of_memory)) {
            status = command_check(&command);
            command.results.size = 0;
        }
        command.error.message[sizeof command.error.message - 1] = '\0';
        write_word(reply, (uint64_t)(int64_t)status);
        write_word(reply, (uint64_t)(int64_t)command.error.operation);
        write_text(reply, status == NNHAL_OK ? NULL : command.error.message);
        write_bytes(reply, command.results.data, command.results.size);
        command_end(&command);
    }
}
