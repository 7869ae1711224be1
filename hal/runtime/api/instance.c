#include <inttypes.h>

#include "api/api.h"

static const CallOptions here = {.in_place = true};

static nnhal_status create(nnhal_model *model, const Call *reading, nnhal_instance **created) {
    const uint64_t seed = model->options.has_seed ? model->options.seed : os_entropy();
    nnhal_instance *instance = calloc(1, sizeof *instance);
    if (!instance || !(instance->instance = instance_new(model->built, reading, seed))) {
        free(instance);
        return refuse_memory();
    }
    instance->references = 1;
    instance->model = model;
    model->references++;
    *created = instance;
    return NNHAL_OK;
}

nnhal_status nnhal_instance_create(nnhal_model *model, nnhal_instance **created) {
    REQUIRE(created, "the place for the instance is NULL");
    *created = NULL;
    REQUIRE(model, "the model is NULL");
    REQUIRE(model->built, "nnhal_model_build has not succeeded on the model");
    return create(model, NULL, created);
}

nnhal_status nnhal_instance_copy(nnhal_instance *instance, nnhal_instance **copy) {
    REQUIRE(copy, "the place for the copy is NULL");
    *copy = NULL;
    REQUIRE(instance, "the instance is NULL");
    Call *call = call_new(instance->instance, CALL_READ_STATE, NULL);
    if (!call)
        return refuse_memory();
    nnhal_status status = perform_call(call, NNHAL_OK, here);
    if (status == NNHAL_OK)
        status = create(instance->model, call, copy);
    call_release(call);
    return status;
}

nnhal_status nnhal_instance_reset(nnhal_instance *instance) {
    REQUIRE(instance, "the instance is NULL");
    return perform_unbound(instance->instance, CALL_RESET_STATE);
}

static nnhal_status exchange_state(nnhal_instance *instance, CallMode mode, uint32_t index,
                                   void *data, uint64_t size) {
    const nnhal_model *model = instance->model;
    if (index >= model->state_count)
        return refuse(NNHAL_INVALID_ARGUMENT, "the model has no state with the index %" PRIu32,
                      index);
    if (model_state_grows(model->built, index))
        return refuse(NNHAL_UNSUPPORTED, "state '%s': it grows, so it can only be copied or reset",
                      state_ports(model)[index].name);
    const uint64_t needed = model_state_size(model->built, index);
    if (size != needed)
        return refuse(NNHAL_INVALID_ARGUMENT, "state '%s': it has %" PRIu64 " bytes, not %" PRIu64,
                      state_ports(model)[index].name, needed, size);
    if (!size)
        return NNHAL_OK;
    Call *call = call_new(instance->instance, mode, NULL);
    if (!call)
        return refuse_memory();
    if (mode == CALL_READ_STATE)
        call_want_state(call, index);
    const nnhal_status status = perform_call(
        call, mode == CALL_READ_STATE ? NNHAL_OK : call_give_state(call, index, data, NULL), here);
    if (status == NNHAL_OK && mode == CALL_READ_STATE)
        memcpy(data, call_state(call, index), size);
    call_release(call);
    return status;
}

nnhal_status nnhal_instance_read_state(nnhal_instance *instance, uint32_t index, void *data,
                                       uint64_t size) {
    REQUIRE(instance && (data || !size), "the instance or the data is NULL");
    return exchange_state(instance, CALL_READ_STATE, index, data, size);
}

nnhal_status nnhal_instance_write_state(nnhal_instance *instance, uint32_t index, const void *data,
                                        uint64_t size) {
    REQUIRE(instance && (data || !size), "the instance or the data is NULL");
    return exchange_state(instance, CALL_WRITE_STATE, index, (void *)data, size);
}

void nnhal_instance_release(nnhal_instance *instance) {
    if (!instance || --instance->references)
        return;
    instance_free(instance->instance);
    nnhal_model_release(instance->model);
    free(instance);
}
