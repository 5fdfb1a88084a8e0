/* Lists the kernels, so that the tests can compile each of them with no GPU. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/ops/attention.h"
#include "cuda/ops/copies.h"
#include "cuda/ops/quantized_few_tokens.h"
#include "cuda/ops/quantized_matmul.h"
#include "cuda/ops/quantized_variant.h"
#include "cuda/ops/tiny.h"
#include "cuda/ops/windows/convolution.h"

/* Names kernel `index` of those that run on an architecture, or fails with MPSX_ERROR_INDEX after
 * the last. With `compile`, also compiles it. */
MPSX_PRIVATE_API mpsx_status mpsx_cuda_test_kernel(int32_t index, int32_t architecture,
                                                   bool compile, char name[64]);

static bool recipe_at(int32_t index, int architecture, mpsx_cuda_recipe *found) {
    if (index < (int32_t)MPSX_COUNT_OF(mpsx_cuda_tiny_kernels)) {
        *found = (mpsx_cuda_recipe){.portable = &mpsx_cuda_tiny_kernels[index]};
        return true;
    }
    index -= MPSX_COUNT_OF(mpsx_cuda_tiny_kernels);
    if (index-- == 0) {
        *found = (mpsx_cuda_recipe){.portable = &mpsx_cuda_copies_kernel};
        return true;
    }
    static const mpsx_cuda_kernel *const kernels[] = {
        &mpsx_cuda_prepare_activations_kernel, &mpsx_cuda_transpose_codes_kernel,
        &mpsx_cuda_quantized_matmul_kernel,    &mpsx_cuda_few_tokens_kernel,
        &mpsx_cuda_attention_kernel,           &mpsx_cuda_convolution_kernel,
    };
    for (size_t kernel = 0; kernel < MPSX_COUNT_OF(kernels); kernel++) {
        *found = (mpsx_cuda_recipe){.own = kernels[kernel]};
        for (int32_t example = 0; found->own->example(example, architecture, &found->variant);
             example++) {
            if (index-- == 0) {
                return true;
            }
        }
    }
    bool has_matrix_units = architecture >= MPSX_CUDA_FIRST_MMA_ARCHITECTURE;
    for (int32_t id = 0; mpsx_gpu_kernel_at(id); id++) {
        *found = (mpsx_cuda_recipe){.portable = mpsx_gpu_kernel_at(id)};
        if ((has_matrix_units || !mpsx_gpu_needs_matrix_units(found->portable)) && index-- == 0) {
            return true;
        }
    }
    return false;
}

mpsx_status mpsx_cuda_test_kernel(int32_t index, int32_t architecture, bool compile,
                                  char name[64]) {
    mpsx_cuda_recipe wanted;
    if (index < 0 || !recipe_at(index, architecture, &wanted)) {
        return mpsx_fail(MPSX_ERROR_INDEX, "there is no CUDA kernel %d", index);
    }
    mpsx_cuda_source source;
    mpsx_cuda_describe_recipe(&wanted, &source);
    snprintf(name, sizeof source.name, "%s", source.name);
    if (compile) {
        mpsx_cuda_cubin cubin;
        MPSX_TRY(mpsx_cuda_compile_recipe(&wanted, &source, architecture, &cubin));
        free(cubin.bytes);
    }
    return MPSX_OK;
}
