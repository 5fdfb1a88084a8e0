#include "cpu/isa/choice.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

#include "core/base/error.h"

mpsx_cpu_kernels mpsx_cpu_isa;

#define MOST_SETS 4

#ifdef __aarch64__
static bool has_dot_products(void) {
#ifdef __linux__
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__ARM_FEATURE_DOTPROD)
    return true;
#else
    return false;
#endif
}
#endif

/* Best first. */
static int supported_sets(const mpsx_cpu_kernels *sets[MOST_SETS]) {
    int count = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
        if (__builtin_cpu_supports("avx512vnni")) {
            sets[count++] = &mpsx_cpu_avx512_kernels;
        }
        sets[count++] = &mpsx_cpu_avx512bw_kernels;
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        sets[count++] = &mpsx_cpu_avx2_kernels;
    }
#elif defined(__aarch64__)
    sets[count++] = has_dot_products() ? &mpsx_cpu_neon_dot_kernels : &mpsx_cpu_neon_kernels;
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
