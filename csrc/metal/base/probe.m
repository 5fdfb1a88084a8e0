#include "metal/base/probe.h"

#include <stdlib.h>
#include <string.h>

#include "metal/base/pipeline.h"

#define LANES 32

static id<MTLComputePipelineState> compile_probe(id<MTLDevice> gpu) {
    static const mpsx_gpu_kernel kernel = {.file = "gpu/kernels/tiles/probe_tiles.h",
                                           .defines = ""};
    char *source;
    id<MTLComputePipelineState> pipeline;
    if (mpsx_gpu_kernel_source(&kernel, MPSX_GPU_METAL, &source) == MPSX_OK) {
        (void)mpsx_metal_compile_pipeline(gpu, source, "probe_tiles", &pipeline);
        free(source);
    }
    return pipeline;
}

bool mpsx_metal_probe_tiles(id<MTLDevice> gpu) {
    id<MTLComputePipelineState> pipeline = compile_probe(gpu);
    id<MTLBuffer> is_right = [gpu newBufferWithLength:LANES options:MTLResourceStorageModeShared];
    id<MTLCommandQueue> queue = [gpu newCommandQueue];
    if (pipeline == nil || is_right == nil || pipeline.maxTotalThreadsPerThreadgroup < LANES) {
        return false;
    }
    id<MTLCommandBuffer> buffer = [queue commandBuffer];
    id<MTLComputeCommandEncoder> encoder =
        [buffer computeCommandEncoderWithDispatchType:MTLDispatchTypeSerial];
    if (encoder == nil) {
        return false;
    }
    static const int64_t launch[4] = {0};
    [encoder setComputePipelineState:pipeline];
    [encoder setBytes:launch length:sizeof launch atIndex:0];
    __unsafe_unretained id<MTLBuffer> buffers[] = {is_right};
    [encoder setBuffers:buffers offsets:(NSUInteger[]){0} withRange:NSMakeRange(1, 1)];
    [encoder dispatchThreadgroups:MTLSizeMake(1, 1, 1)
            threadsPerThreadgroup:MTLSizeMake(LANES, 1, 1)];
    [encoder endEncoding];
    [buffer commit];
    [buffer waitUntilCompleted];
    /* A new buffer is zeros, so work that did not run says no. */
    return memchr(is_right.contents, 0, LANES) == NULL;
}
