/* Threads that share a device, queues, arrays, a kernel, a program and a command buffer. */
#include <pthread.h>
#include <stdatomic.h>

#include "job.h"

enum { THREADS = 4, ROUNDS = 12, ROWS = 100, LENGTH = 1 << 17 };

static mpsx_device *device;
static uint64_t expected[64];
static mpsx_kernel *add;
static mpsx_array *one, *total;
static mpsx_program *program;
static mpsx_command_buffer *shared_buffer;
static atomic_int additions, loans;

static void in_threads(void *(*function)(void *)) {
    pthread_t threads[THREADS];
    for (intptr_t index = 0; index < THREADS; index++) {
        EXPECT(pthread_create(&threads[index], NULL, function, (void *)index) == 0);
    }
    for (int index = 0; index < THREADS; index++) {
        EXPECT(pthread_join(threads[index], NULL) == 0);
    }
}

static void *open_the_device(void *index) {
    mpsx_device *opened;
    OK(mpsx_device_open("cpu", &opened));
    if (index == NULL) {
        device = opened;
    }
    return NULL;
}

static void *run_jobs(void *index) {
    for (int step = 0; step < job_kinds; step++) {
        job_options options = {.kind = (step + 7 * (intptr_t)index) % job_kinds, .rows = ROWS};
        options.queue = (intptr_t)index % 2 ? mpsx_device_queue(device) : NULL;
        options.as_program = options.kind % 2;
        uint64_t checksum;
        OK(job_run(device, &options, &checksum));
        EXPECT(checksum == expected[options.kind]);
    }
    return NULL;
}

static mpsx_status encode_addition(mpsx_command_buffer *buffer, mpsx_array *addend) {
    return mpsx_encode(buffer, add, (mpsx_array *[]){total, addend}, 2, total);
}

static void end_loan(void *memory) {
    free(memory);
    loans--;
}

/* Commits work on borrowed memory, and drops every handle while it is in flight. */
static void add_and_forget(void) {
    float *memory = malloc(sizeof *memory);
    EXPECT(memory != NULL);
    *memory = 1;
    loans++;
    mpsx_loan loan = {.data = memory, .release = end_loan, .context = memory};
    mpsx_array *borrowed;
    mpsx_command_buffer *buffer;
    OK(mpsx_array_wrap(device, &(mpsx_descriptor){.dtype = MPSX_FLOAT32}, &loan, &borrowed));
    OK(mpsx_command_buffer_create(mpsx_device_queue(device), &buffer));
    OK(encode_addition(buffer, borrowed));
    OK(mpsx_command_buffer_commit(buffer));
    mpsx_array_release(borrowed);
    mpsx_command_buffer_release(buffer);
}

static void *share_everything(void *index) {
    for (int round = 0; round < ROUNDS; round++) {
        add_and_forget();
        OK(mpsx_program_commit(program));
        additions += 2;
        mpsx_status status = encode_addition(shared_buffer, one);
        EXPECT(status == MPSX_OK || status == MPSX_ERROR_MISUSE);
        additions += status == MPSX_OK;

        mpsx_profile_entry entry;
        switch (((intptr_t)index + round) % 6) {
        case 0:
            OK(mpsx_program_wait(program));
            break;
        case 1:
            OK(mpsx_device_synchronize(device));
            break;
        case 2:
            OK(mpsx_array_synchronize(total));
            break;
        case 3:
            OK(mpsx_set_num_threads(1 + round % 4));
            break;
        case 4:
            OK(mpsx_program_profile(program, &entry, 1));
            additions++;
            break;
        default:
            EXPECT(!(mpsx_program_device_time(program) < 0));
            EXPECT(mpsx_command_buffer_stage(shared_buffer) == MPSX_STAGE_ENCODING);
            status = mpsx_array_check_written(total);
            EXPECT(status == MPSX_OK || status == MPSX_ERROR_MISUSE);
        }
    }
    return NULL;
}

static void *wait_together(void *index) {
    (void)index;
    OK(mpsx_command_buffer_wait(shared_buffer));
    EXPECT(mpsx_command_buffer_device_time(shared_buffer) >= 0);
    return NULL;
}

static mpsx_kernel *traced;

static void *call_one_traced_kernel(void *index) {
    (void)index;
    for (int round = 0; round < 50; round++) {
        OK(job_call_traced(device, traced));
    }
    OK(job_run(device, &(job_options){.kind = JOB_TRACED}, &(uint64_t){0}));
    return NULL;
}

int main(void) {
    OK(mpsx_set_num_threads(3));
    in_threads(open_the_device);
    for (int kind = 0; kind < job_kinds; kind++) {
        job_options options = {.kind = kind, .rows = ROWS, .as_program = kind % 2};
        OK(job_run(device, &options, &expected[kind]));
    }
    in_threads(run_jobs);
    OK(job_trace(device, &traced));
    in_threads(call_one_traced_kernel);
    mpsx_kernel_release(traced);

    mpsx_command_buffer *buffer;
    OK(mpsx_kernel_elementwise(MPSX_ADD, &add));
    OK(mpsx_array_zeros(device, &(mpsx_descriptor){MPSX_FLOAT32, 1, {LENGTH}}, &total));
    OK(mpsx_array_empty(device, &(mpsx_descriptor){.dtype = MPSX_FLOAT32}, &one));
    OK(mpsx_array_write(one, &(float){1}, sizeof(float)));
    OK(mpsx_command_buffer_create(mpsx_device_queue(device), &buffer));
    OK(encode_addition(buffer, one));
    OK(mpsx_command_buffer_compile(buffer, &program));
    OK(mpsx_command_buffer_create(mpsx_device_queue(device), &shared_buffer));
    in_threads(share_everything);
    OK(mpsx_command_buffer_commit(shared_buffer));
    in_threads(wait_together);

    static float sums[LENGTH];
    OK(mpsx_array_read(total, sums, sizeof sums));
    for (int index = 0; index < LENGTH; index++) {
        EXPECT(sums[index] == (float)additions);
    }
    mpsx_command_buffer_release(buffer);
    mpsx_command_buffer_release(shared_buffer);
    mpsx_program_release(program);
    mpsx_kernel_release(add);
    mpsx_array_release(one);
    mpsx_array_release(total);
    OK(mpsx_device_synchronize(device));
    EXPECT(loans == 0 && mpsx_device_allocated_bytes(device) == 0);
    return 0;
}
