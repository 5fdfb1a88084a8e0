/* Fails each allocation of each job in turn, through the linker's --wrap. */
#include <errno.h>
#include <pthread.h>
#include <sanitizer/lsan_interface.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"

static atomic_long attempts, first_failure, last_failure;

static bool fails(void) {
    long attempt = ++attempts;
    return attempt >= first_failure && attempt <= last_failure;
}

#define WRAP(type, name, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return fails() ? (errno = ENOMEM, failure) : __real_##name arguments;                      \
    }

WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(int, posix_memalign, ENOMEM, (void **out, size_t unit, size_t size), (out, unit, size))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t size, int access, int flags, int file, off_t from),
     (at, size, access, flags, file, from))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *options, void *(*start)(void *), void *argument),
     (thread, options, start, argument))

enum { SURVIVED = 10, NOTHING_FAILED = 11 };

/* A failure that lasts ends the job. A single one is retried, where the ABI allows that. */
static int survive(job_options options, long failure, bool lasts) {
    mpsx_device *device = NULL;
    uint64_t checksum = 0, expected = 1;
    options.retries = !lasts;
    attempts = 0;
    first_failure = failure;
    last_failure = lasts ? INT32_MAX : failure;
    mpsx_status status = mpsx_device_open("cpu", &device);
    status = status == MPSX_OK ? job_run(device, &options, &checksum) : status;
    last_failure = 0;
    bool failed = attempts >= failure;
    EXPECT(status == MPSX_OK || (failed && status == MPSX_ERROR_MEMORY));

    OK(mpsx_device_open("cpu", &device));
    OK(mpsx_device_synchronize(device));
    EXPECT(mpsx_device_allocated_bytes(device) == 0);
    OK(job_run(device, &options, &expected));
    EXPECT(status != MPSX_OK || checksum == expected);
    EXPECT(!__lsan_do_recoverable_leak_check());
    return failed ? SURVIVED : NOTHING_FAILED;
}

/* Each try has a process of its own, so that it starts with no device, thread or cache. */
static long sweep(job_options options, bool lasts) {
    for (long failure = 1;; failure++) {
        pid_t child = fork();
        EXPECT(child >= 0);
        if (child == 0) {
            alarm(60);
            _exit(survive(options, failure, lasts));
        }
        int status;
        EXPECT(waitpid(child, &status, 0) == child);
        if (WIFEXITED(status) && WEXITSTATUS(status) == NOTHING_FAILED) {
            return failure - 1;
        }
        if (!WIFEXITED(status) || WEXITSTATUS(status) != SURVIVED) {
            fprintf(stderr, "job %d, rows %d, program %d: allocation %ld, lasting %d\n",
                    options.kind, (int)options.rows, options.as_program, failure, lasts);
            exit(1);
        }
    }
}

static void check_that_a_warm_encode_allocates_nothing(void) {
    mpsx_device *device;
    mpsx_array *x, *y;
    mpsx_kernel *kernel;
    mpsx_descriptor square = {MPSX_FLOAT32, 2, {4, 4}};
    OK(mpsx_device_open("cpu", &device));
    OK(mpsx_array_zeros(device, &square, &x));
    OK(mpsx_array_zeros(device, &square, &y));
    OK(mpsx_kernel_matmul(1, 1, &kernel));
    for (int round = 0; round < 4; round++) {
        mpsx_command_buffer *buffer;
        OK(mpsx_command_buffer_create(mpsx_device_queue(device), &buffer));
        attempts = 0;
        for (int command = 0; command < 1000; command++) {
            OK(mpsx_encode(buffer, kernel, (mpsx_array *[]){x, x}, 2, y));
        }
        EXPECT(round < 2 || attempts == 0);
        OK(mpsx_command_buffer_commit(buffer));
        OK(mpsx_command_buffer_wait(buffer));
        mpsx_command_buffer_release(buffer);
    }
    mpsx_kernel_release(kernel);
    mpsx_array_release(x);
    mpsx_array_release(y);
}

/* Given a job's number, runs it in each of eight ways; otherwise every third job in one of them. */
int main(int argument_count, char **arguments) {
    int chosen = argument_count > 1 ? atoi(arguments[1]) : -1;
    long failures = 0;
    for (int kind = 0; kind < job_kinds; kind++) {
        for (int way = 0; way < 8; way++) {
            if (chosen >= 0 ? kind == chosen : kind % 3 == 0 && way == kind % 8) {
                job_options options = {
                    .kind = kind, .rows = way & 2 ? 2 : 100, .as_program = way & 1};
                failures += sweep(options, way & 4);
            }
        }
    }
    for (int lasts = 0; lasts < 2 && chosen < 0; lasts++) {
        failures += sweep((job_options){.kind = JOB_TRACED}, lasts);
    }
    EXPECT(failures > 100);
    printf("%ld allocations failed\n", failures);
    check_that_a_warm_encode_allocates_nothing();
    return 0;
}
