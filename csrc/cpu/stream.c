/* Short work runs on the thread that commits it. Long work goes to the stream's own thread, so that
 * the caller's wait can be interrupted. So does any work that is committed behind it. */
#include "cpu/stream.h"

#include <stdlib.h>

#include "core/base/system.h"
#include "cpu/plan.h"

#define LONGEST_DIRECT_COST 0.1e9
/* More than any product needs. A rare larger need is not held on to. */
#define LARGEST_KEPT_SHARED_SIZE (32 << 20)

typedef struct work {
    const mpsx_command_list *list;
    const mpsx_cpu_plan *plan; /* the list's, or NULL */
    mpsx_outcome outcome;
    atomic_bool is_done;
    struct work *next;
} work;

typedef struct {
    mpsx_cpu_context context; /* the thread's while anything is unfinished, else the caller's */
    atomic_int unfinished;
    uint32_t fork_count;
    bool has_thread;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    work *first, *last;
    bool is_closing;
} stream_state;

static void reset(stream_state *state, void *scratch) {
    *state = (stream_state){
        .context.scratch = scratch,
        .fork_count = mpsx_cpu_fork_count(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
}

/* A forked child has neither the parent's thread nor its work. */
static stream_state *state_of(mpsx_stream *stream) {
    stream_state *state = stream->state;
    if (state->fork_count != mpsx_cpu_fork_count()) {
        mpsx_cpu_release_shared(&state->context);
        reset(state, state->context.scratch);
    }
    return state;
}

static void run(mpsx_cpu_context *context, const mpsx_command_list *list, const mpsx_cpu_plan *plan,
                mpsx_outcome *outcome) {
    context->outcome = outcome;
    mpsx_cpu_run_list(list, plan ? plan->steps : NULL, context);
    if (context->shared_size > LARGEST_KEPT_SHARED_SIZE) {
        mpsx_cpu_release_shared(context);
    }
}

static void run_timed(mpsx_cpu_context *context, const mpsx_command_list *list,
                      const mpsx_cpu_plan *plan, mpsx_outcome *outcome) {
    double start = mpsx_now();
    run(context, list, plan, outcome);
    outcome->seconds = mpsx_now() - start;
}

static void *run_queued_work(void *argument) {
    stream_state *state = argument;
    pthread_mutex_lock(&state->lock);
    while (!state->is_closing) {
        work *next = state->first;
        if (!next) {
            pthread_cond_wait(&state->changed, &state->lock);
            continue;
        }
        state->first = next->next;
        pthread_mutex_unlock(&state->lock);
        run_timed(&state->context, next->list, next->plan, &next->outcome);
        pthread_mutex_lock(&state->lock);
        atomic_fetch_sub(&state->unfinished, 1);
        atomic_store(&next->is_done, true);
        pthread_cond_broadcast(&state->changed);
    }
    pthread_mutex_unlock(&state->lock);
    return NULL;
}

static mpsx_status enqueue(stream_state *state, const mpsx_command_list *list,
                           const mpsx_cpu_plan *plan, void **result) {
    if (!state->has_thread) {
        state->has_thread = mpsx_cpu_start_thread(&state->thread, run_queued_work, state);
        if (!state->has_thread) {
            return mpsx_fail(MPSX_ERROR_MEMORY, "the host cannot start another thread");
        }
    }
    work *added = malloc(sizeof *added);
    if (!added) {
        return mpsx_fail_host_memory();
    }
    *added = (work){.list = list, .plan = plan};
    pthread_mutex_lock(&state->lock);
    *(state->first ? &state->last->next : &state->first) = added;
    state->last = added;
    atomic_fetch_add(&state->unfinished, 1);
    pthread_cond_broadcast(&state->changed);
    pthread_mutex_unlock(&state->lock);
    *result = added;
    return MPSX_OK;
}

static bool suits_the_caller(stream_state *state, double cost) {
    return cost <= LONGEST_DIRECT_COST && atomic_load(&state->unfinished) == 0;
}

bool mpsx_cpu_run_if_short(mpsx_stream *stream, const mpsx_command_list *list,
                           mpsx_outcome *outcome) {
    stream_state *state = state_of(stream);
    bool is_short = suits_the_caller(state, mpsx_cpu_list_cost(list));
    if (is_short) {
        run(&state->context, list, NULL, outcome);
    }
    return is_short;
}

static mpsx_status start(mpsx_stream *stream, const mpsx_command_list *list,
                         const mpsx_cpu_plan *plan, void **result, mpsx_outcome *outcome) {
    stream_state *state = state_of(stream);
    if (!suits_the_caller(state, plan ? plan->cost : mpsx_cpu_list_cost(list))) {
        return enqueue(state, list, plan, result);
    }
    run_timed(&state->context, list, plan, outcome);
    *result = NULL;
    return MPSX_OK;
}

mpsx_status mpsx_cpu_submit(mpsx_stream *stream, const mpsx_command_list *list, void **result,
                            mpsx_outcome *outcome) {
    return start(stream, list, NULL, result, outcome);
}

mpsx_status mpsx_cpu_launch(mpsx_stream *stream, void *plan, void **result, mpsx_outcome *outcome) {
    return start(stream, &((mpsx_cpu_plan *)plan)->list, plan, result, outcome);
}

mpsx_status mpsx_cpu_profile(mpsx_stream *stream, void *plan, mpsx_timing *timings,
                             mpsx_outcome *outcome) {
    mpsx_cpu_context *context = &state_of(stream)->context;
    context->outcome = outcome;
    return mpsx_cpu_time_plan(plan, context, timings);
}

bool mpsx_cpu_wait(mpsx_stream *stream, void *handle, double timeout, mpsx_outcome *outcome) {
    work *awaited = handle;
    if (timeout > 0 && !atomic_load(&awaited->is_done)) {
        stream_state *state = stream->state;
        struct timespec deadline = mpsx_deadline_after(timeout);
        pthread_mutex_lock(&state->lock);
        while (!atomic_load(&awaited->is_done) &&
               pthread_cond_timedwait(&state->changed, &state->lock, &deadline) == 0) {
        }
        pthread_mutex_unlock(&state->lock);
    }
    if (!atomic_load(&awaited->is_done)) {
        return false;
    }
    *outcome = awaited->outcome;
    return true;
}

void mpsx_cpu_free_work(mpsx_stream *stream, void *handle) {
    (void)stream;
    free(handle);
}

mpsx_status mpsx_cpu_open_stream(mpsx_stream *stream, bool wrap) {
    if (wrap) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the CPU device has no native queue to wrap");
    }
    stream_state *state = malloc(sizeof *state);
    void *scratch = aligned_alloc(64, MPSX_CPU_SCRATCH_SIZE);
    if (!state || !scratch) {
        free(state);
        free(scratch);
        return mpsx_fail_host_memory();
    }
    reset(state, scratch);
    stream->native = NULL;
    stream->state = state;
    return MPSX_OK;
}

void mpsx_cpu_close_stream(mpsx_stream *stream) {
    stream_state *state = state_of(stream);
    if (state->has_thread) {
        pthread_mutex_lock(&state->lock);
        state->is_closing = true;
        pthread_cond_broadcast(&state->changed);
        pthread_mutex_unlock(&state->lock);
        pthread_join(state->thread, NULL);
    }
    pthread_cond_destroy(&state->changed);
    pthread_mutex_destroy(&state->lock);
    mpsx_cpu_release_shared(&state->context);
    free(state->context.scratch);
    free(state);
}
