/* What the test programs share. They are ordinary OpenCL programs that know nothing of runlist. */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ITEMS = 256, BYTES = ITEMS * sizeof(cl_uint), ROUNDS = 100 };

#define REQUIRE(condition)                                                            \
    do {                                                                              \
        if (!(condition)) {                                                           \
            fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition); \
            _exit(1);                                                                 \
        }                                                                             \
    } while (0)
#define OK(call) REQUIRE((call) == CL_SUCCESS)
#define COUNT(array) (sizeof(array) / sizeof *(array))

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static cl_program program;

/* Each step depends on the one before, so a lost, repeated or reordered launch changes the result. */
static const char *SOURCE =
    "kernel void advance(global uint *cells, uint number, uint rounds) {"
    "  uint x = cells[get_global_id(0)] ^ number;"
    "  for (uint i = 0; i < rounds; i++) x = (x ^ (x >> 15)) * 1664525u + 1013904223u;"
    "  cells[get_global_id(0)] = x; }";

/* What each cell holds after steps 0 to count - 1. */
static inline cl_uint after_steps(cl_uint count) {
    cl_uint x = 0;
    for (cl_uint number = 0; number < count; number++) {
        x ^= number;
        for (int i = 0; i < ROUNDS; i++) x = (x ^ (x >> 15)) * 1664525u + 1013904223u;
    }
    return x;
}

static inline void open_device(cl_uint index) {
    cl_device_id devices[8];
    cl_uint count;
    OK(clGetPlatformIDs(1, &platform, NULL));
    OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, COUNT(devices), devices, &count));
    REQUIRE(index < count);
    device = devices[index];
    REQUIRE(context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL));
    REQUIRE(program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL));
    OK(clBuildProgram(program, 1, &device, "", NULL, NULL));
}

static inline cl_command_queue new_queue(cl_command_queue_properties properties) {
    cl_command_queue queue = clCreateCommandQueue(context, device, properties, NULL);
    REQUIRE(queue);
    return queue;
}

/* A buffer of zeros, and a kernel that advances it. */
typedef struct {
    cl_mem cells;
    cl_kernel kernel;
    cl_uint steps;
} Chain;

static inline Chain new_chain(void) {
    cl_uint zeros[ITEMS] = {0}, rounds = ROUNDS;
    Chain chain = {clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, BYTES, zeros, NULL),
                   clCreateKernel(program, "advance", NULL), 0};
    OK(clSetKernelArg(chain.kernel, 0, sizeof chain.cells, &chain.cells));
    OK(clSetKernelArg(chain.kernel, 1, sizeof chain.steps, &chain.steps));
    OK(clSetKernelArg(chain.kernel, 2, sizeof rounds, &rounds));
    return chain;
}

/* Enqueues the next step, after `wait` if there is one. */
static inline void step(Chain *chain, cl_command_queue queue, cl_event wait, cl_event *done) {
    size_t global = ITEMS, local = 64;
    OK(clSetKernelArg(chain->kernel, 1, sizeof chain->steps, &chain->steps));
    OK(clEnqueueNDRangeKernel(queue, chain->kernel, 1, NULL, &global, &local, wait != NULL,
                              wait ? &wait : NULL, done));
    chain->steps++;
}

static inline void steps(Chain *chain, cl_command_queue queue, int count) {
    while (count--) step(chain, queue, NULL, NULL);
}

static inline void check_cells(const cl_uint *cells, cl_uint steps) {
    cl_uint expected = after_steps(steps);
    for (int i = 0; i < ITEMS; i++) REQUIRE(cells[i] == expected);
}

static inline void check_chain(const Chain *chain, cl_command_queue queue) {
    cl_uint cells[ITEMS];
    OK(clEnqueueReadBuffer(queue, chain->cells, CL_TRUE, 0, BYTES, cells, 0, NULL, NULL));
    check_cells(cells, chain->steps);
}

static inline cl_int status_of(cl_event event) {
    cl_int status;
    OK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    return status;
}
