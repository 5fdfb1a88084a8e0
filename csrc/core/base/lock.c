#include "core/base/lock.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void mpsx_lock(void) {
    pthread_mutex_lock(&mutex);
}

void mpsx_unlock(void) {
    pthread_mutex_unlock(&mutex);
}
