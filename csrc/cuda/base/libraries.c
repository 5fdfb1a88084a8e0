#include "cuda/base/libraries.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "core/base/system.h"

enum { MAX_GPUS = 64 };

mpsx_nvidia_functions mpsx_nvidia;

static const mpsx_cuda_symbol driver_symbols[] = MPSX_CUDA_SYMBOLS(MPSX_CUDA_DRIVER_FUNCTIONS);
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

/* Read when the driver opens, since they decide which toolkit libraries will do. */
static int driver_version, gpu_count, gpu_architectures[MAX_GPUS];

const char *mpsx_cuda_bind(void *library, const mpsx_cuda_symbol *symbols) {
    for (; symbols->name; symbols++) {
        void *address = dlsym(library, symbols->name);
        if (!address) {
            return symbols->name;
        }
        memcpy(symbols->slot, &address, sizeof address);
    }
    return NULL;
}

mpsx_status mpsx_cuda_read_attribute(int gpu, int attribute, int *value) {
    MPSX_CUDA_TRY(cuDeviceGetAttribute(value, attribute, gpu), "describe the GPU");
    return MPSX_OK;
}

static mpsx_status list_gpus(void) {
    int count = 0;
    if (mpsx_nvidia.cuDeviceGetCount(&count) != CUDA_SUCCESS || count == 0) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE, "the NVIDIA driver sees no GPU");
    }
    count = (int)mpsx_min(count, MAX_GPUS);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        int gpu, major, minor;
        MPSX_CUDA_TRY(cuDeviceGet(&gpu, ordinal), "describe the GPU");
        MPSX_TRY(
            mpsx_cuda_read_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major));
        MPSX_TRY(
            mpsx_cuda_read_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor));
        gpu_architectures[ordinal] = major * 10 + minor;
    }
    gpu_count = count;
    return MPSX_OK;
}

int mpsx_cuda_driver_version(void) {
    return driver_version;
}

int32_t mpsx_cuda_gpu_count(void) {
    return gpu_count;
}

int mpsx_cuda_architecture(int ordinal) {
    return gpu_architectures[ordinal];
}

static mpsx_status load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "CUDA needs an NVIDIA GPU, its driver, and the cuda extra "
                         "(pip install 'mpsx[cuda]'); the driver did not load: %s",
                         dlerror());
    }
    const char *missing = mpsx_cuda_bind(library, driver_symbols);
    if (missing) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "the NVIDIA driver lacks %s; mpsx needs release 550 (CUDA 12.4) or later",
                         missing);
    }
    CUresult result = mpsx_nvidia.cuInit(0);
    if (mpsx_cuda_check(result, "start the NVIDIA driver") != MPSX_OK) {
        bool maybe_forked = result == CUDA_ERROR_NOT_INITIALIZED;
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE, "%s%s", mpsx_last_error(),
                         maybe_forked ? "; if this process was forked from one that used CUDA, "
                                        "start it with multiprocessing's spawn method"
                                      : "");
    }
    MPSX_CUDA_TRY(cuDriverGetVersion(&driver_version), "read the driver version");
    return list_gpus();
}

mpsx_status mpsx_cuda_open_once(atomic_bool *is_open, mpsx_status (*load)(void)) {
    if (*is_open) {
        return MPSX_OK;
    }
    pthread_mutex_lock(&opening);
    mpsx_status status = *is_open ? MPSX_OK : load();
    *is_open = status == MPSX_OK;
    pthread_mutex_unlock(&opening);
    return status;
}

mpsx_status mpsx_cuda_open_driver(void) {
    static atomic_bool is_open;
    return mpsx_cuda_open_once(&is_open, load_driver);
}

/* After one of these, the driver fails every call on the context until the process ends. */
static bool is_sticky(CUresult result) {
    static const CUresult sticky[] = {
        214, /* uncorrectable ECC error */
        226, /* contained error */
        700, /* illegal address */
        702, /* launch timeout */
        709, /* context destroyed */
        710, /* assertion */
        714, /* hardware stack error */
        715, /* illegal instruction */
        716, /* misaligned address */
        717, /* invalid address space */
        718, /* invalid program counter */
        719, /* launch failed */
        721, /* tensor memory leak */
        810, /* multi-process service client terminated */
        911, /* external device error */
    };
    for (size_t index = 0; index < MPSX_COUNT_OF(sticky); index++) {
        if (result == sticky[index]) {
            return true;
        }
    }
    return false;
}

mpsx_status mpsx_cuda_check(CUresult result, const char *doing) {
    if (result == CUDA_SUCCESS) {
        return MPSX_OK;
    }
    const char *name = NULL, *text = NULL;
    if (mpsx_nvidia.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
        mpsx_nvidia.cuGetErrorString(result, &text) != CUDA_SUCCESS) {
        return mpsx_fail(MPSX_ERROR_DEVICE, "CUDA could not %s: error %d", doing, result);
    }
    if (is_sticky(result)) {
        return mpsx_fail(MPSX_ERROR_DEVICE_LOST,
                         "the CUDA device is lost until this process restarts: %s (%s)", text,
                         name);
    }
    return mpsx_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? MPSX_ERROR_MEMORY : MPSX_ERROR_DEVICE,
                     "CUDA could not %s: %s (%s)", doing, text, name);
}
