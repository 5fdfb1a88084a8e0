/* What the files of a job share. */
#ifndef TESTS_JOB_PARTS_H
#define TESTS_JOB_PARTS_H

#include <math.h>
#include <string.h>

#include "job.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define MOST_ARRAYS 64
/* Work on larger arrays is encoded and compiled, but not run. */
#define MOST_ELEMENTS (1 << 15)

/* For calls that promise to change nothing when they fail. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        mpsx_status tried = (call);                                                                \
        if (tried == MPSX_ERROR_MEMORY && self->options.retries) {                                 \
            tried = (call);                                                                        \
        }                                                                                          \
        if (tried != MPSX_OK) {                                                                    \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

typedef enum {
    IDENTITY,
    RESHAPE,
    MATMUL,
    RIGHT_QUANTIZED,
    BOTH_QUANTIZED,
    LINEAR,
    DEQUANTIZE,
    LUT,
    VECTOR_LUT,
    GATHER,
    SLICE,
    PAD,
    ADD,
    MULTIPLY,
    SWIGLU,
    RMS_NORM,
    LAYER_NORM,
    SOFTMAX,
    ARGMAX,
    REDUCE,
    ROPE,
    EMBEDDING,
    SCATTER,
    ATTENTION,
    CUSTOM,
} constructor;

typedef struct {
    mpsx_device *device;
    job_options options;
    int64_t lengths[128];
    bool must_not_run;
    mpsx_array *arrays[MOST_ARRAYS];
    int array_count;
    mpsx_kernel *kernel, *backward;
    mpsx_state *state;
    mpsx_queue *queue;
    mpsx_command_buffer *buffer;
    mpsx_program *program;
} job;

uint8_t next_byte(job *self);
bool rarely(job *self);
int64_t number(job *self, int64_t usual);
int32_t small(job *self, int32_t usual);
double real(job *self, double usual);
int32_t numbers(job *self, int64_t list[MPSX_MAX_RANK], int32_t count, const int64_t *usual);

size_t host_bytes(const mpsx_array *array);
mpsx_status make_like(job *self, const mpsx_descriptor *usual, mpsx_array **array);
mpsx_status make_operand(job *self, const char *pattern, mpsx_array **array);

mpsx_status make_kernel(job *self, constructor make);

#endif
