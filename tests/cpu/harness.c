#include "harness.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/dtype.h"
#include "core/base/system.h"

void require(bool holds, const char *what, const char *detail) {
    if (!holds) {
        fprintf(stderr, "%s: %s\n", what, detail);
        exit(1);
    }
}

static mpsx_device *cpu(void) {
    mpsx_device *device;
    OK(mpsx_device_open("cpu", &device));
    return device;
}

static mpsx_array *guarded_array(mpsx_descriptor descriptor, int64_t size) {
    int64_t page = sysconf(_SC_PAGESIZE), usable = mpsx_round_up(size, page);
    char *pages = mmap(NULL, (size_t)(usable + page), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(pages != MAP_FAILED && mprotect(pages + usable, (size_t)page, PROT_NONE) == 0, "mmap",
            "failed");
    mpsx_array *array;
    OK(mpsx_array_wrap(cpu(), &descriptor, &(mpsx_loan){.data = pages + usable - size}, &array));
    return array;
}

static double value_at(const void *elements, mpsx_dtype dtype, int64_t index) {
    switch (dtype) {
    case MPSX_FLOAT32:
        return ((const float *)elements)[index];
    case MPSX_FLOAT16:
        return mpsx_float16_to_float(((const uint16_t *)elements)[index]);
    case MPSX_BFLOAT16:
        return mpsx_bfloat16_to_float(((const uint16_t *)elements)[index]);
    case MPSX_INT32:
        return ((const int32_t *)elements)[index];
    case MPSX_INT64:
        return (double)((const int64_t *)elements)[index];
    default:
        return mpsx_is_signed_integer(dtype) ? ((const int8_t *)elements)[index]
                                             : ((const uint8_t *)elements)[index];
    }
}

static double *read_values(mpsx_array *array) {
    int64_t count = mpsx_array_size(array);
    size_t size = (size_t)(count * mpsx_item_size(mpsx_array_dtype(array)));
    void *elements = malloc(size);
    double *values = malloc((size_t)count * sizeof *values);
    OK(mpsx_array_read(array, elements, size));
    for (int64_t index = 0; index < count; index++) {
        values[index] = value_at(elements, mpsx_array_dtype(array), index);
    }
    free(elements);
    return values;
}

matrix random_matrix(mpsx_dtype dtype, int64_t rows, int64_t columns, double range) {
    int64_t size = rows * mpsx_divide_up(columns * mpsx_bits(dtype), 8);
    mpsx_array *array = guarded_array((mpsx_descriptor){dtype, 2, {rows, columns}}, size);
    void *data = mpsx_array_data(array);
    for (int64_t index = 0; index < (mpsx_is_float(dtype) ? rows * columns : size); index++) {
        float value = (float)((2 * drand48() - 1) * range);
        if (dtype == MPSX_FLOAT32) {
            ((float *)data)[index] = value;
        } else if (mpsx_is_float(dtype)) {
            ((uint16_t *)data)[index] = dtype == MPSX_FLOAT16 ? mpsx_float_to_float16(value)
                                                              : mpsx_float_to_bfloat16(value);
        } else {
            ((uint8_t *)data)[index] = (uint8_t)lrand48();
        }
    }
    return (matrix){array, read_values(array), rows, columns};
}

matrix random_transpose(mpsx_dtype dtype, int64_t rows, int64_t columns, double range) {
    mpsx_array *array;
    OK(mpsx_array_transpose(random_matrix(dtype, columns, rows, range).array, NULL, &array));
    return (matrix){array, read_values(array), rows, columns};
}

mpsx_array *vector_of(matrix row) {
    mpsx_array *array;
    OK(mpsx_array_reshape(row.array, 1, &row.columns, &array));
    return array;
}

mpsx_array *counting_from(int32_t first, int64_t count) {
    mpsx_array *array = guarded_array((mpsx_descriptor){MPSX_INT32, 1, {count}}, 4 * count);
    for (int32_t index = 0; index < count; index++) {
        ((int32_t *)mpsx_array_data(array))[index] = first + index;
    }
    return array;
}

void check(mpsx_kernel *kernel, mpsx_array *const *sources, int32_t count, matrix out,
           double tolerance) {
    mpsx_command_buffer *buffer;
    mpsx_program *program;
    mpsx_profile_entry entry;
    OK(mpsx_command_buffer_create(mpsx_device_queue(cpu()), &buffer));
    OK(mpsx_encode(buffer, kernel, sources, count, out.array));
    OK(mpsx_command_buffer_compile(buffer, &program));
    OK(mpsx_program_profile(program, &entry, 1));

    double *got = read_values(out.array), error = 0, norm = 0;
    for (int64_t index = 0; index < out.rows * out.columns; index++) {
        error += (got[index] - out.values[index]) * (got[index] - out.values[index]);
        norm += out.values[index] * out.values[index];
    }
    char detail[128];
    snprintf(detail, sizeof detail, "the error is %g in a result of %d by %d", sqrt(error / norm),
             (int)out.rows, (int)out.columns);
    require(sqrt(error) <= tolerance * sqrt(norm), entry.implementation, detail);
    puts(entry.implementation);
    free(got);
}
