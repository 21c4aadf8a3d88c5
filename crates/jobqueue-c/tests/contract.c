// What the header promises, misuse included. Run by c_programs.rs.

#include <assert.h>
#include <pthread.h>
#include <string.h>

#include "runlist_jobqueue.h"

#define OK(call) assert((call) == RLJQ_STATUS_OK)
#define FAILS(call, why) assert((call) == RLJQ_STATUS_##why)

static const rljq_result SUCCESS = {RLJQ_OUTCOME_SUCCESS, 0};
static const rljq_ring_config CONFIG = {.timeout_ns = 10, .credit_limit = 1, .max_extensions = 1};

struct fixture {
    rljq_handle domain, queue, completion;
    size_t ring, last_ring;
    void *last_data;
    rljq_timeout last_timeout;
    uint32_t verdict;
    int stops, contexts_freed;
};

static void run_job(void *context, size_t ring, uint64_t seqno, void *data, rljq_handle completion)
{
    struct fixture *f = context;

    assert(seqno > 0);
    f->last_ring = ring;
    f->last_data = data;
    f->completion = completion;
}

static void stop(void *context, size_t ring)
{
    (void)ring;
    ((struct fixture *)context)->stops++;
}

static uint32_t timed_out(void *context, const rljq_timeout *timeout)
{
    struct fixture *f = context;

    f->last_timeout = *timeout;
    return f->verdict;
}

static void free_context(void *context) { ((struct fixture *)context)->contexts_freed++; }

// A job's data is a count of the times that it was freed.
static void count_free(void *data) { ++*(int *)data; }

static void record(void *context, rljq_result result) { *(rljq_result *)context = result; }

static uint64_t poll_at(struct fixture *f, uint64_t now)
{
    uint64_t deadline;

    OK(rljq_domain_poll(f->domain, now, &deadline));
    return deadline;
}

static rljq_handle submit(rljq_handle client, int *data)
{
    rljq_handle job, fence;
    void *refused;

    OK(rljq_job_prepare(client, 1, data, count_free, &job));
    OK(rljq_job_submit(job, &fence, &refused));
    return fence;
}

static uint32_t outcome(rljq_handle fence)
{
    rljq_result result;

    OK(rljq_fence_wait(fence, 0, &result));
    return result.outcome;
}

static void expect_and_release(rljq_handle fence, rljq_outcome expected)
{
    assert(outcome(fence) == expected);
    OK(rljq_release(fence));
}

static void a_refused_job_stays_with_the_caller(struct fixture *f)
{
    rljq_handle job, fence, stale;
    int frees = 0;
    void *refused = NULL;
    size_t ring;

    OK(rljq_queue_new(f->domain, &CONFIG, &stale, &ring));
    OK(rljq_release(stale));
    FAILS(rljq_job_prepare(RLJQ_NULL, 1, &frees, count_free, &job), NULL_HANDLE);
    FAILS(rljq_job_prepare(stale, 1, &frees, count_free, &job), STALE_HANDLE);
    FAILS(rljq_job_prepare(f->domain, 1, &frees, count_free, &job), WRONG_HANDLE);
    FAILS(rljq_job_prepare(f->queue, 1, &frees, count_free, NULL), NULL_POINTER);
    FAILS(rljq_job_prepare(f->queue, 0, &frees, count_free, &job), ZERO_CREDITS);
    FAILS(rljq_job_prepare(f->queue, 2, &frees, count_free, &job), OVERSIZE);

    OK(rljq_job_prepare(f->queue, 1, &frees, count_free, &job));
    FAILS(rljq_job_depend_on(job, stale, RLJQ_ON_FAILURE_FAIL), STALE_HANDLE);
    FAILS(rljq_job_submit(job, NULL, &refused), NULL_POINTER);
    FAILS(rljq_job_submit(f->queue, &fence, &refused), WRONG_HANDLE);
    OK(rljq_close(f->queue, NULL));
    FAILS(rljq_job_submit(job, &fence, &refused), CLOSED);
    FAILS(rljq_job_submit(job, &fence, &refused), STALE_HANDLE);
    assert(refused == &frees && frees == 0);
}

static void a_handle_is_consumed_once_even_if_its_place_is_reused(struct fixture *f)
{
    int frees = 0;
    rljq_handle fence = submit(f->queue, &frees), clone;

    poll_at(f, 0);
    FAILS(rljq_complete(f->completion, ((rljq_result){RLJQ_OUTCOME_PENDING, 0})), UNKNOWN_VALUE);
    OK(rljq_complete(f->completion, SUCCESS));
    OK(rljq_fence_clone(fence, &clone));
    FAILS(rljq_complete(f->completion, SUCCESS), STALE_HANDLE);
    FAILS(rljq_release(f->completion), STALE_HANDLE);
    FAILS(rljq_release(UINT64_MAX), STALE_HANDLE);
    FAILS(rljq_release(clone ^ (UINT64_C(1) << 32)), STALE_HANDLE);
    OK(rljq_release(fence));
    poll_at(f, 0);
    expect_and_release(clone, RLJQ_OUTCOME_SUCCESS);
    assert(frees == 0);
}

static void data_that_never_reaches_the_driver_is_freed_once(struct fixture *f)
{
    int running = 0, queued = 0, prepared = 0;
    rljq_handle first = submit(f->queue, &running), second = submit(f->queue, &queued), job, closed;

    OK(rljq_job_prepare(f->queue, 1, &prepared, count_free, &job));
    poll_at(f, 0);
    OK(rljq_close(f->domain, &closed));
    expect_and_release(closed, RLJQ_OUTCOME_SUCCESS);
    OK(rljq_release(job));
    FAILS(rljq_resubmit(f->completion, &running), NOT_RESETTING);
    assert(running == 0 && queued == 1 && prepared == 1 && f->stops == 1);
    expect_and_release(first, RLJQ_OUTCOME_CANCELLED);
    expect_and_release(second, RLJQ_OUTCOME_CANCELLED);
}

static void a_nonsense_verdict_loses_the_device(struct fixture *f)
{
    int frees = 0;
    rljq_handle fence = submit(f->queue, &frees), job;

    assert(poll_at(f, 0) == 10 && poll_at(f, 10) == 20);
    f->verdict = 99;
    FAILS(rljq_report_fault(f->queue, f->ring + 1), FOREIGN_RING);
    OK(rljq_report_fault(f->queue, f->ring));
    assert(poll_at(f, 11) == RLJQ_NEVER);
    assert(f->last_timeout.fault && f->last_timeout.extensions == 1 && f->last_timeout.seqno == 1);
    OK(rljq_complete(f->completion, SUCCESS));
    expect_and_release(fence, RLJQ_OUTCOME_DEVICE_LOST);
    FAILS(rljq_job_prepare(f->queue, 1, &frees, count_free, &job), DEVICE_LOST);
}

static void entities_follow_their_priorities_and_rings(struct fixture *f)
{
    rljq_handle scheduler, entities[2], fences[2], scheduled;
    size_t rings[2];
    int frees[2] = {0};

    FAILS(rljq_scheduler_new(f->domain, &CONFIG, 99, &scheduler, rings, 2), UNKNOWN_VALUE);
    FAILS(rljq_scheduler_new(f->domain, &CONFIG, RLJQ_POLICY_FIFO, &scheduler, rings, 0), NO_RINGS);
    OK(rljq_scheduler_new(f->domain, &CONFIG, RLJQ_POLICY_FIFO, &scheduler, rings, 2));
    for (int i = 0; i < 2; i++) {
        OK(rljq_entity_new(scheduler, RLJQ_PRIORITY_NORMAL, &entities[i]));
        FAILS(rljq_entity_set_rings(entities[i], &f->ring, 1), FOREIGN_RING);
        FAILS(rljq_entity_set_rings(entities[i], NULL, 1), NULL_POINTER);
        OK(rljq_entity_set_rings(entities[i], &rings[1], 1));
        fences[i] = submit(entities[i], &frees[i]);
    }
    OK(rljq_entity_set_priority(entities[1], RLJQ_PRIORITY_HIGH));
    poll_at(f, 0);
    assert(f->last_data == &frees[1] && f->last_ring == rings[1]);
    OK(rljq_fence_scheduled(fences[1], &scheduled));
    expect_and_release(scheduled, RLJQ_OUTCOME_SUCCESS);

    OK(rljq_domain_report_device_lost(f->domain));
    poll_at(f, 0);
    OK(rljq_release(f->completion));
    OK(rljq_release(scheduler));
    for (int i = 0; i < 2; i++) {
        expect_and_release(fences[i], RLJQ_OUTCOME_DEVICE_LOST);
        OK(rljq_release(entities[i]));
    }
}

static void *signal_failure(void *signaller)
{
    OK(rljq_signal(*(rljq_handle *)signaller, (rljq_result){RLJQ_OUTCOME_DRIVER_ERROR, -5}));
    return NULL;
}

static void fences_keep_order_combine_and_call_back_across_threads(struct fixture *f)
{
    rljq_handle context, signallers[2], fences[2], all, any, callback;
    rljq_result called = SUCCESS, cancelled = SUCCESS, result;
    pthread_t thread;
    uint64_t seqno;

    FAILS(rljq_fence_new(f->queue, &signallers[0], &fences[0]), WRONG_HANDLE);
    OK(rljq_fence_context_new(&context));
    for (int i = 0; i < 2; i++)
        OK(rljq_fence_new(context, &signallers[i], &fences[i]));
    OK(rljq_release(context));
    OK(rljq_fence_seqno(fences[1], &seqno));
    FAILS(rljq_fence_scheduled(fences[0], &all), NOT_A_JOB);
    OK(rljq_fence_combine(fences, 2, true, &all));
    OK(rljq_fence_combine(fences, 2, false, &any));
    OK(rljq_fence_on_signal(all, record, &called, NULL));
    OK(rljq_fence_on_signal(all, record, &cancelled, &callback));
    OK(rljq_callback_cancel(callback));

    OK(rljq_release(signallers[1]));
    OK(rljq_fence_wait(any, 1000, &result));
    assert(seqno == 2 && result.outcome == RLJQ_OUTCOME_PENDING);
    assert(pthread_create(&thread, NULL, signal_failure, &signallers[0]) == 0);
    OK(rljq_fence_wait(all, RLJQ_NEVER, &result));
    assert(pthread_join(thread, NULL) == 0);
    assert(result.code == -5 && called.code == -5 && cancelled.outcome == RLJQ_OUTCOME_SUCCESS);
    FAILS(rljq_fence_on_signal(all, record, &called, NULL), ALREADY_SIGNALLED);

    expect_and_release(fences[1], RLJQ_OUTCOME_CANCELLED);
    expect_and_release(fences[0], RLJQ_OUTCOME_DRIVER_ERROR);
    expect_and_release(any, RLJQ_OUTCOME_DRIVER_ERROR);
    expect_and_release(all, RLJQ_OUTCOME_DRIVER_ERROR);
}

static void run(void (*test)(struct fixture *))
{
    struct fixture f = {.verdict = RLJQ_VERDICT_PROGRESSING};
    rljq_driver driver = {
        .context = &f, .run_job = run_job, .timed_out = timed_out, .free_context = free_context,
    };

    FAILS(rljq_domain_new(&driver, &f.domain), NULL_POINTER);
    driver.stop = stop;
    OK(rljq_domain_new(&driver, &f.domain));
    OK(rljq_queue_new(f.domain, &CONFIG, &f.queue, &f.ring));
    test(&f);
    OK(rljq_release(f.domain));
    assert(f.contexts_freed == 0);
    OK(rljq_release(f.queue));
    assert(f.contexts_freed == 1 && rljq_live_handles() == 0);
}

int main(void)
{
    run(a_refused_job_stays_with_the_caller);
    run(a_handle_is_consumed_once_even_if_its_place_is_reused);
    run(data_that_never_reaches_the_driver_is_freed_once);
    run(a_nonsense_verdict_loses_the_device);
    run(entities_follow_their_priorities_and_rings);
    run(fences_keep_order_combine_and_call_back_across_threads);
    for (uint32_t status = 0; status <= RLJQ_STATUS_REFUSED; status++)
        assert(strcmp(rljq_status_message(status), rljq_status_message(UINT32_MAX)) != 0);
    return 0;
}
