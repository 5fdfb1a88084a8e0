/* Every dtype. The core, the back ends, the GPU kernels and Python's names all expand from this. */
#pragma once

typedef enum { MPSX_FLOAT, MPSX_SIGNED, MPSX_UNSIGNED, MPSX_BOOLEAN } mpsx_dtype_kind;

/* X(ID, name, bits, kind, MPSDataType, its name in Metal's keys), in the order of mpsx.h's enum. */
/* clang-format off */
#define MPSX_DTYPE_TABLE(X) \
    X(FLOAT32, "float32", 32, FLOAT, Float32, "f32") \
    X(FLOAT16, "float16", 16, FLOAT, Float16, "f16") \
    X(BFLOAT16, "bfloat16", 16, FLOAT, BFloat16, "bf16") \
    X(INT64, "int64", 64, SIGNED, Invalid, "i64") \
    X(INT32, "int32", 32, SIGNED, Int32, "i32") \
    X(INT16, "int16", 16, SIGNED, Int16, "i16") \
    X(INT8, "int8", 8, SIGNED, Int8, "i8") \
    X(UINT64, "uint64", 64, UNSIGNED, Invalid, "u64") \
    X(UINT32, "uint32", 32, UNSIGNED, UInt32, "u32") \
    X(UINT16, "uint16", 16, UNSIGNED, UInt16, "u16") \
    X(UINT8, "uint8", 8, UNSIGNED, UInt8, "u8") \
    X(BOOL, "bool", 8, BOOLEAN, Invalid, "b8") \
    X(INT4, "int4", 4, SIGNED, Int4, "i4") \
    X(UINT4, "uint4", 4, UNSIGNED, UInt4, "u4")
/* clang-format on */
