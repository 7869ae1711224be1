#include "api/api.h"

nnhal_status nnhal_instance_create(nnhal_model *model, nnhal_instance **created) {
    REQUIRE(created, "the place for the instance is NULL");
    *created = NULL;
    REQUIRE(model, "the model is NULL");
    REQUIRE(model->built, "nnhal_model_build has not succeeded on the model");
    nnhal_instance *instance = calloc(1, sizeof *instance);
    if (!instance || !(instance->instance = instance_new(model->built, NULL))) {
        free(instance);
        return refuse_memory();
    }
    instance->references = 1;
    instance->model = model;
    model->references++;
    *created = instance;
    return NNHAL_OK;
}

nnhal_status nnhal_instance_reset(nnhal_instance *instance) {
    REQUIRE(instance, "the instance is NULL");
    return perform_unbound(instance->instance, CALL_RESET_STATE);
}

void nnhal_instance_release(nnhal_instance *instance) {
    if (!instance || --instance->references)
        return;
    instance_free(instance->instance);
    nnhal_model_release(instance->model);
    free(instance);
}
