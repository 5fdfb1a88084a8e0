// NSObject, and the entry points that code compiled with ARC needs and GCC's libobjc lacks.
#include "object.h"

#include <Block.h>
#include <pthread.h>
#include <sanitizer/lsan_interface.h>

extern "C" {
extern void *_NSConcreteMallocBlock[], *_NSConcreteStackBlock[], *_NSConcreteGlobalBlock[];
extern void *(*__objc_msg_forward2)(id, SEL);
void *objc_msg_lookup(id, SEL);
const char *class_getName(Class);
const char *sel_getName(SEL);
BOOL class_respondsToSelector(Class, SEL);
}

namespace {

struct Instance {
    Class isa;
    std::atomic<long> references;
    State *state;
};

struct Pools {
    std::vector<id> objects;
    size_t depth = 0;
};

thread_local Pools pools;
bool in_forked_child;

Instance &instance(id object) {
    return *reinterpret_cast<Instance *>(object);
}

// Every use of an object comes through here, which lets ASan see one that has been freed.
void *kind_of(id object) {
    REQUIRE(!in_forked_child, "Metal was used in a forked child");
    return *reinterpret_cast<void *volatile *>(object);
}

bool is_block(void *kind) {
    return kind == _NSConcreteMallocBlock || kind == _NSConcreteStackBlock ||
           kind == _NSConcreteGlobalBlock;
}

void *unrecognized_selector(id object, SEL selector) {
    finding("%s does not answer to %s", class_name(object), sel_getName(selector));
}

__attribute__((constructor)) void catch_unrecognized_selectors() {
    __objc_msg_forward2 = unrecognized_selector;
}

} // namespace

const char *class_name(id object) {
    return class_getName(instance(object).isa);
}

State *&state_slot(id object) {
    return instance(object).state;
}

void note_device_opened() {
    static std::once_flag once;
    std::call_once(once, [] {
        pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });
#if __has_feature(address_sanitizer)
        // Compilers and shells inherit the preloaded sanitizer, and their leaks are not ours.
        atexit([] {
            if (!in_forked_child) {
                __lsan_do_leak_check();
            }
        });
#endif
    });
}

@implementation NSObject
+ (instancetype)alloc {
    allocation_count++;
    live_object_count++;
    return reinterpret_cast<id>(new Instance{self, 1, nullptr});
}
+ (instancetype)new {
    return [[self alloc] init];
}
- (instancetype)init {
    return self;
}
- (BOOL)respondsToSelector:(SEL)selector {
    return class_respondsToSelector(instance(self).isa, selector);
}
@end

extern "C" {

id objc_retain(id object) {
    if (!object) {
        return nil;
    }
    void *kind = kind_of(object);
    if (kind == _NSConcreteMallocBlock) {
        _Block_copy(object);
    } else if (!is_block(kind)) {
        instance(object).references++;
    }
    return object;
}

void objc_release(id object) {
    if (!object) {
        return;
    }
    void *kind = kind_of(object);
    if (kind == _NSConcreteMallocBlock) {
        _Block_release(object);
    } else if (!is_block(kind) && --instance(object).references == 0) {
        delete instance(object).state;
        delete &instance(object);
        live_object_count--;
    }
}

id objc_autorelease(id object) {
    if (object) {
        REQUIRE(pools.depth, "a %s was autoreleased with no pool, and leaks", class_name(object));
        pools.objects.push_back(object);
    }
    return object;
}

// A pool starts with nil, and its token is its depth.
void *objc_autoreleasePoolPush(void) {
    pools.objects.push_back(nil);
    return reinterpret_cast<void *>(++pools.depth);
}

void objc_autoreleasePoolPop(void *pool) {
    while (pools.depth >= reinterpret_cast<size_t>(pool)) {
        // LeakSanitizer would take a stale pointer in the vector for an owner.
        id object = std::exchange(pools.objects.back(), nullptr);
        pools.objects.pop_back();
        pools.depth -= !object;
        objc_release(object);
    }
}

id objc_retainBlock(id block) {
    auto copy = static_cast<void **>(_Block_copy(block));
    if (copy != static_cast<void *>(block)) {
        *copy = _NSConcreteMallocBlock; // libBlocksRuntime leaves it looking like the original
    }
    return reinterpret_cast<id>(copy);
}

id objc_retainAutorelease(id object) {
    return objc_autorelease(objc_retain(object));
}

id objc_autoreleaseReturnValue(id object) {
    return objc_autorelease(object);
}

id objc_retainAutoreleaseReturnValue(id object) {
    return objc_retainAutorelease(object);
}

id objc_retainAutoreleasedReturnValue(id object) {
    return objc_retain(object);
}

void objc_storeStrong(id *place, id object) {
    objc_release(std::exchange(*place, objc_retain(object)));
}

// The linker sends a client's lookups here, so that the stand-in's own messages are not counted.
void *__wrap_objc_msg_lookup(id object, SEL selector) {
    if (object) {
        kind_of(object);
    }
    message_count++;
    return objc_msg_lookup(object, selector);
}

void *objc_msg_lookup_stret(id object, SEL selector) {
    return __wrap_objc_msg_lookup(object, selector);
}

struct Module {
    long version, size;
    const char *name;
    struct {
        long selector_count;
        void *selectors;
        unsigned short class_count, category_count;
    } *symbols;
};

void __objc_exec_class(Module *module);

// Clang allows ARC only for runtimes that stamp a module with a version that libobjc refuses. One
// that defines no class is laid out just as libobjc expects.
void __wrap___objc_exec_class(Module *module) {
    REQUIRE(module->symbols->class_count == 0, "%s defines an Objective-C class", module->name);
    module->version = 8;
    module->size = sizeof *module;
    __objc_exec_class(module);
}
}
