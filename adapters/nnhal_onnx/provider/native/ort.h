/* What the provider uses of ONNX Runtime's C API, as of its version 24. `make check-plugins` holds
 * these declarations to the real ones. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* clang-format off */

#define ORT_TYPES(X) \
    X(OrtStatus) X(OrtApi) X(OrtEpApi) X(OrtModelEditorApi) X(OrtLogger) X(OrtSessionOptions) \
    X(OrtKeyValuePairs) X(OrtHardwareDevice) X(OrtEpDevice) X(OrtMemoryInfo) X(OrtAllocator) \
    X(OrtDataTransferImpl) X(OrtGraph) X(OrtNode) X(OrtOpAttr) X(OrtValueInfo) X(OrtTypeInfo) \
    X(OrtTensorTypeAndShapeInfo) X(OrtValue) X(OrtKernelContext) X(OrtEpGraphSupportInfo) \
    X(OrtNodeComputeContext) X(OrtApiBase) X(OrtEpFactory) X(OrtEp) X(OrtNodeComputeInfo) \
    X(OrtNodeFusionOptions)
#define ORT_ENUMS(X) \
    X(OrtErrorCode) X(OrtLoggingLevel) X(OrtOpAttrType) X(OrtHardwareDeviceType) X(ONNXType) \
    X(ONNXTensorElementDataType)
#define ORT_CONSTANTS(X) \
    X(ORT_FAIL, 1) X(ORT_INVALID_ARGUMENT, 2) X(ORT_INVALID_GRAPH, 10) \
    X(ORT_LOGGING_LEVEL_WARNING, 2) X(OrtHardwareDeviceType_CPU, 0) X(ONNX_TYPE_TENSOR, 1) \
    X(ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, 8) X(ORT_OP_ATTR_INT, 1) X(ORT_OP_ATTR_STRING, 5) \
    X(ORT_OP_ATTR_STRINGS, 6) X(ORT_OP_ATTR_GRAPH, 7) X(ORT_OP_ATTR_TENSOR, 8)

/* The table, the position in it, the result, the name and the parameters. */
#define ORT_FUNCTIONS(X) \
    X(OrtApi, 0, OrtStatus *, CreateStatus, (OrtErrorCode, const char *)) \
    X(OrtApi, 51, OrtStatus *, GetTensorMutableData, (OrtValue *, void **)) \
    X(OrtApi, 55, OrtStatus *, CastTypeInfoToTensorInfo, (const OrtTypeInfo *, const OrtTensorTypeAndShapeInfo **)) \
    X(OrtApi, 56, OrtStatus *, GetOnnxTypeFromTypeInfo, (const OrtTypeInfo *, ONNXType *)) \
    X(OrtApi, 60, OrtStatus *, GetTensorElementType, (const OrtTensorTypeAndShapeInfo *, ONNXTensorElementDataType *)) \
    X(OrtApi, 61, OrtStatus *, GetDimensionsCount, (const OrtTensorTypeAndShapeInfo *, size_t *)) \
    X(OrtApi, 62, OrtStatus *, GetDimensions, (const OrtTensorTypeAndShapeInfo *, int64_t *, size_t)) \
    X(OrtApi, 63, OrtStatus *, GetSymbolicDimensions, (const OrtTensorTypeAndShapeInfo *, const char **, size_t)) \
    X(OrtApi, 65, OrtStatus *, GetTensorTypeAndShape, (const OrtValue *, OrtTensorTypeAndShapeInfo **)) \
    X(OrtApi, 90, OrtStatus *, KernelContext_GetInput, (const OrtKernelContext *, size_t, const OrtValue **)) \
    X(OrtApi, 91, OrtStatus *, KernelContext_GetOutput, (OrtKernelContext *, size_t, const int64_t *, size_t, OrtValue **)) \
    X(OrtApi, 93, void, ReleaseStatus, (OrtStatus *)) \
    X(OrtApi, 96, void, ReleaseValue, (OrtValue *)) \
    X(OrtApi, 99, void, ReleaseTensorTypeAndShapeInfo, (OrtTensorTypeAndShapeInfo *)) \
    X(OrtApi, 211, OrtStatus *, CreateOpAttr, (const char *, const void *, int, OrtOpAttrType, OrtOpAttr **)) \
    X(OrtApi, 212, void, ReleaseOpAttr, (OrtOpAttr *)) \
    X(OrtApi, 247, OrtStatus *, Logger_LogMessage, (const OrtLogger *, OrtLoggingLevel, const char *, const char *, int, const char *)) \
    X(OrtApi, 272, OrtStatus *, ReadOpAttr, (const OrtOpAttr *, OrtOpAttrType, void *, size_t, size_t *)) \
    X(OrtApi, 289, OrtStatus *, GetValueInfoName, (const OrtValueInfo *, const char **)) \
    X(OrtApi, 290, OrtStatus *, GetValueInfoTypeInfo, (const OrtValueInfo *, const OrtTypeInfo **)) \
    X(OrtApi, 291, const OrtModelEditorApi *, GetModelEditorApi, (void)) \
    X(OrtApi, 298, void, GetKeyValuePairs, (const OrtKeyValuePairs *, const char *const **, const char *const **, size_t *)) \
    X(OrtApi, 300, void, ReleaseKeyValuePairs, (OrtKeyValuePairs *)) \
    X(OrtApi, 307, OrtHardwareDeviceType, HardwareDevice_Type, (const OrtHardwareDevice *)) \
    X(OrtApi, 317, const OrtEpApi *, GetEpApi, (void)) \
    X(OrtApi, 318, OrtStatus *, GetTensorSizeInBytes, (const OrtValue *, size_t *)) \
    X(OrtApi, 326, OrtStatus *, ValueInfo_GetInitializerValue, (const OrtValueInfo *, const OrtValue **)) \
    X(OrtApi, 331, OrtStatus *, ValueInfo_IsConstantInitializer, (const OrtValueInfo *, bool *)) \
    X(OrtApi, 336, OrtStatus *, Graph_GetNumOperatorSets, (const OrtGraph *, size_t *)) \
    X(OrtApi, 337, OrtStatus *, Graph_GetOperatorSets, (const OrtGraph *, const char **, int64_t *, size_t)) \
    X(OrtApi, 338, OrtStatus *, Graph_GetNumInputs, (const OrtGraph *, size_t *)) \
    X(OrtApi, 339, OrtStatus *, Graph_GetInputs, (const OrtGraph *, const OrtValueInfo **, size_t)) \
    X(OrtApi, 340, OrtStatus *, Graph_GetNumOutputs, (const OrtGraph *, size_t *)) \
    X(OrtApi, 341, OrtStatus *, Graph_GetOutputs, (const OrtGraph *, const OrtValueInfo **, size_t)) \
    X(OrtApi, 342, OrtStatus *, Graph_GetNumInitializers, (const OrtGraph *, size_t *)) \
    X(OrtApi, 343, OrtStatus *, Graph_GetInitializers, (const OrtGraph *, const OrtValueInfo **, size_t)) \
    X(OrtApi, 344, OrtStatus *, Graph_GetNumNodes, (const OrtGraph *, size_t *)) \
    X(OrtApi, 345, OrtStatus *, Graph_GetNodes, (const OrtGraph *, const OrtNode **, size_t)) \
    X(OrtApi, 346, OrtStatus *, Graph_GetParentNode, (const OrtGraph *, const OrtNode **)) \
    X(OrtApi, 348, OrtStatus *, Node_GetId, (const OrtNode *, size_t *)) \
    X(OrtApi, 349, OrtStatus *, Node_GetName, (const OrtNode *, const char **)) \
    X(OrtApi, 350, OrtStatus *, Node_GetOperatorType, (const OrtNode *, const char **)) \
    X(OrtApi, 351, OrtStatus *, Node_GetDomain, (const OrtNode *, const char **)) \
    X(OrtApi, 353, OrtStatus *, Node_GetNumInputs, (const OrtNode *, size_t *)) \
    X(OrtApi, 354, OrtStatus *, Node_GetInputs, (const OrtNode *, const OrtValueInfo **, size_t)) \
    X(OrtApi, 355, OrtStatus *, Node_GetNumOutputs, (const OrtNode *, size_t *)) \
    X(OrtApi, 356, OrtStatus *, Node_GetOutputs, (const OrtNode *, const OrtValueInfo **, size_t)) \
    X(OrtApi, 359, OrtStatus *, Node_GetNumAttributes, (const OrtNode *, size_t *)) \
    X(OrtApi, 360, OrtStatus *, Node_GetAttributes, (const OrtNode *, const OrtOpAttr **, size_t)) \
    X(OrtApi, 361, OrtStatus *, Node_GetAttributeByName, (const OrtNode *, const char *, const OrtOpAttr **)) \
    X(OrtApi, 362, OrtStatus *, OpAttr_GetTensorAttributeAsOrtValue, (const OrtOpAttr *, OrtValue **)) \
    X(OrtApi, 363, OrtStatus *, OpAttr_GetType, (const OrtOpAttr *, OrtOpAttrType *)) \
    X(OrtApi, 364, OrtStatus *, OpAttr_GetName, (const OrtOpAttr *, const char **)) \
    X(OrtApi, 365, OrtStatus *, Node_GetNumSubgraphs, (const OrtNode *, size_t *)) \
    X(OrtApi, 366, OrtStatus *, Node_GetSubgraphs, (const OrtNode *, const OrtGraph **, size_t, const char **)) \
    X(OrtApi, 368, OrtStatus *, Node_GetEpName, (const OrtNode *, const char **)) \
    X(OrtApi, 378, OrtStatus *, GetTensorData, (const OrtValue *, const void **)) \
    X(OrtApi, 379, OrtStatus *, GetSessionOptionsConfigEntries, (const OrtSessionOptions *, OrtKeyValuePairs **)) \
    X(OrtApi, 390, bool, TensorTypeAndShape_HasShape, (const OrtTensorTypeAndShapeInfo *)) \
    X(OrtEpApi, 0, OrtStatus *, CreateEpDevice, (OrtEpFactory *, const OrtHardwareDevice *, const OrtKeyValuePairs *, const OrtKeyValuePairs *, OrtEpDevice **)) \
    X(OrtEpApi, 2, OrtStatus *, EpGraphSupportInfo_AddNodesToFuse, (OrtEpGraphSupportInfo *, const OrtNode *const *, size_t, const OrtNodeFusionOptions *)) \
    X(OrtModelEditorApi, 6, OrtStatus *, CreateNode, (const char *, const char *, const char *, const char *const *, size_t, const char *const *, size_t, OrtOpAttr **, size_t, OrtNode **))

/* The functions of a struct, each with its position among them. The others are NULL. */
#define ORT_FACTORY_FUNCTIONS(X) \
    X(OrtEpFactory, 0, const char *, GetName, (const OrtEpFactory *)) \
    X(OrtEpFactory, 1, const char *, GetVendor, (const OrtEpFactory *)) \
    X(OrtEpFactory, 2, OrtStatus *, GetSupportedDevices, (OrtEpFactory *, const OrtHardwareDevice *const *, size_t, OrtEpDevice **, size_t, size_t *)) \
    X(OrtEpFactory, 3, OrtStatus *, CreateEp, (OrtEpFactory *, const OrtHardwareDevice *const *, const OrtKeyValuePairs *const *, size_t, const OrtSessionOptions *, const OrtLogger *, OrtEp **)) \
    X(OrtEpFactory, 4, void, ReleaseEp, (OrtEpFactory *, OrtEp *)) \
    X(OrtEpFactory, 5, uint32_t, GetVendorId, (const OrtEpFactory *)) \
    X(OrtEpFactory, 6, const char *, GetVersion, (const OrtEpFactory *))
#define ORT_FACTORY_MEMORY_FUNCTIONS(X) \
    X(OrtEpFactory, 8, OrtStatus *, CreateAllocator, (OrtEpFactory *, const OrtMemoryInfo *, const OrtKeyValuePairs *, OrtAllocator **)) \
    X(OrtEpFactory, 9, void, ReleaseAllocator, (OrtEpFactory *, OrtAllocator *)) \
    X(OrtEpFactory, 10, OrtStatus *, CreateDataTransfer, (OrtEpFactory *, OrtDataTransferImpl **)) \
    X(OrtEpFactory, 11, bool, IsStreamAware, (const OrtEpFactory *))
#define ORT_PROVIDER_FUNCTIONS(X) \
    X(OrtEp, 0, const char *, GetName, (const OrtEp *)) \
    X(OrtEp, 1, OrtStatus *, GetCapability, (OrtEp *, const OrtGraph *, OrtEpGraphSupportInfo *)) \
    X(OrtEp, 2, OrtStatus *, Compile, (OrtEp *, const OrtGraph **, const OrtNode **, size_t, OrtNodeComputeInfo **, OrtNode **)) \
    X(OrtEp, 3, void, ReleaseNodeComputeInfos, (OrtEp *, OrtNodeComputeInfo **, size_t))
#define ORT_COMPUTE_FUNCTIONS(X) \
    X(OrtNodeComputeInfo, 0, OrtStatus *, CreateState, (OrtNodeComputeInfo *, OrtNodeComputeContext *, void **)) \
    X(OrtNodeComputeInfo, 1, OrtStatus *, Compute, (OrtNodeComputeInfo *, void *, OrtKernelContext *)) \
    X(OrtNodeComputeInfo, 2, void, ReleaseState, (OrtNodeComputeInfo *, void *))

/* clang-format on */

enum { API_VERSION = 24, SPARE_FUNCTIONS = 16 };

/* The check includes the real header first. */
#ifndef ORT_API_VERSION
#define DECLARE_TYPE(name) typedef struct name name;
#define DECLARE_ENUM(name) typedef unsigned name;
#define DECLARE_CONSTANT(name, value) name = value,
ORT_TYPES(DECLARE_TYPE)
ORT_ENUMS(DECLARE_ENUM)
enum { ORT_CONSTANTS(DECLARE_CONSTANT) };

#define DECLARE_FUNCTION(table, position, result, name, parameters) result(*name) parameters;

struct OrtApiBase {
    const OrtApi *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
};

struct OrtEpFactory {
    uint32_t ort_version_supported;
    ORT_FACTORY_FUNCTIONS(DECLARE_FUNCTION)
    void *unused;
    ORT_FACTORY_MEMORY_FUNCTIONS(DECLARE_FUNCTION)
    void *others[SPARE_FUNCTIONS];
};

struct OrtEp {
    uint32_t ort_version_supported;
    ORT_PROVIDER_FUNCTIONS(DECLARE_FUNCTION)
    void *others[SPARE_FUNCTIONS];
};

struct OrtNodeComputeInfo {
    uint32_t ort_version_supported;
    ORT_COMPUTE_FUNCTIONS(DECLARE_FUNCTION)
};

struct OrtNodeFusionOptions {
    uint32_t ort_version_supported;
    bool drop_constant_initializers;
};

extern struct Ort {
    ORT_FUNCTIONS(DECLARE_FUNCTION)
} ort;
#endif
