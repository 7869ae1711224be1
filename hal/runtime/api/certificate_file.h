/* The file that `nnhal conform --certificate` writes. nnhal/driver/certificate.py defines it. */
#pragma once

#include "api/json.h"

enum { CERTIFICATE_VERSION = 1 };

typedef enum CertificateState {
    CERTIFICATE_SOUND,
    CERTIFICATE_DAMAGED,
    CERTIFICATE_OF_ANOTHER_VERSION
} CertificateState;

/* A sound one has each field of its version, of the right kind. `content` may be NULL. It loses its
 * format, version and checksum. */
CertificateState certificate_check(Json *content);
