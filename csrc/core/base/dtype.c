#include "core/base/dtype.h"

#include <inttypes.h>
#include <math.h>

#include "core/base/error.h"

const char *mpsx_dtype_name(mpsx_dtype dtype) {
    switch ((enum mpsx_dtypes)dtype) {
#define X(ID, name, ...)                                                                           \
    case MPSX_##ID:                                                                                \
        return name;
        MPSX_DTYPE_TABLE(X)
#undef X
    }
    return NULL;
}

int32_t mpsx_dtype_bits(mpsx_dtype dtype) {
    return mpsx_is_dtype(dtype) ? mpsx_bits(dtype) : 0;
}

mpsx_dtype mpsx_dtype_promote(mpsx_dtype a, mpsx_dtype b) {
    if (!mpsx_is_dtype(a) || !mpsx_is_dtype(b)) {
        return 0;
    }
    if (a == b || b == MPSX_BOOL || a == MPSX_BOOL) {
        return a == MPSX_BOOL ? b : a;
    }
    if (mpsx_is_float(a) || mpsx_is_float(b)) {
        return !mpsx_is_float(a) ? b : !mpsx_is_float(b) ? a : MPSX_FLOAT32;
    }
    if (mpsx_is_signed_integer(a) == mpsx_is_signed_integer(b)) {
        return mpsx_bits(a) > mpsx_bits(b) ? a : b;
    }
    /* A signed type needs twice the bits of the unsigned one that it holds. */
    int32_t a_bits = mpsx_bits(a) << !mpsx_is_signed_integer(a);
    int32_t b_bits = mpsx_bits(b) << !mpsx_is_signed_integer(b);
    for (mpsx_dtype wide = 1; wide <= MPSX_LAST_DTYPE; wide++) {
        if (mpsx_is_signed_integer(wide) &&
            mpsx_bits(wide) == (a_bits > b_bits ? a_bits : b_bits)) {
            return wide;
        }
    }
    return 0;
}

mpsx_status mpsx_check_dtype(mpsx_dtype dtype) {
    if (!mpsx_is_dtype(dtype)) {
        return mpsx_fail(MPSX_ERROR_TYPE, "%" PRId32 " is not an mpsx_dtype", dtype);
    }
    return MPSX_OK;
}

static double as_real(const mpsx_scalar *scalar) {
    if (mpsx_is_float(scalar->dtype)) {
        return scalar->value.real;
    }
    return mpsx_is_signed_integer(scalar->dtype) ? (double)scalar->value.integer
                                                 : (double)scalar->value.natural;
}

/* Gives the two's complement bits, unless the scalar is fractional or outside the dtype's range. */
static bool as_integer(const mpsx_scalar *scalar, mpsx_dtype dtype, uint64_t *bits) {
    double real = as_real(scalar);
    *bits = scalar->value.natural;
    if (mpsx_is_float(scalar->dtype)) {
        if (real != trunc(real) || real < -0x1p63 || real >= 0x1p64) {
            return false;
        }
        *bits = real < 0 ? (uint64_t)(int64_t)real : (uint64_t)real;
    }
    bool is_signed = mpsx_is_signed_integer(dtype);
    uint64_t greatest = UINT64_MAX >> (64 - mpsx_bits(dtype) + is_signed);
    return real < 0 ? is_signed && ~*bits <= greatest : *bits <= greatest;
}

/* Rounds to odd, so that rounding again to a half type gives what rounding once would. */
static float narrow_for_half(double real) {
    float nearest = (float)real;
    if (nearest == real || !isfinite(nearest)) {
        return nearest;
    }
    uint32_t truncated = mpsx_float_to_bits(nearest) - (fabs(nearest) > fabs(real));
    return mpsx_float_from_bits(truncated | 1);
}

mpsx_status mpsx_scalar_store(const mpsx_scalar *scalar, mpsx_dtype dtype, void *element) {
    MPSX_TRY(mpsx_check_dtype(scalar->dtype));
    double real = as_real(scalar);
    uint64_t bits;
    if (dtype == MPSX_FLOAT32) {
        bits = mpsx_float_to_bits((float)real);
    } else if (dtype == MPSX_FLOAT16) {
        bits = mpsx_float_to_float16(narrow_for_half(real));
    } else if (dtype == MPSX_BFLOAT16) {
        bits = mpsx_float_to_bfloat16(narrow_for_half(real));
    } else if (dtype == MPSX_BOOL) {
        bits = real != 0;
    } else if (!as_integer(scalar, dtype, &bits)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%s cannot hold %.17g", mpsx_dtype_name(dtype), real);
    }
    /* Every host and device is little-endian. */
    memcpy(element, &bits, (size_t)mpsx_item_size(dtype));
    return MPSX_OK;
}
