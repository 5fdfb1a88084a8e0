// Arrays and kernels, as the stand-in's MPS files share them. Dimension 0 varies fastest.
#pragma once

#include "metal.h"

#include <array>

constexpr int max_dimensions = 16, kernel_dimensions = 4;

// A position, or lengths, in the dimensions that a kernel may be given.
using Index = std::array<int64_t, kernel_dimensions>;

template <class Visit> void for_each_index(const Index &lengths, Visit visit) {
    Index at;
    for (at[3] = 0; at[3] < lengths[3]; at[3]++) {
        for (at[2] = 0; at[2] < lengths[2]; at[2]++) {
            for (at[1] = 0; at[1] < lengths[1]; at[1]++) {
                for (at[0] = 0; at[0] < lengths[0]; at[0]++) {
                    visit(at);
                }
            }
        }
    }
}

int bits_of(MPSDataType type);
bool is_float(MPSDataType type);
float to_float(MPSDataType type, uint32_t bits);
uint32_t from_float(MPSDataType type, float value);

// The contents of an array while a kernel works on them: its elements' bits, densely.
struct Values {
    Values(MPSDataType type, const Index &lengths);
    uint32_t &operator[](const Index &at) {
        return bits[at[0] + lengths[0] * (at[1] + lengths[1] * (at[2] + lengths[2] * at[3]))];
    }
    float number(const Index &at) {
        return to_float(type, (*this)[at]);
    }
    void set(const Index &at, float value) {
        (*this)[at] = from_float(type, value);
    }

    MPSDataType type;
    Index lengths;
    std::vector<uint32_t> bits;
};

struct Array {
    Index shape() const;
    bool is_transposed() const {
        return strides[0] > strides[1];
    }
    bool overlaps(const Array &other) const;
    Values read(Pass &pass) const;
    void write(Pass &pass, Values &values) const;

    Ref buffer;
    MPSDataType type;
    int rank;
    int64_t first; // like the strides, in elements
    std::array<int64_t, max_dimensions> lengths, strides;
};

using Arrays = std::vector<Array>;

Array packed_array(id<MTLBuffer> buffer, MPSDataType type, const Index &lengths);
Array array_of(MPSNDArray *array);
std::string describe(const Index &lengths);

// Fills the destination, which starts as zeros, from the sources.
using Computation = std::function<void(std::vector<Values> &sources, Values &destination)>;

// Appends a computation to a pass. `name` is what counters and injected faults know it by.
void encode(Pass &pass, const char *name, const Arrays &sources, const Array &destination,
            Computation computation);

// What a forward pass leaves for its gradient.
struct GradientState : State {
    static constexpr auto description = "an MPSState";
    std::string kernel;
    bool filled = false;
    std::vector<Index> source_shapes;
    Index result_shape;
    NSUInteger axis;
    Index strides;
};

struct Kernel : State {
    static constexpr auto description = "an MPSKernel";
    // Checks the operands, and takes the parameters as they are now. For a gradient kernel the last
    // source is the gradient.
    virtual Computation plan(const Arrays &sources, const Array &destination) = 0;
    virtual void save(GradientState &) {}
    virtual void restore(const GradientState &) {}

    const char *name;
    NSUInteger source_count;
    std::atomic<bool> encoding = false;
};

template <class T> T &start_kernel(id object, id<MTLDevice> device, NSUInteger source_count) {
    check_device(device);
    T &kernel = attach<T>(object);
    kernel.name = class_name(object);
    kernel.source_count = source_count;
    return kernel;
}

void require_shape(const Kernel &kernel, const char *what, const Index &given, const Index &wanted);

struct Quantization {
    enum { none, affine, lut, vector_lut } scheme = none;
    MPSDataType type;
    bool has_zero_point = false, has_min_value = false, implicit_zero_point = false;
    NSUInteger vector_axis = 0;

    size_t extra_count() const;
    // Checks the codes and their extras, and describes the floats that they stand for.
    std::pair<MPSDataType, Index> check(const Array &codes, const Array *extras) const;
    // Gives float32, whatever the type of the extras.
    Values dequantize(Values &codes, Values *extras) const;
};

Quantization quantization_of(MPSNDArrayQuantizationDescriptor *descriptor);

void copy_to_images(const Array &array, id<MTLCommandBuffer> commands, MPSImageBatch *images,
                    MPSImageCoordinate offset);
void copy_from_images(const Array &array, id<MTLCommandBuffer> commands, MPSImageBatch *images,
                      MPSImageCoordinate offset);
