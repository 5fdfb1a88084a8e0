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

/* Raise it when a key comes to stand for calls that earlier checks did not make. */
#define RECORD_VERSION 1
#define MAX_VERDICTS 4096

static const char *const route_names[] = {
    [MPSX_METAL_AUTO] = "auto",
    [MPSX_METAL_APPLE] = "apple",
    [MPSX_METAL_PORTABLE] = "portable",
};

/* Uses that other projects run on Apple hardware. */
static const char *const known_keys[] = {
    "MPSNDArrayMatrixMultiplication[f32,f32>f32]",
    "MPSNDArrayMatrixMultiplication[f16,f16>f16]",
    "MPSNDArrayMatrixMultiplication[bf16,bf16>bf16]",
    "MPSNDArrayMatrixMultiplication[f16,f16>f32]",
    "MPSNDArrayMatrixMultiplication[f32,f32,f32>f32]",
    "MPSNDArrayMatrixMultiplication[f16,f16,f16>f16]",
    "MPSNDArrayMatrixMultiplication[bf16,bf16,bf16>bf16]",
    "MPSNDArrayQuantizedMatrixMultiplication[i8:sz.f16:*x*,i8:sz.f16:*x*>f16]",
    "MPSNDArrayQuantizedMatrixMultiplication[f16,u4:lut.f16:32x1>f32]",
    "MPSNDArrayLUTDequantize[u4:lut.f16:32x1>f16]",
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
             RECORD_VERSION, (int)length, machine);
}

/* Also compares a key with a verdict, whose first member it is. */
static int compare_keys(const void *left, const void *right) {
    return strcmp(left, right);
}

/* Lines are "passed KEY" or "failed KEY"; any other is ignored. */
static bool parse_verdict(const char *line, mpsx_metal_verdict *verdict) {
    char word[8];
    _Static_assert(MPSX_METAL_KEY_SIZE == 160, "the format has the key's size");
    if (sscanf(line, "%7s %159s", word, verdict->key) != 2) {
        return false;
    }
    verdict->passed = strcmp(word, "passed") == 0;
    return verdict->passed || strcmp(word, "failed") == 0;
}

static mpsx_status read_verdicts(mpsx_metal_routes *routes, FILE *file) {
    char line[2 * MPSX_METAL_KEY_SIZE];
    while (routes->verdict_count < MAX_VERDICTS && fgets(line, sizeof line, file) != NULL) {
        mpsx_metal_verdict verdict;
        if (!parse_verdict(line, &verdict)) {
            continue;
        }
        mpsx_metal_verdict *grown =
            realloc(routes->verdicts, (routes->verdict_count + 1) * sizeof verdict);
        if (grown == NULL) {
            return mpsx_fail_host_memory();
        }
        routes->verdicts = grown;
        grown[routes->verdict_count++] = verdict;
    }
    if (routes->verdict_count > 0) {
        qsort(routes->verdicts, routes->verdict_count, sizeof *routes->verdicts, compare_keys);
    }
    return MPSX_OK;
}

/* With no record that can be read, nothing has been checked. */
static mpsx_status read_record(mpsx_metal_routes *routes) {
    const char *directory = mpsx_cache_directory();
    if (directory == NULL) {
        return MPSX_OK;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, routes->record_name);
    FILE *file = fopen(path, "r");
    if (file == NULL) {
        return MPSX_OK;
    }
    mpsx_status status = read_verdicts(routes, file);
    fclose(file);
    return status;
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
    free(routes->verdicts);
    if (routes->logs) {
        close(routes->log);
    }
}

/* What was seen on this machine outweighs what is known from others. */
static bool is_trusted(const mpsx_metal_routes *routes, const char *key) {
    if (routes->verdict_count > 0) {
        const mpsx_metal_verdict *verdict =
            bsearch(key, routes->verdicts, routes->verdict_count, sizeof *verdict, compare_keys);
        if (verdict != NULL) {
            return verdict->passed;
        }
    }
    for (size_t i = 0; i < MPSX_COUNT_OF(known_keys); i++) {
        if (strcmp(key, known_keys[i]) == 0) {
            return true;
        }
    }
    return false;
}

bool mpsx_metal_routes_take(const mpsx_metal_routes *routes, const char *key) {
    bool allowed = routes->route == MPSX_METAL_APPLE ||
                   (routes->route == MPSX_METAL_AUTO && is_trusted(routes, key));
    if (allowed && routes->logs) {
        dprintf(routes->log, "%s\n", key);
    }
    return allowed;
}
