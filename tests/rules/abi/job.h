/* One use of each kernel through the C ABI, from making its arrays to reading its result. */
#ifndef TESTS_JOB_H
#define TESTS_JOB_H

#include <stdio.h>
#include <stdlib.h>

#include "mpsx.h"

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: expected %s\nlast error: %s\n", __FILE__, __LINE__,            \
                    #condition, mpsx_last_error());                                                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define OK(call) EXPECT((call) == MPSX_OK)

typedef struct {
    int kind; /* below job_kinds */
    int64_t rows;
    bool as_program;
    mpsx_queue *queue; /* NULL for a new one */
    /* With none the job is valid. Each large byte makes one of its arguments odd. */
    const uint8_t *choices;
    size_t choice_count;
    bool retries; /* makes a call again when it ran out of memory */
} job_options;

extern const int job_kinds;

/* Releases all that it made, also on failure. `checksum` is of the result's bytes. */
mpsx_status job_run(mpsx_device *device, const job_options *options, uint64_t *checksum);

/* The kind of a job that makes a traced kernel and calls it, with the two functions below. */
enum { JOB_TRACED = -1 };
mpsx_status job_trace(mpsx_device *device, mpsx_kernel **traced);
mpsx_status job_call_traced(mpsx_device *device, mpsx_kernel *traced);

#endif
