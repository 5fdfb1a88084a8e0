#include "core/array/device.h"

mpsx_status mpsx_fail_orphaned(const char *kind) {
    return mpsx_fail(MPSX_ERROR_MISUSE,
                     "%s was in use before this process was forked, and a GPU cannot cross a "
                     "fork: start processes with the \"spawn\" method",
                     kind);
}

const char *mpsx_device_kind(const mpsx_device *device) {
    return device != NULL ? device->kind : NULL;
}

int32_t mpsx_device_index(const mpsx_device *device) {
    return device != NULL ? device->index : 0;
}

const char *mpsx_device_name(const mpsx_device *device) {
    return device != NULL ? device->info.name : NULL;
}

const char *mpsx_device_details(const mpsx_device *device) {
    return device != NULL ? device->info.details : NULL;
}

bool mpsx_device_shares_host_memory(const mpsx_device *device) {
    return device != NULL && device->allocator->shares_host_memory;
}

int64_t mpsx_device_allocated_bytes(const mpsx_device *device) {
    return device != NULL ? device->allocated_bytes : 0;
}
