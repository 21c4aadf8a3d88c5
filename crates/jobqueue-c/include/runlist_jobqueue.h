// Fences and job queues for GPU drivers, emulators and runtimes.
//
// Generated from the Rust sources by `UPDATE_EXPECT=1 cargo test -p runlist-jobqueue-c`.
//
// Objects are named by handles. A handle that is null, stale or of the wrong kind is an error, never
// undefined behaviour. Every handle is consumed by exactly one call, `rljq_release` if no other.
// Unless a function says otherwise, a call that fails changes nothing and writes nothing, and its
// pointers must not be null. An output is not to be touched until the call has returned.
//
// Any function may be called from any thread, and from any callback. Callbacks run with no lock held,
// on whichever thread caused them, and must return normally.

#ifndef RUNLIST_JOBQUEUE_H
#define RUNLIST_JOBQUEUE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A deadline or a timeout that never comes.
#define RLJQ_NEVER 18446744073709551615ull

// Whether a call was carried out, and if not, why.
typedef enum {
  // It was.
  RLJQ_STATUS_OK,
  // A handle is `RLJQ_NULL`.
  RLJQ_STATUS_NULL_HANDLE,
  // A handle has been released or consumed, or never existed.
  RLJQ_STATUS_STALE_HANDLE,
  // A handle names another kind of object.
  RLJQ_STATUS_WRONG_HANDLE,
  // A required pointer or callback is null.
  RLJQ_STATUS_NULL_POINTER,
  // A number is none of its enumeration's values.
  RLJQ_STATUS_UNKNOWN_VALUE,
  // A job costs no credits.
  RLJQ_STATUS_ZERO_CREDITS,
  // A job costs more than the ring's limit.
  RLJQ_STATUS_OVERSIZE,
  // The object is closed, or what it belongs to is.
  RLJQ_STATUS_CLOSED,
  // The queue or entity hung the device.
  RLJQ_STATUS_GUILTY,
  // The device is gone for good.
  RLJQ_STATUS_DEVICE_LOST,
  // No ring was given.
  RLJQ_STATUS_NO_RINGS,
  // A ring does not belong to the queue or scheduler.
  RLJQ_STATUS_FOREIGN_RING,
  // The fence has already signalled.
  RLJQ_STATUS_ALREADY_SIGNALLED,
  // The fence belongs to no job.
  RLJQ_STATUS_NOT_A_JOB,
  // No reset is in progress for the job.
  RLJQ_STATUS_NOT_RESETTING,
  // The request was refused for a reason that this header has no name for.
  RLJQ_STATUS_REFUSED,
} rljq_status;

// The state of a fence.
typedef enum {
  // The work succeeded.
  RLJQ_OUTCOME_SUCCESS,
  // The fence has not signalled.
  RLJQ_OUTCOME_PENDING,
  // Its queue closed, or its signaller or completion was released.
  RLJQ_OUTCOME_CANCELLED,
  // It never ran, because a dependency marked `RLJQ_ON_FAILURE_FAIL` failed.
  RLJQ_OUTCOME_DEPENDENCY_FAILED,
  // It hung the device, or belongs to the queue or entity that did.
  RLJQ_OUTCOME_GUILTY,
  // It was on the device during a reset that another job caused.
  RLJQ_OUTCOME_INNOCENT,
  // The device is gone for good.
  RLJQ_OUTCOME_DEVICE_LOST,
  // The driver reported a failure, with a code of its own.
  RLJQ_OUTCOME_DRIVER_ERROR,
  // It failed for a reason that this header has no name for.
  RLJQ_OUTCOME_FAILED,
} rljq_outcome;

// A driver's answer to a timeout. Any other number means that the device is gone.
typedef enum {
  // The job is slow but advancing, so its timer restarts.
  RLJQ_VERDICT_PROGRESSING,
  // The job will not finish. `reset` follows, and the job's queue or entity is banned.
  RLJQ_VERDICT_HUNG,
  // Every ring is stopped, and every unfinished job fails.
  RLJQ_VERDICT_DEVICE_GONE,
} rljq_verdict;

// What a reset did. Any other number means that the device is gone.
typedef enum {
  // The hung ring was wiped. The others kept running.
  RLJQ_RECOVERY_RING,
  // Every ring of the domain was wiped.
  RLJQ_RECOVERY_DOMAIN,
  // The reset failed.
  RLJQ_RECOVERY_DEVICE_GONE,
} rljq_recovery;

// What a failed dependency does to the job that waits for it.
typedef enum {
  // The job never runs, and ends with `RLJQ_OUTCOME_DEPENDENCY_FAILED`.
  RLJQ_ON_FAILURE_FAIL,
  // The job runs as if the dependency had succeeded.
  RLJQ_ON_FAILURE_RUN_ANYWAY,
} rljq_on_failure;

// How a ring chooses between entities that have a job ready.
typedef enum {
  // The oldest job of the highest priority.
  RLJQ_POLICY_FIFO,
  // The entities of the highest priority in turn.
  RLJQ_POLICY_ROUND_ROBIN,
  // Device time in proportion to the weight of each priority.
  RLJQ_POLICY_FAIR,
} rljq_policy;

// An entity's importance.
typedef enum {
  // Weight 1.
  RLJQ_PRIORITY_LOW,
  // Weight 8.
  RLJQ_PRIORITY_NORMAL,
  // Weight 32.
  RLJQ_PRIORITY_HIGH,
  // Weight 64. A hang fails the one job but never bans the entity.
  RLJQ_PRIORITY_KERNEL,
} rljq_priority;

// Names an object. A value is not issued again for the next 2^31 handles.
typedef uint64_t rljq_handle;

// The job that a driver is asked to judge or to recover from.
typedef struct {
  // The ring on which it is the oldest unfinished job.
  size_t ring;
  // Its number within its queue or entity.
  uint64_t seqno;
  // How often it has been judged to be progressing.
  uint32_t extensions;
  // Whether `rljq_report_fault` raised the question, rather than the timer.
  bool fault;
} rljq_timeout;

// The hardware's side of a domain. `run_job`, `stop`, `timed_out` and `reset` are called one at a
// time, from within `rljq_domain_poll` or a closing of the domain.
typedef struct {
  // The first argument of every callback.
  void *context;
  // Required. Puts a job on a ring. The driver now owns `data`, and must pass `completion` to
  // `rljq_complete`, `rljq_resubmit` or `rljq_release` once the device is done with the job.
  void (*run_job)(void *context, size_t ring, uint64_t seqno, void *data, rljq_handle completion);
  // Required. Halts a ring for good, as the last call about it. Its jobs fail on return.
  void (*stop)(void *context, size_t ring);
  // Returns an `rljq_verdict`. If null, the job is hung.
  uint32_t (*timed_out)(void *context, const rljq_timeout *timeout);
  // Resets the hardware, resubmits or releases the completions of the jobs that this wiped, and
  // returns an `rljq_recovery`. If null, the device is gone.
  uint32_t (*reset)(void *context, const rljq_timeout *hang);
  // Says that `rljq_domain_poll` would make progress. May run beside other callbacks, or be null.
  void (*wake)(void *context);
  // The last callback of all, once the domain and every queue, scheduler, entity, job and
  // completion of it is gone. May be null.
  void (*free_context)(void *context);
} rljq_driver;

// How much a ring holds, and how it treats a job that does not finish.
typedef struct {
  // How long a job may be the oldest on the ring before `timed_out` is called. Zero is for ever.
  uint64_t timeout_ns;
  // The most that the jobs on the ring may cost together.
  uint32_t credit_limit;
  // How often `RLJQ_VERDICT_PROGRESSING` is believed for one job.
  uint32_t max_extensions;
  // How often `rljq_resubmit` is honoured for one job.
  uint32_t max_resubmissions;
} rljq_ring_config;

// How the work behind a fence ended. All zeroes is success.
typedef struct {
  // An `rljq_outcome`.
  uint32_t outcome;
  // The driver's code for `RLJQ_OUTCOME_DRIVER_ERROR`, and otherwise zero.
  int32_t code;
} rljq_result;

// Names no object.
#define RLJQ_NULL 0

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes a domain: a driver and the rings that are reset together. `driver` is copied.
rljq_status rljq_domain_new(const rljq_driver *driver, rljq_handle *domain);

// Signals fences, dispatches jobs and handles timeouts, as far as is possible at `now_ns` on the
// caller's monotonic clock. Poll again on `wake`, or else at `deadline_ns`, which may be
// `RLJQ_NEVER`. If a poll is under way, that one does the work and gets the deadline.
rljq_status rljq_domain_poll(rljq_handle domain, uint64_t now_ns, uint64_t *deadline_ns);

// Declares the device gone. The next poll stops every ring and fails every unfinished job.
rljq_status rljq_domain_report_device_lost(rljq_handle domain);

// Adds a ring that is fed by one queue. Ring numbers count from 0, and are reused after `stop` once
// every handle to the old ring is gone.
rljq_status rljq_queue_new(rljq_handle domain,
                           const rljq_ring_config *config,
                           rljq_handle *queue,
                           size_t *ring);

// Adds `count` rings that entities share by an `rljq_policy`, and writes their numbers to `rings`.
//
// # Safety
//
// `rings` must have room for `count` numbers.
rljq_status rljq_scheduler_new(rljq_handle domain,
                               const rljq_ring_config *config,
                               uint32_t policy,
                               rljq_handle *scheduler,
                               size_t *rings,
                               size_t count);

// Adds an entity, one client's ordered stream of jobs, with an `rljq_priority`.
rljq_status rljq_entity_new(rljq_handle scheduler, uint32_t priority, rljq_handle *entity);

// Changes an entity's `rljq_priority` at once.
rljq_status rljq_entity_set_priority(rljq_handle entity, uint32_t priority);

// Confines an entity to some of its scheduler's rings, from the next job that is submitted while it
// has none unfinished.
//
// # Safety
//
// `rings` must point to `count` ring numbers.
rljq_status rljq_entity_set_rings(rljq_handle entity, const size_t *rings, size_t count);

// Makes the next poll call `timed_out` about the oldest unfinished job on a ring of a queue or
// scheduler, unless that job completes first.
rljq_status rljq_report_fault(rljq_handle owner, size_t ring);

// Makes a domain, queue, scheduler or entity refuse new work, stops its rings and cancels its jobs.
// An entity's jobs that are already on a ring carry on. The handle stays valid.
//
// Closing never blocks. A domain is closed on return unless a poll is under way; the others are
// closed by polls. Unless `closed` is null, it receives a fence that signals when all is done.
rljq_status rljq_close(rljq_handle handle, rljq_handle *closed);

// Makes a context, whose fences signal in the order that they were made.
rljq_status rljq_fence_context_new(rljq_handle *context);

// Makes a pending fence and the only means to signal it. `context` may be `RLJQ_NULL`.
rljq_status rljq_fence_new(rljq_handle context, rljq_handle *signaller, rljq_handle *fence);

// Consumes a signaller, and signals its fence.
rljq_status rljq_signal(rljq_handle signaller, rljq_result result);

// Gives a second handle to a fence.
rljq_status rljq_fence_clone(rljq_handle fence, rljq_handle *clone);

// For a job's fence, gives the one that signals once the job has been handed to its ring.
rljq_status rljq_fence_scheduled(rljq_handle fence, rljq_handle *scheduled);

// Gives a fence's position in its context, queue or entity, counted from 1.
rljq_status rljq_fence_seqno(rljq_handle fence, uint64_t *seqno);

// Gives a fence's result, or `RLJQ_OUTCOME_PENDING` once `timeout_ns` has passed. The timeout may
// be zero or `RLJQ_NEVER`. Waiting does not poll.
rljq_status rljq_fence_wait(rljq_handle fence, uint64_t timeout_ns, rljq_result *result);

// Makes a fence that signals once `all` of `count` fences have, with the first error among them,
// or else with the result of the first to signal.
//
// # Safety
//
// `fences` must point to `count` handles.
rljq_status rljq_fence_combine(const rljq_handle *fences,
                               size_t count,
                               bool all,
                               rljq_handle *combined);

// Has `function` called when a fence signals, or fails with `RLJQ_STATUS_ALREADY_SIGNALLED`.
// Unless `callback` is null, it receives a handle for `rljq_callback_cancel`.
rljq_status rljq_fence_on_signal(rljq_handle fence,
                                 void (*function)(void *context, rljq_result result),
                                 void *context,
                                 rljq_handle *callback);

// Consumes a callback's handle. On success the function will never be called. On
// `RLJQ_STATUS_ALREADY_SIGNALLED` it has been called or is about to be, and still needs its context.
rljq_status rljq_callback_cancel(rljq_handle callback);

// Consumes a handle of any kind, in any order.
//
// A domain, queue, scheduler or entity closes, as in `rljq_close`. A prepared job has its data
// freed. A signaller cancels its fence, and a callback is unregistered. A completion declares that
// the device is done with its job, which is cancelled or takes the error of the reset in progress.
rljq_status rljq_release(rljq_handle handle);

// How many handles are live in this process, or set aside for jobs. For finding leaks.
size_t rljq_live_handles(void);

// Allocates all that a job on a queue or entity will need.
//
// On success the library owns `data`, until it passes it to `run_job` or, if the job never runs, to
// `free_data`, which may be null. On failure the caller still owns it.
rljq_status rljq_job_prepare(rljq_handle client,
                             uint32_t credits,
                             void *data,
                             void (*free_data)(void *data),
                             rljq_handle *job);

// Holds a prepared job back until a fence signals, with an `rljq_on_failure`. The fence's handle
// stays the caller's, and may be released at once.
rljq_status rljq_job_depend_on(rljq_handle job, rljq_handle fence, uint32_t on_failure);

// Consumes a prepared job, queues it, and gives the fence that signals when it is over. From here on
// nothing allocates on the job's behalf.
//
// If its queue or entity no longer takes work (`RLJQ_STATUS_CLOSED`, `RLJQ_STATUS_GUILTY` or
// `RLJQ_STATUS_DEVICE_LOST`), the job is consumed all the same, and `refused` receives its data,
// which the caller owns again.
rljq_status rljq_job_submit(rljq_handle job,
                            rljq_handle *fence,
                            void **refused);

// Consumes a completion, and records that the device is done with its job. A completion from before
// a reset or `stop` of its ring is consumed and ignored.
rljq_status rljq_complete(rljq_handle completion, rljq_result result);

// During `reset`, consumes a completion and hands back the data of a wiped job that is safe to run
// again. It goes to `run_job` again or, if the job is guilty or out of resubmissions, to `free_data`.
//
// On failure the caller still owns `data`. `RLJQ_STATUS_NOT_RESETTING` releases the completion.
rljq_status rljq_resubmit(rljq_handle completion,
                          void *data);

// Describes an `rljq_status`, in a string that is never freed.
const char *rljq_status_message(uint32_t status);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RUNLIST_JOBQUEUE_H */
