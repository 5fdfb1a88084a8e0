#include "core/array/tracer.h"

_Thread_local mpsx_tracer *mpsx_current_tracer;

mpsx_status mpsx_check_not_escaped(const mpsx_memory *memory) {
    if (memory->is_placeholder &&
        (mpsx_current_tracer == NULL || mpsx_current_tracer->id != memory->trace_id)) {
        return mpsx_fail(
            MPSX_ERROR_MISUSE,
            "this array was made while a compiled function was traced, and has no values "
            "outside that; return it, or assign it to an array from outside the function "
            "with array[...] = value");
    }
    return MPSX_OK;
}

mpsx_status mpsx_check_has_bytes(const mpsx_memory *memory) {
    MPSX_TRY(mpsx_check_not_escaped(memory));
    return memory->is_placeholder ? mpsx_fail_traced_read() : MPSX_OK;
}

mpsx_status mpsx_fail_traced_read(void) {
    return mpsx_fail(
        MPSX_ERROR_MISUSE,
        "a compiled function cannot read an array's values on the host, since it is traced "
        "once and they may differ in each call; use mpsx.where in place of an if, pass a "
        "Python number as an argument, or return the array and read it outside");
}
