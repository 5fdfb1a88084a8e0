/* The constructor of gradient kernels. Each one's type lies beside its forward op. */
#include "core/base/system.h"
#include "core/ops/common/kernel.h"

extern const mpsx_kernel_type mpsx_gather_gradient_type, mpsx_slice_gradient_type;
extern const mpsx_kernel_type mpsx_matmul_gradient_types[2], mpsx_elementwise_gradient_types[4];

mpsx_status mpsx_kernel_gradient(mpsx_gradient gradient, mpsx_kernel **kernel) {
    static const mpsx_kernel_type *const types[] = {
        [MPSX_GRADIENT_GATHER] = &mpsx_gather_gradient_type,
        [MPSX_GRADIENT_STRIDED_SLICE] = &mpsx_slice_gradient_type,
        [MPSX_GRADIENT_MATMUL_PRIMARY] = &mpsx_matmul_gradient_types[0],
        [MPSX_GRADIENT_MATMUL_SECONDARY] = &mpsx_matmul_gradient_types[1],
        [MPSX_GRADIENT_ADD_PRIMARY] = &mpsx_elementwise_gradient_types[0],
        [MPSX_GRADIENT_ADD_SECONDARY] = &mpsx_elementwise_gradient_types[1],
        [MPSX_GRADIENT_MULTIPLY_PRIMARY] = &mpsx_elementwise_gradient_types[2],
        [MPSX_GRADIENT_MULTIPLY_SECONDARY] = &mpsx_elementwise_gradient_types[3],
    };
    if ((size_t)gradient >= MPSX_COUNT_OF(types)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " is not an mpsx_gradient", gradient);
    }
    return mpsx_kernel_create(types[gradient], NULL, 0, kernel);
}
