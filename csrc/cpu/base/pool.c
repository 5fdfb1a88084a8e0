/* One job runs at a time. Its owner works on it too, and waits only for parts that a worker has
 * claimed, so a worker that the system is not running holds nobody up.
 *
 * Each thread starts on its own share of the items, and then helps with the others. So from one job
 * to the next, a core mostly meets the elements that are still in its cache. For the same reason, a
 * worker that has no share stays out. */
#include "cpu/base/pool.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/base/error.h"
#include "core/base/system.h"
#include "cpu/base/host.h"

/* Long enough to bridge the gap between two commands, or two runs of a program. */
#define SPIN_SECONDS 200e-6
#define SPINS_BETWEEN_YIELDS 128
#define CACHE_LINE 128
#define FEWEST_TAPERED_PARTS 3

typedef struct {
    mpsx_cpu_task *task;
    const void *argument;
    int64_t count, parts;
    int32_t share_count;
} job;

typedef struct {
    pthread_t thread;
    void *scratch;
    atomic_bool sleeps;
    pthread_cond_t has_work;
} worker;

/* Taking `unclaimed` down from a positive value claims a part of the current job. The first share
 * is the owner's. */
static struct {
    _Alignas(CACHE_LINE) _Atomic int64_t unclaimed;
} shares[MPSX_MAX_THREADS];

/* The latest job that any thread has begun on each core. */
static struct {
    _Alignas(CACHE_LINE) atomic_uint job_number;
} claims[MPSX_MAX_THREADS];

static struct {
    _Alignas(CACHE_LINE) atomic_uint job_number;
    atomic_int share_count;
    job current;
    atomic_int owner_core;
    _Alignas(CACHE_LINE) _Atomic int64_t unfinished;

    _Alignas(CACHE_LINE) atomic_bool owner_sleeps;
    atomic_bool stopping;
    atomic_int requested, width;
    uint32_t fork_count;
    pthread_mutex_t lock;
    pthread_cond_t has_finished;

    /* Whoever sets `owned` has the rest. */
    _Alignas(CACHE_LINE) atomic_bool owned;
    int32_t worker_count;
    _Alignas(CACHE_LINE) worker workers[MPSX_MAX_THREADS];
} pool = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .has_finished = PTHREAD_COND_INITIALIZER,
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool spin_until(bool (*condition)(uint32_t), uint32_t argument) {
    double deadline = 0;
    for (;;) {
        for (int spin = 0; spin < SPINS_BETWEEN_YIELDS; spin++) {
            if (condition(argument)) {
                return true;
            }
            relax();
        }
        double now = mpsx_now();
        if (deadline == 0) {
            deadline = now + SPIN_SECONDS;
        } else if (now > deadline) {
            return false;
        } else {
            sched_yield();
        }
    }
}

static bool worker_is_needed(uint32_t last_job) {
    return atomic_load(&pool.job_number) != last_job || atomic_load(&pool.stopping);
}

static bool job_is_finished(uint32_t number) {
    (void)number;
    return atomic_load(&pool.unfinished) == 0;
}

/* Taking the lock first means that a thread about to sleep either sees the change or is woken. */
static void wake(pthread_cond_t *condition) {
    pthread_mutex_lock(&pool.lock);
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_signal(condition);
}

/* Where one of some pieces starts, if they are as even as can be. */
static int64_t even_start(int64_t count, int64_t pieces, int64_t piece) {
    return piece * (count / pieces) + mpsx_min(piece, count % pieces);
}

/* Where a share has several parts they shrink steadily, so that the threads finish together even if
 * they run at different speeds. `left` of them come from this one on. */
static int64_t part_start(int64_t count, int64_t parts, int64_t left) {
    if (parts < FEWEST_TAPERED_PARTS) {
        return even_start(count, parts, parts - left);
    }
    double fraction = (double)left / (double)parts;
    return count - left - (int64_t)((double)(count - parts) * fraction * fraction);
}

static int64_t first_part(const job *work, int32_t share) {
    return even_start(work->parts, work->share_count, share);
}

static void run_part(const job *work, int32_t share, int64_t left, void *scratch) {
    int64_t first = first_part(work, share), parts = first_part(work, share + 1) - first;
    int64_t start = even_start(work->count, work->parts, first);
    int64_t count = even_start(work->count, work->parts, first + parts) - start;
    work->task(work->argument, start + part_start(count, parts, left),
               start + part_start(count, parts, left - 1), scratch);
}

/* Each thread wakes two more, so that no one thread pays for waking them all. */
static void wake_followers(int32_t own_share, int32_t share_count) {
    for (int32_t share = 2 * own_share + 1; share <= 2 * own_share + 2 && share < share_count;
         share++) {
        worker *follower = &pool.workers[share - 1];
        if (atomic_load(&follower->sleeps) && atomic_exchange(&follower->sleeps, false)) {
            wake(&follower->has_work);
        }
    }
}

static void work_on_job(int32_t own_share, int32_t share_count, void *scratch) {
    wake_followers(own_share, share_count);
    int64_t done = 0, left;
    for (int32_t turn = 0; turn < share_count; turn++) {
        int32_t share = (own_share + turn) % share_count;
        _Atomic int64_t *unclaimed = &shares[share].unclaimed;
        while (atomic_load_explicit(unclaimed, memory_order_relaxed) > 0 &&
               (left = atomic_fetch_sub(unclaimed, 1)) > 0) {
            run_part(&pool.current, share, left, scratch);
            done++;
        }
    }
    /* Reported only once no claim is left, which saves passing the counter back and forth. */
    if (done > 0 && atomic_fetch_sub(&pool.unfinished, done) == done &&
        atomic_load(&pool.owner_sleeps)) {
        wake(&pool.has_finished);
    }
}

/* Returns whether this is the first thread to begin that job on the core. */
static bool claim_core(int32_t core, uint32_t job_number) {
    if (core < 0) {
        return true;
    }
    atomic_uint *latest = &claims[core % MPSX_MAX_THREADS].job_number;
    return (int32_t)(job_number - atomic_exchange(latest, job_number)) > 0;
}

static void *run_worker(void *argument) {
    worker *self = argument;
    const int32_t share = 1 + (int32_t)(self - pool.workers);
    for (uint32_t last_job = 0; !atomic_load(&pool.stopping);) {
        if (spin_until(worker_is_needed, last_job)) {
            last_job = atomic_load(&pool.job_number);
            /* Where no core seems idle, as often in a virtual machine, Linux wakes a thread on its
             * waker's and is slow to move it. */
            if (!claim_core(mpsx_cpu_current_core(), last_job)) {
                mpsx_cpu_move_past_core(atomic_load(&pool.owner_core), share);
            }
            int32_t share_count = atomic_load(&pool.share_count);
            if (share < share_count) {
                work_on_job(share, share_count, self->scratch);
            }
            continue;
        }
        /* One woken too late for its job spins again, since another job is likely to follow. */
        pthread_mutex_lock(&pool.lock);
        atomic_store(&self->sleeps, true);
        if (!worker_is_needed(last_job)) {
            pthread_cond_wait(&self->has_work, &pool.lock);
        }
        atomic_store(&self->sleeps, false);
        pthread_mutex_unlock(&pool.lock);
    }
    return NULL;
}

bool mpsx_cpu_start_thread(pthread_t *thread, void *(*function)(void *), void *argument) {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t index = 0; index < MPSX_COUNT_OF(faults); index++) {
        sigdelset(&blocked, faults[index]);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int error = pthread_create(thread, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error == 0;
}

static void stop_workers(void) {
    atomic_store(&pool.stopping, true);
    for (int32_t index = 0; index < pool.worker_count; index++) {
        wake(&pool.workers[index].has_work);
    }
    for (; pool.worker_count > 0; pool.worker_count--) {
        worker *last = &pool.workers[pool.worker_count - 1];
        pthread_join(last->thread, NULL);
        free(last->scratch);
    }
    atomic_store(&pool.stopping, false);
}

/* A job can run with no workers, so a worker that fails to start is no error. */
static void resize(int32_t width) {
    if (pool.worker_count >= width) {
        stop_workers();
    }
    for (; pool.worker_count < width - 1; pool.worker_count++) {
        worker *next = &pool.workers[pool.worker_count];
        next->has_work = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
        next->scratch = aligned_alloc(64, MPSX_CPU_SCRATCH_SIZE);
        if (!next->scratch || !mpsx_cpu_start_thread(&next->thread, run_worker, next)) {
            free(next->scratch);
            return;
        }
    }
}

static void wait_for_workers(void) {
    if (spin_until(job_is_finished, 0)) {
        return;
    }
    pthread_mutex_lock(&pool.lock);
    atomic_store(&pool.owner_sleeps, true);
    while (!job_is_finished(0)) {
        pthread_cond_wait(&pool.has_finished, &pool.lock);
    }
    atomic_store(&pool.owner_sleeps, false);
    pthread_mutex_unlock(&pool.lock);
}

void mpsx_cpu_pool_run(mpsx_cpu_task *task, const void *argument, int64_t count, int64_t parts,
                       void *scratch) {
    int32_t width = mpsx_cpu_pool_width();
    job work = {task, argument, count, parts, (int32_t)mpsx_min(parts, width)};
    /* While another stream has the pool, this one gets on with its job alone, last share first. */
    int64_t left = parts;
    for (int32_t share = work.share_count - 1;
         atomic_exchange_explicit(&pool.owned, true, memory_order_acquire);) {
        run_part(&work, share, left - first_part(&work, share), scratch);
        if (--left == 0) {
            return;
        }
        share -= left == first_part(&work, share);
    }
    if (pool.worker_count != width - 1) {
        resize(width);
    }
    int32_t core = mpsx_cpu_current_core();
    claim_core(core, atomic_load(&pool.job_number) + 1);
    pool.current = work;
    atomic_store_explicit(&pool.share_count, work.share_count, memory_order_relaxed);
    atomic_store_explicit(&pool.owner_core, core, memory_order_relaxed);
    atomic_store_explicit(&pool.unfinished, left, memory_order_relaxed);
    for (int32_t share = 0; share < work.share_count; share++) {
        int64_t unclaimed = mpsx_min(first_part(&work, share + 1), left) - first_part(&work, share);
        atomic_store_explicit(&shares[share].unclaimed, unclaimed, memory_order_release);
    }
    atomic_fetch_add(&pool.job_number, 1);
    work_on_job(0, work.share_count, scratch);
    wait_for_workers();
    atomic_store_explicit(&pool.owned, false, memory_order_release);
}

/* The child has none of the threads, and any of them may have held the lock. */
static void forget_workers(void) {
    for (; pool.worker_count > 0; pool.worker_count--) {
        atomic_store(&pool.workers[pool.worker_count - 1].sleeps, false);
        /* If the workers were being stopped, this may have been freed already. */
        if (!atomic_load(&pool.stopping)) {
            free(pool.workers[pool.worker_count - 1].scratch);
        }
    }
    pool.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool.has_finished = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    for (int32_t share = 0; share < atomic_load(&pool.share_count); share++) {
        atomic_store(&shares[share].unclaimed, 0);
    }
    atomic_store(&pool.owner_sleeps, false);
    atomic_store(&pool.stopping, false);
    atomic_store(&pool.owned, false);
    pool.fork_count++;
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

uint32_t mpsx_cpu_fork_count(void) {
    return pool.fork_count;
}

int32_t mpsx_cpu_pool_width(void) {
    return atomic_load_explicit(&pool.width, memory_order_relaxed);
}

mpsx_status mpsx_set_num_threads(int32_t count) {
    if (count < 1 || count > MPSX_MAX_THREADS) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the number of threads must be from 1 to %d, not %d",
                         MPSX_MAX_THREADS, count);
    }
    /* Threads beyond the cores could only take turns with the others. */
    atomic_store(&pool.width, (int)mpsx_min(count, mpsx_cpu_core_count()));
    atomic_store(&pool.requested, count);
    return MPSX_OK;
}

static mpsx_status set_default_num_threads(void) {
    const char *text = getenv("MPSX_NUM_THREADS");
    if (!text || !*text) {
        int64_t cores = mpsx_min(mpsx_cpu_core_count(), mpsx_cpu_core_quota());
        return mpsx_set_num_threads((int32_t)mpsx_min(cores, MPSX_MAX_THREADS));
    }
    char *end;
    long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > MPSX_MAX_THREADS) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "MPSX_NUM_THREADS must be a whole number from 1 to %d, not \"%s\"",
                         MPSX_MAX_THREADS, text);
    }
    return mpsx_set_num_threads((int32_t)count);
}

mpsx_status mpsx_cpu_pool_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return atomic_load(&pool.requested) ? MPSX_OK : set_default_num_threads();
}

mpsx_status mpsx_get_num_threads(int32_t *count) {
    MPSX_REQUIRE(count);
    MPSX_TRY(mpsx_cpu_pool_open());
    *count = atomic_load(&pool.requested);
    return MPSX_OK;
}
