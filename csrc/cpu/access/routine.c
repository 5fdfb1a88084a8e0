#include "cpu/access/routine.h"

#include "cpu/access/single.h"

typedef struct {
    mpsx_cpu_routine *routine;
    const mpsx_cpu_tiling *tiling;
    uint8_t slots[MPSX_MAX_NODES];
    int32_t link_count;
} planner;

static bool is_half(mpsx_dtype dtype) {
    return mpsx_cpu_working_dtype(dtype) != dtype;
}

static mpsx_cpu_instruction *add(planner *self, mpsx_cpu_instruction_kind kind, uint8_t out,
                                 uint8_t from) {
    mpsx_cpu_instruction *added = &self->routine->instructions[self->routine->length++];
    *added = (mpsx_cpu_instruction){kind, out, {from, from, from}, {NULL}};
    return added;
}

static void add_conversion(planner *self, uint8_t out, mpsx_dtype to, uint8_t slot,
                           mpsx_dtype from) {
    add(self, MPSX_CPU_LOOP, out, slot)->loop = mpsx_cpu_isa.conversion_loops[from][to];
}

static void add_move(planner *self, uint8_t to, uint8_t from) {
    const mpsx_cpu_tiling *tiling = self->tiling;
    int32_t view = to == 0 ? 0 : from;
    mpsx_cpu_move *move = &self->routine->moves[view];
    mpsx_cpu_plan_move(move, mpsx_item_size(mpsx_cpu_tiled_view(tiling, view)->dtype), tiling->rank,
                       self->routine->extents, to == 0 ? tiling->strides[0] : NULL,
                       from < MPSX_CPU_VIEWS ? tiling->strides[from] : NULL);
    add(self, MPSX_CPU_MOVE, to, from)->move = move;
}

/* Loops run to the end of a group, so they can use an array's own memory only for whole groups. */
static bool is_usable(const planner *self, int32_t view) {
    const mpsx_cpu_routine *routine = self->routine;
    return routine->count == routine->padded_count &&
           mpsx_cpu_is_dense(self->tiling->rank, routine->extents, self->tiling->strides[view]);
}

/* Whether the next block is mostly the same one, in that view. */
static bool stays(const mpsx_cpu_tiling *tiling, int32_t view) {
    int32_t axis = tiling->rank - 1;
    while (axis > 0 && tiling->grid[axis] == 1) {
        axis--;
    }
    return tiling->strides[view][axis] == 0;
}

/* Returns the slot of its values. */
static uint8_t add_source(planner *self, uint8_t view, mpsx_dtype dtype, uint8_t own) {
    mpsx_cpu_routine *routine = self->routine;
    bool is_in_place = is_usable(self, view);
    if (is_in_place && !is_half(dtype)) {
        return view;
    }
    mpsx_cpu_instruction *guard =
        stays(self->tiling, view) ? add(self, MPSX_CPU_SKIP_IF_LOADED, own, view) : NULL;
    int32_t first = routine->length;
    uint8_t raw = is_in_place ? view : is_half(dtype) ? MPSX_CPU_SPARE : own;
    if (!is_in_place) {
        add_move(self, raw, view);
    }
    /* What lay there might be a slow case of some function, such as a subnormal number. */
    if (routine->count < routine->padded_count) {
        add(self, MPSX_CPU_CLEAR_TAIL, raw, raw)->size = mpsx_item_size(dtype);
    }
    if (is_half(dtype)) {
        add_conversion(self, own, MPSX_FLOAT32, raw, dtype);
    }
    if (guard != NULL) {
        guard->skipped = routine->length - first;
    }
    return own;
}

/* Returns the slot of its values, which are yet to be rounded to a half type unless `rounds`. */
static uint8_t add_function(planner *self, const mpsx_node *node, uint8_t own, bool rounds) {
    const mpsx_node *nodes = self->tiling->command->nodes;
    mpsx_dtype from = mpsx_cpu_working_dtype(nodes[node->arguments[2]].dtype);
    mpsx_dtype to = mpsx_cpu_working_dtype(node->dtype);
    uint8_t slot = self->slots[node->arguments[0]];
    rounds &= is_half(node->dtype);
    if (node->function != MPSX_NODE_CONVERT) {
        mpsx_cpu_instruction *added = add(self, MPSX_CPU_LOOP, own, slot);
        bool takes_number = nodes[node->arguments[1]].function == MPSX_NODE_CONSTANT;
        added->loop = mpsx_cpu_function_loop(node->function, from, takes_number);
        added->arguments[1] = self->slots[node->arguments[1]];
        added->arguments[2] = self->slots[node->arguments[2]];
    } else if (node->dtype == MPSX_BFLOAT16 && from != to && mpsx_bits(from) > 16) {
        /* By way of float32, wide integers would be rounded twice. */
        add_conversion(self, MPSX_CPU_SPARE, MPSX_BFLOAT16, slot, from);
        add_conversion(self, own, to, MPSX_CPU_SPARE, MPSX_BFLOAT16);
        return own;
    } else if (from != MPSX_FLOAT32 || to != MPSX_FLOAT32) {
        add_conversion(self, own, to, slot, from);
    } else if (rounds) {
        add_conversion(self, own, node->dtype, slot, node->dtype);
        return own;
    } else if (own != 0 && (nodes[node->arguments[0]].argument_count == 0 ||
                            node == &nodes[self->tiling->command->node_count - 1])) {
        return slot; /* nothing else will be put there */
    } else {
        add(self, MPSX_CPU_LOOP, own, slot)->loop = mpsx_cpu_isa.function_loops[MPSX_POSITIVE][to];
    }
    if (rounds) {
        add_conversion(self, own, node->dtype, own, node->dtype);
    }
    return own;
}

static void add_chain(planner *self, int32_t first, int32_t end) {
    const mpsx_expression_command *command = self->tiling->command;
    mpsx_cpu_link *links = self->routine->links;
    mpsx_cpu_instruction *chain = add(self, MPSX_CPU_CHAIN, 0, 0);
    chain->links.first = self->link_count;
    self->link_count += mpsx_cpu_link_nodes(links + self->link_count, command, first, end,
                                            self->slots, MPSX_CPU_VIEWS);
    chain->links.count = self->link_count - chain->links.first;
}

static void add_functions(planner *self) {
    const mpsx_expression_command *command = self->tiling->command;
    int32_t count = command->node_count - self->tiling->gives_factors;
    for (int32_t i = 0, end; i < count; i = end) {
        const mpsx_node *node = &command->nodes[i];
        end = node->argument_count > 0 ? mpsx_cpu_chain_end(command, i, count) : i + 1;
        if (end == i) {
            bool is_stored = ++end == command->node_count && !self->tiling->gives_terms;
            self->slots[i] = add_function(self, node, self->slots[i], !is_stored);
        } else if (node->argument_count > 0) {
            add_chain(self, i, end);
        }
    }
}

static void add_store(planner *self, uint8_t slot) {
    mpsx_dtype dtype = self->tiling->command->out.dtype;
    if (is_half(dtype)) {
        uint8_t halves = is_usable(self, 0) ? 0 : MPSX_CPU_SPARE;
        add_conversion(self, halves, dtype, slot, MPSX_FLOAT32);
        slot = halves;
    }
    if (slot != 0) {
        add_move(self, 0, slot);
    }
}

static void describe_dense_terms(planner *self) {
    const mpsx_cpu_tiling *tiling = self->tiling;
    mpsx_cpu_routine *routine = self->routine;
    int64_t rows = mpsx_shape_size(tiling->row_axis, routine->extents);
    int64_t length =
        mpsx_shape_size(tiling->rank - tiling->row_axis, routine->extents + tiling->row_axis);
    mpsx_dtype dtype = tiling->command->nodes[tiling->command->node_count - 1].dtype;
    routine->terms = (mpsx_cpu_terms){NULL, mpsx_cpu_working_dtype(dtype), rows, length, length};
}

/* Whether the lone source's block is terms as it lies. */
static bool try_terms_in_place(planner *self) {
    const mpsx_cpu_tiling *tiling = self->tiling;
    const int64_t *strides = tiling->strides[1], *extents = self->routine->extents;
    mpsx_cpu_terms terms = self->routine->terms;
    terms.dtype = tiling->command->sources[0].dtype;
    for (int64_t axis = tiling->row_axis - 1, rows = 1; axis >= 0; rows *= extents[axis--]) {
        terms.stride = rows == 1 && extents[axis] > 1 ? strides[axis] : terms.stride;
        if (extents[axis] > 1 && strides[axis] != rows * terms.stride) {
            return false;
        }
    }
    if (!mpsx_cpu_is_dense(tiling->rank - tiling->row_axis, extents + tiling->row_axis,
                           strides + tiling->row_axis) ||
        (!tiling->takes_gaps && terms.stride != terms.length)) {
        return false;
    }
    self->routine->terms = terms;
    self->routine->result = 1;
    return true;
}

void mpsx_cpu_plan_routine(mpsx_cpu_routine *routine, const mpsx_cpu_tiling *tiling) {
    planner self;
    self.routine = routine;
    self.tiling = tiling;
    self.link_count = 0;
    const mpsx_node *nodes = tiling->command->nodes;
    int32_t last = tiling->command->node_count - 1;
    routine->count = mpsx_shape_size(tiling->rank, routine->extents);
    routine->padded_count = (routine->count + tiling->group - 1) & -tiling->group;
    routine->length = 0;
    bool is_lone_source = last == 0 && nodes[0].function == MPSX_NODE_SOURCE;
    if (tiling->gives_terms) {
        describe_dense_terms(&self);
        if (is_lone_source && try_terms_in_place(&self)) {
            return;
        }
    } else if (is_lone_source) {
        add_move(&self, 0, 1);
        return;
    }
    for (int32_t i = 0; i <= last; i++) {
        const mpsx_node *node = &nodes[i];
        uint8_t own = MPSX_CPU_FIRST_REGISTER + tiling->registers[i];
        if (node->function == MPSX_NODE_SOURCE) {
            own = add_source(&self, 1 + node->arguments[0], node->dtype, own);
        } else if (i == last && node->argument_count > 0 && !tiling->gives_terms &&
                   !is_half(node->dtype) && is_usable(&self, 0)) {
            own = 0;
        }
        self.slots[i] = own;
    }
    add_functions(&self);
    routine->result = self.slots[tiling->gives_factors ? nodes[last].arguments[0] : last];
    routine->factors = self.slots[tiling->gives_factors ? nodes[last].arguments[1] : last];
    if (!tiling->gives_terms) {
        add_store(&self, self.slots[last]);
    }
}
