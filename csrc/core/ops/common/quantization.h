/* Checks codes and extras against their mpsx_quantization, and makes a tensor of them. */
#pragma once

#include "core/ops/common/tensor.h"

/* Copies a caller's quantization once it is found to be valid. NULL becomes a scheme of NONE, which
 * stands for plain floats throughout. */
mpsx_status mpsx_take_quantization(const mpsx_quantization *given, mpsx_quantization *taken);
mpsx_status mpsx_check_precision(mpsx_precision precision);

int32_t mpsx_count_extras(const mpsx_quantization *quantization);
/* Checks that `count` is right for the values or codes, followed by their extras. */
mpsx_status mpsx_check_array_count(const mpsx_quantization *quantization, int32_t count);

/* `name` is what messages call the codes. A `block_shape` that fits only with its last two lengths
 * swapped is taken that way, so that a weight's descriptor also serves its transpose. */
mpsx_status mpsx_tensor_load(mpsx_tensor *tensor, const mpsx_quantization *quantization,
                             const mpsx_array *values, mpsx_array *const *extras, const char *name);
/* The same for a caller's weight, which has not been checked. A matrix must have a rank of 2. */
mpsx_status mpsx_tensor_load_weight(mpsx_tensor *tensor, const mpsx_weight *weight);
mpsx_status mpsx_tensor_load_matrix(mpsx_tensor *tensor, const mpsx_weight *weight);
