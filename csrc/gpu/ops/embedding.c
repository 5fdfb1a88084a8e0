/* Plans an embedding, which is a gather or a dequantization. */
#include "gpu/ops/ops.h"

mpsx_status mpsx_gpu_plan_embedding(mpsx_gpu_planner *planner,
                                    const mpsx_embedding_command *embedding) {
    if (embedding->codebook) {
        mpsx_dequantize_command rows = {embedding->table, embedding->out, embedding->codebook};
        return mpsx_gpu_dequantize_rows(planner, &rows, &embedding->indices);
    }
    mpsx_index_command gather = {embedding->table, embedding->indices, .out = embedding->out};
    return mpsx_gpu_gather_from(planner, &gather, 0);
}
