/* The table of kernels, and the assembly of a kernel's source from the embedded files. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/system.h"
#include "gpu/base/dispatch.h"
#include "gpu/base/kernel_list.h"

#define MAX_INCLUDED_FILES 32

static const mpsx_gpu_kernel kernels[] = {
#define X(id, name, folder, file, threads, defines)                                                \
    {"portable_" name, "portable_" #file, "gpu/kernels/" #folder "/" #file ".h", defines},
    MPSX_GPU_KERNELS(X)
#undef X
};

const mpsx_gpu_kernel *mpsx_gpu_kernel_at(int32_t index) {
    return index >= 0 && (size_t)index < MPSX_COUNT_OF(kernels) ? &kernels[index] : NULL;
}

bool mpsx_gpu_needs_matrix_units(const mpsx_gpu_kernel *kernel) {
    return strstr(kernel->name, "mma") != NULL;
}

typedef struct {
    char *text; /* NULL while measuring */
    size_t length;
    const char *included[MAX_INCLUDED_FILES];
    int32_t included_count;
} translation_unit;

static void append(translation_unit *unit, const char *text, size_t length) {
    if (unit->text) {
        memcpy(unit->text + unit->length, text, length);
    }
    unit->length += length;
}

/* Appends a file, unless it is there already, with its quoted includes in place. */
static mpsx_status include(translation_unit *unit, const char *path) {
    const char *line = mpsx_embedded_source(path);
    for (int32_t i = 0; i < unit->included_count; i++) {
        if (unit->included[i] == line) {
            return MPSX_OK;
        }
    }
    if (!line || unit->included_count == MAX_INCLUDED_FILES) {
        return mpsx_fail(MPSX_ERROR_COMPILE, "cannot include the kernel source %s", path);
    }
    unit->included[unit->included_count++] = line;

    static const char directive[] = "#include \"";
    while (*line) {
        size_t length = strcspn(line, "\n");
        if (strncmp(line, directive, strlen(directive)) == 0) {
            const char *name = line + strlen(directive);
            char included[64];
            snprintf(included, sizeof included, "%.*s", (int)strcspn(name, "\""), name);
            MPSX_TRY(include(unit, included));
        } else if (strncmp(line, "#pragma once", strlen("#pragma once")) != 0) {
            append(unit, line, length);
            append(unit, "\n", 1);
        }
        line += length + (line[length] == '\n');
    }
    return MPSX_OK;
}

static mpsx_status assemble(translation_unit *unit, const mpsx_gpu_kernel *kernel,
                            mpsx_gpu_language language) {
    if (language == MPSX_GPU_CUDA) {
        MPSX_TRY(include(unit, "gpu/kernels/common/prelude_cuda.h"));
    } else {
        const char *features = language == MPSX_GPU_METAL ? "#define HAS_MATRIX_UNITS 1\n"
                                                          : "#define HAS_MATRIX_UNITS 0\n";
        append(unit, features, strlen(features));
        MPSX_TRY(include(unit, "gpu/kernels/common/prelude_metal.h"));
    }
    append(unit, kernel->defines, strlen(kernel->defines));
    MPSX_TRY(include(unit, "gpu/kernels/common/real.h"));
    return include(unit, kernel->file);
}

mpsx_status mpsx_gpu_kernel_source(const mpsx_gpu_kernel *kernel, mpsx_gpu_language language,
                                   char **source) {
    translation_unit measured = {0};
    MPSX_TRY(assemble(&measured, kernel, language));
    translation_unit unit = {.text = calloc(measured.length + 1, 1)};
    if (!unit.text) {
        return mpsx_fail_host_memory();
    }
    /* Whatever could fail did not the first time. */
    (void)assemble(&unit, kernel, language);
    *source = unit.text;
    return MPSX_OK;
}
