/* Prints the name and the source of every portable kernel, for both GPU families. A zero byte ends
 * each. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu/base/dispatch.h"

int main(void) {
    const mpsx_gpu_kernel *kernel;
    for (int32_t i = 0; (kernel = mpsx_gpu_kernel_at(i)) != NULL; i++) {
        for (int basic = 0; basic < (mpsx_gpu_needs_matrix_units(kernel) ? 1 : 2); basic++) {
            char *source;
            if (mpsx_gpu_kernel_source(kernel, basic ? MPSX_GPU_BASIC_METAL : MPSX_GPU_METAL,
                                       &source) != MPSX_OK) {
                fprintf(stderr, "%s\n", mpsx_last_error());
                return 1;
            }
            printf("%s%s%c%s%c", kernel->name, basic ? " for Apple5" : "", 0, source, 0);
            free(source);
        }
    }
    return 0;
}
