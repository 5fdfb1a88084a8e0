/* Turns command lists into steps, and runs them on the calling thread and the pool. */
#pragma once

#include "cpu/ops/step.h"

typedef struct {
    double cost;
    mpsx_command_list list;
    mpsx_cpu_step steps[];
} mpsx_cpu_plan;

mpsx_status mpsx_cpu_compile(mpsx_stream *stream, const mpsx_command_list *list, void **plan);
void mpsx_cpu_free_plan(mpsx_stream *stream, void *plan);

/* Rough nanoseconds on one core. */
double mpsx_cpu_list_cost(const mpsx_command_list *list);

/* Both put a failure in the context's outcome. `steps` are those of the list's plan, or NULL if it
 * has none. */
void mpsx_cpu_run_list(const mpsx_command_list *list, const mpsx_cpu_step *steps,
                       mpsx_cpu_context *context);
mpsx_status mpsx_cpu_time_plan(const mpsx_cpu_plan *plan, mpsx_cpu_context *context,
                               mpsx_timing *timings);
