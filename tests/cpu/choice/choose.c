/* Prints the instruction set that a processor gets if it has the features named as arguments. */
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

static char **features;

static bool has_feature(const char *name) {
    for (char **feature = features; *feature; feature++) {
        if (strcmp(*feature, name) == 0) {
            return true;
        }
    }
    return false;
}

#define __builtin_cpu_supports has_feature
#include "cpu/isa/choice.c"

const mpsx_cpu_kernels mpsx_cpu_portable_kernels = {.name = "portable"},
                       mpsx_cpu_avx2_kernels = {.name = "avx2"},
                       mpsx_cpu_avx512bw_kernels = {.name = "avx512bw"},
                       mpsx_cpu_avx512_kernels = {.name = "avx512"};

void mpsx_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
}

int main(int count, char **arguments) {
    (void)count;
    features = arguments + 1;
    if (mpsx_cpu_choose_isa() == MPSX_OK) {
        fputs(mpsx_cpu_isa.name, stdout);
    }
    return 0;
}
