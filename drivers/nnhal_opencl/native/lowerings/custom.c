/* Custom operators, whose packages bring their own programs: see `docs/custom-operators.md`. */
#include "base/digest.h"
#include "lowerings/element_types.h"
#include "lowerings/lowerings.h"

enum { MOST_SOURCE_BYTES = 1 << 22 };

typedef struct SourceFile {
    struct SourceFile *next;
    char *text;
    uint64_t digest;
    char path[];
} SourceFile;

static char *read_text(const char *path) {
    FILE *file = fopen(path, "rb");
    const long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
    char *text = size >= 0 && size <= MOST_SOURCE_BYTES ? calloc(1, size + 1) : NULL;
    if (text && (fseek(file, 0, SEEK_SET) || fread(text, 1, size, file) != (size_t)size)) {
        free(text);
        text = NULL;
    }
    if (file)
        fclose(file);
    if (text && !strncmp(text, "\xef\xbb\xbf", 3))
        memset(text, ' ', 3);
    return text;
}

/* Read once, as the digest that keys the host's caches is. NULL if it cannot be read. */
static const SourceFile *source_at(const char *path) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static SourceFile *known;
    pthread_mutex_lock(&lock);
    SourceFile *file = known;
    while (file && strcmp(file->path, path))
        file = file->next;
    char *text = file ? NULL : read_text(path);
    if (text && (file = malloc(sizeof *file + strlen(path) + 1))) {
        *file = (SourceFile){known, text, digest_text(0, text)};
        strcpy(file->path, path);
        known = file;
    } else {
        free(text);
    }
    pthread_mutex_unlock(&lock);
    return file;
}

typedef struct Signature {
    Plan *plan;
    Argument *arguments;
    Parameter *parameters;
    int count;
} Signature;

static void pass(Signature *s, const char *role, const char *type, Argument argument) {
    s->parameters[s->count] = (Parameter){role, type};
    s->arguments[s->count++] = argument;
}

static const char *pointer_to(Plan *plan, nnhal_dtype dtype) {
    return ocl_text(plan, "%s*", element_type(dtype)->stored);
}

/* Its elements, and its rank followed by its sizes. An absent one has the rank -1. */
static void pass_tensor(Signature *s, const char *side, int number, Operand *x) {
    Plan *plan = s->plan;
    const char *role = ocl_text(plan, "%s %d", side, number);
    int32_t sizes[MAX_RANK + 1] = {x ? x->rank : -1};
    for (int axis = 0; axis < sizes[0]; axis++)
        sizes[axis + 1] = x->shape[axis];
    pass(s, role, x ? pointer_to(plan, x->dtype) : "*", ocl_data(plan, x));
    pass(s, ocl_text(plan, "the shape of %s", role), "int*",
         buffer(ocl_table(plan, sizes, (greater(sizes[0], 0) + 1) * sizeof *sizes)));
}

static Argument item_of(const nnhal_attribute *attribute, uint64_t i, nnhal_dtype dtype) {
    if (attribute->kind == NNHAL_ATTRIBUTE_FLOATS)
        return ocl_real(dtype, attribute->floats[i]);
    const int64_t value = dtype == NNHAL_UINT8 ? attribute->string[i] : attribute->ints[i];
    return (Argument){.size = nnhal_dtype_size(dtype), .int64 = value};
}

static void pass_attribute(Signature *s, const nnhal_attribute *attribute, nnhal_form form,
                           int32_t choice, nnhal_dtype real) {
    Plan *plan = s->plan;
    const char *role = ocl_text(plan, "the attribute %.100s", attribute->name);
    const bool is_text = attribute->kind == NNHAL_ATTRIBUTE_STRING;
    if (is_text && form & NNHAL_FORM_ENUMERATED) {
        pass(s, role, "int", integer(choice));
        return;
    }
    const nnhal_dtype dtype = is_text                                     ? NNHAL_UINT8
                              : attribute->kind == NNHAL_ATTRIBUTE_FLOATS ? real
                              : form & NNHAL_FORM_ENUMERATED              ? NNHAL_INT32
                                                                          : NNHAL_INT64;
    const uint64_t count = is_text ? strlen(attribute->string) : attribute->count;
    if (!is_text && !(form & NNHAL_FORM_LIST) && count == 1) {
        pass(s, role, element_type(dtype)->stored, item_of(attribute, 0, dtype));
        return;
    }
    const uint64_t size = nnhal_dtype_size(dtype);
    char *items = ocl_take(plan, count, size);
    for (uint64_t i = 0; items && i < count; i++) {
        const Argument item = item_of(attribute, i, dtype);
        memcpy(items + i * size, &item.int64, size);
    }
    pass(s, role, pointer_to(plan, dtype),
         buffer(items ? ocl_table(plan, items, count * size) : NULL));
    pass(s, ocl_text(plan, "the length of %s", role), "int", integer(count));
}

static const char *macros_for(Plan *plan, nnhal_dtype dtype, nnhal_dtype real) {
    const ElementType *type = element_type(dtype);
    const char *computed = dtype == NNHAL_FLOAT16 ? "float" : type->stored;
    return ocl_text(plan, " -cl-kernel-arg-info -DNNHAL_%s -DSTORED=%s -DT=%s -DREAL=%s -DWIDE=%s",
                    type->name, type->stored, computed, element_type(real)->stored,
                    is_real(dtype) ? computed : "ulong");
}

void ocl_custom(Node *node) {
    Plan *plan = node->plan;
    const nnhal_operation *operation = node->operation;
    const nnhal_kernel *kernel = operation->kernel;
    const char *name = ocl_text(plan, "%.60s.%.60s", operation->domain, operation->name);
    ONLY_IF(node, kernel, "no installed package has a kernel of %s for opencl", name);
    ONLY_IF(node, NNHAL_HAS(nnhal_kernel, kernel, work_items) && kernel->forms && node->input_count,
            "the host does not describe the parameters of its kernel");
    const nnhal_dtype dtype = node->inputs[0]->dtype;
    const nnhal_dtype real = dtype == NNHAL_FLOAT64 ? NNHAL_FLOAT64 : NNHAL_FLOAT32;
    ONLY_IF(node, kernel->dtypes >> dtype & 1, "its kernel does not take this element type");
    const SourceFile *source = source_at(kernel->path);
    ONLY_IF(node, source, "its kernel is not built: cannot read %.200s", kernel->path);
    int64_t count = 0;
    for (uint32_t i = 0; i < node->input_count + operation->output_count; i++) {
        ONLY_IF(node, node->inputs[i]->dtype != NNHAL_BFLOAT16,
                "a custom kernel takes no bfloat16");
        count = (int)i < node->input_count ? 0 : greater(count, node->inputs[i]->count);
    }
    count = kernel->work_items >= 0 ? kernel->work_items : count;
    ONLY_IF(node, count <= MOST_ELEMENTS, "it needs %lld work-items, and a grid has %d",
            (long long)count, MOST_ELEMENTS);

    const int64_t inputs = greater(node->input_count, kernel->declared_inputs);
    const int64_t most = 1 + 2 * (inputs + operation->output_count + operation->attribute_count);
    Signature s = {plan, ocl_take(plan, most, sizeof(Argument)),
                   ocl_take(plan, most, sizeof(Parameter)), 0};
    CustomKernel *custom = ocl_take(plan, 1, sizeof *custom);
    if (has_failed(plan))
        return;
    pass(&s, "the count", "int", integer(count));
    for (int i = 0; i < inputs; i++)
        pass_tensor(&s, "input", i + 1, optional_input(node, i));
    for (uint32_t i = 0; i < operation->output_count; i++)
        pass_tensor(&s, "output", i + 1, node->outputs[i]);
    for (uint32_t i = 0; i < operation->attribute_count; i++)
        pass_attribute(&s, operation->attributes[i], kernel->forms[i], kernel->choices[i], real);
    *custom = (CustomKernel){name, source->text, s.parameters};
    const char *file = ocl_text(plan, "custom-%016llx", (unsigned long long)source->digest);
    ocl_each(
        plan,
        KERNEL(file, "compute", dtype, .macros = macros_for(plan, dtype, real), .custom = custom),
        count, (Arguments){s.arguments + 1, s.count - 1});
}
