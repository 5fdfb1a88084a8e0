// Libraries, functions and pipelines. shader_compiler.py does the compiling, into a directory for
// each source that holds its `functions` and a shared object for each kernel that was asked for.
#include "metal.h"

#include <dlfcn.h>
#include <fstream>
#include <spawn.h>
#include <sstream>
#include <sys/wait.h>
#include <unistd.h>

@interface StandinLibrary : NSObject <MTLLibrary>
@end

@interface StandinFunction : NSObject <MTLFunction>
@end

@interface StandinPipeline : NSObject <MTLComputePipelineState>
@end

namespace {

constexpr size_t max_threadgroup_memory = 32768;

struct CompileOptions : State {
    static constexpr auto description = "an MTLCompileOptions";
    MTLMathMode math_mode = MTLMathModeFast;
    MTLMathFloatingPointFunctions functions = MTLMathFloatingPointFunctionsFast;
};

struct Library : State {
    static constexpr auto description = "an MTLLibrary";
    std::string directory;
};

struct Function : State {
    static constexpr auto description = "an MTLFunction";
    std::string directory, name;
    NSUInteger type, constant_count;
    std::string needs_apple7; // a name in the source that older GPUs lack, or "-"
};

std::string launcher_setting(const char *variable) {
    const char *value = getenv(variable);
    REQUIRE(value, "%s is not set: start with python -m tests.standin", variable);
    return value;
}

std::nullptr_t refuse(NSError **error, const std::string &log) {
    if (error) {
        *error = make_error(MTLLibraryErrorCompileFailure, log);
    }
    return nullptr;
}

std::string read_all(FILE *file) {
    std::string text;
    rewind(file);
    for (int byte; (byte = getc(file)) != EOF;) {
        text.push_back(byte);
    }
    return text;
}

// Has the compiler make `target` unless it is there already.
bool make(const std::string &target, const std::string &input, NSError **error) {
    if (access(target.c_str(), R_OK) == 0) {
        return true;
    }
    FILE *in = tmpfile(), *log = tmpfile();
    REQUIRE(in && log, "no temporary file could be made");
    fputs(input.c_str(), in);
    rewind(in);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(in), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(log), STDERR_FILENO);

    std::string program = launcher_setting("MPSX_STANDIN_SHADER_COMPILER");
    const char *arguments[] = {program.c_str(), target.c_str(), nullptr};
    char *no_environment[] = {nullptr}; // so nothing is preloaded into the compiler
    pid_t child;
    int status = 0;
    REQUIRE(!posix_spawn(&child, arguments[0], &actions, nullptr, const_cast<char **>(arguments),
                         no_environment),
            "%s could not be started", arguments[0]);
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    posix_spawn_file_actions_destroy(&actions);
    std::string text = read_all(log);
    fclose(in);
    fclose(log);
    if (status) {
        refuse(error, text);
    }
    return !status;
}

} // namespace

id<MTLLibrary> new_library(NSString *source, MTLCompileOptions *options, NSError **error) {
    REQUIRE(source, "a library's source is nil");
    auto &chosen = state_of<CompileOptions>(options);
    REQUIRE(chosen.math_mode == MTLMathModeSafe &&
                chosen.functions == MTLMathFloatingPointFunctionsPrecise,
            "a library was compiled with fast math, which is the default and ignores NaN");
    count("libraries");
    std::string text = source.UTF8String;
    std::string directory = launcher_setting("MPSX_STANDIN_SHADER_CACHE") + "/" +
                            std::to_string(std::hash<std::string>{}(text));
    if (!make(directory + "/functions", text, error)) {
        return nil;
    }
    StandinLibrary *library = [StandinLibrary new];
    attach<Library>(library).directory = directory;
    return library;
}

id<MTLComputePipelineState> new_pipeline(id<MTLFunction> object, NSError **error) {
    auto &function = state_of<Function>(object);
    REQUIRE(function.type == MTLFunctionTypeKernel, "%s is not a kernel", function.name.c_str());
    REQUIRE(!function.constant_count, "%s needs function constants", function.name.c_str());
    if (fault("pipeline")) {
        return refuse(error, "an injected failure");
    }
    if (gpu_family() < 7 && function.needs_apple7 != "-") {
        return refuse(error, "this GPU family does not support " + function.needs_apple7);
    }
    std::string path = function.directory + "/" + function.name + ".so";
    if (!make(path, "", error)) {
        return nil;
    }
    void *module = dlopen(path.c_str(), RTLD_NOW);
    if (!module) {
        return refuse(error, dlerror());
    }
    auto kernel = static_cast<const standin_kernel *>(dlsym(module, "standin_entry"));
    size_t shared_bytes = 0;
    for (auto shared = kernel->shared_begin; shared != kernel->shared_end; shared++) {
        shared_bytes += shared->size;
    }
    if (shared_bytes > max_threadgroup_memory) {
        return refuse(error, "Threadgroup memory size (" + std::to_string(shared_bytes) +
                                 ") exceeds the maximum (32768)");
    }
    StandinPipeline *result = [StandinPipeline new];
    auto &pipeline = attach<Pipeline>(result);
    pipeline.kernel = kernel;
    pipeline.max_threads = fault("thread_limit") ?: kernel->max_threads;
    return result;
}

@implementation MTLCompileOptions
- (instancetype)init {
    attach<CompileOptions>(self);
    return self;
}
- (void)setMathMode:(MTLMathMode)mode {
    state_of<CompileOptions>(self).math_mode = mode;
}
- (void)setMathFloatingPointFunctions:(MTLMathFloatingPointFunctions)functions {
    state_of<CompileOptions>(self).functions = functions;
}
- (void)setLanguageVersion:(MTLLanguageVersion)version {
    REQUIRE(version == MTLLanguageVersion3_1, "language version %lx is unknown", version);
}
@end

@implementation StandinLibrary
- (id<MTLFunction>)newFunctionWithName:(NSString *)wanted {
    REQUIRE(wanted, "a function's name is nil");
    Function found;
    found.directory = state_of<Library>(self).directory;
    std::ifstream functions(found.directory + "/functions");
    while (functions >> found.name >> found.type >> found.constant_count >> found.needs_apple7) {
        if (found.name == wanted.UTF8String) {
            StandinFunction *function = [StandinFunction new];
            attach<Function>(function) = found;
            return function;
        }
    }
    return nil;
}
@end

@implementation StandinFunction
- (MTLFunctionType)functionType {
    return MTLFunctionType(state_of<Function>(self).type);
}
- (NSDictionary *)functionConstantsDictionary {
    return make_dictionary(state_of<Function>(self).constant_count);
}
@end

@implementation StandinPipeline
- (NSUInteger)maxTotalThreadsPerThreadgroup {
    return state_of<Pipeline>(self).max_threads;
}
- (NSUInteger)threadExecutionWidth {
    return STANDIN_LANES;
}
@end
