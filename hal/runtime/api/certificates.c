/* What certificates allow a device to run, by the rules of nnhal/driver/permission.py. */
#include <errno.h>

#include "api/api.h"
#include "api/certificate_file.h"

struct Certificate {
    Certificate *next;
    const char *path;
    const Json *content;
};

static nnhal_status refuse_unread(const char *what, const char *path) {
    return errno == ENOMEM ? refuse_memory()
                           : refuse(NNHAL_INVALID_ARGUMENT, "cannot read the %s %s: %s", what, path,
                                    errno == ESPIPE ? "it is not a file" : strerror(errno));
}

/* `*content` is NULL unless the file is JSON. */
static nnhal_status read_json(nnhal_model *model, const char *path, Json **content) {
    *content = NULL;
    Snapshot *file = os_snapshot(path);
    if (!file)
        return refuse_unread("certificate", path);
    const bool small = file->size <= JSON_MOST_BYTES;
    void *room = small ? model_allocate(model, json_room(file->data, file->size), 1) : NULL;
    if (room)
        *content = json_read(file->data, file->size, room);
    os_snapshot_release(file);
    return small && !room ? refuse_memory() : NNHAL_OK;
}

nnhal_status add_certificate(nnhal_model *model, const char *path) {
    Json *content;
    TRY(read_json(model, path, &content));
    const Json *version = json_member(content, "version");
    const CertificateState state = certificate_check(content);
    if (state == CERTIFICATE_DAMAGED)
        return refuse(
            NNHAL_INVALID_ARGUMENT,
            "%s is damaged or not a certificate; `nnhal conform --certificate` writes one", path);
    if (state == CERTIFICATE_OF_ANOTHER_VERSION)
        return refuse(
            NNHAL_UNSUPPORTED,
            "the certificate %s has version %.20s, and this nnhal reads versions up to %d. "
            "Upgrade nnhal, or certify the device again.",
            path, version->text.bytes, CERTIFICATE_VERSION);
    Certificate *added = model_allocate(model, 1, sizeof *added);
    if (!added || !(added->path = model_copy_text(model, path)))
        return refuse_memory();
    added->content = content;
    Certificate **link = &model->options.certificates;
    while (*link)
        link = &(*link)->next;
    *link = added;
    return NNHAL_OK;
}

static JsonText text_of(const Json *object, const char *key) {
    return json_member(object, key)->text;
}

static double number_of(const Json *object, const char *key) {
    return json_member(object, key)->number;
}

static bool lists(const Json *array, const char *text) {
    const Json *item = array->first;
    while (item && !json_equals(item->text, text))
        item = item->next;
    return item != NULL;
}

/* Whether a certificate is of the code that runs */

/* A driver that is linked in, here or where it was certified, has no file to compare. */
static bool goes_by_build(const Json *content, const OpenDevice *device) {
    static const char linked_in[] = "linked in";
    return !device->known->library ||
           !strncmp(text_of(content, "driver_digest").bytes, linked_in, sizeof linked_in - 1);
}

static const char *build_of(const OpenDevice *device) {
    const nnhal_driver *driver = device->known->driver;
    return NNHAL_HAS(nnhal_driver, driver, build_id) && driver->build_id ? driver->build_id : "";
}

static nnhal_status digest_library(OpenDevice *device, const char *certificate) {
    const KnownDevice *known = device->known;
    if (!known->library && !*build_of(device))
        return refuse(NNHAL_INVALID_ARGUMENT,
                      "the driver of device '%s' is linked in and has no build_id, so the "
                      "certificate %s cannot know it. Load the library that was certified with "
                      "nnhal_load_drivers.",
                      known->info.name, certificate);
    if (!known->library)
        return NNHAL_OK;
    Snapshot *file = os_snapshot(known->library);
    if (!file)
        return refuse_unread("certified library", known->library);
    char digest[SHA256_HEX_SIZE];
    sha256_of_library(file->data, file->size, digest);
    os_snapshot_release(file);
    if (!known->library_stamp || os_file_stamp(known->library) != known->library_stamp)
        return refuse(NNHAL_INVALID_ARGUMENT,
                      "%s has changed since it was loaded, so the certificate %s cannot be checked "
                      "against the code that runs. Start the application again.",
                      known->library, certificate);
    memcpy(device->digest, digest, sizeof digest);
    return NNHAL_OK;
}

static bool is_number(const Json *value, const nnhal_attribute *option, uint64_t index) {
    if (value->kind > JSON_REAL || json_equals(value->text, "null"))
        return false;
    if (option->kind == NNHAL_ATTRIBUTE_FLOATS)
        return value->number == option->floats[index];
    /* A double cannot tell large integers apart. */
    char text[24];
    snprintf(text, sizeof text, "%lld", (long long)option->ints[index]);
    return value->kind == JSON_INTEGER ? json_equals(value->text, text)
                                       : value->number == (double)option->ints[index];
}

static bool is_option(const Json *value, const nnhal_attribute *option) {
    if (option->kind == NNHAL_ATTRIBUTE_STRING)
        return value->kind == JSON_STRING && json_equals(value->text, option->string);
    if (value->kind != JSON_ARRAY)
        return option->count == 1 && is_number(value, option, 0);
    bool same = value->count == option->count;
    uint64_t index = 0;
    for (const Json *item = value->first; same && item; item = item->next)
        same = is_number(item, option, index++);
    return same;
}

/* The name of an option that only one of them has, or that differs. */
static const char *changed_option(const Json *certified, const nnhal_settings *settings) {
    for (const Json *value = certified->first; value; value = value->next) {
        uint32_t i = 0;
        while (i < settings->option_count && !json_equals(value->key, settings->options[i]->name))
            i++;
        if (i == settings->option_count || !is_option(value, settings->options[i]))
            return value->key.bytes;
    }
    for (uint32_t i = 0; i < settings->option_count; i++)
        if (!json_member(certified, settings->options[i]->name))
            return settings->options[i]->name;
    return NULL;
}

static bool same_deviations(const Json *certified, uint32_t deviations) {
    /* In the order of the NNHAL_DEVIATION_ bits. */
    static const char *const names[] = {
        "winograd",     "half_floats",       "approximate_functions", "nan_not_propagated",
        "signed_zeros", "denormals_flushed", "int64_as_int32"};
    uint32_t listed = 0, count = 0;
    for (size_t bit = 0; bit < sizeof names / sizeof *names; bit++)
        if (lists(certified, names[bit])) {
            listed |= 1u << bit;
            count++;
        }
    return listed == deviations && count == certified->count;
}

/* Puts what differs in `change`. */
static bool differs(const Json *content, const OpenDevice *device, char *change, size_t size) {
    const bool exact = device->settings.precision == NNHAL_PRECISION_EXACT;
    const char *precision = exact ? "exact" : "relaxed";
    const Json *behaviour = json_member(json_member(content, "precisions"), precision);
    if (!behaviour)
        return snprintf(change, size, "it does not cover the precision '%s'", precision);
    const bool by_build = goes_by_build(content, device);
    const Json *build = json_member(content, "driver_build");
    if (by_build && !(build && build->text.length))
        return snprintf(change, size,
                        "it names no build_id, which a driver that is linked in needs");
    const struct {
        const char *what;
        JsonText certified;
        const char *found;
    } facts[] = {
        {"driver's version", text_of(content, "driver_version"), device->known->info.version},
        {by_build ? "driver's build" : "digest of the driver's code",
         text_of(content, by_build ? "driver_build" : "driver_digest"),
         by_build ? build_of(device) : device->digest},
        {"fingerprint", text_of(behaviour, "fingerprint"), device->traits.fingerprint}};
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++)
        if (!json_equals(facts[i].certified, facts[i].found))
            return snprintf(change, size, "the %s changed from '%.200s' to '%.200s'", facts[i].what,
                            facts[i].certified.bytes, facts[i].found);
    const char *option = changed_option(json_member(content, "options"), &device->settings);
    if (option)
        return snprintf(change, size, "the driver's option '%.200s' changed", option);
    if (!same_deviations(json_member(behaviour, "deviations"), device->traits.deviations))
        return snprintf(change, size, "the list of deviations changed");
    return false;
}

static nnhal_status check_conduct(const Certificate *certificate, const char *device) {
    const Json *breach = json_member(certificate->content, "breaches")->first;
    const Json *entry = json_member(certificate->content, "operators")->first;
    while (entry && !number_of(entry, "passed"))
        entry = entry->next;
    if (entry && !breach)
        return NNHAL_OK;
    refuse(NNHAL_INVALID_ARGUMENT, "by the certificate %s, device '%s' %s", certificate->path,
           device, breach ? "broke the driver contract (" : "passed no case");
    for (; breach; breach = breach->next)
        refuse_more("%.60s%s", breach->text.bytes, breach->next ? ", " : ")");
    refuse_more(". Leave the device out, or certify a repaired driver.");
    return NNHAL_INVALID_ARGUMENT;
}

/* What it allows */

enum { TYPE_SIZE = 24, NAME_SIZE = 256 };

static uint32_t operand_count(const OperationRecord *operation) {
    return operation->inputs.count + operation->outputs.count;
}

/* Of an input, or past those an output: `float32`, `qint8`. */
static const char *type_of(const Program *graph, const OperationRecord *operation, uint32_t index,
                           char type[TYPE_SIZE]) {
    const Span inputs = operation->inputs;
    *type = '\0';
    if (index < operand_count(operation)) {
        const uint32_t operand = index < inputs.count
                                     ? inputs.first + index
                                     : operation->outputs.first + index - inputs.count;
        const TensorRecord *tensor = &graph->tensors[graph->operands[operand]];
        snprintf(type, TYPE_SIZE, "%s%s", tensor->quantized ? "q" : "", dtype_name(tensor->dtype));
    }
    return type;
}

static nnhal_status check_operation(const Json *content, const OpenDevice *device,
                                    const Program *graph, const OperationRecord *operation) {
    char name[NAME_SIZE], type[TYPE_SIZE], other[TYPE_SIZE];
    const char *domain = graph->text + operation->domain;
    const bool named = snprintf(name, sizeof name, "%s%s%s", domain, *domain ? "." : "",
                                graph->text + operation->name) < NAME_SIZE;
    type_of(graph, operation, operation->typed_by, type);
    const Json *entry = named ? json_member(content, "operators")->first : NULL;
    while (entry && !(json_equals(text_of(entry, "operator"), name) &&
                      json_equals(text_of(entry, "type"), type)))
        entry = entry->next;
    const bool exact = device->settings.precision == NNHAL_PRECISION_EXACT;
    const bool failed = entry && number_of(entry, "failed");
    const double cases =
        entry ? number_of(entry, "passed") - exact * number_of(entry, "relaxed") : 0;
    const bool passed = !failed && cases >= LEAST_CASES;
    uint32_t covered = 0;
    while (passed && covered < operand_count(operation) &&
           lists(json_member(entry, "tensor_types"), type_of(graph, operation, covered, other)))
        covered++;
    if (passed && covered == operand_count(operation))
        return NNHAL_OK;
    const OriginRecord *origin =
        operation->origins.count ? &graph->origins[operation->origins.first] : NULL;
    return refuse(NNHAL_UNSUPPORTED, "device '%s' may not run %.60s: %s %.100s on %s%s%s",
                  device->known->info.name, origin ? graph->text + origin->name : "an operator",
                  failed                 ? "by its certificate, it failed"
                  : !passed && cases > 0 ? "its certificate has too few cases of"
                                         : "its certificate does not cover",
                  name, type, passed ? " with " : "", passed ? other : "");
}

static nnhal_status check_operations(const Json *content, const Alternative *alternative,
                                     const OpenDevice *device) {
    const Program *program = &alternative->program;
    for (uint32_t i = 0; i < count_of(program, TABLE_PARTITIONS); i++) {
        if (alternative->devices[program->partitions[i].device] != device)
            continue;
        const Program graph = graph_of(program, i);
        for (uint32_t j = 0; j < count_of(&graph, TABLE_OPERATIONS); j++)
            TRY(check_operation(content, device, &graph, &graph.operations[j]));
    }
    return NNHAL_OK;
}

static bool is_for(const Certificate *certificate, const OpenDevice *device) {
    return !device->for_host &&
           json_equals(text_of(certificate->content, "device"), device->known->info.name);
}

static bool matches(const Certificate *certificate, const OpenDevice *device) {
    return is_for(certificate, device) && !differs(certificate->content, device, NULL, 0);
}

static bool is_outdated(const Certificate *certificate) {
    return strtol(text_of(certificate->content, "suite_version").bytes, NULL, 10) < SUITE_VERSION;
}

/* There may be one for each instruction set or build that a fleet has. */
static nnhal_status check_device(const Certificate *certificates, OpenDevice *device) {
    const Certificate *first = certificates;
    while (first && !is_for(first, device))
        first = first->next;
    if (!first)
        return NNHAL_OK;
    if (!device->digest[0])
        TRY(digest_library(device, first->path));
    for (const Certificate *certificate = first; certificate; certificate = certificate->next)
        if (matches(certificate, device)) {
            TRY(check_conduct(certificate, device->known->info.name));
            if (!device->certificate || is_outdated(device->certificate))
                device->certificate = certificate;
        }
    if (device->certificate)
        return NNHAL_OK;
    char change[2 * NAME_SIZE];
    differs(first->content, device, change, sizeof change);
    return refuse(NNHAL_INVALID_ARGUMENT,
                  "the certificate %s no longer matches device '%s': %s. Certify it again with "
                  "`nnhal conform`.",
                  first->path, device->known->info.name, change);
}

nnhal_status check_certificates(nnhal_model *model, const Alternative *alternative) {
    const Certificate *certificates = model->options.certificates;
    const uint32_t count = count_of(&alternative->program, TABLE_DEVICES);
    for (uint32_t i = 0; i < count; i++) {
        OpenDevice *device = alternative->devices[i];
        TRY(check_device(certificates, device));
        const bool current = device->certificate && !is_outdated(device->certificate);
        if (model->options.require_certificates && !device->for_host && !current)
            return refuse(NNHAL_UNSUPPORTED, "certificates are required, and device '%s' has %s",
                          device->known->info.name,
                          device->certificate ? "one of an earlier suite" : "none");
    }
    for (const Certificate *certificate = certificates; certificate;
         certificate = certificate->next)
        for (uint32_t i = 0; i < count; i++)
            if (matches(certificate, alternative->devices[i]))
                TRY(check_operations(certificate->content, alternative, alternative->devices[i]));
    return NNHAL_OK;
}

const char *certificate_path(const OpenDevice *device) {
    return device->certificate ? device->certificate->path : "";
}

void note_certificates(nnhal_model *model) {
    for (const Certificate *given = model->options.certificates; given; given = given->next) {
        const OpenDevice *device = model->devices;
        while (device && !matches(given, device))
            device = device->next;
        if (!device)
            model_note(model, "the certificate %s matches no device in use: it is for '%.60s'",
                       given->path, text_of(given->content, "device").bytes);
        else if (is_outdated(given))
            model_note(model, "the certificate %s is of an earlier suite; certify the device again",
                       given->path);
    }
}
