/* Reads an input as JSON, in just the room that the reader asks for, and then as a certificate. */
#include <stdlib.h>

#include "api/certificate_file.h"

static void digest_content(const uint8_t *data, size_t size, char digest[SHA256_HEX_SIZE]) {
    void *room = calloc(json_room(data, size), 1);
    Json *content = room ? json_read(data, size, room) : NULL;
    json_remove(content, "format");
    json_remove(content, "version");
    json_remove(content, "checksum");
    json_remove(content, "signature");
    Sha256 hash = {0};
    if (content)
        json_hash(content, &hash);
    sha256_finish(&hash, digest);
    free(room);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char digest[SHA256_HEX_SIZE];
    digest_content(data, size, digest);
    void *room = calloc(json_room(data, size), 1);
    Json *content = room ? json_read(data, size, room) : NULL;
    Json *checksum = json_member(content, "checksum");
    /* No mutation would keep the checksum right. */
    if (checksum)
        checksum->text = (JsonText){digest, SHA256_HEX_SIZE - 1};
    /* What the runtime reads of a sound one, it reads unchecked. */
    if (certificate_check(content) == CERTIFICATE_SOUND)
        for (const Json *entry = json_member(content, "operators")->first; entry;
             entry = entry->next)
            if (json_member(entry, "tensor_types")->kind != JSON_ARRAY)
                abort();
    free(room);
    return 0;
}
