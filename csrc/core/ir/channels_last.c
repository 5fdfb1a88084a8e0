#include "core/ir/channels_last.h"

#include <stdlib.h>

#include "core/base/dtype.h"
#include "core/base/system.h"

/* With fewer, a pixel is too short a run. */
#define FEWEST_CHANNELS 16

/* What is known of a temporary whose values come from a convolution. */
typedef struct mpsx_images {
    int64_t channels, area, bits; /* 0 until some command shows them */
    bool leads_to_convolution;
    bool must_stay; /* no strides could give one of its views in the new order */
} images;

enum { PIXEL, CHANNEL, IMAGE, COORDINATES };

static images *images_of(const mpsx_view *view) {
    return view->memory != NULL && view->memory->is_temporary ? mpsx_temporary_of(view)->images
                                                              : NULL;
}

static images *add_images(mpsx_ir *ir, const mpsx_view *view) {
    mpsx_temporary *temporary = mpsx_temporary_of(view);
    if (temporary != NULL && temporary->images == NULL) {
        temporary->images = mpsx_keep(ir, &(images){0}, sizeof(images));
    }
    return images_of(view);
}

static bool is_whole(const mpsx_view *view) {
    return mpsx_is_contiguous(view) &&
           mpsx_view_size(view) * mpsx_bits(view->dtype) == 8 * view->memory->size;
}

static void learn_shape(images *self, const mpsx_view *view) {
    if (self != NULL && is_whole(view)) {
        self->channels = view->shape[1];
        self->area = view->shape[2] * view->shape[3];
        self->bits = mpsx_bits(view->dtype);
    }
}

static bool has_windows(const mpsx_command *command) {
    return command->op == MPSX_OP_CONVOLUTION || command->op == MPSX_OP_POOLING;
}

/* Its operands have one shape, whose axes may come in any order. */
static bool is_pointwise(const mpsx_command *command) {
    return command->op == MPSX_OP_ELEMENTWISE || command->op == MPSX_OP_COPY ||
           command->op == MPSX_OP_REDUCE;
}

/* In all these ops, the result is the first operand. Where there are windows, the source is next.
 */
static void follow_forward(mpsx_ir *ir, const mpsx_command *command) {
    const mpsx_view *out = command->operands[0];
    bool follows = command->op == MPSX_OP_CONVOLUTION;
    images inherited = {0};
    for (int32_t i = 1; i < command->operand_count; i++) {
        const images *source = images_of(command->operands[i]);
        follows |= source != NULL;
        if (source != NULL && source->bits != 0 && is_whole(command->operands[i]) &&
            is_whole(out)) {
            inherited = *source;
        }
    }
    images *result = follows && command->op != MPSX_OP_REDUCE ? add_images(ir, out) : NULL;
    if (has_windows(command)) {
        learn_shape(images_of(command->operands[1]), command->operands[1]);
        learn_shape(result, out);
    } else if (result != NULL && inherited.bits != 0) {
        *result = (images){inherited.channels, inherited.area, .bits = mpsx_bits(out->dtype)};
    }
}

static void follow_backward(const mpsx_command *command) {
    const images *result = images_of(command->operands[0]);
    for (int32_t i = 1; i < command->operand_count; i++) {
        images *source = images_of(command->operands[i]);
        if (source != NULL) {
            source->leads_to_convolution |= (command->op == MPSX_OP_CONVOLUTION && i == 1) ||
                                            (result != NULL && result->leads_to_convolution);
        }
    }
}

static bool is_candidate(const images *self) {
    return self != NULL && self->leads_to_convolution && self->channels >= FEWEST_CHANNELS &&
           self->area > 1;
}

/* A command's operands, while they are being rearranged. */
typedef struct {
    int32_t count;
    mpsx_layout at[1 + MPSX_MAX_NODE_SOURCES];
} operands;

/* Splits the axes along which one operand passes a multiple of `size` elements. */
static bool split_at(operands *all, const mpsx_layout *guide, int64_t size) {
    for (int32_t axis = 0; axis < guide->rank; axis++) {
        int64_t stride = llabs(guide->strides[axis]), length = guide->shape[axis];
        if (stride >= size || stride * (length - 1) < size) {
            continue;
        }
        if (size % stride != 0 || length % (size / stride) != 0 || guide->rank == MPSX_MAX_RANK) {
            return false;
        }
        for (int32_t i = 0; i < all->count; i++) {
            mpsx_split_axis(&all->at[i], axis, size / stride);
        }
    }
    return true;
}

/* Fails unless each axis changes just one coordinate, and never carries into the next. */
static bool turn(mpsx_layout *layout, const images *self) {
    int64_t size = self->channels * self->area, bytes = self->bits / 8;
    const int64_t steps[] = {1, self->area, size}, new_steps[] = {self->channels, 1, size};
    int64_t first = layout->offset / bytes;
    int64_t lowest[] = {first % self->area, first % size / self->area, first / size};
    int64_t highest[] = {lowest[PIXEL], lowest[CHANNEL], lowest[IMAGE]};
    layout->offset =
        (lowest[PIXEL] * self->channels + lowest[CHANNEL] + lowest[IMAGE] * size) * bytes;
    for (int32_t axis = 0; axis < layout->rank; axis++) {
        int64_t stride = layout->strides[axis];
        int32_t coordinate = stride % size == 0         ? IMAGE
                             : stride % self->area == 0 ? CHANNEL
                                                        : PIXEL;
        int64_t step = stride / steps[coordinate];
        (step < 0 ? lowest : highest)[coordinate] += step * (layout->shape[axis] - 1);
        layout->strides[axis] = step * new_steps[coordinate];
    }
    return lowest[PIXEL] >= 0 && highest[PIXEL] < self->area && lowest[CHANNEL] >= 0 &&
           highest[CHANNEL] < self->channels;
}

/* Gives the operands their new strides. Axes are split for every candidate, so that what succeeds
 * once does so again when some have had to stay. */
static bool try_turn(const mpsx_command *command, operands *all) {
    if (!has_windows(command) && !is_pointwise(command)) {
        return false;
    }
    all->count = command->operand_count;
    for (int32_t i = 0; i < all->count; i++) {
        mpsx_layout_load(&all->at[i], command->operands[i]);
    }
    for (int32_t i = 0; i < all->count; i++) {
        const images *self = images_of(command->operands[i]);
        mpsx_layout *own = &all->at[i];
        if (mpsx_is_4bit(own->dtype) ||
            (is_candidate(self) && mpsx_bits(own->dtype) != self->bits)) {
            return false;
        }
        if (is_candidate(self) && is_pointwise(command) &&
            !(split_at(all, own, self->area) && split_at(all, own, self->channels * self->area))) {
            return false;
        }
    }
    for (int32_t i = 0; i < all->count; i++) {
        const images *self = images_of(command->operands[i]);
        if (is_candidate(self) && !self->must_stay && !turn(&all->at[i], self)) {
            return false;
        }
    }
    return true;
}

static bool has_turned_operand(const mpsx_command *command) {
    for (int32_t i = 0; i < command->operand_count; i++) {
        const images *self = images_of(command->operands[i]);
        if (is_candidate(self) && !self->must_stay) {
            return true;
        }
    }
    return false;
}

static void check(const mpsx_command *command) {
    operands all;
    if (!has_turned_operand(command) || try_turn(command, &all)) {
        return;
    }
    for (int32_t i = 0; i < command->operand_count; i++) {
        images *self = images_of(command->operands[i]);
        if (self != NULL) {
            self->must_stay = true;
        }
    }
}

/* Axes go in the order of the result, or for a reduction of its largest source. */
static void reorder_axes(const mpsx_command *command, operands *all) {
    mpsx_layout *layouts[MPSX_COUNT_OF(all->at)];
    for (int32_t i = 0; i < all->count; i++) {
        layouts[i] = &all->at[i];
        if (command->op == MPSX_OP_REDUCE && i > 0 &&
            (i == 1 || mpsx_distinct_size(layouts[i]) > mpsx_distinct_size(layouts[0]))) {
            layouts[i] = layouts[0];
            layouts[0] = &all->at[i];
        }
    }
    mpsx_simplify_axes(layouts, all->count);
}

static void rewrite(mpsx_ir *ir, const mpsx_command *command) {
    operands all;
    if (!has_turned_operand(command) || !try_turn(command, &all)) {
        return;
    }
    if (is_pointwise(command)) {
        reorder_axes(command, &all);
    }
    for (int32_t i = 0; i < all.count; i++) {
        mpsx_change_operand(ir, command->operands[i], &all.at[i]);
    }
}

void mpsx_put_channels_last(mpsx_ir *ir, int64_t first) {
    mpsx_command **commands = mpsx_commands(ir);
    int64_t end = ir->list.count;
    for (int64_t place = first; place < end && ir->status == MPSX_OK; place++) {
        if (has_windows(commands[place]) || is_pointwise(commands[place])) {
            follow_forward(ir, commands[place]);
        }
    }
    for (int64_t place = end - 1; place >= first && ir->status == MPSX_OK; place--) {
        if (has_windows(commands[place]) || is_pointwise(commands[place])) {
            follow_backward(commands[place]);
        }
    }
    for (int64_t place = first; place < end && ir->status == MPSX_OK; place++) {
        check(commands[place]);
    }
    for (int64_t place = first; place < end && ir->status == MPSX_OK; place++) {
        rewrite(ir, commands[place]);
    }
}
