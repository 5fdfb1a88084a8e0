// Goes after a preprocessed shader, for the generated entry point that calls one of its kernels.

namespace standin {

template <int I, class Function> struct ParameterOf;
template <int I, class... Types> struct ParameterOf<I, void(Types...)> {
    using Type = __type_pack_element<I, Types...>;
};

template <class T> constexpr standin_parameter describe(const char *name, int index) {
    using Sized = __type_pack_element<__is_void(T), T, char>;
    return {name, index, sizeof(Sized), alignof(Sized), !__is_const(T)};
}

template <class Parameter> struct BufferArgument;
template <class T> struct BufferArgument<T *> {
    using Pointee = T;
    static T *from(void *address) {
        return static_cast<T *>(address);
    }
};
template <class T> struct BufferArgument<T &> {
    using Pointee = T;
    static T &from(void *address) {
        return *static_cast<T *>(address);
    }
};

template <class T> T position(uint3 value) {
    if constexpr (__is_integral(T)) {
        return value.x;
    } else {
        T narrowed;
        for (int i = 0; i < __builtin_vectorelements(T); i++) {
            narrowed[i] = value[i];
        }
        return narrowed;
    }
}

// The values of the attributes of the same names.
struct Place {
    Place(const standin_launch &launch, uint index) {
        auto widen = [](standin_triple t) { return uint3{t.x, t.y, t.z}; };
        uint3 size = threads_per_threadgroup = widen(launch.threads);
        dispatch_threads_per_threadgroup = size;
        threadgroups_per_grid = widen(launch.groups);
        threadgroup_position_in_grid = widen(launch.group);
        threads_per_grid = threadgroups_per_grid * size;
        thread_position_in_threadgroup = {index % size.x, index / size.x % size.y,
                                          index / size.x / size.y};
        thread_position_in_grid =
            threadgroup_position_in_grid * size + thread_position_in_threadgroup;
        thread_index_in_threadgroup = index;
        thread_index_in_simdgroup = index % 32;
        simdgroup_index_in_threadgroup = index / 32;
        simdgroups_per_threadgroup = (size.x * size.y * size.z + 31) / 32;
    }
    uint3 threads_per_threadgroup, dispatch_threads_per_threadgroup, threadgroups_per_grid,
        threadgroup_position_in_grid, threads_per_grid, thread_position_in_threadgroup,
        thread_position_in_grid, thread_index_in_threadgroup, thread_index_in_simdgroup,
        simdgroup_index_in_threadgroup, simdgroups_per_threadgroup;
    uint3 threads_per_simdgroup = 32, thread_execution_width = 32;
};

} // namespace standin

// -fsanitize-coverage calls these at every access.
#define STANDIN_TRACE(size)                                                                        \
    extern "C" void __sanitizer_cov_load##size(void *at) {                                         \
        standin_touch(at, size, false);                                                            \
    }                                                                                              \
    extern "C" void __sanitizer_cov_store##size(void *at) {                                        \
        standin_touch(at, size, true);                                                             \
    }
STANDIN_TRACE(1)
STANDIN_TRACE(2)
STANDIN_TRACE(4)
STANDIN_TRACE(8)
STANDIN_TRACE(16)

// The libgcc of GCC 12 cannot round to bfloat. A half is returned in the same register, and making
// one does not call this again.
extern "C" __attribute__((no_sanitize("address", "coverage"))) half __truncsfbf2(float x) {
    uint bits = __builtin_bit_cast(uint, x);
    return __builtin_bit_cast(half,
                              ushort(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16));
}

// The linker defines these. The empty variable keeps the section from being absent.
#pragma GCC visibility push(hidden)
extern "C" const char __ehdr_start[], _end[];
extern "C" const standin_shared __start_standin_shared[], __stop_standin_shared[];
#pragma GCC visibility pop
static char standin_nothing[0];
STANDIN_SHARED(standin_nothing);
