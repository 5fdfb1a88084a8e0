// Findings, counters and injected faults. hooks.py is their Python face.
#include "object.h"

#include <cstdarg>
#include <cstdio>

std::atomic<int64_t> message_count, allocation_count, live_object_count;

namespace {

struct Injection {
    int64_t after, count, value;
};

struct Hooks {
    std::mutex lock;
    std::map<std::string, int64_t> counters;
    std::map<std::string, Injection> injections;
};

// Never destroyed, since the GPU thread outlives the static destructors.
Hooks &hooks = *new Hooks;

} // namespace

void finding(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "stand-in finding: %s\n", text);
    abort();
}

const char *setting(const char *variable, const char *otherwise) {
    const char *value = getenv(variable);
    return value ? value : otherwise;
}

void count(const std::string &counter, int64_t change) {
    std::lock_guard guard(hooks.lock);
    hooks.counters[counter] += change;
}

int64_t fault(const std::string &name) {
    std::string lasting = std::string(",") + setting("MPSX_STANDIN_FAULTS", "") + ",";
    if (lasting.find("," + name + ",") != std::string::npos) {
        return 1;
    }
    std::lock_guard guard(hooks.lock);
    auto found = hooks.injections.find(name);
    if (found == hooks.injections.end()) {
        return 0;
    }
    Injection &injection = found->second;
    return injection.after-- <= 0 && injection.count-- > 0 ? injection.value : 0;
}

extern "C" int64_t standin_counter(const char *name) {
    std::lock_guard guard(hooks.lock);
    hooks.counters["messages"] = message_count;
    hooks.counters["allocations"] = allocation_count;
    hooks.counters["live_objects"] = live_object_count;
    return hooks.counters[name];
}

extern "C" void standin_inject(const char *name, int64_t after, int64_t count, int64_t value) {
    std::lock_guard guard(hooks.lock);
    hooks.injections[name] = {after, count, value};
}

extern "C" void standin_reset(void) {
    std::lock_guard guard(hooks.lock);
    hooks.injections.clear();
}
