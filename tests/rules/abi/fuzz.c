/* A libFuzzer target: any arguments get a result or an error, and all memory comes back. */
#include "job.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2) {
        return -1;
    }
    mpsx_device *device;
    OK(mpsx_device_open("cpu", &device));
    job_options options = {
        .kind = data[0] % job_kinds,
        .rows = 1 + data[1] / 2 % 20,
        .as_program = data[1] % 2,
        .queue = mpsx_device_queue(device),
        .choices = data + 2,
        .choice_count = size - 2,
    };
    uint64_t checksum;
    mpsx_status status = job_run(device, &options, &checksum);
    EXPECT(status >= MPSX_OK && status <= MPSX_ERROR_MISUSE);
    EXPECT(status == MPSX_OK || size > 2);
    OK(mpsx_device_synchronize(device));
    EXPECT(mpsx_device_allocated_bytes(device) == 0);
    return 0;
}
