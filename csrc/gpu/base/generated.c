#include "gpu/base/generated.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/functions.h"
#include "core/base/lock.h"

#define BUCKETS 1024
#define LONGEST_LINE 96

typedef struct {
    char text[LONGEST_LINE * (MPSX_MAX_NODES + 16)];
    size_t length;
} defines;

typedef struct generated {
    mpsx_gpu_kernel kernel;
    struct generated *next;
    char defines[];
} generated;

/* Under the core's lock. */
static generated *buckets[BUCKETS];

__attribute__((format(printf, 2, 3))) static void add(defines *lines, const char *format, ...) {
    va_list values;
    va_start(values, format);
    lines->length += (size_t)vsnprintf(lines->text + lines->length,
                                       sizeof lines->text - lines->length, format, values);
    va_end(values);
}

static void add_nodes(defines *lines, const mpsx_expression_command *expression) {
    bool is_rough = true;
    add(lines, "#define NODES");
    for (int32_t i = 0; i < expression->node_count; i++) {
        const mpsx_node *node = &expression->nodes[i];
        const uint8_t *of = node->arguments;
        if (node->function == MPSX_NODE_SOURCE) {
            add(lines, " Value v%d = SOURCE(%d);", i, 1 + of[0]);
        } else if (node->function == MPSX_NODE_CONSTANT) {
            add(lines, " Value v%d = CONSTANT(%d);", i, of[0]);
        } else if (node->function == MPSX_NODE_CONVERT) {
            add(lines, " Value v%d = settle(convert_value(v%d, %d, %d), %d);", i, of[0],
                expression->nodes[of[0]].dtype, node->dtype, node->dtype);
        } else {
            add(lines, " Value v%d = settle(apply_%s(%d, v%d, v%d, v%d), %d);", i,
                mpsx_functions[node->function].id, expression->nodes[of[2]].dtype, of[0], of[1],
                of[2], node->dtype);
            is_rough &= node->dtype != MPSX_FLOAT32;
        }
    }
    add(lines, " return v%d;\n%s", expression->node_count - 1,
        is_rough ? "#define IS_ROUGH\n" : "");
}

static void add_views(defines *lines, int32_t count, const ExpressionArguments *arguments,
                      const mpsx_gpu_specialization *chosen) {
    unsigned long long dtypes = 0, accesses = 0;
    for (int32_t view = 0; view < count; view++) {
        dtypes |= (unsigned long long)arguments->views[view].dtype << 4 * view;
        accesses |= (unsigned long long)chosen->accesses[view] << 4 * view;
    }
    add(lines,
        "#define VIEWS %d\n#define DTYPES 0x%llxUL\n#define RUN %d\n#define ACCESSES 0x%llxUL\n",
        count, dtypes, chosen->run, accesses);
    if (chosen->is_large) {
        add(lines,
            "#define RANK %d\n#define TERM_RANK %d\n#define INDEX %s\n#define IN_FLIGHT %d\n%s",
            arguments->rank, arguments->term_rank, chosen->has_small_offsets ? "int" : "long",
            chosen->in_flight, chosen->is_tiled ? "#define IS_TILED\n" : "");
    }
}

mpsx_status mpsx_gpu_find_variant(mpsx_gpu_kernel_id kernel, const char *name, const char *text,
                                  const mpsx_gpu_kernel **variant) {
    size_t length = strlen(text);
    generated **link = &buckets[mpsx_hash(MPSX_HASH_START, text, length) % BUCKETS];
    mpsx_lock();
    while (*link != NULL && strcmp((*link)->defines, text) != 0) {
        link = &(*link)->next;
    }
    if (*link == NULL && (*link = calloc(1, sizeof **link + length + 1)) != NULL) {
        mpsx_gpu_kernel *added = &(*link)->kernel;
        *added = *mpsx_gpu_kernel_at(kernel);
        added->name = name;
        added->defines = memcpy((*link)->defines, text, length);
    }
    *variant = *link != NULL ? &(*link)->kernel : NULL;
    mpsx_unlock();
    return *variant != NULL ? MPSX_OK : mpsx_fail_host_memory();
}

mpsx_status mpsx_gpu_generate(mpsx_gpu_kernel_id kernel, const mpsx_expression_command *expression,
                              const ExpressionArguments *arguments,
                              const mpsx_gpu_specialization *specialization,
                              const mpsx_gpu_kernel **variant) {
    defines lines;
    lines.length = 0;
    add_nodes(&lines, expression);
    add_views(&lines, 1 + expression->source_count, arguments, specialization);
    if (kernel == KERNEL_REDUCE) {
        add(&lines, "#define REDUCTION %d\n#define RUNS_ACROSS %d\n", arguments->reduction,
            specialization->runs_across);
        add(&lines, "#define RANKS_TERMS %d\n#define SEEKS_LEAST %d\n#define GIVES_PLACES %d\n",
            specialization->ranks_terms, specialization->seeks_least, specialization->gives_places);
    }
    const char *name =
        kernel == KERNEL_REDUCE ? "portable_generated_reduce" : "portable_generated_elementwise";
    return mpsx_gpu_find_variant(kernel, name, lines.text, variant);
}
