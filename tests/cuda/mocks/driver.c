/* A stand-in for libcuda.so.1 that runs no kernel. MOCK_GPUS lists its GPUs' architectures, as in
 * "61 90". Work ends at once, unless a test sets mock_busy_looks. */
#include <stdlib.h>
#include <string.h>

#include "cuda/base/libraries.h"

enum { INVALID_VALUE = 1, CAPTURE_ISOLATION = 905, MAX_BLOCKS = 4096 };

/* For tests to set. */
int mock_busy_looks;
CUstream mock_capturing_stream;
/* For tests to read. */
int mock_frees, mock_stream_waits;
CUstream mock_last_recorded_stream;

static int current_gpu, block_count;
static struct {
    char *address;
    size_t size;
    int gpu;
} blocks[MAX_BLOCKS];

/* 0 past the last GPU. */
static int architecture(int gpu) {
    char *next = getenv("MOCK_GPUS");
    long found = 0;
    for (int index = 0; index <= gpu; index++) {
        found = strtol(next, &next, 10);
    }
    return (int)found;
}

int cuDriverGetVersion(int *version) {
    *version = 13000;
    return 0;
}

int cuGetErrorName(CUresult result, const char **name) {
    return INVALID_VALUE;
}

int cuDeviceGetCount(int *count) {
    for (*count = 0; architecture(*count) != 0; ++*count) {
    }
    return 0;
}

int cuDeviceGet(int *gpu, int ordinal) {
    *gpu = ordinal;
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int gpu) {
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? architecture(gpu) / 10
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? architecture(gpu) % 10
                                                                         : 1024;
    return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int gpu) {
    *bytes = (size_t)1 << 32;
    return 0;
}

int cuDevicePrimaryCtxRetain(CUcontext *context, int gpu) {
    *context = (CUcontext)(intptr_t)(gpu + 1);
    return 0;
}

int cuCtxPushCurrent_v2(CUcontext context) {
    current_gpu = (int)(intptr_t)context - 1;
    return 0;
}

int cuStreamGetCtx(CUstream stream, CUcontext *context) {
    return cuDevicePrimaryCtxRetain(context, current_gpu);
}

int cuMemAlloc_v2(char **address, size_t size) {
    if (block_count == MAX_BLOCKS) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    blocks[block_count].address = *address = aligned_alloc(256, size);
    blocks[block_count].size = size;
    blocks[block_count++].gpu = current_gpu;
    return 0;
}

int cuMemFree_v2(char *address) {
    mock_frees++;
    return 0;
}

int cuMemcpyHtoDAsync_v2(char *to, const void *from, size_t size, CUstream stream) {
    memcpy(to, from, size);
    return 0;
}

int cuMemcpyDtoHAsync_v2(void *to, const char *from, size_t size, CUstream stream) {
    memcpy(to, from, size);
    return 0;
}

int cuPointerGetAttribute(int *value, int attribute, const char *address) {
    for (int index = 0; index < block_count; index++) {
        if ((uintptr_t)address - (uintptr_t)blocks[index].address < blocks[index].size) {
            bool asks_type = attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
            *value = asks_type ? CU_MEMORYTYPE_DEVICE : blocks[index].gpu;
            return 0;
        }
    }
    return INVALID_VALUE;
}

int cuStreamIsCapturing(CUstream stream, int *status) {
    *status = stream != NULL && stream == mock_capturing_stream;
    return 0;
}

int cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    mock_stream_waits++;
    return stream != NULL && stream == mock_capturing_stream ? CAPTURE_ISOLATION : 0;
}

int cuEventRecord(CUevent event, CUstream stream) {
    mock_last_recorded_stream = stream;
    return 0;
}

int cuEventQuery(CUevent event) {
    if (mock_busy_looks == 0) {
        return 0;
    }
    mock_busy_looks--;
    return CUDA_ERROR_NOT_READY;
}

int cuFuncGetAttribute(int *value, int attribute, CUfunction function) {
    *value = 1024;
    return 0;
}

int cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    return INVALID_VALUE;
}

/* NVIDIA's own NVRTC asks any driver that it finds for this. */
int cuGetExportTable(const void **table, const void *id) {
    return INVALID_VALUE;
}
