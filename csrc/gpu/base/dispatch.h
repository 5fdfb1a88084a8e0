/* A dispatch: one launch of a portable kernel from gpu/kernels/, on Metal or CUDA.
 *
 * A kernel's first parameter is its argument struct: by value on CUDA, and `constant` at buffer 0
 * on Metal. Its buffers follow in order, from index 1. Threadgroups are one-dimensional, a multiple
 * of 32 threads, and declare their own shared memory.
 */
#pragma once

#include "core/ir/command.h"

#define MPSX_GPU_MAX_BUFFERS 16
#define MPSX_GPU_MAX_ARGUMENT_BYTES 4000

/* Basic Metal is for a GPU with no SIMD reductions or matrix units. */
typedef enum { MPSX_GPU_METAL, MPSX_GPU_BASIC_METAL, MPSX_GPU_CUDA } mpsx_gpu_language;

/* A kernel with one set of defines. None is ever freed, so the address is a cache key. */
typedef struct {
    const char *name;        /* unique; shown in profiles */
    const char *entry_point; /* the function's name in the source */
    const char *file;        /* for mpsx_embedded_source */
    const char *defines;     /* preprocessor lines that go before the file */
} mpsx_gpu_kernel;

/* Every kernel that the planner can ask for; NULL after the last. */
const mpsx_gpu_kernel *mpsx_gpu_kernel_at(int32_t index);

bool mpsx_gpu_needs_matrix_units(const mpsx_gpu_kernel *kernel);

/* The kernel's whole source, with the language's prelude and with our #includes expanded. The
 * caller frees it. */
mpsx_status mpsx_gpu_kernel_source(const mpsx_gpu_kernel *kernel, mpsx_gpu_language language,
                                   char **source);

/* The record of an index out of range. It is zeroed before a list runs, and the first thread to set
 * `claimed` fills in the rest. */
typedef struct {
    uint32_t claimed, command;
    int64_t index;
} mpsx_gpu_fault;

/* What a kernel's pointer is bound to. */
typedef struct {
    mpsx_memory *memory;
    int64_t offset;
    bool is_fault; /* the list's mpsx_gpu_fault, in place of memory */
    /* The address of the first element, where a view is bound. A source that has the destination's
     * is in place. */
    const char *first;
    bool is_unused; /* the kernel will not touch it, and `memory` is the destination's */
} mpsx_gpu_buffer;

/* The first buffer is the destination. The kernel writes no other, except the fault record. */
typedef struct {
    const mpsx_gpu_kernel *kernel;
    uint32_t groups[3]; /* within CUDA's limits of 2^31 - 1, 65535 and 65535 */
    uint32_t threads;
    mpsx_gpu_buffer buffers[MPSX_GPU_MAX_BUFFERS];
    int32_t buffer_count;
    const void *arguments; /* valid during `emit` only */
    int32_t argument_bytes;
} mpsx_gpu_dispatch;

/* The GPU that a planner plans for, and where its dispatches go. */
typedef struct {
    mpsx_status (*emit)(void *context, const mpsx_gpu_dispatch *dispatch);
    void *context;
    int32_t multiprocessors; /* how wide the GPU is, to size grids and splits */
    bool has_matrix_units;   /* and SIMD reductions */
    bool has_tensor_cores;   /* matrix units that are many times faster than its others */
} mpsx_gpu_target;
