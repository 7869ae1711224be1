#include "api/certificate_file.h"

/* A list of fields ends with one that has no name. */
typedef struct Field {
    const char *name;
    JsonKind kind;
    const struct Field
        *each; /* the fields of its items or members; an array with none has strings */
} Field;

static const Field behaviour[] = {
    {"fingerprint", JSON_STRING, NULL}, {"deviations", JSON_ARRAY, NULL}, {0}};

static const Field entry[] = {{"operator", JSON_STRING, NULL},    {"type", JSON_STRING, NULL},
                              {"passed", JSON_INTEGER, NULL},     {"relaxed", JSON_INTEGER, NULL},
                              {"refused", JSON_INTEGER, NULL},    {"failed", JSON_INTEGER, NULL},
                              {"tensor_types", JSON_ARRAY, NULL}, {0}};

/* Version 1 lacks the first four. */
enum { FIELDS_SINCE_2 = 4 };
static const Field certificate[] = {
    {"driver_build", JSON_STRING, NULL},    {"date", JSON_STRING, NULL},
    {"verdict", JSON_STRING, NULL},         {"remarks", JSON_ARRAY, NULL},
    {"device", JSON_STRING, NULL},          {"driver_version", JSON_STRING, NULL},
    {"driver_digest", JSON_STRING, NULL},   {"options", JSON_OBJECT, NULL},
    {"precisions", JSON_OBJECT, behaviour}, {"suite_version", JSON_STRING, NULL},
    {"seed", JSON_INTEGER, NULL},           {"counts", JSON_OBJECT, NULL},
    {"profiles", JSON_ARRAY, NULL},         {"breaches", JSON_ARRAY, NULL},
    {"operators", JSON_ARRAY, entry},       {0}};

static bool has_exactly(const Json *object, const Field *fields) {
    uint32_t count = 0;
    for (const Field *field = fields; field->name; field++, count++) {
        const Json *member = json_member(object, field->name);
        if (!member || member->kind != field->kind)
            return false;
        for (const Json *item = member->first; item; item = item->next)
            if (field->each ? !has_exactly(item, field->each)
                            : field->kind == JSON_ARRAY && item->kind != JSON_STRING)
                return false;
    }
    return object->count == count;
}

CertificateState certificate_check(Json *content) {
    const Json *format = json_remove(content, "format"), *version = json_remove(content, "version");
    const Json *checksum = json_remove(content, "checksum");
    if (!format || !json_equals(format->text, "nnhal-certificate") || !version ||
        version->kind != JSON_INTEGER)
        return CERTIFICATE_DAMAGED;
    if (version->number < 1 || version->number > CERTIFICATE_VERSION)
        return CERTIFICATE_OF_ANOTHER_VERSION;
    const Field *fields = certificate + (version->number == 1 ? FIELDS_SINCE_2 : 0);
    if (version->number > 1)
        json_remove(content, "signature");
    Sha256 hash = {0};
    char digest[SHA256_HEX_SIZE];
    json_hash(content, &hash);
    sha256_finish(&hash, digest);
    return checksum && json_equals(checksum->text, digest) && has_exactly(content, fields)
               ? CERTIFICATE_SOUND
               : CERTIFICATE_DAMAGED;
}
