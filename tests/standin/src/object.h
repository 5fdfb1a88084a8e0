// What every file of the stand-in uses: findings, counters, injected faults and object state.
#pragma once

#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

// Ends the process, as Apple's assertions do.
[[noreturn]] void finding(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define REQUIRE(condition, ...) ((condition) ? (void)0 : finding(__VA_ARGS__))

void count(const std::string &counter, int64_t change = 1);
extern std::atomic<int64_t> message_count, allocation_count, live_object_count;

// Uses up one occurrence of an injected fault, and gives its value, or 0 if it is not due.
int64_t fault(const std::string &name);
const char *setting(const char *variable, const char *otherwise);

extern "C" {
id objc_retain(id object);
id objc_retainBlock(id block);
void objc_release(id object);
id objc_autorelease(id object);
void *objc_autoreleasePoolPush(void);
void objc_autoreleasePoolPop(void *pool);
}

const char *class_name(id object);

// A strong reference.
class Ref {
  public:
    Ref(id object = nil) : object_(objc_retain(object)) {}
    Ref(const Ref &other) : Ref(other.object_) {}
    Ref(Ref &&other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
    Ref &operator=(Ref other) {
        std::swap(object_, other.object_);
        return *this;
    }
    ~Ref() {
        objc_release(object_);
    }
    id get() const {
        return object_;
    }

  private:
    id object_;
};

// GCC's runtime has no private instance variables, so each object owns one of these instead.
struct State {
    virtual ~State() = default;
};

State *&state_slot(id object);

template <class T> T &attach(id object) {
    REQUIRE(!state_slot(object), "a %s was initialized twice", class_name(object));
    T *fresh = new T;
    state_slot(object) = fresh;
    return *fresh;
}

template <class T> T &state_of(id object) {
    REQUIRE(object, "nil was given for %s", T::description);
    T *found = dynamic_cast<T *>(state_slot(object));
    REQUIRE(found, "%s was expected, but this %s is not one, or is not initialized", T::description,
            class_name(object));
    return *found;
}

// From then on a forked child may not use the stand-in, and the process is checked for leaks.
void note_device_opened();

// These give autoreleased objects.
NSString *make_string(const std::string &text);
NSError *make_error(NSInteger code, const std::string &text);
NSDictionary *make_dictionary(NSUInteger count);
[[noreturn]] void throw_exception(const char *reason);

struct Data : State {
    static constexpr auto description = "an NSData";
    std::vector<char> bytes;
};
