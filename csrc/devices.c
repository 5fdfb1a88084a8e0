/* Lists the back ends of this build, and opens their devices by name. */
#include <ctype.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/lock.h"
#include "core/base/system.h"
#include "core/runtime/queue.h"
#include "core/runtime/running.h"

extern const mpsx_backend mpsx_cpu_backend, mpsx_cuda_backend, mpsx_metal_backend;

enum { MAX_DEVICES_OF_A_KIND = 64 };

typedef struct {
    const char *kind;
    const mpsx_backend *backend; /* NULL where this build lacks it */
    const char *requirement;
    bool is_started, is_orphaned;
    _Atomic(mpsx_executor *) devices[MAX_DEVICES_OF_A_KIND];
} family;

/* In order of preference. */
static family families[] = {
#ifdef MPSX_WITH_METAL
    {.kind = "metal", .backend = &mpsx_metal_backend},
#else
    {.kind = "metal", .requirement = "macOS 15 or later on Apple silicon"},
#endif
#ifdef MPSX_WITH_CUDA
    {.kind = "cuda", .backend = &mpsx_cuda_backend},
#else
    {.kind = "cuda", .requirement = "Linux and an NVIDIA GPU"},
#endif
    {.kind = "cpu", .backend = &mpsx_cpu_backend},
};

/* Apart from the core's lock, since a driver can take seconds to start. */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(mpsx_device *) first_present;

static void resume_in_child(void) {
    pthread_mutex_init(&opening, NULL);
    for (family *entry = families; entry < families + MPSX_COUNT_OF(families); entry++) {
        entry->is_orphaned = entry->is_started && !entry->backend->survives_fork;
        for (int32_t index = 0; index < MAX_DEVICES_OF_A_KIND; index++) {
            mpsx_executor *executor = entry->devices[index];
            if (executor != NULL) {
                executor->device.is_orphaned = entry->is_orphaned;
                mpsx_abandon_running(&executor->device);
            }
        }
    }
    mpsx_reset_queue_locks();
    mpsx_unlock();
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(mpsx_lock, mpsx_unlock, resume_in_child);
}

static family *find_family(const char *name, size_t length) {
    for (family *entry = families; entry < families + MPSX_COUNT_OF(families); entry++) {
        if (strlen(entry->kind) == length && strncmp(entry->kind, name, length) == 0) {
            return entry;
        }
    }
    return NULL;
}

static mpsx_status fail_unknown(const char *name) {
    return mpsx_fail(MPSX_ERROR_VALUE,
                     "\"%.80s\" is not a device: use \"metal\", \"cuda\", \"cuda:1\" or \"cpu\"",
                     name);
}

static mpsx_status count_devices(family *entry, int32_t *count) {
    if (entry->backend == NULL) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE, "%s is not available: it needs %s", entry->kind,
                         entry->requirement);
    }
    if (entry->is_orphaned) {
        return mpsx_fail_orphaned(entry->kind);
    }
    MPSX_TRY(entry->backend->count_devices(count));
    *count = (int32_t)mpsx_min(*count, MAX_DEVICES_OF_A_KIND);
    entry->is_started = true;
    return MPSX_OK;
}

mpsx_status mpsx_device_count(const char *kind, int32_t *count) {
    MPSX_REQUIRE(kind);
    MPSX_REQUIRE(count);
    family *entry = find_family(kind, strlen(kind));
    if (entry == NULL) {
        return fail_unknown(kind);
    }
    pthread_mutex_lock(&opening);
    mpsx_status status = count_devices(entry, count);
    pthread_mutex_unlock(&opening);
    return status;
}

static mpsx_status reclaim(mpsx_device *device) {
    return mpsx_wait_for_running(device, NULL);
}

static mpsx_status create_device(family *entry, int32_t index) {
    int32_t count;
    MPSX_TRY(count_devices(entry, &count));
    if (index >= count) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "%s:%" PRId32 " is not available: the last one here is %s:%" PRId32,
                         entry->kind, index, entry->kind, count - 1);
    }
    if (entry->devices[index] != NULL) {
        return MPSX_OK;
    }
    mpsx_executor *executor = calloc(1, sizeof *executor);
    if (executor == NULL) {
        return mpsx_fail_host_memory();
    }
    mpsx_device *device = &executor->device;
    device->kind = entry->kind;
    device->index = index;
    snprintf(device->id, sizeof device->id, index > 0 ? "%s:%d" : "%s", entry->kind, (int)index);
    device->allocator = &entry->backend->allocator;
    device->target = &entry->backend->target;
    device->reclaim = reclaim;
    executor->backend = entry->backend;
    TAILQ_INIT(&executor->running);
    TAILQ_INIT(&executor->unreported);
    mpsx_status status = entry->backend->open_device(index, &device->info);
    if (status != MPSX_OK) {
        free(executor);
        return status;
    }
    entry->devices[index] = executor;
    return MPSX_OK;
}

/* A back end cannot close a device, so one whose queues failed stays for the next attempt. */
static mpsx_status open_locked(family *entry, int32_t index, mpsx_device **result) {
    MPSX_TRY(create_device(entry, index));
    mpsx_executor *executor = entry->devices[index];
    if (executor->queue == NULL) {
        MPSX_TRY(mpsx_queue_create(&executor->device, &executor->queue));
    }
    if (executor->transfer_queue == NULL) {
        MPSX_TRY(mpsx_queue_create(&executor->device, &executor->transfer_queue));
    }
    *result = &executor->device;
    return MPSX_OK;
}

static mpsx_status open_device(family *entry, int32_t index, mpsx_device **device) {
    pthread_mutex_lock(&opening);
    mpsx_status status = open_locked(entry, index, device);
    pthread_mutex_unlock(&opening);
    return status;
}

static mpsx_status open_named(const char *name, mpsx_device **device) {
    size_t kind_length = strcspn(name, ":");
    family *entry = find_family(name, kind_length);
    long index = 0;
    if (entry != NULL && name[kind_length] == ':') {
        const char *digits = name + kind_length + 1;
        char *end;
        index = strtol(digits, &end, 10);
        if (!isdigit((unsigned char)digits[0]) || *end != '\0' || index > INT32_MAX) {
            entry = NULL;
        }
    }
    return entry != NULL ? open_device(entry, (int32_t)index, device) : fail_unknown(name);
}

static mpsx_status open_first_present(mpsx_device **device) {
    mpsx_device *found = first_present;
    if (found == NULL) {
        mpsx_status status = MPSX_ERROR_UNAVAILABLE;
        for (size_t i = 0; i < MPSX_COUNT_OF(families) && status == MPSX_ERROR_UNAVAILABLE; i++) {
            status = open_device(&families[i], 0, &found);
        }
        MPSX_TRY(status);
        first_present = found;
    }
    MPSX_TRY(mpsx_device_check(found));
    *device = found;
    return MPSX_OK;
}

mpsx_status mpsx_device_open(const char *name, mpsx_device **device) {
    MPSX_REQUIRE(device);
    if (name != NULL) {
        return open_named(name, device);
    }
    const char *chosen = getenv("MPSX_DEVICE");
    if (chosen == NULL || chosen[0] == '\0') {
        return open_first_present(device);
    }
    mpsx_status status = open_named(chosen, device);
    return status == MPSX_OK ? status : mpsx_fail(status, "MPSX_DEVICE: %s", mpsx_last_error());
}
