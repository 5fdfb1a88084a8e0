/* The overhead suite's loop of 4x4 products, through the C ABI alone. */
#include <mpsx.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Encodes `count` products and runs them. `matrices` holds a, b and room for the result. Returns
 * the seconds that encoding took, or -1 with the cause in mpsx_last_error(). */
double encode_loop(const char *device_name, float matrices[3][16], int count) {
    const mpsx_descriptor square = {MPSX_FLOAT32, 2, {4, 4}};
    mpsx_device *device = NULL;
    mpsx_kernel *matmul = NULL;
    mpsx_array *arrays[3] = {NULL};
    mpsx_command_buffer *buffer = NULL;

    bool failed = mpsx_device_open(device_name, &device) || mpsx_kernel_matmul(1, 1, &matmul);
    for (int i = 0; i < 3 && !failed; i++) {
        failed = mpsx_array_empty(device, &square, &arrays[i]) ||
                 mpsx_array_write(arrays[i], matrices[i], sizeof matrices[i]);
    }

    double start = now();
    failed = failed || mpsx_command_buffer_create(mpsx_device_queue(device), &buffer);
    for (int i = 0; i < count && !failed; i++) {
        failed = mpsx_encode(buffer, matmul, arrays, 2, arrays[2]);
    }
    double seconds = now() - start;

    failed = failed || mpsx_command_buffer_commit(buffer) || mpsx_command_buffer_wait(buffer) ||
             mpsx_array_read(arrays[2], matrices[2], sizeof matrices[2]);
    mpsx_command_buffer_release(buffer);
    for (int i = 0; i < 3; i++) {
        mpsx_array_release(arrays[i]);
    }
    mpsx_kernel_release(matmul);
    return failed ? -1 : seconds;
}
