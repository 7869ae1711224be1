#include "os/os.h"

#include <time.h>

enum { NS_PER_SECOND = 1000000000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t generation = 1;

void os_lock(void) { pthread_mutex_lock(&lock); }

void os_unlock(void) { pthread_mutex_unlock(&lock); }

void os_condition_init(Condition *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void os_condition_destroy(Condition *condition) { pthread_cond_destroy(condition); }

void os_wait(Condition *condition, int64_t until_ns) {
    const struct timespec until = {until_ns / NS_PER_SECOND, until_ns % NS_PER_SECOND};
    if (until_ns)
        pthread_cond_timedwait(condition, &lock, &until);
    else
        pthread_cond_wait(condition, &lock);
}

void os_wake_one(Condition *condition) { pthread_cond_signal(condition); }

void os_wake_all(Condition *condition) { pthread_cond_broadcast(condition); }

int64_t os_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

bool os_start_thread(void *(*body)(void *)) {
    pthread_t thread;
    return !pthread_create(&thread, NULL, body, NULL) && !pthread_detach(thread);
}

uint32_t os_generation(void) { return generation; }

static void enter_child(void) {
    generation++;
    os_unlock();
}

__attribute__((constructor)) static void follow_forks(void) {
    pthread_atfork(os_lock, os_unlock, enter_child);
}
