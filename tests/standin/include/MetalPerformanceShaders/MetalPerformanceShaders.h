/* The part of Metal Performance Shaders that the stand-in has. */
#pragma once

#import <Metal/Metal.h>

typedef enum MPSDataType : uint32_t {
    MPSDataTypeInvalid = 0,
    MPSDataTypeFloat32 = 0x10000020,
    MPSDataTypeFloat16 = 0x10000010,
    MPSDataTypeBFloat16 = 0x90000010,
    MPSDataTypeInt4 = 0x20000004,
    MPSDataTypeInt8 = 0x20000008,
    MPSDataTypeInt16 = 0x20000010,
    MPSDataTypeInt32 = 0x20000020,
    MPSDataTypeUInt4 = 4,
    MPSDataTypeUInt8 = 8,
    MPSDataTypeUInt16 = 16,
    MPSDataTypeUInt32 = 32,
} MPSDataType;

typedef enum MPSImageEdgeMode : NSUInteger {
    MPSImageEdgeModeZero = 0,
    MPSImageEdgeModeClamp = 1,
    MPSImageEdgeModeMirror = 2,
    MPSImageEdgeModeMirrorWithEdge = 3,
    MPSImageEdgeModeConstant = 4,
} MPSImageEdgeMode;

typedef enum MPSImageFeatureChannelFormat : NSUInteger {
    MPSImageFeatureChannelFormatFloat16 = 3,
    MPSImageFeatureChannelFormatFloat32 = 4,
} MPSImageFeatureChannelFormat;

typedef struct MPSDimensionSlice {
    NSUInteger start, length;
} MPSDimensionSlice;

typedef struct MPSNDArrayOffsets {
    NSInteger dimensions[16];
} MPSNDArrayOffsets;

typedef struct MPSImageCoordinate {
    NSUInteger x, y, channel;
} MPSImageCoordinate;

typedef struct MPSOffset {
    NSInteger x, y, z;
} MPSOffset;

FOUNDATION_EXPORT BOOL MPSSupportsMTLDevice(id<MTLDevice> device);

/* Apple's is an MTLCommandBuffer too. This one is not, so that only its root can be used. */
@interface MPSCommandBuffer : NSObject
+ (instancetype)commandBufferWithCommandBuffer:(id<MTLCommandBuffer>)commands;
@property(readonly) id<MTLCommandBuffer> commandBuffer;
@property(readonly) id<MTLCommandBuffer> rootCommandBuffer;
@end

/* ---- Images and arrays ---------------------------------------------------------------------- */

@interface MPSImageDescriptor : NSObject
+ (instancetype)imageDescriptorWithChannelFormat:(MPSImageFeatureChannelFormat)format
                                           width:(NSUInteger)width
                                          height:(NSUInteger)height
                                 featureChannels:(NSUInteger)channels;
@end

@interface MPSImage : NSObject
- (instancetype)initWithDevice:(id<MTLDevice>)device
               imageDescriptor:(const MPSImageDescriptor *)descriptor;
@end

typedef NSArray<MPSImage *> MPSImageBatch;

@interface MPSNDArrayDescriptor : NSObject
+ (instancetype)descriptorWithDataType:(MPSDataType)type
                        dimensionCount:(NSUInteger)count
                        dimensionSizes:(NSUInteger *)sizes;
- (void)sliceDimension:(NSUInteger)dimension withSubrange:(MPSDimensionSlice)range;
- (void)transposeDimension:(NSUInteger)first withDimension:(NSUInteger)second;
- (void)setPreferPackedRows:(BOOL)packed;
@end

@interface MPSNDArray : NSObject
- (instancetype)initWithBuffer:(id<MTLBuffer>)buffer
                        offset:(NSUInteger)offset
                    descriptor:(MPSNDArrayDescriptor *)descriptor;
- (MPSNDArrayDescriptor *)descriptor;
- (MPSNDArray *)arrayViewWithDescriptor:(MPSNDArrayDescriptor *)descriptor;
- (void)exportDataWithCommandBuffer:(id<MTLCommandBuffer>)commands
                           toImages:(MPSImageBatch *)images
                             offset:(MPSImageCoordinate)offset;
- (void)importDataWithCommandBuffer:(id<MTLCommandBuffer>)commands
                         fromImages:(MPSImageBatch *)images
                             offset:(MPSImageCoordinate)offset;
@end

/* ---- Base classes --------------------------------------------------------------------------- */

@interface MPSState : NSObject
@end

@interface MPSNDArrayGradientState : MPSState
@end

@interface MPSKernel : NSObject
- (instancetype)initWithDevice:(id<MTLDevice>)device;
@end

@interface MPSNDArrayMultiaryBase : MPSKernel
- (MPSState *)resultStateForSourceArrays:(NSArray<MPSNDArray *> *)sources
                            sourceStates:(NSArray<MPSState *> *)states
                        destinationArray:(MPSNDArray *)destination;
@end

@interface MPSNDArrayMultiaryKernel : MPSNDArrayMultiaryBase
- (instancetype)initWithDevice:(id<MTLDevice>)device sourceCount:(NSUInteger)count;
- (void)encodeToCommandEncoder:(id<MTLComputeCommandEncoder>)encoder
                 commandBuffer:(id<MTLCommandBuffer>)commands
                  sourceArrays:(NSArray<MPSNDArray *> *)sources
              destinationArray:(MPSNDArray *)destination;
- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
                 sourceArrays:(NSArray<MPSNDArray *> *)sources
                  resultState:(MPSState *)state
             destinationArray:(MPSNDArray *)destination;
@end

@interface MPSNDArrayMultiaryGradientKernel : MPSNDArrayMultiaryBase
- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
                 sourceArrays:(NSArray<MPSNDArray *> *)sources
               sourceGradient:(MPSNDArray *)gradient
                gradientState:(MPSState *)state
             destinationArray:(MPSNDArray *)destination;
@end

@interface MPSNDArrayUnaryKernel : MPSNDArrayMultiaryKernel
@end

@interface MPSNDArrayBinaryKernel : MPSNDArrayMultiaryKernel
@end

@interface MPSNDArrayUnaryGradientKernel : MPSNDArrayMultiaryGradientKernel
@end

@interface MPSNDArrayBinaryPrimaryGradientKernel : MPSNDArrayMultiaryGradientKernel
@end

/* ---- Products and quantization -------------------------------------------------------------- */

@interface MPSNDArrayMatrixMultiplication : MPSNDArrayMultiaryKernel
- (void)setAlpha:(double)alpha;
- (void)setBeta:(double)beta;
@end

@interface MPSNDArrayQuantizationDescriptor : NSObject
@end

@interface MPSNDArrayAffineQuantizationDescriptor : MPSNDArrayQuantizationDescriptor
- (instancetype)initWithDataType:(MPSDataType)type
                    hasZeroPoint:(BOOL)hasZeroPoint
                     hasMinValue:(BOOL)hasMinValue;
- (void)setImplicitZeroPoint:(bool)implicit;
@end

@interface MPSNDArrayLUTQuantizationDescriptor : MPSNDArrayQuantizationDescriptor
- (instancetype)initWithDataType:(MPSDataType)type;
- (instancetype)initWithDataType:(MPSDataType)type vectorAxis:(NSUInteger)axis;
@end

@interface MPSNDArrayQuantizedMatrixMultiplication : MPSNDArrayMatrixMultiplication
- (instancetype)initWithDevice:(id<MTLDevice>)device
     leftQuantizationDescriptor:(MPSNDArrayQuantizationDescriptor *)left
    rightQuantizationDescriptor:(MPSNDArrayQuantizationDescriptor *)right;
@end

@interface MPSNDArrayAffineInt4Dequantize : MPSNDArrayMultiaryKernel
- (instancetype)initWithDevice:(id<MTLDevice>)device
        quantizationDescriptor:(MPSNDArrayAffineQuantizationDescriptor *)descriptor;
@end

@interface MPSNDArrayLUTDequantize : MPSNDArrayMultiaryKernel
@end

@interface MPSNDArrayVectorLUTDequantize : MPSNDArrayMultiaryKernel
- (instancetype)initWithDevice:(id<MTLDevice>)device axis:(NSUInteger)axis;
@end

/* ---- Moving elements ------------------------------------------------------------------------ */

@interface MPSNDArrayIdentity : MPSNDArrayUnaryKernel
@end

@interface MPSNDArrayGather : MPSNDArrayBinaryKernel
- (void)setAxis:(NSUInteger)axis;
@end

@interface MPSNDArrayGatherGradientState : MPSNDArrayGradientState
@end

@interface MPSNDArrayGatherGradient : MPSNDArrayBinaryPrimaryGradientKernel
@end

@interface MPSNDArrayStridedSlice : MPSNDArrayUnaryKernel
- (void)setStrides:(MPSNDArrayOffsets)strides;
@end

@interface MPSNDArrayStridedSliceGradient : MPSNDArrayUnaryGradientKernel
@end

@interface MPSCNNKernel : MPSKernel
- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
                  sourceImage:(MPSImage *)source
             destinationImage:(MPSImage *)destination;
- (void)setEdgeMode:(MPSImageEdgeMode)mode;
- (void)setOffset:(MPSOffset)offset;
@end

@interface MPSNNPad : MPSCNNKernel
- (instancetype)initWithDevice:(id<MTLDevice>)device
             paddingSizeBefore:(MPSImageCoordinate)before
              paddingSizeAfter:(MPSImageCoordinate)after
                fillValueArray:(NSData *)fill;
@end
