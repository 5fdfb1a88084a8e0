#include "cuda/base/toolkit.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "core/base/system.h"
#include "cuda/base/libraries.h"

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13, MAX_ARCHITECTURES = 256 };

/* Architectures, as 10 times the compute capability. The kernels' __grid_constant__ needs Volta. */
enum { VOLTA = 70, TURING = 75 };

static const mpsx_cuda_symbol nvrtc_symbols[] = MPSX_CUDA_SYMBOLS(MPSX_NVRTC_FUNCTIONS);
static const mpsx_cuda_symbol cublas_symbols[] = MPSX_CUDA_SYMBOLS(MPSX_CUBLAS_FUNCTIONS);

/* A toolkit library that is newer than the driver makes code that the driver cannot run. */
static int newest_usable_major(void) {
    int driver = mpsx_cuda_driver_version();
    return driver != 0 && driver / 1000 < NEWEST_MAJOR ? OLDEST_MAJOR : NEWEST_MAJOR;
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
    return architecture < TURING ? OLDEST_MAJOR : newest_usable_major();
}

static const char *remedy(int major) {
    return major == NEWEST_MAJOR
               ? "install the cuda extra: pip install --upgrade 'mpsx[cuda]' nvidia-cuda-nvrtc"
               : "this driver or GPU is too old for the cuda extra, so pip install --upgrade "
                 "nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12";
}

static mpsx_status open_toolkit_library(const char *title, const char *path,
                                        const mpsx_cuda_symbol *symbols) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE, "%s did not load: %s", title, dlerror());
    }
    const char *missing = mpsx_cuda_bind(library, symbols);
    if (missing) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE, "the installed %s lacks %s; %s", title, missing,
                         remedy(newest_usable_major()));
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
    int architecture = mpsx_cuda_architecture(ordinal);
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
    int architecture = mpsx_cuda_architecture(ordinal), major = 0, minor = 0;
    if (!nvrtc_knows(architecture)) {
        mpsx_nvidia.nvrtcVersion(&major, &minor);
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "NVRTC %d.%d cannot compile for cuda:%d, of compute capability %d.%d; %s",
                         major, minor, ordinal, architecture / 10, architecture % 10,
                         remedy(newest_major_for(architecture)));
    }
    return MPSX_OK;
}

static bool is_servable(int ordinal) {
    return mpsx_cuda_architecture(ordinal) >= VOLTA;
}

/* By the NVRTC that is bound now. */
static bool is_served(int ordinal) {
    return is_servable(ordinal) && nvrtc_knows(mpsx_cuda_architecture(ordinal));
}

/* A bit for each GPU that passes the test. Earlier GPUs have the higher bits. */
static uint64_t gpus_that(bool (*passes)(int ordinal)) {
    uint64_t bits = 0;
    for (int ordinal = 0; ordinal < mpsx_cuda_gpu_count(); ordinal++) {
        bits = bits << 1 | passes(ordinal);
    }
    return bits;
}

/* Finds the first NVRTC that can compile for every GPU. Failing that, earlier GPUs count most. */
static bool choose_nvrtc(char chosen[PATH_MAX]) {
    bool found = false;
    uint64_t most_served = 0;
    char path[PATH_MAX];
    for (int32_t index = 0; candidate_path(index, "nvrtc", newest_usable_major(), path); index++) {
        void *library = dlopen(path, RTLD_NOW);
        if (!library) {
            continue;
        }
        uint64_t served = mpsx_cuda_bind(library, nvrtc_symbols) ? 0 : gpus_that(is_served);
        if (!found || served > most_served) {
            strcpy(chosen, path);
            most_served = served;
            found = true;
        }
        if (served == gpus_that(is_servable)) {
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
    if (mpsx_cuda_gpu_count() > 0 && gpus_that(is_servable) == 0) {
        return check_age(0);
    }
    char path[PATH_MAX];
    if (!choose_nvrtc(path)) {
        int major = mpsx_cuda_gpu_count() > 0 ? newest_major_for(mpsx_cuda_architecture(0))
                                              : newest_usable_major();
        return fail_absent("NVRTC", "nvrtc", major);
    }
    MPSX_TRY(open_toolkit_library("NVRTC", path, nvrtc_symbols));
    if (mpsx_cuda_gpu_count() > 0 && gpus_that(is_served) == 0) {
        return mpsx_cuda_check_gpu(0);
    }
    open_nvrtc_builtins();
    return MPSX_OK;
}

static mpsx_status load_cublas(void) {
    int major = newest_usable_major();
    for (int ordinal = 0; ordinal < mpsx_cuda_gpu_count(); ordinal++) {
        if (is_served(ordinal)) {
            major = (int)mpsx_min(major, newest_major_for(mpsx_cuda_architecture(ordinal)));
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

mpsx_status mpsx_cuda_open_nvrtc(void) {
    static atomic_bool is_open;
    return mpsx_cuda_open_once(&is_open, load_nvrtc);
}

mpsx_status mpsx_cuda_open_cublas(void) {
    static atomic_bool is_open;
    return mpsx_cuda_open_once(&is_open, load_cublas);
}
