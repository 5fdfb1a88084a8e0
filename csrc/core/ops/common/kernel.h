/* Kernels, and what each op in ops/ provides: a check that infers the result, and a lowering. */
#pragma once

#include "core/array/array.h"
#include "core/base/dtype.h"
#include "core/base/error.h"

typedef struct mpsx_lowering mpsx_lowering;
struct mpsx_ir;

/* One use of a kernel. */
typedef struct {
    mpsx_kernel *kernel;
    mpsx_array *const *sources;
    int32_t source_count;
    bool accumulate;
    mpsx_array *out;      /* NULL when only the result's description is wanted */
    mpsx_array *gradient; /* for a gradient kernel: of the forward pass's result */
    mpsx_kernel *forward; /* for a gradient kernel: from the state */
} mpsx_call;

typedef struct mpsx_kernel_type {
    const char *name;
    int32_t min_sources, max_sources;
    /* Checks the sources, by dtype and shape alone. `result` arrives with a rank of 0. A float
     * result may go to any float `out`. To allow another dtype, an op gives that of `out` as its
     * result's. */
    mpsx_status (*describe)(const mpsx_call *call, mpsx_descriptor *result);
    /* `out` and any gradient are not empty. `out` overlaps no source, unless that is in place. */
    void (*lower)(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out);
    uint32_t in_place_sources; /* a bit for each source that may be `out` itself */
    bool updates_out;          /* it may read `out`, or leave parts of it unwritten */
    void (*destroy)(mpsx_kernel *kernel);
    /* In place of `lower`, for a kernel that deals with overlaps and empty results itself. */
    void (*expand)(struct mpsx_ir *ir, const mpsx_call *call);

    /* For a gradient kernel, which has no `describe`. */
    const struct mpsx_kernel_type *forward;
    int32_t differentiated_source;
} mpsx_kernel_type;

enum { MPSX_MAX_BOUND_ARRAYS = 5 };

struct mpsx_kernel {
    const mpsx_kernel_type *type;
    mpsx_device *device; /* set if it holds arrays or code of one device */
    atomic_long references;
    _Atomic uint64_t held_by; /* as for an array */
    mpsx_accepted_forms accepted;
    char *label;
    mpsx_array **bound; /* arrays that every run reads: `few_bound`, but in a traced kernel */
    mpsx_array *few_bound[MPSX_MAX_BOUND_ARRAYS];
    int32_t bound_count;
    /* A traced kernel also writes the first few of those, and the sources with these numbers. */
    int32_t written_bound_count, written_source_count;
    const int32_t *written_sources;
    size_t parameter_size;
    max_align_t parameters[];
};

static inline void *mpsx_parameters(const mpsx_kernel *kernel) {
    return (void *)kernel->parameters;
}

/* The arrays that a call writes, of which `out` is the first. */
static inline int32_t mpsx_written_count(const mpsx_call *call) {
    return 1 + call->kernel->written_bound_count + call->kernel->written_source_count;
}

static inline mpsx_array *mpsx_written_array(const mpsx_call *call, int32_t index) {
    const mpsx_kernel *kernel = call->kernel;
    int32_t source = index - 1 - kernel->written_bound_count;
    return index == 0   ? call->out
           : source < 0 ? kernel->bound[index - 1]
                        : call->sources[kernel->written_sources[source]];
}

/* Copies `size` bytes of parameters, and then `tail_size` more for a flexible array member. */
mpsx_status mpsx_kernel_create_with_tail(const mpsx_kernel_type *type, const void *parameters,
                                         size_t size, const void *tail, size_t tail_size,
                                         mpsx_kernel **kernel);

static inline mpsx_status mpsx_kernel_create(const mpsx_kernel_type *type, const void *parameters,
                                             size_t size, mpsx_kernel **kernel) {
    return mpsx_kernel_create_with_tail(type, parameters, size, NULL, 0, kernel);
}

void mpsx_kernel_bind(mpsx_kernel *kernel, mpsx_array *const *arrays, int32_t count);

/* Its type's name, and its label if it has one. */
mpsx_text mpsx_kernel_text(const mpsx_kernel *kernel);

/* MPSX_TRY, with `name` put before the message of a failure. */
#define MPSX_TRY_NAMED(name, call)                                                                 \
    do {                                                                                           \
        mpsx_status named_ = (call);                                                               \
        if (__builtin_expect(named_ != MPSX_OK, 0)) {                                              \
            return mpsx_fail(named_, "%s: %s", name, mpsx_last_error());                           \
        }                                                                                          \
    } while (0)
#define MPSX_TRY_FOR(type, call) MPSX_TRY_NAMED((type)->name, call)
#define MPSX_TRY_FOR_KERNEL(kernel, call) MPSX_TRY_NAMED(mpsx_kernel_text(kernel).text, call)
