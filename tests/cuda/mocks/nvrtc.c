/* A stand-in for NVRTC MAJOR.MINOR, which knows ARCHITECTURES. Like the real one, it opens its
 * builtins by their bare name, and needs the header that a source includes on its first line. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cuda/base/libraries.h"

enum { INVALID_INPUT = 3, COMPILATION_FAILED = 6 };

static const int architectures[] = {ARCHITECTURES};
static char header[64];
static const char *log_text = "";

int nvrtcVersion(int *major, int *minor) {
    *major = MAJOR;
    *minor = MINOR;
    return 0;
}

int nvrtcGetNumSupportedArchs(int *count) {
    *count = sizeof architectures / sizeof *architectures;
    return 0;
}

int nvrtcGetSupportedArchs(int *known) {
    memcpy(known, architectures, sizeof architectures);
    return 0;
}

int nvrtcCreateProgram(nvrtcProgram *program, const char *source) {
    header[0] = '\0';
    sscanf(source, "#include <%63[^>]", header);
    return 0;
}

static bool finds_header(int option_count, const char *const *options) {
    for (int index = 0; index < option_count; index++) {
        char directory[2048], path[4096];
        if (sscanf(options[index], "--include-path=%2047[^\n]", directory) == 1) {
            snprintf(path, sizeof path, "%s/%s", directory, header);
            if (access(path, R_OK) == 0) {
                return true;
            }
        }
    }
    return false;
}

int nvrtcCompileProgram(nvrtcProgram program, int option_count, const char *const *options) {
    char builtins[64];
    snprintf(builtins, sizeof builtins, "libnvrtc-builtins.so.%d.%d", MAJOR, MINOR);
    log_text = !dlopen(builtins, RTLD_NOW)                         ? "no builtins"
               : header[0] && !finds_header(option_count, options) ? "no header"
                                                                   : "";
    return log_text[0] ? COMPILATION_FAILED : 0;
}

int nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
    *size = strlen(log_text) + 1;
    return 0;
}

int nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    strcpy(log, log_text);
    return 0;
}

int nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
    *size = 1;
    return 0;
}

int nvrtcGetLoweredName(nvrtcProgram program, const char *name, const char **symbol) {
    return INVALID_INPUT;
}
