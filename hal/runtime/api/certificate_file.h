/* The file that `nnhal conform --certificate` writes. nnhal/driver/certificate.py defines it. */
#pragma once

#include "api/json.h"

/* The last two are those of the class Certificate. */
enum { CERTIFICATE_VERSION = 2, SUITE_VERSION = 2, LEAST_CASES = 8 };

typedef enum CertificateState {
    CERTIFICATE_SOUND,
    CERTIFICATE_DAMAGED,
    CERTIFICATE_OF_ANOTHER_VERSION
} CertificateState;

/* A sound one has each field of its version, of the right kind. `content` may be NULL. It loses its
 * format, version, checksum and signature, which is not checked. */
CertificateState certificate_check(Json *content);
