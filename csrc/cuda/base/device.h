/* What the CUDA back end keeps for a device. */
#pragma once

#include <pthread.h>

#include "core/base/system.h"
#include "core/runtime/backend.h"
#include "cuda/base/libraries.h"

#define MPSX_CUDA_FIRST_MMA_ARCHITECTURE 80
#define MPSX_CUDA_HOPPER 90

#define MPSX_CUDA_BUCKETS 1024

static inline size_t mpsx_cuda_bucket(uint64_t key) {
    return (key * UINT64_C(0x9e3779b97f4a7c15) >> 32) % MPSX_CUDA_BUCKETS;
}

typedef struct {
    int ordinal;
    int architecture; /* 90 for compute capability 9.0 */
    int multiprocessors;
    int shared_bytes; /* the most that one block may have */
    int window_bytes; /* the most that a launch may give a cache policy */
    size_t memory_bytes;
    bool is_portable_only; /* it runs just the kernels that Metal shares */
    CUcontext context;     /* the primary one, which other libraries share */
    CUstream transfers;    /* for reads, writes and zeroing */

    pthread_mutex_t cache_lock;
    struct mpsx_cuda_block *cached_blocks[MPSX_CUDA_BUCKETS];
    size_t cached_bytes;

    pthread_mutex_t compile_lock; /* for adding functions; finding one takes no lock */
    _Atomic(struct mpsx_cuda_function *) functions[MPSX_CUDA_BUCKETS];

    pthread_mutex_t cublas_lock;
    cublasHandle_t cublas;
} mpsx_cuda_device;

/* What the calling thread had before it entered a device. */
typedef struct {
    bool has_pushed;
    int capture_mode;
} mpsx_cuda_caller;

/* The capture mode is relaxed, or even querying an event would spoil a graph that another library
 * is capturing. */
static inline mpsx_cuda_caller mpsx_cuda_enter(const mpsx_cuda_device *device) {
    mpsx_cuda_caller caller = {
        .has_pushed = mpsx_nvidia.cuCtxPushCurrent(device->context) == CUDA_SUCCESS,
        .capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED,
    };
    mpsx_nvidia.cuThreadExchangeStreamCaptureMode(&caller.capture_mode);
    return caller;
}

static inline void mpsx_cuda_leave(mpsx_cuda_caller *caller) {
    CUcontext context;
    mpsx_nvidia.cuThreadExchangeStreamCaptureMode(&caller->capture_mode);
    if (caller->has_pushed) {
        mpsx_nvidia.cuCtxPopCurrent(&context);
    }
}

/* Makes the device's context current until the end of the scope, and then restores the caller's.
 * Should that fail, so will the driver calls that follow. */
#define MPSX_CUDA_ENTER(device)                                                                    \
    __attribute__((cleanup(mpsx_cuda_leave), unused)) mpsx_cuda_caller caller_ =                   \
        mpsx_cuda_enter(device)
