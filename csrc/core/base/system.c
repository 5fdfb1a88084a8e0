#include "core/base/system.h"

#include <limits.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/error.h"
#include "core/base/lock.h"

#ifdef __APPLE__
#define CACHE_UNDER_HOME "Library/Caches"
#else
#define CACHE_UNDER_HOME ".cache"
#endif

#define LONGEST_WAIT_SECONDS 1e9

static _Atomic(mpsx_wait_hook) wait_hook;
static char *library_directories[32];
static int32_t library_directory_count;

int32_t mpsx_abi_version(void) {
    return MPSX_ABI_VERSION;
}

double mpsx_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

struct timespec mpsx_deadline_after(double seconds) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t nanoseconds = now.tv_nsec + (int64_t)(fmin(seconds, LONGEST_WAIT_SECONDS) * 1e9);
    return (struct timespec){.tv_sec = now.tv_sec + nanoseconds / 1000000000,
                             .tv_nsec = nanoseconds % 1000000000};
}

mpsx_wait_hook mpsx_set_wait_hook(mpsx_wait_hook hook) {
    return atomic_exchange(&wait_hook, hook);
}

bool mpsx_wait_is_interrupted(void) {
    mpsx_wait_hook hook = atomic_load(&wait_hook);
    return hook != NULL && hook();
}

static mpsx_status add_library_directory(const char *path) {
    for (int32_t i = 0; i < library_directory_count; i++) {
        if (strcmp(library_directories[i], path) == 0) {
            return MPSX_OK;
        }
    }
    if (library_directory_count == MPSX_COUNT_OF(library_directories)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "at most %zu library directories can be added",
                         MPSX_COUNT_OF(library_directories));
    }
    char *copy = strdup(path);
    if (copy == NULL) {
        return mpsx_fail_host_memory();
    }
    library_directories[library_directory_count++] = copy;
    return MPSX_OK;
}

mpsx_status mpsx_add_library_directory(const char *path) {
    MPSX_REQUIRE(path);
    mpsx_lock();
    mpsx_status status = add_library_directory(path);
    mpsx_unlock();
    return status;
}

const char *mpsx_library_directory(int32_t index) {
    mpsx_lock();
    const char *path = index < library_directory_count ? library_directories[index] : NULL;
    mpsx_unlock();
    return path;
}

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : NULL;
}

const char *mpsx_cache_directory(void) {
    static _Thread_local char path[PATH_MAX];
    const char *chosen = setting("MPSX_CACHE_DIR");
    const char *caches = setting("XDG_CACHE_HOME");
    const char *home = setting("HOME");
    if (chosen != NULL || (caches == NULL && home == NULL)) {
        return chosen;
    }
    int length = caches != NULL ? snprintf(path, sizeof path, "%s/mpsx", caches)
                                : snprintf(path, sizeof path, "%s/" CACHE_UNDER_HOME "/mpsx", home);
    return length < (int)sizeof path ? path : NULL;
}
