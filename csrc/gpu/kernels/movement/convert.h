/* A strided copy from any dtype to any other. An item is an element, or a byte of a 4-bit `out`. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"

/* Truncates and saturates, with NaN as 0. */
FUNCTION ulong float_to_integer(float value, int dtype) {
    bool is_signed = is_signed_integer(dtype);
    int magnitude_bits = width_of(dtype) - (is_signed ? 1 : 0);
    float limit = float_from_bits((uint)(127 + magnitude_bits) << 23);
    ulong greatest = ~0UL >> (64 - magnitude_bits);
    if (value >= limit) {
        return greatest;
    }
    if (value > 0.0f) {
        return (ulong)value;
    }
    if (is_signed && value < 0.0f) {
        return value <= -limit ? ~greatest : (ulong)(long)value;
    }
    return 0;
}

/* On the way to a half type, what float32 would round off only sets the last bit that it keeps,
 * so that the value is rounded once. */
FUNCTION float integer_to_float(ulong value, int dtype) {
    float factor = 1.0f;
    while (dtype != FLOAT32 && (value >> 24) != 0) {
        value = (value >> 8) | ((value & 255) != 0 ? 1 : 0);
        factor *= 256.0f;
    }
    return (float)value * factor;
}

FUNCTION ulong convert_bits(ulong bits, int from, int to) {
    if (is_float(from)) {
        float value = decode_float((uint)bits, from);
        if (to == BOOL) {
            return (float_to_bits(value) << 1) != 0 ? 1 : 0;
        }
        return is_float(to) ? encode_float(value, to) : float_to_integer(value, to);
    }
    long value = decode_integer(bits, from);
    if (from == BOOL || to == BOOL) {
        value = value != 0 ? 1 : 0;
    }
    if (is_float(to)) {
        bool negative = from != UINT64 && value < 0;
        float magnitude = integer_to_float(negative ? 0 - (ulong)value : (ulong)value, to);
        return encode_float(negative ? -magnitude : magnitude, to);
    }
    return (ulong)value;
}

KERNEL(portable_convert, GROUP_THREADS, CopyArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2)) {
    BEGIN_KERNEL;
    Share share = share_of(args.rows.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    Source source = open_source(source_bytes, args.source);
    Destination out = open_destination(out_bytes, args.out);
    Place place = locate(args.rows.walk, share.row);
    long stride = args.rows.strides[1];
    NO_UNROLL
    for (int i = 0; i < share.count; i++) {
        long item = share.first + i * share.step;
        long column = out.dtype < INT4 ? item : 2 * item;
        long from = place.at[1] + column * stride;
        ulong bits = convert_bits(load_bits(source, from), source.dtype, out.dtype);
        if (out.dtype < INT4) {
            store_bits(out, place.at[0] + column * args.rows.strides[0], bits);
            continue;
        }
        bits &= 15;
        if (column + 1 < args.rows.columns) {
            bits |= convert_bits(load_bits(source, from + stride), source.dtype, out.dtype) << 4;
        }
        out.bytes[place.at[0] / 2 + item] = (uchar)bits;
    }
}
