// How a compiled kernel describes itself to the stand-in, which runs it.
#pragma once

#define STANDIN_BUFFER_SLOTS 31

struct standin_triple {
    unsigned x, y, z;
};

struct standin_launch {
    standin_triple groups, threads, group;
    void *buffers[STANDIN_BUFFER_SLOTS];
};

struct standin_parameter {
    const char *name; // null after the last
    int index;
    unsigned long size, alignment;
    bool writable;
};

// A threadgroup variable.
struct standin_shared {
    void *bytes;
    unsigned long size;
};

struct standin_kernel {
    const char *name;
    void (*run)(const standin_launch *launch, unsigned index_in_group);
    const standin_parameter *parameters;
    const char *unbound; // a parameter that the stand-in has no way to bind, or null
    unsigned max_threads;
    const standin_shared *shared_begin, *shared_end;
    const char *image_begin, *image_end;
};
