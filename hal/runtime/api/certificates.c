#include "api/api.h"

nnhal_status check_certificates(nnhal_model *model, const Alternative *alternative) {
    (void)alternative;
    return model->options.certificates
               ? refuse(NNHAL_INVALID_ARGUMENT, "this library reads no certificates")
               : NNHAL_OK;
}
