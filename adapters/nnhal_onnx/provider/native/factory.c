/* The library's entry points, and a session's provider with its options. */
#include <stdarg.h>

#include "provider.h"

struct Ort ort;

OrtStatus *fail(OrtErrorCode code, const char *format, ...) {
    char message[PLUGIN_MESSAGE_SIZE] = "nnhal: ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + strlen(message), sizeof message - strlen(message), format, arguments);
    va_end(arguments);
    return ort.CreateStatus(code, message);
}

OrtStatus *out_of_memory(void) { return fail(ORT_FAIL, "there is not enough memory"); }

static const char *provider_name(const OrtEp *ep) {
    (void)ep;
    return PROVIDER_NAME;
}

static void release_pieces(OrtEp *ep, OrtNodeComputeInfo **infos, size_t count) {
    (void)ep;
    for (size_t i = 0; i < count; i++)
        piece_free((Piece *)infos[i]);
}

static void release_provider(OrtEpFactory *factory, OrtEp *ep) {
    (void)factory;
    Provider *provider = (Provider *)ep;
    withdraw_offers(provider);
    settings_free(provider->settings);
    ort.ReleaseStatus(provider->failure);
    for (Default *each; (each = provider->defaults); free(each))
        provider->defaults = each->next;
    free(provider);
}

/* The host puts the provider's name before each of its options. */
static OrtStatus *read_options(Provider *provider, const OrtSessionOptions *options) {
    static const char ours[] = "ep.nnhalexecutionprovider.";
    OrtKeyValuePairs *entries;
    TRY(ort.GetSessionOptionsConfigEntries(options, &entries));
    const char *const *keys, *const *values;
    size_t count;
    ort.GetKeyValuePairs(entries, &keys, &values, &count);
    bool added = true;
    for (size_t i = 0; added && i < count; i++)
        if (!strncmp(keys[i], ours, sizeof ours - 1))
            added = settings_add(&provider->settings, keys[i] + sizeof ours - 1, values[i]);
        else if (!strcmp(keys[i], "ep.context_enable"))
            provider->writes_context = !strcmp(values[i], "1");
        else if (!strcmp(keys[i], "session.intra_op_num_threads"))
            provider->threads = atoi(values[i]);
    ort.ReleaseKeyValuePairs(entries);
    return added ? NULL : out_of_memory();
}

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                                  const OrtKeyValuePairs *const *metadata, size_t count,
                                  const OrtSessionOptions *options, const OrtLogger *logger,
                                  OrtEp **ep) {
    (void)devices, (void)metadata, (void)count;
    Provider *provider = malloc(sizeof *provider);
    if (!provider)
        return out_of_memory();
    *provider =
        (Provider){.ep = {API_VERSION, provider_name, get_capability, compile, release_pieces, {0}},
                   .logger = logger};
    OrtStatus *status = read_options(provider, options);
    if (status)
        release_provider(factory, &provider->ep);
    *ep = status ? NULL : &provider->ep;
    return status;
}

/* To the host it is on the processor, whatever its devices are: it takes and gives host memory. */
static OrtStatus *get_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                              size_t count, OrtEpDevice **offered, size_t most, size_t *found) {
    *found = 0;
    for (size_t i = 0; i < count && most && !*found; i++)
        if (ort.HardwareDevice_Type(devices[i]) == OrtHardwareDeviceType_CPU) {
            TRY(ort.CreateEpDevice(factory, devices[i], NULL, NULL, offered));
            *found = 1;
        }
    return NULL;
}

static const char *factory_name(const OrtEpFactory *factory) {
    (void)factory;
    return PROVIDER_NAME;
}

static const char *vendor(const OrtEpFactory *factory) {
    (void)factory;
    return "nnhal";
}

static uint32_t vendor_id(const OrtEpFactory *factory) {
    (void)factory;
    return 0;
}

static const char *version(const OrtEpFactory *factory) {
    (void)factory;
    return nnhal_version();
}

static OrtStatus *no_allocator(OrtEpFactory *factory, const OrtMemoryInfo *memory,
                               const OrtKeyValuePairs *options, OrtAllocator **allocator) {
    (void)factory, (void)memory, (void)options;
    *allocator = NULL;
    return NULL;
}

static void release_allocator(OrtEpFactory *factory, OrtAllocator *allocator) {
    (void)factory, (void)allocator;
}

static OrtStatus *no_transfer(OrtEpFactory *factory, OrtDataTransferImpl **transfer) {
    (void)factory;
    *transfer = NULL;
    return NULL;
}

static bool has_streams(const OrtEpFactory *factory) {
    (void)factory;
    return false;
}

static OrtEpFactory the_factory = {.ort_version_supported = API_VERSION,
                                   .GetName = factory_name,
                                   .GetVendor = vendor,
                                   .GetSupportedDevices = get_devices,
                                   .CreateEp = create_provider,
                                   .ReleaseEp = release_provider,
                                   .GetVendorId = vendor_id,
                                   .GetVersion = version,
                                   .CreateAllocator = no_allocator,
                                   .ReleaseAllocator = release_allocator,
                                   .CreateDataTransfer = no_transfer,
                                   .IsStreamAware = has_streams};

/* The functions that give the other two tables come first. */
#define TABLE_OrtApi api
#define TABLE_OrtEpApi ort.GetEpApi()
#define TABLE_OrtModelEditorApi ort.GetModelEditorApi()
#define LOAD(table, position, result, name, parameters)                                            \
    if ((functions = (const void *)TABLE_##table))                                                 \
        memcpy(&ort.name, functions + position, sizeof ort.name);

NNHAL_EXPORT OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base,
                                          const OrtLogger *logger, OrtEpFactory **factories,
                                          size_t most, size_t *count) {
    (void)name, (void)logger;
    const OrtApi *api = base->GetApi(API_VERSION);
    void *const *functions = (const void *)base->GetApi(1);
    memcpy(&ort.CreateStatus, functions, sizeof ort.CreateStatus);
    if (!api)
        return fail(ORT_FAIL, "the provider needs ONNX Runtime 1.%d or later, and this is %s",
                    API_VERSION, base->GetVersionString());
    ORT_FUNCTIONS(LOAD)
    if ((*count = most > 0))
        factories[0] = &the_factory;
    return NULL;
}

NNHAL_EXPORT OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    (void)factory;
    return NULL;
}
