#include "core/base/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Room for a compiler's log. */
static _Thread_local char message[16384];

void mpsx_set_error(const char *format, ...) {
    char formatted[sizeof message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    memcpy(message, formatted, strlen(formatted) + 1);
}

const char *mpsx_last_error(void) {
    return message;
}

mpsx_text mpsx_shape_text(int32_t rank, const int64_t *shape) {
    mpsx_text result = {"("};
    size_t used = 1;
    for (int32_t axis = 0; axis < rank; axis++) {
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64,
                                 axis > 0 ? ", " : "", shape[axis]);
    }
    snprintf(result.text + used, sizeof result.text - used, rank == 1 ? ",)" : ")");
    return result;
}
