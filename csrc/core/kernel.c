#include "core/kernel.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/references.h"
#include "core/system.h"

mpsx_status mpsx_kernel_create_with_tail(const mpsx_kernel_type *type, const void *parameters,
                                         size_t size, const void *tail, size_t tail_size,
                                         mpsx_kernel **result) {
    MPSX_REQUIRE(result);
    mpsx_kernel *kernel = calloc(1, sizeof *kernel + size + tail_size);
    if (kernel == NULL) {
        return mpsx_fail_host_memory();
    }
    kernel->type = type;
    atomic_init(&kernel->references, 1);
    if (size > 0) {
        memcpy(kernel->parameters, parameters, size);
    }
    if (tail_size > 0) {
        memcpy((char *)kernel->parameters + size, tail, tail_size);
    }
    *result = kernel;
    return MPSX_OK;
}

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

void mpsx_kernel_bind(mpsx_kernel *kernel, mpsx_array *const *arrays, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        mpsx_array_retain(arrays[i]);
        kernel->bound[kernel->bound_count++] = arrays[i];
        kernel->device = arrays[i]->device;
    }
}

void mpsx_kernel_retain(mpsx_kernel *kernel) {
    if (kernel != NULL) {
        mpsx_add_reference(&kernel->references);
    }
}

void mpsx_kernel_release(mpsx_kernel *kernel) {
    if (kernel == NULL || !mpsx_drop_reference(&kernel->references)) {
        return;
    }
    if (kernel->type->destroy != NULL) {
        kernel->type->destroy(kernel);
    }
    for (int32_t i = 0; i < kernel->bound_count; i++) {
        mpsx_array_release(kernel->bound[i]);
    }
    free(kernel->label);
    free(kernel);
}

mpsx_status mpsx_kernel_set_label(mpsx_kernel *kernel, const char *label) {
    MPSX_REQUIRE(kernel);
    if (kernel->held_by != 0) {
        return mpsx_fail(MPSX_ERROR_MISUSE, "a kernel's label cannot change once it has been used");
    }
    char *copy = NULL;
    if (label != NULL && (copy = strdup(label)) == NULL) {
        return mpsx_fail_host_memory();
    }
    free(kernel->label);
    kernel->label = copy;
    return MPSX_OK;
}

mpsx_text mpsx_kernel_text(const mpsx_kernel *kernel) {
    mpsx_text name;
    if (kernel->label != NULL) {
        snprintf(name.text, sizeof name.text, "%s \"%.200s\"", kernel->type->name, kernel->label);
    } else {
        snprintf(name.text, sizeof name.text, "%s", kernel->type->name);
    }
    return name;
}
