#include "core/runtime/timing.h"

#include <stdio.h>
#include <string.h>

#include "core/base/error.h"
#include "core/base/system.h"

static bool has_name(const char *names, const char *name) {
    size_t length = strlen(name);
    for (const char *at = strstr(names, name); at != NULL; at = strstr(at + 1, name)) {
        if ((at == names || at[-1] == ' ') && (at[length] == '\0' || at[length] == ' ')) {
            return true;
        }
    }
    return false;
}

void mpsx_timing_add_name(mpsx_timing *timing, const char *name) {
    char *names = timing->implementation;
    size_t used = strlen(names), room = sizeof timing->implementation - used;
    if (!has_name(names, name) &&
        snprintf(names + used, room, "%s%s", used > 0 ? " + " : "", name) >= (int)room) {
        names[used] = '\0';
    }
}

mpsx_status mpsx_profile_may_go_on(void) {
    static _Thread_local double hook_is_due_at;
    double now = mpsx_now();
    if (now < hook_is_due_at) {
        return MPSX_OK;
    }
    hook_is_due_at = now + MPSX_SECONDS_BETWEEN_HOOKS;
    if (mpsx_wait_is_interrupted()) {
        return mpsx_fail(MPSX_ERROR_INTERRUPTED,
                         "the profile was interrupted, and its later commands have not run");
    }
    return MPSX_OK;
}
