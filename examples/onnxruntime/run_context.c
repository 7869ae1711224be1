/* Runs an EPContext model with one float32 input and output through ONNX Runtime, with no Python.
 *
 *   cc run_context.c -I ORT_INCLUDE -lonnxruntime
 *   ./a.out PREFIX/lib/libnnhal_provider.so model_ctx.onnx INPUT OUTPUT 1 1 28 28
 *
 * The input is a ramp of the given shape. */
#include <onnxruntime_c_api.h>
#include <stdio.h>

enum { FIRST_SIZE = 5, MOST_RANK = 8 };

static const char provider[] = "NnhalExecutionProvider";
static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (!status)
        return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

static OrtSession *open_session(OrtEnv *env, const char *library, const char *model) {
    const OrtEpDevice *const *devices;
    size_t count;
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->RegisterExecutionProviderLibrary(env, provider, library));
    check(ort->GetEpDevices(env, &devices, &count));
    check(ort->CreateSessionOptions(&options));
    check(ort->AddSessionConfigEntry(options, "session.intra_op.allow_spinning", "0"));
    for (size_t i = 0; i < count; i++)
        if (!strcmp(ort->EpDevice_EpName(devices[i]), provider))
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1,
                                                                (const char *[]){"threads"},
                                                                (const char *[]){"2"}, 1));
    check(ort->CreateSession(env, model, options, &session));
    ort->ReleaseSessionOptions(options);
    return session;
}

int main(int count, char **arguments) {
    if (count < FIRST_SIZE || count > FIRST_SIZE + MOST_RANK) {
        fprintf(stderr, "usage: %s LIBRARY MODEL INPUT OUTPUT SIZE...\n", arguments[0]);
        return 2;
    }
    int64_t shape[MOST_RANK];
    for (int i = FIRST_SIZE; i < count; i++)
        shape[i - FIRST_SIZE] = atoll(arguments[i]);

    OrtEnv *env;
    OrtAllocator *allocator;
    OrtValue *input, *output = NULL;
    float *data;
    size_t size;
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
    OrtSession *session = open_session(env, arguments[1], arguments[2]);
    check(ort->GetAllocatorWithDefaultOptions(&allocator));
    check(ort->CreateTensorAsOrtValue(allocator, shape, (size_t)(count - FIRST_SIZE),
                                      ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    check(ort->GetTensorMutableData(input, (void **)&data));
    check(ort->GetTensorSizeInBytes(input, &size));
    for (size_t i = 0; i < size / sizeof *data; i++)
        data[i] = (float)(i % 17) / 17;

    const char *input_name = arguments[3], *output_name = arguments[4];
    check(ort->Run(session, NULL, &input_name, (const OrtValue *[]){input}, 1, &output_name, 1,
                   &output));
    check(ort->GetTensorMutableData(output, (void **)&data));
    check(ort->GetTensorSizeInBytes(output, &size));
    for (size_t i = 0; i < size / sizeof *data; i++)
        printf("%.9g\n", data[i]);

    ort->ReleaseValue(input);
    ort->ReleaseValue(output);
    ort->ReleaseSession(session);
    check(ort->UnregisterExecutionProviderLibrary(env, provider));
    ort->ReleaseEnv(env);
    return 0;
}
