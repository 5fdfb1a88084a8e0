/* A traced kernel of `x += 1; y = x @ x + x; return y * y, x`, and its calls. */
#include "job.h"

#define STEP(call) (status = status == MPSX_OK ? (call) : status)

static const mpsx_descriptor square = {MPSX_FLOAT32, 2, {2, 2}};

mpsx_status job_trace(mpsx_device *device, mpsx_kernel **traced) {
    mpsx_status status = MPSX_OK;
    enum { LIKE, X, ONE, PRODUCT, Y, SQUARE, ARRAYS };
    mpsx_array *a[ARRAYS] = {0};
    mpsx_kernel *add = NULL, *multiply = NULL, *matmul = NULL;
    STEP(mpsx_kernel_elementwise(MPSX_ADD, &add));
    STEP(mpsx_kernel_elementwise(MPSX_MULTIPLY, &multiply));
    STEP(mpsx_kernel_matmul(1, 0, &matmul));
    STEP(mpsx_array_empty(device, &square, &a[LIKE]));

    STEP(mpsx_trace_begin());
    STEP(mpsx_trace_add_argument(a[LIKE], &a[X]));
    STEP(mpsx_array_empty(device, &(mpsx_descriptor){.dtype = MPSX_FLOAT32}, &a[ONE]));
    STEP(mpsx_array_write(a[ONE], &(float){0.5f}, sizeof(float)));
    STEP(mpsx_run(device, add, (mpsx_array *[]){a[ONE], a[ONE]}, 2, &a[ONE]));
    STEP(mpsx_run(device, add, (mpsx_array *[]){a[X], a[ONE]}, 2, &a[X]));
    STEP(mpsx_run(device, matmul, (mpsx_array *[]){a[X], a[X]}, 2, &a[PRODUCT]));
    STEP(mpsx_run(device, add, (mpsx_array *[]){a[PRODUCT], a[X]}, 2, &a[Y]));
    STEP(mpsx_run(device, multiply, (mpsx_array *[]){a[Y], a[Y]}, 2, &a[SQUARE]));
    STEP(mpsx_trace_end((mpsx_array *[]){a[SQUARE], a[X]}, 2, NULL, traced));
    mpsx_trace_discard();

    for (int index = 0; index < ARRAYS; index++) {
        mpsx_array_release(a[index]);
    }
    mpsx_kernel_release(add);
    mpsx_kernel_release(multiply);
    mpsx_kernel_release(matmul);
    return status;
}

mpsx_status job_call_traced(mpsx_device *device, mpsx_kernel *traced) {
    mpsx_status status = MPSX_OK;
    mpsx_array *sources[2] = {0}, *copy = NULL;
    STEP(mpsx_array_zeros(device, &square, &sources[0]));
    STEP(mpsx_array_empty(device, &square, &sources[1]));
    /* The last call's `out` is its argument, so that one is lowered afresh. */
    for (float x = 1; x <= 3; x++) {
        float squares[4], copies[4];
        mpsx_array **out = x < 3 ? &copy : &sources[0];
        STEP(mpsx_run(device, traced, sources, 2, out));
        STEP(mpsx_array_read(sources[1], squares, sizeof squares));
        STEP(mpsx_array_read(*out, copies, sizeof copies));
        float y = 2 * x * x + x;
        EXPECT(status != MPSX_OK || (squares[3] == y * y && copies[3] == x));
    }
    mpsx_array_release(sources[0]);
    mpsx_array_release(sources[1]);
    mpsx_array_release(copy);
    return status;
}
