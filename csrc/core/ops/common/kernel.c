#include "core/ops/common/kernel.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/base/references.h"

mpsx_status mpsx_kernel_create_with_tail(const mpsx_kernel_type *type, const void *parameters,
                                         size_t size, const void *tail, size_t tail_size,
                                         mpsx_kernel **result) {
    MPSX_REQUIRE(result);
    mpsx_kernel *kernel = calloc(1, sizeof *kernel + size + tail_size);
    if (kernel == NULL) {
        return mpsx_fail_host_memory();
    }
    kernel->type = type;
    kernel->bound = kernel->few_bound;
    kernel->parameter_size = size + tail_size;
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
    for (int32_t i = 0; i < kernel->bound_count; i++) {
        mpsx_array_release(kernel->bound[i]);
    }
    if (kernel->type->destroy != NULL) {
        kernel->type->destroy(kernel);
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
