/* The parts of NVIDIA's driver, NVRTC and cuBLAS that mpsx calls. They are declared here and opened
 * at first use, so that neither building nor importing needs a toolkit. */
#pragma once

#include <stdatomic.h>

#include "core/base/error.h"

typedef int CUresult;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,

    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE = 109,
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_STREAM_DEFAULT = 0,
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    CU_STREAM_CAPTURE_STATUS_NONE = 0,
    CU_EVENT_DEFAULT = 0,
    CU_EVENT_RECORD_EXTERNAL = 1,
    CU_ACCESS_PROPERTY_STREAMING = 1,
    CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW = 1,
    CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
    CU_TENSOR_MAP_SWIZZLE_128B = 3,
    CU_TENSOR_MAP_L2_PROMOTION_L2_256B = 3,
};

#define CU_STREAM_PER_THREAD ((CUstream)2)

typedef struct {
    char *address;
    size_t size;
    float hit_ratio;
    int hit_property, miss_property;
} CUaccessPolicyWindow;

typedef struct {
    int id;
    union {
        int flag;
        unsigned cluster[3];
        CUaccessPolicyWindow window;
        char room[64];
    } value;
} CUlaunchAttribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    CUstream stream;
    CUlaunchAttribute *attributes;
    unsigned attribute_count;
} CUlaunchConfig;

typedef struct {
    _Alignas(128) uint64_t opaque[16];
} CUtensorMap;

/* Each entry is a name, the suffix of its symbol and its parameters. All return a status. A device
 * address is a 64-bit integer to the driver, and is passed as a pointer is. */
#define MPSX_CUDA_DRIVER_FUNCTIONS(X)                                                              \
    X(cuInit, "", unsigned flags)                                                                  \
    X(cuDriverGetVersion, "", int *version)                                                        \
    X(cuGetErrorName, "", CUresult, const char **name)                                             \
    X(cuGetErrorString, "", CUresult, const char **text)                                           \
    X(cuDeviceGetCount, "", int *count)                                                            \
    X(cuDeviceGet, "", int *device, int ordinal)                                                   \
    X(cuDeviceGetName, "", char *name, int size, int device)                                       \
    X(cuDeviceGetAttribute, "", int *value, int attribute, int device)                             \
    X(cuDeviceTotalMem, "_v2", size_t *bytes, int device)                                          \
    X(cuDevicePrimaryCtxRetain, "", CUcontext *, int device)                                       \
    X(cuDevicePrimaryCtxRelease, "_v2", int device)                                                \
    X(cuCtxPushCurrent, "_v2", CUcontext)                                                          \
    X(cuCtxPopCurrent, "_v2", CUcontext *)                                                         \
    X(cuThreadExchangeStreamCaptureMode, "", int *mode)                                            \
    X(cuMemAlloc, "_v2", char **address, size_t size)                                              \
    X(cuMemFree, "_v2", char *address)                                                             \
    X(cuMemAllocHost, "_v2", void **address, size_t size)                                          \
    X(cuMemFreeHost, "", void *address)                                                            \
    X(cuMemsetD8Async, "", char *address, unsigned char value, size_t size, CUstream)              \
    X(cuMemcpyHtoDAsync, "_v2", char *to, const void *from, size_t size, CUstream)                 \
    X(cuMemcpyDtoHAsync, "_v2", void *to, const char *from, size_t size, CUstream)                 \
    X(cuPointerGetAttribute, "", void *value, int attribute, const char *address)                  \
    X(cuStreamCreate, "", CUstream *, unsigned flags)                                              \
    X(cuStreamDestroy, "_v2", CUstream)                                                            \
    X(cuStreamGetCtx, "", CUstream, CUcontext *)                                                   \
    X(cuStreamSynchronize, "", CUstream)                                                           \
    X(cuStreamWaitEvent, "", CUstream, CUevent, unsigned flags)                                    \
    X(cuStreamIsCapturing, "", CUstream, int *status)                                              \
    X(cuStreamBeginCapture, "_v2", CUstream, int mode)                                             \
    X(cuStreamEndCapture, "", CUstream, CUgraph *)                                                 \
    X(cuEventCreate, "", CUevent *, unsigned flags)                                                \
    X(cuEventDestroy, "_v2", CUevent)                                                              \
    X(cuEventRecord, "", CUevent, CUstream)                                                        \
    X(cuEventRecordWithFlags, "", CUevent, CUstream, unsigned flags)                               \
    X(cuEventQuery, "", CUevent)                                                                   \
    X(cuEventElapsedTime, "", float *milliseconds, CUevent start, CUevent end)                     \
    X(cuGraphInstantiateWithFlags, "", CUgraphExec *, CUgraph, unsigned long long flags)           \
    X(cuGraphUpload, "", CUgraphExec, CUstream)                                                    \
    X(cuGraphLaunch, "", CUgraphExec, CUstream)                                                    \
    X(cuGraphDestroy, "", CUgraph)                                                                 \
    X(cuGraphExecDestroy, "", CUgraphExec)                                                         \
    X(cuModuleLoadData, "", CUmodule *, const void *image)                                         \
    X(cuModuleUnload, "", CUmodule)                                                                \
    X(cuModuleGetFunction, "", CUfunction *, CUmodule, const char *name)                           \
    X(cuFuncGetAttribute, "", int *value, int attribute, CUfunction)                               \
    X(cuFuncSetAttribute, "", CUfunction, int attribute, int value)                                \
    X(cuFuncGetParamInfo, "", CUfunction, size_t index, size_t *offset, size_t *size)              \
    X(cuTensorMapEncodeTiled, "", CUtensorMap *, int type, uint32_t rank, const void *address,     \
      const uint64_t *lengths, const uint64_t *pitches, const uint32_t *box,                       \
      const uint32_t *steps, int interleave, int swizzle, int promotion, int fill)                 \
    X(cuLaunchKernelEx, "", const CUlaunchConfig *, CUfunction, void **parameters, void **extra)

typedef struct _nvrtcProgram *nvrtcProgram;

enum { NVRTC_SUCCESS = 0, NVRTC_ERROR_OUT_OF_MEMORY = 1 };

#define MPSX_NVRTC_FUNCTIONS(X)                                                                    \
    X(nvrtcVersion, "", int *major, int *minor)                                                    \
    X(nvrtcGetNumSupportedArchs, "", int *count)                                                   \
    X(nvrtcGetSupportedArchs, "", int *architectures)                                              \
    X(nvrtcCreateProgram, "", nvrtcProgram *, const char *source, const char *name,                \
      int header_count, const char *const *headers, const char *const *header_names)               \
    X(nvrtcDestroyProgram, "", nvrtcProgram *)                                                     \
    X(nvrtcAddNameExpression, "", nvrtcProgram, const char *name)                                  \
    X(nvrtcCompileProgram, "", nvrtcProgram, int option_count, const char *const *options)         \
    X(nvrtcGetLoweredName, "", nvrtcProgram, const char *name, const char **symbol)                \
    X(nvrtcGetProgramLogSize, "", nvrtcProgram, size_t *size)                                      \
    X(nvrtcGetProgramLog, "", nvrtcProgram, char *log)                                             \
    X(nvrtcGetCUBINSize, "", nvrtcProgram, size_t *size)                                           \
    X(nvrtcGetCUBIN, "", nvrtcProgram, char *cubin)

typedef struct cublasContext *cublasHandle_t;

enum {
    CUBLAS_STATUS_SUCCESS = 0,
    CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_OP_N = 0,
    CUBLAS_OP_T = 1,
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16,
    CUBLAS_COMPUTE_32F = 68,
    CUBLAS_GEMM_DEFAULT = -1,
    CUDA_R_32F = 0,
    CUDA_R_16F = 2,
    CUDA_R_16BF = 14,
};

/* cuBLASLt comes with cuBLAS, and takes its handle. */
enum {
    CUBLASLT_MATMUL_DESC_TRANSA = 3,
    CUBLASLT_MATMUL_DESC_TRANSB = 4,
    CUBLASLT_MATMUL_DESC_EPILOGUE = 7,
    CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8,
    CUBLASLT_EPILOGUE_BIAS = 4,
    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8,
    CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2,
};

typedef struct {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state;
    float waves;
    int reserved[4];
} cublasLtMatmulHeuristicResult_t;

#define MPSX_CUBLAS_FUNCTIONS(X)                                                                   \
    X(cublasLtMatmulDescCreate, "", void **operation, int compute_type, int scale_type)            \
    X(cublasLtMatmulDescDestroy, "", void *operation)                                              \
    X(cublasLtMatmulDescSetAttribute, "", void *operation, int name, const void *value,            \
      size_t size)                                                                                 \
    X(cublasLtMatrixLayoutCreate, "", void **layout, int type, uint64_t rows, uint64_t columns,    \
      int64_t leading)                                                                             \
    X(cublasLtMatrixLayoutDestroy, "", void *layout)                                               \
    X(cublasLtMatmulPreferenceCreate, "", void **preference)                                       \
    X(cublasLtMatmulPreferenceDestroy, "", void *preference)                                       \
    X(cublasLtMatmulPreferenceSetAttribute, "", void *preference, int name, const void *value,     \
      size_t size)                                                                                 \
    X(cublasLtMatmulAlgoGetHeuristic, "", cublasHandle_t, void *operation, void *a, void *b,       \
      void *c, void *d, void *preference, int wanted, cublasLtMatmulHeuristicResult_t *results,    \
      int *found)                                                                                  \
    X(cublasLtMatmul, "", cublasHandle_t, void *operation, const void *alpha, const void *a,       \
      void *a_layout, const void *b, void *b_layout, const void *beta, const void *c,              \
      void *c_layout, void *d, void *d_layout, const void *algorithm, void *workspace,             \
      size_t workspace_bytes, CUstream)                                                            \
    X(cublasCreate, "_v2", cublasHandle_t *)                                                       \
    X(cublasSetMathMode, "", cublasHandle_t, int mode)                                             \
    X(cublasSetStream, "_v2", cublasHandle_t, CUstream)                                            \
    X(cublasSetWorkspace, "_v2", cublasHandle_t, void *address, size_t size)                       \
    X(cublasGemmStridedBatchedEx, "", cublasHandle_t, int a_operation, int b_operation, int m,     \
      int n, int k, const void *alpha, const void *a, int a_type, int a_leading,                   \
      long long a_batch_stride, const void *b, int b_type, int b_leading,                          \
      long long b_batch_stride, const void *beta, void *c, int c_type, int c_leading,              \
      long long c_batch_stride, int batch_count, int compute_type, int algorithm)

#define MPSX_CUDA_DECLARE(name, suffix, ...) int (*name)(__VA_ARGS__);

/* Each library's members may be called once it has been opened. */
typedef struct {
    MPSX_CUDA_DRIVER_FUNCTIONS(MPSX_CUDA_DECLARE)
    MPSX_NVRTC_FUNCTIONS(MPSX_CUDA_DECLARE)
    MPSX_CUBLAS_FUNCTIONS(MPSX_CUDA_DECLARE)
} mpsx_nvidia_functions;

extern mpsx_nvidia_functions mpsx_nvidia;

/* A symbol's name, and the member of mpsx_nvidia that takes its address. */
typedef struct {
    const char *name;
    void *slot;
} mpsx_cuda_symbol;

#define MPSX_CUDA_SYMBOL(name, suffix, ...) {#name suffix, &mpsx_nvidia.name},
#define MPSX_CUDA_SYMBOLS(FUNCTIONS)                                                               \
    {                                                                                              \
        FUNCTIONS(MPSX_CUDA_SYMBOL) {                                                              \
            NULL, NULL                                                                             \
        }                                                                                          \
    }

/* Returns the name of the first symbol that the library lacks, or NULL. */
const char *mpsx_cuda_bind(void *library, const mpsx_cuda_symbol *symbols);

/* Calls `load` unless it has already succeeded, so a failure is tried again. */
mpsx_status mpsx_cuda_open_once(atomic_bool *is_open, mpsx_status (*load)(void));
mpsx_status mpsx_cuda_open_driver(void);

/* The version and count are 0 until the driver opens. Compute capability 9.0 is architecture 90. */
int mpsx_cuda_driver_version(void);
int32_t mpsx_cuda_gpu_count(void);
int mpsx_cuda_architecture(int ordinal);
mpsx_status mpsx_cuda_read_attribute(int gpu, int attribute, int *value);

/* MPSX_OK, or a failure that says what mpsx was `doing`. */
mpsx_status mpsx_cuda_check(CUresult result, const char *doing);

/* Calls a driver function, and returns from the caller if it fails. */
#define MPSX_CUDA_TRY(call, doing) MPSX_TRY(mpsx_cuda_check(mpsx_nvidia.call, doing))
