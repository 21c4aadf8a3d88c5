/* scenarios [--list | NAME...]: legal OpenCL that a scheduler could easily break.
 *
 * Each scenario checks its own results, and prints what only the driver can decide, such as error
 * codes. The output must be the same with and without a scheduler. */
#include "common.h"

static void blocking_map(void) {
    cl_command_queue queue = new_queue(0);
    Chain chain = new_chain();
    for (int round = 0; round < 5; round++) {
        steps(&chain, queue, 200);
        cl_uint *cells = clEnqueueMapBuffer(queue, chain.cells, CL_TRUE, CL_MAP_READ, 0, BYTES, 0,
                                            NULL, NULL, NULL);
        check_cells(cells, chain.steps);
        OK(clEnqueueUnmapMemObject(queue, chain.cells, cells, 0, NULL, NULL));
    }
    OK(clFinish(queue));
}

static void early_release(void) {
    cl_command_queue queue = new_queue(0);
    Chain chain = new_chain();
    cl_uint cells[ITEMS];
    cl_event read;
    steps(&chain, queue, 300);
    OK(clEnqueueReadBuffer(queue, chain.cells, CL_FALSE, 0, BYTES, cells, 0, NULL, &read));
    steps(&chain, queue, 20);
    OK(clReleaseKernel(chain.kernel));
    OK(clReleaseMemObject(chain.cells));
    OK(clReleaseCommandQueue(queue));
    OK(clWaitForEvents(1, &read));
    check_cells(cells, 300);
}

static void rejected_calls(void) {
    cl_command_queue queue = new_queue(0);
    Chain chain = new_chain();
    cl_kernel k = chain.kernel;
    size_t global = ITEMS, odd = 7;
    cl_event untouched = NULL;
    cl_int mapped, made;
    steps(&chain, queue, 10);
    clEnqueueMapBuffer(queue, chain.cells, CL_FALSE, CL_MAP_READ, BYTES, BYTES, 0, NULL, NULL, &mapped);
    clCreateBuffer(context, 0, 0, NULL, &made);
    cl_int errors[] = {
        clEnqueueNDRangeKernel(queue, k, 1, NULL, &global, &odd, 0, NULL, &untouched),
        clEnqueueNDRangeKernel(queue, k, 9, NULL, &global, NULL, 0, NULL, NULL),
        clEnqueueNDRangeKernel(NULL, k, 1, NULL, &global, NULL, 0, NULL, NULL),
        clEnqueueCopyBuffer(queue, chain.cells, chain.cells, 0, 4, 8, 0, NULL, NULL),
        clEnqueueReadBuffer(queue, chain.cells, CL_TRUE, 0, BYTES, NULL, 0, NULL, NULL),
        mapped,
        made,
    };
    for (size_t i = 0; i < COUNT(errors); i++) {
        REQUIRE(errors[i] < 0);
        printf(" %d", errors[i]);
    }
    REQUIRE(!untouched);
    steps(&chain, queue, 10);
    check_chain(&chain, queue);
}

static void unset_arguments(void) {
    cl_kernel unset = clCreateKernel(program, "advance", NULL);
    size_t global = ITEMS;
    printf(" %d", clEnqueueNDRangeKernel(new_queue(0), unset, 1, NULL, &global, NULL, 0, NULL, NULL));
}

/* Work that waits for the program must not keep the program's other work from running. */
static void user_events(void) {
    cl_command_queue blocked = new_queue(0), marked = new_queue(0), other = new_queue(0);
    Chain first = new_chain(), second = new_chain(), third = new_chain();
    cl_event go = clCreateUserEvent(context, NULL), waiting, behind_marker;
    step(&first, blocked, go, &waiting);
    steps(&first, blocked, 200);
    OK(clEnqueueMarkerWithWaitList(marked, 1, &go, NULL));
    step(&second, marked, NULL, &behind_marker);
    OK(clFlush(blocked));
    OK(clFlush(marked));
    steps(&third, other, 50);
    check_chain(&third, other);
    REQUIRE(status_of(waiting) > CL_RUNNING && status_of(behind_marker) > CL_RUNNING);
    OK(clSetUserEventStatus(go, CL_COMPLETE));
    check_chain(&first, blocked);
    check_chain(&second, marked);
}

static void failed_user_event(void) {
    cl_command_queue doomed = new_queue(0), other = new_queue(0);
    Chain lost = new_chain(), chain = new_chain();
    cl_event go = clCreateUserEvent(context, NULL), failed;
    step(&lost, doomed, go, &failed);
    OK(clFlush(doomed));
    OK(clSetUserEventStatus(go, -1));
    printf(" %d", clWaitForEvents(1, &failed));
    REQUIRE(status_of(failed) < 0);
    steps(&chain, doomed, 20);
    check_chain(&chain, doomed);
    steps(&chain, other, 20);
    check_chain(&chain, other);
}

static void across_queues(void) {
    cl_command_queue queues[] = {new_queue(0), new_queue(0), new_queue(0)};
    Chain chain = new_chain();
    cl_event last = NULL, next;
    for (int i = 0; i < 300; i++) {
        step(&chain, queues[i / 2 % 3], last, &next);
        OK(clFlush(queues[i / 2 % 3]));
        if (last) OK(clReleaseEvent(last));
        last = next;
    }
    OK(clWaitForEvents(1, &last));
    check_chain(&chain, queues[0]);
}

static void out_of_order(void) {
    cl_command_queue queue = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    Chain by_events = new_chain(), by_barriers = new_chain();
    cl_event last = NULL, go = clCreateUserEvent(context, NULL);
    for (int i = 0; i < 100; i++) step(&by_events, queue, last, &last);
    for (int i = 0; i < 100; i++) {
        step(&by_barriers, queue, NULL, NULL);
        OK(clEnqueueBarrierWithWaitList(queue, 0, NULL, NULL));
        /* PoCL accepts the older call and ignores it, so the order cannot rest on it. */
        if (i % 2) OK(clEnqueueBarrier(queue));
    }
    OK(clEnqueueBarrierWithWaitList(queue, 1, &go, NULL));
    step(&by_events, queue, last, &last);
    OK(clFlush(queue));
    REQUIRE(status_of(last) > CL_RUNNING);
    OK(clSetUserEventStatus(go, CL_COMPLETE));
    OK(clFinish(queue));
    check_chain(&by_events, queue);
    check_chain(&by_barriers, queue);
}

static void overtaking(void) {
    cl_command_queue queue = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    Chain stuck = new_chain(), free = new_chain();
    cl_event go = clCreateUserEvent(context, NULL), overtaker;
    step(&stuck, queue, go, NULL);
    step(&free, queue, NULL, &overtaker);
    OK(clWaitForEvents(1, &overtaker));
    OK(clSetUserEventStatus(go, CL_COMPLETE));
    OK(clFinish(queue));
    check_chain(&stuck, queue);
    check_chain(&free, queue);
}

static void *work_on(void *shared) {
    cl_command_queue queue = shared ? shared : new_queue(0);
    Chain chain = new_chain();
    for (int round = 0; round < 20; round++) {
        steps(&chain, queue, 15);
        check_chain(&chain, queue);
    }
    return NULL;
}

static void threads(void) {
    cl_command_queue shared = new_queue(0);
    pthread_t workers[6];
    for (int i = 0; i < 6; i++) REQUIRE(!pthread_create(&workers[i], NULL, work_on, i % 2 ? shared : NULL));
    for (int i = 0; i < 6; i++) REQUIRE(!pthread_join(workers[i], NULL));
}

typedef struct {
    cl_command_queue queue;
    Chain chain;
    atomic_bool finished;
} Relay;

static void CL_CALLBACK relay(cl_event ended, cl_int status, void *data) {
    Relay *run = data;
    cl_event next;
    (void)ended;
    OK(status);
    if (run->chain.steps == 30) {
        run->finished = 1;
        return;
    }
    step(&run->chain, run->queue, NULL, &next);
    OK(clFlush(run->queue));
    OK(clSetEventCallback(next, CL_COMPLETE, relay, run));
}

static void enqueue_from_callbacks(void) {
    Relay run = {new_queue(0), new_chain(), 0};
    relay(NULL, CL_COMPLETE, &run);
    while (!run.finished) usleep(1000);
    check_chain(&run.chain, run.queue);
}

static void event_details(void) {
    cl_command_queue queue = new_queue(CL_QUEUE_PROFILING_ENABLE), owner;
    Chain chain = new_chain();
    cl_event event;
    cl_command_type type;
    cl_ulong start, end;
    step(&chain, queue, NULL, &event);
    OK(clWaitForEvents(1, &event));
    OK(clGetEventInfo(event, CL_EVENT_COMMAND_TYPE, sizeof type, &type, NULL));
    OK(clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof owner, &owner, NULL));
    OK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
    OK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
    REQUIRE(type == CL_COMMAND_NDRANGE_KERNEL && owner == queue && start < end);
    OK(clReleaseEvent(event));
}

static void short_lived_queues(void) {
    Chain chain = new_chain();
    for (int i = 0; i < 100; i++) {
        cl_command_queue queue = new_queue(i % 3 ? 0 : CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
        OK(clRetainCommandQueue(queue));
        steps(&chain, queue, i % 3 ? 3 : 1);
        OK(clReleaseCommandQueue(queue));
        OK(clFinish(queue));
        OK(clReleaseCommandQueue(queue));
    }
    check_chain(&chain, new_queue(0));
}

static void fork_under_load(void) {
    cl_command_queue queue = new_queue(0);
    Chain chain = new_chain();
    for (int i = 0; i < 6; i++) {
        int status;
        steps(&chain, queue, 50);
        pid_t child = fork();
        if (!child && i % 2) execlp("true", "true", NULL);
        if (!child) _exit(0);
        REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    }
    check_chain(&chain, queue);
}

static cl_command_queue last_queue;
static Chain last_chain;

static void check_at_exit(void) {
    if (last_queue) check_chain(&last_chain, last_queue);
}

/* As a C++ destructor might, this waits for its work only once the process is exiting. */
static void finish_at_exit(void) {
    last_queue = new_queue(0);
    last_chain = new_chain();
    steps(&last_chain, last_queue, 1);
    OK(clFinish(last_queue));
    steps(&last_chain, last_queue, 500);
}

#define SCENARIO(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} SCENARIOS[] = {
    SCENARIO(blocking_map),
    SCENARIO(early_release),
    SCENARIO(rejected_calls),
    SCENARIO(unset_arguments),
    SCENARIO(user_events),
    SCENARIO(failed_user_event),
    SCENARIO(across_queues),
    SCENARIO(out_of_order),
    SCENARIO(overtaking),
    SCENARIO(threads),
    SCENARIO(enqueue_from_callbacks),
    SCENARIO(event_details),
    SCENARIO(short_lived_queues),
    SCENARIO(fork_under_load),
    SCENARIO(finish_at_exit),
};

int main(int count, char **names) {
    cl_uint platforms;
    setvbuf(stdout, NULL, _IONBF, 0);
    if (count == 2 && !strcmp(names[1], "--list")) {
        for (size_t i = 0; i < COUNT(SCENARIOS); i++) puts(SCENARIOS[i].name);
        return 0;
    }
    /* After the driver is loaded and before any context, so it runs between their clean-ups. */
    OK(clGetPlatformIDs(0, NULL, &platforms));
    atexit(check_at_exit);
    open_device(0);
    for (size_t i = 0; i < COUNT(SCENARIOS); i++) {
        int wanted = count == 1;
        for (int n = 1; n < count; n++) wanted |= !strcmp(names[n], SCENARIOS[i].name);
        if (!wanted) continue;
        printf("%s:", SCENARIOS[i].name);
        SCENARIOS[i].run();
        puts(" ok");
    }
    return 0;
}
