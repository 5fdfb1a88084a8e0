/* Which of Apple's kernels may run. The route is the user's choice in MPSX_METAL_KERNELS: none,
 * all, or those known to work. A key names one use of a kernel: its class, then its dtypes and form
 * in brackets. docs/metal.md has the notation. */
#pragma once

#include "metal/base/record.h"

#define MPSX_METAL_KEY_SIZE 160

typedef enum { MPSX_METAL_AUTO, MPSX_METAL_APPLE, MPSX_METAL_PORTABLE } mpsx_metal_route;

typedef struct {
    mpsx_metal_route route;
    char record_name[224]; /* the file that `mpsx check` writes, in the cache directory */
    mpsx_metal_record record;
    bool logs;
    int log; /* the file that MPSX_METAL_LOG names */
} mpsx_metal_routes;

/* `routes` starts zeroed, and is to be closed also after a failure. */
mpsx_status mpsx_metal_routes_open(mpsx_metal_routes *routes, const char *system_version,
                                   const char *gpu_name);
void mpsx_metal_routes_close(mpsx_metal_routes *routes);
const char *mpsx_metal_route_name(mpsx_metal_route route);

/* Whether this call may run. If so it is logged first, so that an abort leaves it behind. */
bool mpsx_metal_routes_take(const mpsx_metal_routes *routes, const char *key, const char *shapes);
