#include "metal.h"

@interface StandinDevice : NSObject <MTLDevice>
@end

@interface StandinFence : NSObject <MTLFence>
@end

@implementation StandinFence
@end

namespace {

id<MTLDevice> the_device() {
    static id<MTLDevice> device = [StandinDevice new];
    note_device_opened();
    return device;
}

void check_options(MTLResourceOptions options) {
    REQUIRE(options == MTLResourceStorageModeShared, "resource options %lu are unknown", options);
}

} // namespace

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
    return make_string(setting("MPSX_STANDIN_GPU_NAME", "Stand-in GPU"));
}
- (NSUInteger)maxBufferLength {
    return max_buffer_length;
}
- (BOOL)supportsFamily:(MTLGPUFamily)family {
    return family == MTLGPUFamilyApple7 && !fault("unsupported_device") && !fault("old_family");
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
    check_options(options);
    return new_buffer(length);
}
- (id<MTLBuffer>)newBufferWithBytesNoCopy:(void *)bytes
                                   length:(NSUInteger)length
                                  options:(MTLResourceOptions)options
                              deallocator:(void (^)(void *, NSUInteger))deallocator {
    check_options(options);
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
