#include "cuda/base/libraries.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "core/base/error.h"
#include "core/base/system.h"

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13, MAX_GPUS = 64, MAX_ARCHITECTURES = 256 };

/* Architectures, as 10 times the compute capability. The kernels' __grid_constant__ needs Volta. */
enum { VOLTA = 70, TURING = 75 };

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

/* Read when the driver opens, since they decide which toolkit libraries will do. */
static int gpu_count, gpu_architectures[MAX_GPUS];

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

static mpsx_status read_architecture(int ordinal, int *architecture) {
    const char *doing = "describe the GPU";
    int gpu, major, minor;
    MPSX_TRY(mpsx_cuda_check(mpsx_nvidia.cuDeviceGet(&gpu, ordinal), doing));
    MPSX_TRY(mpsx_cuda_check(
        mpsx_nvidia.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu),
        doing));
    MPSX_TRY(mpsx_cuda_check(
        mpsx_nvidia.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu),
        doing));
    *architecture = major * 10 + minor;
    return MPSX_OK;
}

static mpsx_status list_gpus(void) {
    int count = 0;
    if (mpsx_nvidia.cuDeviceGetCount(&count) != CUDA_SUCCESS || count == 0) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE, "the NVIDIA driver sees no GPU");
    }
    count = (int)mpsx_min(count, MAX_GPUS);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        MPSX_TRY(read_architecture(ordinal, &gpu_architectures[ordinal]));
    }
    gpu_count = count;
    return MPSX_OK;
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
    newest_usable_major = version / 1000 < NEWEST_MAJOR ? OLDEST_MAJOR : NEWEST_MAJOR;
    return list_gpus();
}

/* The places to look for a toolkit library, best first: each version in each added directory, and
 * then on the system's search path. False past the last. */
static bool candidate_path(int32_t index, const char *stem, int newest_major, char path[PATH_MAX]) {
    int32_t versions = newest_major - OLDEST_MAJOR + 1, place = index / versions;
    const char *directory = mpsx_library_directory(place);
    if (!directory && place > 0 && !mpsx_library_directory(place - 1)) {
        return false;
    }
    snprintf(path, PATH_MAX, "%s%slib%s.so.%d", directory ? directory : "", directory ? "/" : "",
             stem, newest_major - index % versions);
    return true;
}

/* CUDA 13's libraries dropped the GPUs before Turing. */
static int newest_major_for(int architecture) {
    return architecture < TURING ? OLDEST_MAJOR : newest_usable_major;
}

static const char *remedy(int major) {
    return major == NEWEST_MAJOR
               ? "install the cuda extra: pip install --upgrade 'mpsx[cuda]' nvidia-cuda-nvrtc"
               : "this driver or GPU is too old for the cuda extra, so pip install --upgrade "
                 "nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12";
}

static mpsx_status open_toolkit_library(const char *title, const char *path,
                                        const symbol *symbols) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE, "%s did not load: %s", title, dlerror());
    }
    const char *missing = bind_symbols(library, symbols);
    if (missing) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE, "the installed %s lacks %s; %s", title, missing,
                         remedy(newest_usable_major));
    }
    return MPSX_OK;
}

static mpsx_status fail_absent(const char *title, const char *stem, int major) {
    return mpsx_fail(MPSX_ERROR_UNAVAILABLE, "CUDA needs %s, and lib%s.so.%d did not load; %s",
                     title, stem, major, remedy(major));
}

static bool nvrtc_knows(int architecture) {
    int count = 0, known[MAX_ARCHITECTURES];
    if (mpsx_nvidia.nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS ||
        count > MAX_ARCHITECTURES || mpsx_nvidia.nvrtcGetSupportedArchs(known) != NVRTC_SUCCESS) {
        return false;
    }
    while (count > 0 && known[count - 1] != architecture) {
        count--;
    }
    return count > 0;
}

static mpsx_status check_age(int ordinal) {
    int architecture = gpu_architectures[ordinal];
    if (architecture < VOLTA) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "cuda:%d has compute capability %d.%d, and mpsx needs 7.0 (Volta) or "
                         "later; choose another GPU, or the CPU",
                         ordinal, architecture / 10, architecture % 10);
    }
    return MPSX_OK;
}

mpsx_status mpsx_cuda_check_gpu(int ordinal) {
    MPSX_TRY(check_age(ordinal));
    int architecture = gpu_architectures[ordinal], major = 0, minor = 0;
    if (!nvrtc_knows(architecture)) {
        mpsx_nvidia.nvrtcVersion(&major, &minor);
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "NVRTC %d.%d cannot compile for cuda:%d, of compute capability %d.%d; %s",
                         major, minor, ordinal, architecture / 10, architecture % 10,
                         remedy(newest_major_for(architecture)));
    }
    return MPSX_OK;
}

static bool is_served(int ordinal) {
    return gpu_architectures[ordinal] >= VOLTA && nvrtc_knows(gpu_architectures[ordinal]);
}

/* A bit for each GPU that the bound NVRTC serves. Earlier GPUs have the higher bits. */
static uint64_t served_gpus(void) {
    uint64_t served = 0;
    for (int ordinal = 0; ordinal < gpu_count; ordinal++) {
        served = served << 1 | is_served(ordinal);
    }
    return served;
}

/* A bit for each GPU that some NVRTC could serve. */
static uint64_t servable_gpus(void) {
    uint64_t servable = 0;
    for (int ordinal = 0; ordinal < gpu_count; ordinal++) {
        servable = servable << 1 | (gpu_architectures[ordinal] >= VOLTA);
    }
    return servable;
}

/* Finds the first NVRTC that serves every GPU, or else the one that serves the earliest. */
static bool choose_nvrtc(char chosen[PATH_MAX]) {
    bool found = false;
    uint64_t most_served = 0;
    char path[PATH_MAX];
    for (int32_t index = 0; candidate_path(index, "nvrtc", newest_usable_major, path); index++) {
        void *library = dlopen(path, RTLD_NOW);
        if (!library) {
            continue;
        }
        uint64_t served = bind_symbols(library, nvrtc_symbols) ? 0 : served_gpus();
        if (!found || served > most_served) {
            strcpy(chosen, path);
            most_served = served;
            found = true;
        }
        if (served == servable_gpus()) {
            break;
        }
        /* While it is open, the system's search would find it in place of another of its name. */
        dlclose(library);
    }
    return found;
}

bool mpsx_cuda_nvrtc_directory(char directory[PATH_MAX]) {
    Dl_info library;
    if (!dladdr((void *)mpsx_nvidia.nvrtcVersion, &library)) {
        return false;
    }
    const char *slash = strrchr(library.dli_fname, '/');
    return slash && snprintf(directory, PATH_MAX, "%.*s", (int)(slash - library.dli_fname),
                             library.dli_fname) < PATH_MAX;
}

/* NVRTC opens this library by its bare name, and some wheels do not tell the loader to look beside
 * NVRTC. The loader does find what is already open. */
static void open_nvrtc_builtins(void) {
    char directory[PATH_MAX], path[PATH_MAX + 64];
    int major, minor;
    if (mpsx_cuda_nvrtc_directory(directory) &&
        mpsx_nvidia.nvrtcVersion(&major, &minor) == NVRTC_SUCCESS) {
        snprintf(path, sizeof path, "%s/libnvrtc-builtins.so.%d.%d", directory, major, minor);
        dlopen(path, RTLD_NOW);
    }
}

static mpsx_status load_nvrtc(void) {
    if (gpu_count > 0 && servable_gpus() == 0) {
        return check_age(0);
    }
    char path[PATH_MAX];
    if (!choose_nvrtc(path)) {
        int major = gpu_count > 0 ? newest_major_for(gpu_architectures[0]) : newest_usable_major;
        return fail_absent("NVRTC", "nvrtc", major);
    }
    MPSX_TRY(open_toolkit_library("NVRTC", path, nvrtc_symbols));
    if (gpu_count > 0 && served_gpus() == 0) {
        return mpsx_cuda_check_gpu(0);
    }
    open_nvrtc_builtins();
    return MPSX_OK;
}

static mpsx_status load_cublas(void) {
    int major = newest_usable_major;
    for (int ordinal = 0; ordinal < gpu_count; ordinal++) {
        if (is_served(ordinal)) {
            major = (int)mpsx_min(major, newest_major_for(gpu_architectures[ordinal]));
        }
    }
    char path[PATH_MAX];
    for (int32_t index = 0; candidate_path(index, "cublas", major, path); index++) {
        if (dlopen(path, RTLD_NOW)) {
            return open_toolkit_library("cuBLAS", path, cublas_symbols);
        }
    }
    return fail_absent("cuBLAS", "cublas", major);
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
