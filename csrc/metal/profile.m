/* Times each command of a plan, and names the kernels that it ran. */
#include <math.h>
#include <string.h>

#include "metal/stream.h"

/* A timing has room for only so many names, so Apple's kernel goes before the copies around it. */
static void name_steps(const mpsx_metal_step *first, const mpsx_metal_step *end,
                       mpsx_timing *timing) {
    for (const mpsx_metal_step *step = first; step != end; step = step->next) {
        if (strncmp(step->name, "MPS", 3) == 0) {
            mpsx_timing_add_name(timing, step->name);
        }
    }
    for (const mpsx_metal_step *step = first; step != end; step = step->next) {
        mpsx_timing_add_name(timing, step->name);
    }
}

/* Timestamps are for whole command buffers, so each command gets its own. */
mpsx_status mpsx_metal_profile(mpsx_stream *stream, void *opaque, mpsx_timing *timings,
                               mpsx_outcome *outcome) {
    const mpsx_metal_plan *plan = opaque;
    const mpsx_metal_step *end = plan->steps;
    double seconds = 0;
    for (int64_t command = 0; command < plan->command_count; command++) {
        MPSX_TRY(mpsx_profile_may_go_on());
        const mpsx_metal_step *first = end;
        while (end != NULL && end->command == command) {
            end = end->next;
        }
        void *item;
        MPSX_TRY(mpsx_metal_start(stream, (mpsx_metal_part){plan, first, end}, NULL, &item));
        mpsx_outcome part;
        while (!mpsx_metal_wait(stream, item, INFINITY, &part)) {
        }
        mpsx_metal_free_work(stream, item);
        name_steps(first, end, &timings[command]);
        timings[command].seconds = part.seconds;
        seconds += part.seconds;
        if (outcome->status == MPSX_OK) {
            *outcome = part;
        }
    }
    outcome->seconds = seconds;
    return MPSX_OK;
}
