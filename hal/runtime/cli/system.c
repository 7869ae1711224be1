/* What standard C has no call for. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif
#include <errno.h>

#include "cli.h"

#ifdef _WIN32

#include <direct.h>
#include <windows.h>

#include <shellapi.h>

const char system_separators[] = "/\\";

enum { MOST_CHARACTERS = 32768 };

/* Valid until the second call after this one. */
static const wchar_t *wide(const char *path) {
    static wchar_t buffers[2][MOST_CHARACTERS];
    static int turn;
    wchar_t *buffer = buffers[turn ^= 1];
    return MultiByteToWideChar(CP_UTF8, 0, path, -1, buffer, MOST_CHARACTERS) ? buffer : L"";
}

/* Those that `main` gets are in the user's code page, which lacks most characters. */
char **system_start(int *count, char **arguments) {
    wchar_t **given = CommandLineToArgvW(GetCommandLineW(), count);
    if (!given)
        fail("out of memory");
    arguments = allocate((size_t)*count + 1, sizeof *arguments);
    for (int i = 0; i < *count; i++) {
        const int size = WideCharToMultiByte(CP_UTF8, 0, given[i], -1, NULL, 0, NULL, NULL);
        arguments[i] = allocate((size_t)size, 1);
        WideCharToMultiByte(CP_UTF8, 0, given[i], -1, arguments[i], size, NULL, NULL);
    }
    LocalFree(given);
    return arguments;
}

double system_milliseconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart * 1e3 / (double)frequency.QuadPart;
}

FILE *system_open(const char *path, const char *mode) { return _wfopen(wide(path), wide(mode)); }

bool system_exists(const char *path) {
    return GetFileAttributesW(wide(path)) != INVALID_FILE_ATTRIBUTES;
}

static bool identify(const char *path, BY_HANDLE_FILE_INFORMATION *identity) {
    HANDLE file = CreateFileW(wide(path), 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                              NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return false;
    const bool known = GetFileInformationByHandle(file, identity);
    CloseHandle(file);
    return known;
}

bool system_same_file(const char *path, const char *other) {
    BY_HANDLE_FILE_INFORMATION a, b;
    return identify(path, &a) && identify(other, &b) &&
           a.dwVolumeSerialNumber == b.dwVolumeSerialNumber &&
           a.nFileIndexHigh == b.nFileIndexHigh && a.nFileIndexLow == b.nFileIndexLow;
}

bool system_make_folder(const char *path) { return system_exists(path) || !_wmkdir(wide(path)); }

bool system_replace(const char *from, const char *to) {
    errno = EACCES;
    return MoveFileExW(wide(from), wide(to), MOVEFILE_REPLACE_EXISTING);
}

void system_remove(const char *path) { _wremove(wide(path)); }

long system_process_id(void) { return (long)GetCurrentProcessId(); }

#else

#include <signal.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

const char system_separators[] = "/";

/* A closed pipe and a limit on files' sizes become errors of the write. */
char **system_start(int *count, char **arguments) {
    (void)count;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return arguments;
}

double system_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

FILE *system_open(const char *path, const char *mode) { return fopen(path, mode); }

bool system_exists(const char *path) { return !access(path, F_OK); }

bool system_same_file(const char *path, const char *other) {
    struct stat a, b;
    return !stat(path, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool system_make_folder(const char *path) { return !mkdir(path, 0777) || errno == EEXIST; }

bool system_replace(const char *from, const char *to) { return !rename(from, to); }

void system_remove(const char *path) { remove(path); }

long system_process_id(void) { return (long)getpid(); }

#endif
