#define _CRT_RAND_S
#include <limits.h>
#include <stdlib.h>
#include <time.h>
#include <windows.h>

#include "os/files.h"
#include "os/os.h"

enum { NS_PER_MS = 1000000, NS_PER_SECOND = 1000000000 };

_Static_assert(sizeof(Condition) == sizeof(CONDITION_VARIABLE), "one stands for the other");

static SRWLOCK lock = SRWLOCK_INIT;

void os_lock(void) { AcquireSRWLockExclusive(&lock); }

void os_unlock(void) { ReleaseSRWLockExclusive(&lock); }

void os_condition_init(Condition *condition) {
    InitializeConditionVariable((CONDITION_VARIABLE *)condition);
}

void os_condition_destroy(Condition *condition) { (void)condition; }

void os_wait(Condition *condition, int64_t until_ns) {
    DWORD limit = INFINITE;
    if (until_ns) {
        const int64_t now = os_now(), ms = until_ns > now ? (until_ns - now) / NS_PER_MS + 1 : 0;
        limit = ms < INT_MAX ? ms : INT_MAX;
    }
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, &lock, limit, 0);
}

void os_wake_one(Condition *condition) { WakeConditionVariable((CONDITION_VARIABLE *)condition); }

void os_wake_all(Condition *condition) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}

/* MinGW-w64 has this clock, which drivers read too, from the performance counter. */
int64_t os_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

uint64_t os_entropy(void) {
    unsigned low, high;
    return rand_s(&low) || rand_s(&high) ? (uint64_t)os_now() : (uint64_t)high << 32 | low;
}

void *os_zeroed_pages(size_t size) {
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void os_free_pages(void *pages, size_t size) {
    (void)size;
    VirtualFree(pages, 0, MEM_RELEASE);
}

static DWORD WINAPI enter_thread(void *body) {
    ((void *(*)(void *))body)(NULL);
    return 0;
}

bool os_start_thread(void *(*body)(void *)) {
    /* The thread may outlive the application's handle on this library. */
    HMODULE self;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       (const wchar_t *)&lock, &self);
    HANDLE thread = CreateThread(NULL, 0, enter_thread, (void *)body, 0, NULL);
    return thread && CloseHandle(thread);
}

/* Windows has no fork. */
uint32_t os_generation(void) { return 1; }

uint32_t os_usable_cores(void) {
    DWORD_PTR allowed = 0, all;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    /* A process with threads in several groups of processors has no mask. */
    return allowed ? (uint32_t)__builtin_popcountll(allowed)
                   : GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}
