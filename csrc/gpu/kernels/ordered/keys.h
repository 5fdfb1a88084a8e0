/* Keys: unsigned integers whose order is that of the elements, with NaN last and the zeros alike.
 */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/lanes.h"
#include "gpu/kernels/ordered/arguments.h"

/* For elements of up to 32 bits. */
struct KeyFormat {
    uint top, flips, infinity; /* `infinity` is 0 for integers */
};

FUNCTION KeyFormat key_format(int dtype) {
    KeyFormat format = {1u << (smaller(width_of(dtype), 32) - 1), 0, 0};
    format.flips = is_signed_integer(dtype) ? format.top : 0;
    format.infinity = dtype == FLOAT32    ? 0x7f800000u
                      : dtype == FLOAT16  ? 0x7c00u
                      : dtype == BFLOAT16 ? 0x7f80u
                                          : 0u;
    return format;
}

FUNCTION uint narrow_key(uint bits, KeyFormat format) {
    uint magnitude = bits & (format.top - 1);
    uint key = bits == magnitude ? format.top + magnitude : format.top - magnitude;
    return format.infinity == 0          ? bits ^ format.flips
           : magnitude > format.infinity ? 0xffffffffu
                                         : key;
}

FUNCTION ulong wide_key(ulong bits, int dtype) {
    return dtype == INT64 ? bits ^ 1UL << 63 : bits;
}
