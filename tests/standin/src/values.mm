// Element types, and moving elements between a buffer and a kernel.
#include "mps.h"

#include <bit>

int bits_of(MPSDataType type) {
    return type & 0xff;
}

bool is_float(MPSDataType type) {
    return type & 0x10000000;
}

float to_float(MPSDataType type, uint32_t bits) {
    switch (type) {
    case MPSDataTypeFloat32:
        return std::bit_cast<float>(bits);
    case MPSDataTypeFloat16:
        return std::bit_cast<_Float16>(uint16_t(bits));
    case MPSDataTypeBFloat16:
        return std::bit_cast<float>(bits << 16);
    default:
        bool negative = type & 0x20000000 && bits >> (bits_of(type) - 1);
        return int64_t(bits) - (int64_t(negative) << bits_of(type));
    }
}

uint32_t from_float(MPSDataType type, float value) {
    auto bits = std::bit_cast<uint32_t>(value);
    switch (type) {
    case MPSDataTypeFloat32:
        return bits;
    case MPSDataTypeFloat16:
        return std::bit_cast<uint16_t>(_Float16(value));
    case MPSDataTypeBFloat16:
        return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    default:
        return int64_t(value) & ((int64_t{1} << bits_of(type)) - 1);
    }
}

Values::Values(MPSDataType type, const Index &lengths)
    : type(type), lengths(lengths), bits(lengths[0] * lengths[1] * lengths[2] * lengths[3]) {}

Index Array::shape() const {
    return {lengths[0], lengths[1], lengths[2], lengths[3]};
}

std::string describe(const Index &lengths) {
    std::string text;
    for (int64_t length : lengths) {
        text += (text.empty() ? "[" : ", ") + std::to_string(length);
    }
    return text + "]";
}

namespace {

// Visits each element's address, and for a nibble its shift, in the order of Values::bits.
template <class Visit> void for_each_element(const Array &array, Visit visit) {
    char *bytes = state_of<Buffer>(array.buffer.get()).bytes;
    const int64_t *strides = array.strides.data();
    int bits = bits_of(array.type);
    for_each_index(array.shape(), [&](const Index &at) {
        int64_t bit = bits * (array.first + at[0] * strides[0] + at[1] * strides[1] +
                              at[2] * strides[2] + at[3] * strides[3]);
        visit(bytes + bit / 8, bit % 8);
    });
}

size_t bytes_of(MPSDataType type) {
    return (bits_of(type) + 7) / 8;
}

void trace(const Array &array, Footprint &footprint) {
    for_each_element(array, [&](char *at, int) { footprint.add(at, bytes_of(array.type)); });
}

bool is_aliased(const Array &array) {
    return *state_of<Buffer>(array.buffer.get()).aliased;
}

std::pair<char *, char *> span_of(const Array &array) {
    int64_t end = array.first + 1;
    for (int dimension = 0; dimension < max_dimensions; dimension++) {
        end += (array.lengths[dimension] - 1) * array.strides[dimension];
    }
    char *bytes = state_of<Buffer>(array.buffer.get()).bytes;
    int bits = bits_of(array.type);
    return {bytes + array.first * bits / 8, bytes + (end * bits + 7) / 8};
}

} // namespace

bool Array::overlaps(const Array &other) const {
    auto [start, end] = span_of(*this);
    auto [other_start, other_end] = span_of(other);
    if (start >= other_end || other_start >= end) {
        return false;
    }
    Footprint mine, theirs;
    trace(*this, mine);
    trace(other, theirs);
    return mine.meets(theirs);
}

Values Array::read(Pass &pass) const {
    if (is_aliased(*this)) {
        trace(*this, pass.read);
    }
    Values values(type, shape());
    uint32_t *next = values.bits.data();
    int bits = bits_of(type);
    for_each_element(*this, [&](char *at, int shift) {
        *next++ = bits == 32   ? *reinterpret_cast<uint32_t *>(at)
                  : bits == 16 ? *reinterpret_cast<uint16_t *>(at)
                               : uint8_t(*at) >> shift & ((1 << bits) - 1);
    });
    return values;
}

void Array::write(Pass &pass, Values &values) const {
    if (is_aliased(*this)) {
        trace(*this, pass.written);
    }
    const uint32_t *next = values.bits.data();
    int bits = bits_of(type);
    for_each_element(*this, [&](char *at, int shift) {
        uint32_t value = *next++;
        if (bits == 32) {
            *reinterpret_cast<uint32_t *>(at) = value;
        } else if (bits == 16) {
            *reinterpret_cast<uint16_t *>(at) = value;
        } else {
            *at = bits == 8 ? value : (*at & ~(15 << shift)) | (value & 15) << shift;
        }
    });
}
