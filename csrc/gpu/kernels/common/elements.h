/* Reads and writes elements whose dtype is known only at run time.
 *
 * To fetch is to start a load and keep its raw bits; to decode makes floats of them. A kernel that
 * fetches everything before it decodes anything waits for memory once. */
#include "gpu/kernels/common/arguments.h"

struct Source {
    const device uchar *bytes;
    int dtype;
    uint phase, nibble;
};

struct Destination {
    device uchar *bytes;
    int dtype;
    uint phase;
};

/* A quantized array's. */
struct CodeBuffers {
    const device uchar *codes;
    const device uchar *scale;
    const device uchar *zero_point;
    const device uchar *min_value;
    const device uchar *table;
};

FUNCTION Source open_source(const device uchar *bytes, constant Operand &operand) {
    Source source = {bytes + operand.offset, operand.dtype, operand.phase, operand.nibble};
    return source;
}

/* For a few contiguous floats that no earlier kernel is likely to have touched, such as a layer's
 * weights. The first threadgroup asks for them, a cache line for each thread. */
FUNCTION void prefetch_floats(Source source, long count, long group, uint member) {
    long at = 128 * (long)member;
    if (group == 0 && source.dtype != ABSENT && at < count * (source.dtype == FLOAT32 ? 4 : 2)) {
        prefetch(source.bytes + at);
    }
}

FUNCTION Destination open_destination(device uchar *bytes, constant Operand &operand) {
    Destination out = {bytes + operand.offset, operand.dtype, operand.phase};
    return out;
}

FUNCTION Source as_source(Destination out) {
    Source source = {out.bytes, out.dtype, out.phase, 0};
    return source;
}

FUNCTION bool is_of_kind(int dtype, mpsx_dtype_kind wanted) {
#define X(ID, name, bits, kind, ...) (dtype == ID && wanted == MPSX_##kind) ||
    return MPSX_DTYPE_TABLE(X) false;
#undef X
}

FUNCTION bool is_float(int dtype) {
    return is_of_kind(dtype, MPSX_FLOAT);
}

FUNCTION bool is_signed_integer(int dtype) {
    return is_of_kind(dtype, MPSX_SIGNED);
}

FUNCTION int width_of(int dtype) {
    /* The base 2 logarithm of each dtype's bits, a hexadecimal digit each. */
#define X(ID, name, bits, ...)                                                                     \
    (2UL + (bits > 4) + (bits > 8) + (bits > 16) + (bits > 32)) << 4 * ID |
    return 1 << (int)(((MPSX_DTYPE_TABLE(X) 0UL) >> (4 * dtype)) & 15);
#undef X
}

/* ---- Single elements of any dtype ------------------------------------------------------------ */

/* An element of 4 or 8 bits. */
FUNCTION uint load_code(Source source, long at) {
    if (source.dtype < INT4) {
        return source.bytes[at];
    }
    long nibble = at + source.nibble;
    return ((uint)source.bytes[nibble >> 1] >> (((uint)nibble & 1) * 4)) & 15;
}

FUNCTION ulong load_bits(Source source, long at) {
    switch (width_of(source.dtype)) {
    case 64:
        return ((const device ulong *)source.bytes)[at];
    case 32:
        return ((const device uint *)source.bytes)[at];
    case 16:
        return ((const device ushort *)source.bytes)[at];
    default:
        return load_code(source, at);
    }
}

/* For elements of 8 bits or more. */
FUNCTION void store_bits(Destination out, long at, ulong bits) {
    switch (width_of(out.dtype)) {
    case 64:
        ((device ulong *)out.bytes)[at] = bits;
        break;
    case 32:
        ((device uint *)out.bytes)[at] = (uint)bits;
        break;
    case 16:
        ((device ushort *)out.bytes)[at] = (ushort)bits;
        break;
    default:
        out.bytes[at] = (uchar)bits;
    }
}

FUNCTION long decode_integer(ulong bits, int dtype) {
    ulong sign = is_signed_integer(dtype) ? 1UL << (width_of(dtype) - 1) : 0UL;
    return (long)((bits ^ sign) - sign);
}

/* An element of 4 or 8 bits as a float. Placed in the mantissa of 2^23, its bits count ones, which
 * is exact and cheaper than a conversion. */
FUNCTION float code_value(uint code, int dtype) {
    uint zero = 0x4b000000u | (dtype == INT4 ? 8u : dtype == INT8 ? 128u : 0u);
    return float_from_bits(code ^ zero) - float_from_bits(zero);
}

FUNCTION long load_integer(Source source, long at) {
    return decode_integer(load_bits(source, at), source.dtype);
}

/* ---- Single floats --------------------------------------------------------------------------- */

FUNCTION float negative_infinity() {
    return float_from_bits(0xff800000u);
}

FUNCTION uint fetch_float(Source source, long at) {
    if (source.dtype == FLOAT32) {
        return ((const device uint *)source.bytes)[at];
    }
    return ((const device ushort *)source.bytes)[at];
}

FUNCTION float decode_float(uint bits, int dtype) {
    float widened = float_from_bits(bits << (dtype == BFLOAT16 ? 16 : 0));
    return dtype == FLOAT16 ? float16_to_float(bits) : widened;
}

FUNCTION uint encode_float(float value, int dtype) {
    if (dtype == FLOAT32) {
        return float_to_bits(value);
    }
    return dtype == FLOAT16 ? float_to_float16(value) : float_to_bfloat16(value);
}

/* For the half types. */
FUNCTION uint encode_pair(float low, float high, int dtype) {
    return dtype == FLOAT16 ? floats_to_float16(low, high) : floats_to_bfloat16(low, high);
}

FUNCTION float load_float(Source source, long at) {
    return decode_float(fetch_float(source, at), source.dtype);
}

FUNCTION void store_float(Destination out, long at, float value) {
    if (out.dtype == FLOAT32) {
        ((device float *)out.bytes)[at] = value;
    } else {
        ((device ushort *)out.bytes)[at] = (ushort)encode_float(value, out.dtype);
    }
}

/* ---- Runs of 4, 8 or 16 floats --------------------------------------------------------------- */

template <int N> struct Run {
    float at[N];
};

/* As in memory, so a half type fills only the first N / 2 words. */
template <int N> struct RawRun {
    uint words[N];
};

/* Reads a power of two of words, aligned to their size or to 16 bytes. */
template <int N> FUNCTION void read_words(const device uchar *bytes, thread uint *words) {
    if (N == 1) {
        words[0] = *(const device uint *)bytes;
    } else if (N == 2) {
        uint2 two = *(const device uint2 *)bytes;
        words[0] = two.x;
        words[1] = two.y;
    } else {
        UNROLL
        for (int i = 0; i < N / 4; i++) {
            uint4 four = ((const device uint4 *)bytes)[i];
            words[4 * i] = four.x;
            words[4 * i + 1] = four.y;
            words[4 * i + 2] = four.z;
            words[4 * i + 3] = four.w;
        }
    }
}

template <int N> FUNCTION void write_words(device uchar *bytes, const thread uint *words) {
    if (N == 2) {
        uint2 two = {words[0], words[1]};
        *(device uint2 *)bytes = two;
    } else {
        UNROLL
        for (int i = 0; i < N / 4; i++) {
            uint4 four = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
            ((device uint4 *)bytes)[i] = four;
        }
    }
}

/* Whether a run of N floats can be moved by wide accesses. */
template <int N> FUNCTION bool is_wide(int dtype, uint phase, long at, long stride, int count) {
    uint misalignment = dtype == FLOAT32 ? (phase + 4 * (uint)at) & 15u
                                         : (phase + 2 * (uint)at) & (N == 4 ? 7u : 15u);
    return count == N && stride == 1 && misalignment == 0;
}

template <int N> FUNCTION RawRun<N> fetch_wide_run(Source source, long at) {
    RawRun<N> raw = {};
    if (source.dtype == FLOAT32) {
        read_words<N>(source.bytes + 4 * at, raw.words);
    } else {
        read_words<N / 2>(source.bytes + 2 * at, raw.words);
    }
    return raw;
}

/* The first `count` of a run, and zeros after them. */
template <int N> FUNCTION RawRun<N> fetch_run(Source source, long at, long stride, int count) {
    if (LIKELY(is_wide<N>(source.dtype, source.phase, at, stride, count))) {
        return fetch_wide_run<N>(source, at);
    }
    RawRun<N> raw = {};
    if (count <= 0) {
        return raw;
    }
    /* Or the caller's loop would keep each of these rare addresses in a register. */
    at = opaque(at);
    stride = opaque(stride);
    if (source.dtype == FLOAT32) {
        const device uint *element = (const device uint *)source.bytes + at;
        UNROLL
        for (int i = 0; i < N; i++, element += stride) {
            raw.words[i] = i < count ? *element : 0u;
        }
    } else {
        const device ushort *element = (const device ushort *)source.bytes + at;
        UNROLL
        for (int i = 0; i < N; i++, element += stride) {
            uint bits = i < count ? *element : 0u;
            raw.words[i / 2] |= bits << (i % 2 * 16);
        }
    }
    return raw;
}

template <int N> FUNCTION Run<N> decode_run(RawRun<N> raw, int dtype) {
    Run<N> run;
    if (dtype == FLOAT32) {
        UNROLL
        for (int i = 0; i < N; i++) {
            run.at[i] = float_from_bits(raw.words[i]);
        }
    } else if (dtype == FLOAT16) {
        UNROLL
        for (int i = 0; i < N; i++) {
            run.at[i] = float16_to_float(raw.words[i / 2] >> (i % 2 * 16));
        }
    } else {
        UNROLL
        for (int i = 0; i < N / 2; i++) {
            run.at[2 * i] = float_from_bits(raw.words[i] << 16);
            run.at[2 * i + 1] = float_from_bits(raw.words[i] & 0xffff0000u);
        }
    }
    return run;
}

template <int N> FUNCTION Run<N> load_run(Source source, long at, long stride, int count) {
    return decode_run<N>(fetch_run<N>(source, at, stride, count), source.dtype);
}

template <int N> FUNCTION Run<N> gather_run(Source source, const thread int *places) {
    RawRun<N> raw = {};
    if (source.dtype == FLOAT32) {
        UNROLL
        for (int i = 0; i < N; i++) {
            raw.words[i] = ((const device uint *)source.bytes)[places[i]];
        }
    } else {
        UNROLL
        for (int i = 0; i < N; i++) {
            uint bits = ((const device ushort *)source.bytes)[places[i]];
            raw.words[i / 2] |= bits << (i % 2 * 16);
        }
    }
    return decode_run<N>(raw, source.dtype);
}

template <int N> FUNCTION Run<N> repeated(float value) {
    Run<N> run;
    UNROLL
    for (int i = 0; i < N; i++) {
        run.at[i] = value;
    }
    return run;
}

template <int N> FUNCTION Run<N> add_runs(Run<N> a, Run<N> b) {
    UNROLL
    for (int i = 0; i < N; i++) {
        a.at[i] += b.at[i];
    }
    return a;
}

template <int N> FUNCTION Run<N> add_multiple(Run<N> a, float factor, Run<N> b) {
    UNROLL
    for (int i = 0; i < N; i++) {
        a.at[i] = multiply_add(factor, b.at[i], a.at[i]);
    }
    return a;
}

template <int N> FUNCTION void store_wide_run(Destination out, long at, Run<N> run) {
    uint words[N];
    if (out.dtype == FLOAT32) {
        UNROLL
        for (int i = 0; i < N; i++) {
            words[i] = float_to_bits(run.at[i]);
        }
        write_words<N>(out.bytes + 4 * at, words);
        return;
    }
    if (out.dtype == FLOAT16) {
        UNROLL
        for (int i = 0; i < N / 2; i++) {
            words[i] = floats_to_float16(run.at[2 * i], run.at[2 * i + 1]);
        }
    } else {
        UNROLL
        for (int i = 0; i < N / 2; i++) {
            words[i] = floats_to_bfloat16(run.at[2 * i], run.at[2 * i + 1]);
        }
    }
    write_words<N / 2>(out.bytes + 2 * at, words);
}

template <int N>
FUNCTION void store_run(Destination out, long at, long stride, int count, Run<N> run) {
    if (LIKELY(is_wide<N>(out.dtype, out.phase, at, stride, count))) {
        store_wide_run<N>(out, at, run);
        return;
    }
    if (count <= 0) {
        return;
    }
    at = opaque(at);
    UNROLL
    for (int i = 0; i < N; i++, at += stride) {
        if (i < count) {
            store_float(out, at, run.at[i]);
        }
    }
}
