// A driver for a toy device with two rings, which survives a hang on one of them.
//
//   cargo build --release -p runlist-jobqueue-c
//   cd crates/jobqueue-c
//   cc -Iinclude examples/driver.c ../../target/release/librunlist_jobqueue_c.a -o driver

#include <stdio.h>
#include <stdlib.h>

#include "runlist_jobqueue.h"

#define MS UINT64_C(1000000)
#define FOREVER UINT64_MAX

enum { RINGS = 2, SLOTS = 2 };

struct command {
    const char *name;
    uint64_t duration;
    bool repeatable;
};

struct ring {
    struct {
        struct command *command;
        rljq_handle completion;
    } slots[SLOTS];
    size_t used;
    uint64_t front_began;
};

struct device {
    struct ring rings[RINGS];
    uint64_t now;
    bool woken;
};

static void check(rljq_status status)
{
    if (status != RLJQ_STATUS_OK) {
        fprintf(stderr, "%s\n", rljq_status_message(status));
        exit(EXIT_FAILURE);
    }
}

// One credit stands for one slot, so there is always room here.
static void run_job(void *context, size_t index, uint64_t seqno, void *data, rljq_handle completion)
{
    struct device *device = context;
    struct ring *ring = &device->rings[index];
    struct command *command = data;

    printf("%3d ms: ring %zu takes job %d, %s\n", (int)(device->now / MS), index, (int)seqno,
           command->name);
    if (ring->used == 0)
        ring->front_began = device->now;
    ring->slots[ring->used].command = command;
    ring->slots[ring->used++].completion = completion;
}

static void wipe(struct ring *ring, bool resubmit)
{
    for (size_t slot = 0; slot < ring->used; slot++) {
        struct command *command = ring->slots[slot].command;

        if (resubmit && command->repeatable) {
            check(rljq_resubmit(ring->slots[slot].completion, command));
        } else {
            check(rljq_release(ring->slots[slot].completion));
            free(command);
        }
    }
    ring->used = 0;
}

static void stop(void *context, size_t index)
{
    wipe(&((struct device *)context)->rings[index], false);
}

static uint32_t reset(void *context, const rljq_timeout *hang)
{
    struct device *device = context;

    printf("%3d ms: ring %zu hung, resetting\n", (int)(device->now / MS), hang->ring);
    for (size_t index = 0; index < RINGS; index++)
        wipe(&device->rings[index], true);
    return RLJQ_RECOVERY_DOMAIN;
}

// A driver with threads would signal a condition variable or an eventfd here.
static void wake(void *context)
{
    ((struct device *)context)->woken = true;
}

// Lets a millisecond pass, and does what an interrupt handler would.
static void tick(struct device *device)
{
    device->now += MS;
    for (struct ring *ring = device->rings; ring < device->rings + RINGS; ring++) {
        if (ring->used == 0 || device->now - ring->front_began < ring->slots[0].command->duration)
            continue;
        free(ring->slots[0].command);
        check(rljq_complete(ring->slots[0].completion, (rljq_result){RLJQ_OUTCOME_SUCCESS, 0}));
        ring->slots[0] = ring->slots[1];
        ring->used--;
        ring->front_began = device->now;
    }
}

static rljq_handle submit(rljq_handle queue, struct command command, rljq_handle after)
{
    struct command *data = malloc(sizeof *data);
    rljq_handle job, fence;
    void *refused;

    if (!data)
        exit(EXIT_FAILURE);
    *data = command;
    check(rljq_job_prepare(queue, 1, data, free, &job));
    if (after != RLJQ_NULL)
        check(rljq_job_depend_on(job, after, RLJQ_ON_FAILURE_FAIL));
    check(rljq_job_submit(job, &fence, &refused));
    return fence;
}

int main(void)
{
    static const char *const outcomes[] = {
        [RLJQ_OUTCOME_SUCCESS] = "succeeded",
        [RLJQ_OUTCOME_DEPENDENCY_FAILED] = "dependency failed",
        [RLJQ_OUTCOME_GUILTY] = "guilty",
        [RLJQ_OUTCOME_INNOCENT] = "innocent",
    };
    struct device device = {0};
    rljq_driver driver = {
        .context = &device, .run_job = run_job, .stop = stop, .reset = reset, .wake = wake,
    };
    rljq_ring_config config = {.timeout_ns = 100 * MS, .credit_limit = SLOTS, .max_resubmissions = 1};
    rljq_handle domain, rogue, game, fences[6];
    size_t ring;
    uint64_t deadline = RLJQ_NEVER;

    check(rljq_domain_new(&driver, &domain));
    check(rljq_queue_new(domain, &config, &rogue, &ring));
    check(rljq_queue_new(domain, &config, &game, &ring));

    fences[0] = submit(rogue, (struct command){"endless loop", FOREVER, true}, RLJQ_NULL);
    fences[1] = submit(game, (struct command){"upload", 60 * MS, true}, RLJQ_NULL);
    fences[2] = submit(game, (struct command){"draw", 60 * MS, true}, fences[1]);
    fences[3] = submit(game, (struct command){"accumulate", 10 * MS, false}, RLJQ_NULL);
    fences[4] = submit(game, (struct command){"read back", 10 * MS, true}, fences[3]);
    fences[5] = submit(game, (struct command){"present", 10 * MS, true}, fences[2]);

    while (device.woken || deadline != RLJQ_NEVER) {
        if (device.woken || device.now >= deadline) {
            device.woken = false;
            check(rljq_domain_poll(domain, device.now, &deadline));
        } else {
            tick(&device);
        }
    }

    // Any order will do, and fences outlive the rest.
    check(rljq_release(domain));
    check(rljq_release(rogue));
    check(rljq_release(game));
    for (size_t index = 0; index < sizeof fences / sizeof *fences; index++) {
        rljq_result result;

        check(rljq_fence_wait(fences[index], 0, &result));
        printf("fence %zu: %s\n", index, outcomes[result.outcome]);
        check(rljq_release(fences[index]));
    }
    return rljq_live_handles() == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
