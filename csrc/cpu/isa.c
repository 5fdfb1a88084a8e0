#include "cpu/isa.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"

mpsx_cpu_kernels mpsx_cpu_isa;

#define MOST_SETS 3

/* Best first. */
static int supported_sets(const mpsx_cpu_kernels *sets[MOST_SETS]) {
    int count = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        sets[count++] = &mpsx_cpu_avx2_kernels;
    }
#endif
    sets[count++] = &mpsx_cpu_portable_kernels;
    return count;
}

mpsx_status mpsx_cpu_choose_isa(void) {
    const char *wanted = getenv("MPSX_CPU_ISA");
    const mpsx_cpu_kernels *sets[MOST_SETS];
    char names[64] = "";
    for (int index = 0, count = supported_sets(sets); index < count; index++) {
        if (!wanted || !*wanted || strcmp(wanted, sets[index]->name) == 0) {
            mpsx_cpu_isa = *sets[index];
            return MPSX_OK;
        }
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", sets[index]->name);
    }
    return mpsx_fail(MPSX_ERROR_VALUE, "MPSX_CPU_ISA is \"%s\", but this processor has only: %s",
                     wanted, names);
}
