/* puppet: does what each line of its input says, and answers with one line. */
#include "common.h"
#include <poll.h>
#include <semaphore.h>
#include <signal.h>

static cl_command_queue queue;
static Chain chain;
static cl_event last_launch, go;
static cl_mem objects[64];
static int object_count;
static void *svm;
static pthread_t worker;
static atomic_bool stopping;
static atomic_long batches;
static sem_t entered, unblocked;

static void *work(void *unused) {
    while (!stopping) {
        Chain own = new_chain();
        steps(&own, queue, 40);
        check_chain(&own, queue);
        OK(clReleaseKernel(own.kernel));
        OK(clReleaseMemObject(own.cells));
        batches++;
    }
    return unused;
}

/* Kernels whose end is up to the test, so that nothing depends on how fast the device is. */
static void CL_CALLBACK block(void *unused) {
    (void)unused;
    sem_post(&entered);
    while (sem_wait(&unblocked)) {}
}

static void CL_CALLBACK unblock(void *unused) {
    (void)unused;
    sem_post(&unblocked);
}

static void on_alarm(int number) {
    (void)number;
    unblock(NULL);
}

static void *read_after_go(void *unused) {
    cl_uint cells[ITEMS];
    OK(clEnqueueReadBuffer(queue, chain.cells, CL_TRUE, 0, BYTES, cells, 1, &go, NULL));
    return unused;
}

static cl_int keep(cl_mem object, const cl_int *error) {
    if (object) objects[object_count++] = object;
    return *error;
}

static long device_count(void) {
    cl_uint count = 0;
    OK(clGetPlatformIDs(1, &platform, NULL));
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, NULL, &count);
    return count;
}

static long obey(const char *order, long number) {
#define ON(name) if (!strcmp(order, name))
    size_t bytes = (size_t)number << 20;
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc image = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 1024, .image_height = 256 * number};
    cl_int error = 0;
    cl_ulong size;

    ON("pid") return getpid();
    ON("devices") return device_count();
    ON("context-devices") {
        cl_uint count = 0;
        cl_context all = clCreateContextFromType(NULL, CL_DEVICE_TYPE_ALL, NULL, NULL, NULL);
        OK(clGetContextInfo(all, CL_CONTEXT_NUM_DEVICES, sizeof count, &count, NULL));
        return count;
    }
    ON("open") return open_device(number), queue = new_queue(0), 0;
    ON("size") return clGetDeviceInfo(device, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof size, &size, NULL) ?: (long)(size >> 20);
    ON("largest") return clGetDeviceInfo(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof size, &size, NULL) ?: (long)(size >> 20);

    ON("buffer") return keep(clCreateBuffer(context, 0, bytes, NULL, &error), &error);
    ON("image") return keep(clCreateImage(context, 0, &format, &image, NULL, &error), &error);
    ON("sub-buffer") {
        cl_buffer_region region = {0, bytes};
        return keep(clCreateSubBuffer(objects[0], 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &error), &error);
    }
    ON("image-view") {
        cl_image_desc view = {.image_type = CL_MEM_OBJECT_IMAGE1D_BUFFER, .image_width = 1024, .buffer = objects[0]};
        return keep(clCreateImage(context, 0, &format, &view, NULL, &error), &error);
    }
    ON("release") return clReleaseMemObject(objects[number]);
    ON("svm") {
        void *address = clSVMAlloc(context, CL_MEM_READ_WRITE, bytes, 0);
        return address ? (svm = address, 0) : CL_MEM_OBJECT_ALLOCATION_FAILURE;
    }
    ON("free-svm") return clSVMFree(context, svm), 0;
    ON("enqueue-free-svm") return clEnqueueSVMFree(queue, 1, &svm, NULL, NULL, 0, NULL, NULL) ?: clFinish(queue);

    ON("launch") {
        if (!chain.kernel) chain = new_chain();
        step(&chain, queue, go, &last_launch);
        return clFlush(queue);
    }
    ON("gate-launches") return !(go = clCreateUserEvent(context, NULL));
    ON("read-after-go") return pthread_create(&worker, NULL, read_after_go, NULL);
    ON("launch-now") return step(&chain, queue, NULL, &last_launch), clFlush(queue);
    ON("read-while-unblocking") {
        static cl_uint cells[ITEMS];
        alarm(1);
        return clEnqueueReadBuffer(queue, chain.cells, CL_FALSE, 0, BYTES, cells, 0, NULL, NULL);
    }
    ON("go") return clSetUserEventStatus(go, number);
    ON("launched?") return status_of(last_launch) == CL_COMPLETE;
    ON("check") return check_chain(&chain, queue), 0;
    ON("block") {
        OK(clEnqueueNativeKernel(queue, block, NULL, 0, 0, NULL, NULL, 0, NULL, NULL));
        return clFlush(queue) ?: sem_wait(&entered);
    }
    ON("unblock") return sem_post(&unblocked) ?: clFinish(queue);
    ON("unblock-by-kernel") return clEnqueueNativeKernel(new_queue(0), unblock, NULL, 0, 0, NULL, NULL, 0, NULL, NULL) ?: clFinish(queue);
    ON("work") return atomic_exchange(&stopping, 0), pthread_create(&worker, NULL, work, NULL);
    ON("batches") return batches;
    ON("rest") return atomic_exchange(&stopping, 1), pthread_join(worker, NULL);

    /* The child stays until our input closes, holding whatever it inherited. */
    ON("fork") {
        if (fork()) return 0;
        struct pollfd input = {0, 0, 0};
        poll(&input, 1, -1);
        _exit(0);
    }
    /* The child takes over the conversation. */
    ON("hand-over") {
        if (!fork()) return 0;
        wait(NULL);
        _exit(0);
    }
    ON("exec") {
        puts("0");
        execl("/proc/self/exe", "puppet", NULL);
    }
    REQUIRE(!"a known order");
    return -1;
}

int main(void) {
    char line[64], order[32];
    setvbuf(stdout, NULL, _IOLBF, 0);
    setvbuf(stdin, NULL, _IONBF, 0);
    signal(SIGALRM, on_alarm);
    sem_init(&entered, 0, 0);
    sem_init(&unblocked, 0, 0);
    while (fgets(line, sizeof line, stdin)) {
        long number = 0;
        REQUIRE(sscanf(line, "%31s %ld", order, &number) > 0);
        printf("%ld\n", obey(order, number));
    }
    _exit(0);
}
