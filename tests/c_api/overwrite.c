/* Runs a model of the input float32[2, 300] before and after each line of its standard input, and
 * prints the sum of its output or the message. The line "fork" makes a child do the rest. */
#include <nnhal/nnhal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static float input[2][300], output[2][4000];

static void run(nnhal_instance *instance) {
    nnhal_call *call = NULL;
    if (nnhal_call_create(instance, &call) ||
        nnhal_call_set_input(call, 0, NNHAL_FLOAT32, (int64_t[]){2, 300}, 2, input, sizeof input) ||
        nnhal_call_set_output(call, 0, output, sizeof output) || nnhal_call_run(call)) {
        puts(nnhal_last_message());
    } else {
        double sum = 0;
        for (int i = 0; i < 4000; i++)
            sum += output[0][i];
        printf("%f\n", sum);
    }
    fflush(stdout);
    nnhal_call_release(call);
}

int main(int count, char **arguments) {
    for (int i = 0; i < 300; i++)
        input[0][i] = 1;
    nnhal_model *model;
    nnhal_instance *instance;
    if (count != 2 || nnhal_model_open(arguments[1], &model) || nnhal_model_build(model) ||
        nnhal_instance_create(model, &instance))
        return fputs(nnhal_last_message(), stderr), 1;
    char line[16] = "";
    do {
        int status;
        if (!strcmp(line, "fork\n") && fork())
            return wait(&status) < 0 || status;
        run(instance);
    } while (fgets(line, sizeof line, stdin));
    nnhal_instance_release(instance);
    nnhal_model_release(model);
    return 0;
}
