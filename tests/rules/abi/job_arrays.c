#include "job_parts.h"

static mpsx_array **slot(job *self) {
    EXPECT(self->array_count < MOST_ARRAYS);
    return &self->arrays[self->array_count++];
}

/* An empty array with long axes counts too, since those can make a large result or a long loop. */
static bool is_large(const mpsx_array *array) {
    double size = 1;
    for (int32_t axis = 0; axis < mpsx_array_rank(array); axis++) {
        size *= fmax((double)mpsx_array_shape(array)[axis], 1);
    }
    return size > MOST_ELEMENTS;
}

size_t host_bytes(const mpsx_array *array) {
    return (size_t)mpsx_array_size(array) * ((mpsx_dtype_bits(mpsx_array_dtype(array)) + 7) / 8);
}

static mpsx_status fill(job *self, mpsx_array *array) {
    static _Thread_local union {
        float reals[2 * MOST_ELEMENTS];
        int32_t indices[2 * MOST_ELEMENTS];
        uint8_t bytes[8 * MOST_ELEMENTS];
    } values;
    mpsx_dtype dtype = mpsx_array_dtype(array);
    size_t size = host_bytes(array);
    int32_t last_index = small(self, 1);
    for (size_t index = 0; index < size; index++) {
        values.bytes[index] = dtype == MPSX_FLOAT16 ? 48 + index % 11 : index % 7;
    }
    for (size_t index = 0; index < size / 4; index++) {
        if (dtype == MPSX_FLOAT32) {
            values.reals[index] = (float)(index % 13) / 4 - 1;
        } else if (dtype == MPSX_INT32) {
            values.indices[index] = index + 1 == size / 4 ? last_index : (int32_t)(index % 3);
        }
    }
    TRY(mpsx_array_write(array, &values, size));
    return MPSX_OK;
}

static mpsx_status make_view(job *self, mpsx_array **array) {
    mpsx_array *base = rarely(self) ? self->arrays[next_byte(self) % self->array_count] : *array;
    int64_t shape[MPSX_MAX_RANK], strides[MPSX_MAX_RANK];
    int32_t axes[MPSX_MAX_RANK], rank = mpsx_array_rank(*array);
    int32_t new_rank = numbers(self, shape, rank, mpsx_array_shape(*array));
    mpsx_array **view = slot(self);
    switch (next_byte(self) % 5) {
    case 0:
        numbers(self, strides, rank, mpsx_array_strides(*array));
        TRY(mpsx_array_view(base, new_rank, shape, strides, number(self, 0), view));
        break;
    case 1:
        TRY(mpsx_array_reshape(base, new_rank, shape, view));
        break;
    case 2:
        for (int32_t axis = 0; axis < MPSX_MAX_RANK; axis++) {
            axes[axis] = axis < rank ? small(self, rank - 1 - axis) : axis;
        }
        TRY(mpsx_array_transpose(base, axes, view));
        break;
    case 3: {
        mpsx_descriptor descriptor = {small(self, mpsx_array_dtype(*array)), .rank = new_rank};
        memcpy(descriptor.shape, shape, sizeof shape);
        numbers(self, strides, rank, mpsx_array_strides(*array));
        mpsx_loan loan = {.data = mpsx_array_data(base), .strides = strides};
        /* Such a loan may promise memory that is not there. */
        self->must_not_run = true;
        TRY(rarely(self) ? mpsx_array_wrap_native(self->device, &descriptor, loan.data,
                                                  number(self, 0), strides, view)
                         : mpsx_array_wrap(self->device, &descriptor, &loan, view));
        break;
    }
    default:
        TRY(mpsx_array_reinterpret(base, small(self, MPSX_UINT4), view));
    }
    *array = *view;
    return MPSX_OK;
}

mpsx_status make_like(job *self, const mpsx_descriptor *usual, mpsx_array **array) {
    mpsx_descriptor descriptor = {.dtype = small(self, usual->dtype)};
    descriptor.rank = numbers(self, descriptor.shape, usual->rank, usual->shape);
    mpsx_array **made = slot(self);
    TRY(mpsx_array_empty(self->device, &descriptor, made));
    *array = *made;
    self->must_not_run |= is_large(*array);
    mpsx_status status = is_large(*array) ? MPSX_OK : fill(self, *array);
    for (int views = 0; status == MPSX_OK && views < 2 && rarely(self); views++) {
        status = make_view(self, array);
        self->must_not_run |= is_large(*array);
    }
    return status;
}

mpsx_status make_operand(job *self, const char *pattern, mpsx_array **array) {
    static const mpsx_dtype dtypes[128] = {
        ['f'] = MPSX_FLOAT32, ['h'] = MPSX_FLOAT16, ['i'] = MPSX_INT32, ['q'] = MPSX_UINT4};
    mpsx_descriptor descriptor = {.dtype = dtypes[(int)*pattern]};
    for (const char *axis = pattern + 1; *axis; axis++) {
        descriptor.shape[descriptor.rank++] =
            *axis <= '9' ? *axis - '0' : self->lengths[(int)*axis];
    }
    return make_like(self, &descriptor, array);
}
