/* Reaches the process's Python, if it has one, by functions of the stable ABI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>

#include "plugin/plugin.h"

typedef struct Python {
    int (*Py_IsInitialized)(void);
    int (*PyGILState_Ensure)(void);
    void (*PyGILState_Release)(int state);
    void *(*PyImport_ImportModule)(const char *name);
    void *(*PyObject_CallMethod)(void *object, const char *name, const char *format, ...);
    const char *(*PyBytes_AsString)(void *bytes);
    void (*Py_DecRef)(void *object);
    void (*PyErr_Clear)(void);
} Python;

#define FIND(python, name) (*(void **)&(python)->name = dlsym(RTLD_DEFAULT, #name))

static bool find_python(Python *python) {
    return FIND(python, Py_IsInitialized) && FIND(python, PyGILState_Ensure) &&
           FIND(python, PyGILState_Release) && FIND(python, PyImport_ImportModule) &&
           FIND(python, PyObject_CallMethod) && FIND(python, PyBytes_AsString) &&
           FIND(python, Py_DecRef) && FIND(python, PyErr_Clear) && python->Py_IsInitialized();
}

/* With no `function`, it only imports. The function gives a message, which is empty on success. */
static bool call(const char *name, const char *function, const char *request, char *message) {
    Python python;
    if (!find_python(&python))
        return false;
    const int state = python.PyGILState_Ensure();
    void *module = python.PyImport_ImportModule(name);
    void *answer =
        module && function ? python.PyObject_CallMethod(module, function, "y", request) : NULL;
    const char *text = answer ? python.PyBytes_AsString(answer) : NULL;
    const bool succeeded = function ? text && !*text : module != NULL;
    if (text)
        snprintf(message, PLUGIN_MESSAGE_SIZE, "%s", text);
    python.PyErr_Clear();
    python.Py_DecRef(answer);
    python.Py_DecRef(module);
    python.PyGILState_Release(state);
    return succeeded;
}

bool has_python(const char *module) { return call(module, NULL, NULL, NULL); }

bool ask_python(const char *module, const char *function, const Writer *subject,
                Requester *requester) {
    Writer request = {.failed = subject->failed};
    put(&request,
        "{\"self\":%" PRIuPTR ",\"offer\":%" PRIuPTR ",\"preview\":%" PRIuPTR
        ",\"load_drivers\":%" PRIuPTR ",\"settings\":{",
        (uintptr_t)requester, (uintptr_t)requester->offer, (uintptr_t)requester->preview,
        (uintptr_t)nnhal_load_drivers);
    for (const Setting *setting = requester->settings; setting; setting = setting->next) {
        put_comma(&request);
        put_text(&request, setting->name);
        put(&request, ":");
        put_text(&request, setting->value);
    }
    put(&request, "},\"subject\":%s}", subject->failed ? "" : subject->text);
    strcpy(requester->message,
           request.failed ? "there is not enough memory" : "compiling needs Python, with nnhal");
    const bool succeeded =
        !request.failed && call(module, function, request.text, requester->message);
    free(request.text);
    return succeeded;
}
