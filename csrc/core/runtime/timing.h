/* What a back end's profile reports of each command, and what it needs to fill that in. */
#pragma once

#include "mpsx.h"

typedef struct {
    char implementation[sizeof(((mpsx_profile_entry *)0)->implementation)];
    double seconds;
} mpsx_timing;

/* Adds a kernel's name, unless it is there already or would be cut. */
void mpsx_timing_add_name(mpsx_timing *timing, const char *name);

/* Cheap enough for every command. Fails with MPSX_ERROR_INTERRUPTED if the wait hook asks. */
mpsx_status mpsx_profile_may_go_on(void);
