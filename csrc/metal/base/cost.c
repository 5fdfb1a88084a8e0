#include "metal/base/cost.h"

#include <stdlib.h>

#include "core/base/dtype.h"
#include "core/base/error.h"

/* The slowest supported GPU, the M1's, is specified at 68 GB/s and about 1.3e12 multiply-adds a
 * second. These assume that a kernel reaches a fifth of the latter. A buffer then takes 30 ms. */
#define COST_OF_A_BYTE 4
#define USUAL_BUDGET 8e9
#define SORT_PASSES 32

static double cost_of_moving(const mpsx_view *view) {
    return (double)mpsx_view_size(view) * mpsx_bits(view->dtype) / 8 * COST_OF_A_BYTE;
}

double mpsx_metal_product_cost(const mpsx_matmul_command *product) {
    return (double)mpsx_view_size(&product->out) * (double)product->k;
}

/* Every query may see every key. */
static double attention_cost(const mpsx_attention_command *attention) {
    double columns =
        (double)mpsx_view_size(&attention->q) + (double)mpsx_view_size(&attention->out);
    return columns * (double)mpsx_key_count(attention);
}

double mpsx_metal_cost(const mpsx_command *command) {
    double cost = 0;
    switch (command->op) {
    /* These touch only a part of their largest operand. */
    case MPSX_OP_EMBEDDING:
        return 2 * cost_of_moving(&command->embedding.out);
    case MPSX_OP_GATHER:
        return 2 * cost_of_moving(&command->index.out);
    case MPSX_OP_SCATTER:
        return 2 * cost_of_moving(&command->index.source);
    case MPSX_OP_INDEXED_MATMUL: /* at worst, each row reads a matrix of its own */
        return (double)mpsx_view_size(&command->indexed_matmul.out) *
               (double)command->indexed_matmul.a.shape[2] * (1 + COST_OF_A_BYTE);
    case MPSX_OP_SLICE:
        return 2 * cost_of_moving(&command->slice.out);

    case MPSX_OP_MATMUL:
        cost = mpsx_metal_product_cost(&command->matmul);
        break;
    case MPSX_OP_ATTENTION:
        cost = attention_cost(&command->attention);
        break;
    case MPSX_OP_CONVOLUTION:
        cost = mpsx_convolution_terms(&command->convolution);
        break;
    case MPSX_OP_SAMPLE:
        cost = SORT_PASSES * cost_of_moving(&command->sample.logits);
        break;
    case MPSX_OP_SORT:
        cost = SORT_PASSES * cost_of_moving(&command->sort.source);
        break;
    default:
        break;
    }
    for (int32_t i = 0; i < command->operand_count; i++) {
        cost += cost_of_moving(command->operands[i]);
    }
    return cost;
}

mpsx_status mpsx_metal_read_budget(double *budget) {
    const char *text = getenv("MPSX_METAL_BUFFER_WORK");
    *budget = USUAL_BUDGET;
    if (text == NULL || *text == '\0') {
        return MPSX_OK;
    }
    char *end;
    *budget = strtod(text, &end);
    if (*end != '\0' || !(*budget >= 1)) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "MPSX_METAL_BUFFER_WORK is \"%s\"; it must be a number of multiply-adds, "
                         "such as 1e9",
                         text);
    }
    return MPSX_OK;
}
