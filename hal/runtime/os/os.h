/* All that the runtime asks of the operating system. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
/* A CONDITION_VARIABLE, without the many names that windows.h takes. */
typedef void *Condition;
#else
#include <pthread.h>
typedef pthread_cond_t Condition;
#endif

/* The runtime has one lock. It is held briefly, and never across a call to a driver or a host. */
void os_lock(void);
void os_unlock(void);

void os_condition_init(Condition *condition);
void os_condition_destroy(Condition *condition);
/* With the lock held. `until_ns` is on the clock of os_now, or 0 for no limit. */
void os_wait(Condition *condition, int64_t until_ns);
void os_wake_one(Condition *condition);
void os_wake_all(Condition *condition);

/* Nanoseconds on the clock of a driver's deadlines. */
int64_t os_now(void);

/* Bits that differ from call to call and from process to process. They are fit for no secret. */
uint64_t os_entropy(void);

/* Memory of zeros that counts only once it is written, a small page at a time. Or NULL. */
void *os_zeroed_pages(size_t size);
void os_free_pages(void *pages, size_t size);

/* Nothing waits for the thread's end, so that a driver which hangs cannot keep the process. */
bool os_start_thread(void *(*body)(void *));

/* Differs between a process and the child of its fork, and is never 0. What bears another number
 * belongs to threads or drivers that this process does not have, and is dropped untouched. */
uint32_t os_generation(void);
