#include "cuda/base/compiler.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/error.h"
#include "core/base/system.h"
#include "cuda/base/libraries.h"
#include "cuda/base/toolkit.h"

#define LANGUAGE "--std=c++17"
#define MAX_CACHED_BYTES (64 << 20)
#define MAX_INCLUDE_OPTIONS 4

typedef struct {
    char text[PATH_MAX + 64];
} include_option;

static mpsx_status fail_with_log(nvrtcProgram program, const char *name) {
    size_t size = 0;
    mpsx_nvidia.nvrtcGetProgramLogSize(program, &size);
    char *log = calloc(size + 1, 1);
    if (!log) {
        return mpsx_fail_host_memory();
    }
    mpsx_nvidia.nvrtcGetProgramLog(program, log);
    mpsx_set_error("the CUDA kernel %s did not compile:\n%s", name, log);
    free(log);
    return MPSX_ERROR_COMPILE;
}

static mpsx_status create_program(const char *source, nvrtcProgram *program) {
    int result = mpsx_nvidia.nvrtcCreateProgram(program, source, "kernel.cu", 0, NULL, NULL);
    return result == NVRTC_SUCCESS ? MPSX_OK : mpsx_fail_host_memory();
}

static mpsx_status build(nvrtcProgram program, const char *name, int architecture,
                         const include_option *includes, int include_count,
                         mpsx_cuda_cubin *cubin) {
    char target[48];
    /* The suffix unlocks the instructions that only Hopper has. */
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d%s", architecture,
             architecture == 90 ? "a" : "");
    const char *options[2 + MAX_INCLUDE_OPTIONS] = {target, LANGUAGE};
    for (int index = 0; index < include_count; index++) {
        options[2 + index] = includes[index].text;
    }
    int result = mpsx_nvidia.nvrtcCompileProgram(program, 2 + include_count, options);
    if (result == NVRTC_ERROR_OUT_OF_MEMORY) {
        return mpsx_fail_host_memory();
    }
    if (result != NVRTC_SUCCESS ||
        mpsx_nvidia.nvrtcGetCUBINSize(program, &cubin->size) != NVRTC_SUCCESS) {
        return fail_with_log(program, name);
    }
    cubin->bytes = malloc(cubin->size);
    if (!cubin->bytes) {
        return mpsx_fail_host_memory();
    }
    mpsx_nvidia.nvrtcGetCUBIN(program, cubin->bytes);
    return MPSX_OK;
}

/* A cache file is this and then the machine code. The driver trusts what it loads, so the checksum
 * covers the code and, by starting from the key, what it was compiled from. */
typedef struct {
    uint64_t size, checksum;
} cache_header;

static bool read_cached(const char *path, uint64_t key, mpsx_cuda_cubin *cubin) {
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return false;
    }
    cache_header header;
    char *bytes = NULL;
    bool is_sound = fread(&header, sizeof header, 1, file) == 1 &&
                    header.size <= MAX_CACHED_BYTES && (bytes = malloc(header.size)) &&
                    fread(bytes, header.size, 1, file) == 1 &&
                    mpsx_hash(key, bytes, header.size) == header.checksum;
    fclose(file);
    if (!is_sound) {
        free(bytes);
        return false;
    }
    *cubin = (mpsx_cuda_cubin){bytes, header.size};
    return true;
}

static void make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
}

/* A failure here only means compiling again next time. */
static void write_cached(const char *path, uint64_t key, const mpsx_cuda_cubin *cubin) {
    char temporary[PATH_MAX + 8];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    make_parents(temporary);
    int file = mkstemp(temporary);
    if (file < 0) {
        return;
    }
    cache_header header = {cubin->size, mpsx_hash(key, cubin->bytes, cubin->size)};
    bool is_written = write(file, &header, sizeof header) == sizeof header &&
                      write(file, cubin->bytes, cubin->size) == (ssize_t)cubin->size;
    if (close(file) != 0 || !is_written || rename(temporary, path) != 0) {
        unlink(temporary);
    }
}

mpsx_status mpsx_cuda_compile_cached(const char *name, const char *source, int architecture,
                                     mpsx_cuda_cubin *cubin) {
    MPSX_TRY(mpsx_cuda_open_nvrtc());
    int target[3] = {architecture};
    mpsx_nvidia.nvrtcVersion(&target[1], &target[2]);
    uint64_t key = mpsx_hash(MPSX_HASH_START, target, sizeof target);
    key = mpsx_hash(mpsx_hash(key, LANGUAGE, sizeof LANGUAGE), source, strlen(source));

    char path[PATH_MAX];
    const char *directory = mpsx_cache_directory();
    bool has_path = directory && snprintf(path, sizeof path, "%s/cuda/%s-%016" PRIx64 ".bin",
                                          directory, name, key) < (int)sizeof path;
    if (has_path && read_cached(path, key, cubin)) {
        return MPSX_OK;
    }

    nvrtcProgram program;
    MPSX_TRY(create_program(source, &program));
    mpsx_status status = build(program, name, architecture, NULL, 0, cubin);
    mpsx_nvidia.nvrtcDestroyProgram(&program);
    if (status == MPSX_OK && has_path) {
        write_cached(path, key, cubin);
    }
    return status;
}

/* From NVRTC's directory to the headers: of a toolkit or the CUDA 13 wheels, and of the CUDA 12
 * wheels, which each have a directory of their own. */
static const char *const header_directories[MAX_INCLUDE_OPTIONS] = {
    "../include",
    "../include/cccl",
    "../../cuda_runtime/include",
    "../../cuda_cccl/include",
};

static mpsx_status build_user(nvrtcProgram program, const char *entry_point, int architecture,
                              mpsx_cuda_cubin *cubin, char **symbol) {
    char directory[PATH_MAX];
    include_option includes[MAX_INCLUDE_OPTIONS];
    int include_count = mpsx_cuda_nvrtc_directory(directory) ? MAX_INCLUDE_OPTIONS : 0;
    for (int index = 0; index < include_count; index++) {
        snprintf(includes[index].text, sizeof includes[index].text, "--include-path=%s/%s",
                 directory, header_directories[index]);
    }
    mpsx_nvidia.nvrtcAddNameExpression(program, entry_point);
    MPSX_TRY(build(program, entry_point, architecture, includes, include_count, cubin));
    const char *lowered;
    if (mpsx_nvidia.nvrtcGetLoweredName(program, entry_point, &lowered) != NVRTC_SUCCESS) {
        lowered = entry_point;
    }
    *symbol = strdup(lowered);
    if (!*symbol) {
        free(cubin->bytes);
        return mpsx_fail_host_memory();
    }
    return MPSX_OK;
}

mpsx_status mpsx_cuda_compile_user(const char *entry_point, const char *source, int architecture,
                                   mpsx_cuda_cubin *cubin, char **symbol) {
    MPSX_TRY(mpsx_cuda_open_nvrtc());
    nvrtcProgram program;
    MPSX_TRY(create_program(source, &program));
    mpsx_status status = build_user(program, entry_point, architecture, cubin, symbol);
    mpsx_nvidia.nvrtcDestroyProgram(&program);
    return status;
}
