#include "metal.h"

@interface StandinDevice : NSObject <MTLDevice>
@end

@interface StandinFence : NSObject <MTLFence>
@end

@implementation StandinFence
@end

int gpu_family() {
    return atoi(setting("MPSX_STANDIN_FAMILY", "7"));
}

id<MTLDevice> the_device() {
    static id<MTLDevice> device = [StandinDevice new];
    note_device_opened();
    return device;
}

void check_device(id<MTLDevice> device) {
    REQUIRE(MPSSupportsMTLDevice(device), "MPS was given a device that it does not support");
}

NSArray<id<MTLDevice>> *MTLCopyAllDevices(void) {
    id device = the_device();
    return objc_retain([NSArray arrayWithObjects:&device count:fault("no_device") ? 0 : 1]);
}

BOOL MPSSupportsMTLDevice(id<MTLDevice> device) {
    return device == the_device() && !fault("unsupported_device");
}

// A queue that belongs to the caller, as another library's would.
extern "C" id standin_new_queue(void) {
    return new_queue(the_device());
}

@implementation StandinDevice
- (NSString *)name {
    const char *usual = gpu_family() < 7 ? "Stand-in Paravirtual device" : "Stand-in GPU";
    return make_string(setting("MPSX_STANDIN_GPU_NAME", usual));
}
- (NSUInteger)maxBufferLength {
    return max_buffer_length;
}
- (BOOL)supportsFamily:(MTLGPUFamily)family {
    return family <= 1000 + gpu_family() && !fault("unsupported_device") && !fault("old_family");
}
- (id<MTLCommandQueue>)newCommandQueue {
    return fault("new_queue") ? nil : new_queue(self);
}
- (id<MTLFence>)newFence {
    if (fault("new_fence")) {
        return nil;
    }
    StandinFence *fence = [StandinFence new];
    attach<Fence>(fence);
    return fence;
}
- (id<MTLBuffer>)newBufferWithLength:(NSUInteger)length options:(MTLResourceOptions)options {
    bool is_private = options == MTLResourceStorageModePrivate;
    REQUIRE(is_private || options == MTLResourceStorageModeShared, "resource options %lu", options);
    id<MTLBuffer> buffer = new_buffer(length);
    if (buffer && is_private) {
        state_of<Buffer>(buffer).storage_mode = MTLStorageModePrivate;
    }
    return buffer;
}
- (id<MTLBuffer>)newBufferWithBytesNoCopy:(void *)bytes
                                   length:(NSUInteger)length
                                  options:(MTLResourceOptions)options
                              deallocator:(void (^)(void *, NSUInteger))deallocator {
    REQUIRE(options == MTLResourceStorageModeShared, "a wrap must have shared storage");
    id copy = objc_retainBlock((id)deallocator);
    id<MTLBuffer> buffer = new_wrapping_buffer(bytes, length, copy);
    objc_release(copy);
    return buffer;
}
- (id<MTLLibrary>)newLibraryWithSource:(NSString *)source
                               options:(MTLCompileOptions *)options
                                 error:(NSError **)error {
    return new_library(source, options, error);
}
- (id<MTLComputePipelineState>)newComputePipelineStateWithFunction:(id<MTLFunction>)function
                                                             error:(NSError **)error {
    return new_pipeline(function, error);
}
@end
