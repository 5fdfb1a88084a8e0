#include "cuda/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "core/error.h"
#include "core/system.h"

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

mpsx_nvidia_functions mpsx_nvidia;

typedef struct {
    const char *name;
    void *slot;
} symbol;

#define SYMBOL(name, suffix, ...) {#name suffix, &mpsx_nvidia.name},
static const symbol driver_symbols[] = {MPSX_CUDA_DRIVER_FUNCTIONS(SYMBOL){NULL, NULL}};
static const symbol nvrtc_symbols[] = {MPSX_NVRTC_FUNCTIONS(SYMBOL){NULL, NULL}};
static const symbol cublas_symbols[] = {MPSX_CUBLAS_FUNCTIONS(SYMBOL){NULL, NULL}};

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

/* A toolkit library that is newer than the driver makes code that the driver cannot run. */
static int newest_usable_major = NEWEST_MAJOR;

/* Returns the name of the first symbol that is missing, if any. */
static const char *bind_symbols(void *library, const symbol *symbols) {
    for (; symbols->name; symbols++) {
        void *address = dlsym(library, symbols->name);
        if (!address) {
            return symbols->name;
        }
        memcpy(symbols->slot, &address, sizeof address);
    }
    return NULL;
}

static mpsx_status load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "CUDA needs an NVIDIA GPU, its driver, and the cuda extra "
                         "(pip install 'mpsx[cuda]'); the driver did not load: %s",
                         dlerror());
    }
    const char *missing = bind_symbols(library, driver_symbols);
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
    int version;
    MPSX_TRY(mpsx_cuda_check(mpsx_nvidia.cuDriverGetVersion(&version), "read the driver version"));
    newest_usable_major = (int)mpsx_min(version / 1000, NEWEST_MAJOR);
    return MPSX_OK;
}

/* An empty directory stands for the system's search path. */
static void *find_in(const char *directory, const char *stem) {
    for (int major = newest_usable_major; major >= OLDEST_MAJOR; major--) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%slib%s.so.%d", directory, *directory ? "/" : "", stem,
                 major);
        void *library = dlopen(path, RTLD_NOW);
        if (library) {
            return library;
        }
    }
    return NULL;
}

static mpsx_status load_toolkit_library(const char *title, const char *stem,
                                        const symbol *symbols) {
    void *library = NULL;
    for (int32_t index = 0; !library && mpsx_library_directory(index); index++) {
        library = find_in(mpsx_library_directory(index), stem);
    }
    if (!library) {
        library = find_in("", stem);
    }
    if (!library) {
        const char *remedy = newest_usable_major == NEWEST_MAJOR
                                 ? "install the cuda extra: pip install 'mpsx[cuda]'"
                                 : "this driver is too old for the cuda extra, so update it or "
                                   "pip install nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12";
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE, "CUDA needs %s, and lib%s.so.%d did not load; %s",
                         title, stem, newest_usable_major, remedy);
    }
    const char *missing = bind_symbols(library, symbols);
    if (missing) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "the installed %s lacks %s; install the cuda extra: "
                         "pip install 'mpsx[cuda]'",
                         title, missing);
    }
    return MPSX_OK;
}

static mpsx_status load_nvrtc(void) {
    return load_toolkit_library("NVRTC", "nvrtc", nvrtc_symbols);
}

static mpsx_status load_cublas(void) {
    return load_toolkit_library("cuBLAS", "cublas", cublas_symbols);
}

static mpsx_status open_once(atomic_bool *is_open, mpsx_status (*load)(void)) {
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
    return open_once(&is_open, load_driver);
}

mpsx_status mpsx_cuda_open_nvrtc(void) {
    static atomic_bool is_open;
    return open_once(&is_open, load_nvrtc);
}

mpsx_status mpsx_cuda_open_cublas(void) {
    static atomic_bool is_open;
    return open_once(&is_open, load_cublas);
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
