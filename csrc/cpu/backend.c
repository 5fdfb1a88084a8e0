/* The CPU's table of functions. */
#include "core/runtime/backend.h"

#include <stdio.h>

#include "core/base/error.h"
#include "cpu/access/rows.h"
#include "cpu/access/single.h"
#include "cpu/base/host.h"
#include "cpu/base/memory.h"
#include "cpu/isa/choice.h"
#include "cpu/plan.h"
#include "cpu/stream.h"

static mpsx_status count_devices(int32_t *count) {
    *count = 1;
    return MPSX_OK;
}

static mpsx_status open_device(int32_t index, mpsx_device_info *info) {
    (void)index;
    MPSX_TRY(mpsx_cpu_choose_isa());
    MPSX_TRY(mpsx_cpu_pool_open());
    mpsx_cpu_model_name(info->name, sizeof info->name);
    snprintf(info->details, sizeof info->details, "instruction set: %s\ncores: %d\n",
             mpsx_cpu_isa.name, mpsx_cpu_core_count());
    info->state = NULL;
    return MPSX_OK;
}

const mpsx_backend mpsx_cpu_backend = {
    .allocator =
        {
            .shares_host_memory = true,
            .allocate = mpsx_cpu_allocate,
            .free = mpsx_cpu_free,
        },
    .target = {.longest_column = MPSX_CPU_LONGEST_COLUMN, .searches_bools = true},
    .survives_fork = true,
    .count_devices = count_devices,
    .open_device = open_device,
    .open_stream = mpsx_cpu_open_stream,
    .close_stream = mpsx_cpu_close_stream,
    .submit = mpsx_cpu_submit,
    .run_if_short = mpsx_cpu_run_if_short,
    .run_tiny_map = mpsx_cpu_run_tiny_map,
    .compile = mpsx_cpu_compile,
    .launch = mpsx_cpu_launch,
    .profile = mpsx_cpu_profile,
    .free_plan = mpsx_cpu_free_plan,
    .wait = mpsx_cpu_wait,
    .free_work = mpsx_cpu_free_work,
};
