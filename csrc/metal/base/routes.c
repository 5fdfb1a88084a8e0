#include "metal/base/routes.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/error.h"
#include "core/base/system.h"

static const char *const route_names[] = {
    [MPSX_METAL_AUTO] = "auto",
    [MPSX_METAL_APPLE] = "apple",
    [MPSX_METAL_PORTABLE] = "portable",
};

const char *mpsx_metal_route_name(mpsx_metal_route route) {
    return route_names[route];
}

static mpsx_status read_route(mpsx_metal_route *route) {
    const char *name = getenv("MPSX_METAL_KERNELS");
    if (name == NULL || *name == '\0') {
        *route = MPSX_METAL_AUTO;
        return MPSX_OK;
    }
    for (size_t i = 0; i < MPSX_COUNT_OF(route_names); i++) {
        if (strcmp(name, route_names[i]) == 0) {
            *route = (mpsx_metal_route)i;
            return MPSX_OK;
        }
    }
    return mpsx_fail(MPSX_ERROR_VALUE,
                     "MPSX_METAL_KERNELS is \"%s\"; it must be auto, apple or portable", name);
}

static void name_record(mpsx_metal_routes *routes, const char *system_version,
                        const char *gpu_name) {
    char machine[192];
    snprintf(machine, sizeof machine, "%.80s %.100s", gpu_name, system_version);
    size_t length = 0;
    for (const unsigned char *letter = (unsigned char *)machine; *letter != '\0'; letter++) {
        if (*letter < 128 && (isalnum(*letter) || *letter == '.')) {
            machine[length++] = (char)*letter;
        } else if (length > 0 && machine[length - 1] != '-') {
            machine[length++] = '-';
        }
    }
    length -= length > 0 && machine[length - 1] == '-';
    snprintf(routes->record_name, sizeof routes->record_name, "metal-check-%d-%.*s.txt",
             MPSX_METAL_RECORD_VERSION, (int)length, machine);
}

/* With no record that can be read, nothing has been checked. */
static mpsx_status read_record(mpsx_metal_routes *routes) {
    const char *directory = mpsx_cache_directory();
    if (directory == NULL) {
        return MPSX_OK;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, routes->record_name);
    return mpsx_metal_record_read(&routes->record, path);
}

static mpsx_status open_log(mpsx_metal_routes *routes) {
    const char *path = getenv("MPSX_METAL_LOG");
    if (path == NULL || *path == '\0') {
        return MPSX_OK;
    }
    routes->log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (routes->log < 0) {
        return mpsx_fail(MPSX_ERROR_VALUE, "MPSX_METAL_LOG is \"%s\", which cannot be written: %s",
                         path, strerror(errno));
    }
    routes->logs = true;
    return MPSX_OK;
}

mpsx_status mpsx_metal_routes_open(mpsx_metal_routes *routes, const char *system_version,
                                   const char *gpu_name) {
    MPSX_TRY(read_route(&routes->route));
    name_record(routes, system_version, gpu_name);
    if (routes->route == MPSX_METAL_AUTO) {
        MPSX_TRY(read_record(routes));
    }
    return open_log(routes);
}

void mpsx_metal_routes_close(mpsx_metal_routes *routes) {
    mpsx_metal_record_free(&routes->record);
    if (routes->logs) {
        close(routes->log);
    }
}

bool mpsx_metal_routes_take(const mpsx_metal_routes *routes, const char *key, const char *shapes) {
    bool allowed = routes->route == MPSX_METAL_APPLE ||
                   (routes->route == MPSX_METAL_AUTO &&
                    mpsx_metal_record_favors(&routes->record, key, shapes));
    if (allowed && routes->logs) {
        dprintf(routes->log, "%s %s\n", key, shapes);
    }
    return allowed;
}
