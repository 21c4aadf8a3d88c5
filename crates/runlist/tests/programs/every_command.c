/* every_command: one of each kind of OpenCL command, each on a queue and a thread of its own.
 *
 * It prints how many there are, starts them all at the first line of input, and answers each
 * further line with the commands that have ended since, and the number left. */
#include "common.h"

typedef struct {
    cl_command_queue queue;
    Chain chain;
    cl_mem buffer, image, other_image;
    void *svm, *mapped;
    char host[BYTES];
} Objects;

static const size_t ORIGIN[3] = {0, 0, 0}, REGION[3] = {4, 4, 1};
static const cl_uint COLOUR[4] = {1, 2, 3, 4};
#define NO_EVENTS 0, NULL, NULL

static void CL_CALLBACK nothing(void *arguments) { (void)arguments; }

static cl_int launch(Objects *o) {
    steps(&o->chain, o->queue, 1);
    return CL_SUCCESS;
}

static cl_int map_buffer(Objects *o) {
    cl_int error;
    clEnqueueMapBuffer(o->queue, o->chain.cells, CL_FALSE, CL_MAP_READ, 0, BYTES, NO_EVENTS, &error);
    return error;
}

static cl_int map_image(Objects *o) {
    cl_int error;
    size_t row;
    clEnqueueMapImage(o->queue, o->image, CL_TRUE, CL_MAP_READ, ORIGIN, REGION, &row, NULL, NO_EVENTS, &error);
    return error;
}

/* The extension is provisional and its headers differ, so its calls are declared here. */
static cl_int command_buffer(Objects *o) {
    void *(*create)(cl_uint, const cl_command_queue *, const void *, cl_int *) =
        clGetExtensionFunctionAddressForPlatform(platform, "clCreateCommandBufferKHR");
    cl_int (*finalize)(void *) = clGetExtensionFunctionAddressForPlatform(platform, "clFinalizeCommandBufferKHR");
    cl_int (*enqueue)(cl_uint, cl_command_queue *, void *, cl_uint, const cl_event *, cl_event *) =
        clGetExtensionFunctionAddressForPlatform(platform, "clEnqueueCommandBufferKHR");
    cl_int (*record)(void *, cl_command_queue, const void *, cl_kernel, cl_uint, const size_t *, const size_t *,
                     const size_t *, cl_uint, const cl_uint *, cl_uint *, void *) =
        clGetExtensionFunctionAddressForPlatform(platform, "clCommandNDRangeKernelKHR");
    size_t global = ITEMS, local = 64;
    void *buffer = create(1, &o->queue, NULL, NULL);
    OK(record(buffer, NULL, NULL, o->chain.kernel, 1, NULL, &global, &local, 0, NULL, NULL, NULL));
    OK(finalize(buffer));
    return enqueue(0, NULL, buffer, NO_EVENTS);
}

#define COMMANDS(X)                                                                                         \
    X(kernel, launch(o))                                                                                    \
    X(task, clEnqueueTask(q, o->chain.kernel, NO_EVENTS))                                                   \
    X(native, clEnqueueNativeKernel(q, nothing, NULL, 0, 0, NULL, NULL, NO_EVENTS))                         \
    X(command_buffer, command_buffer(o))                                                                    \
    X(fill, clEnqueueFillBuffer(q, o->buffer, COLOUR, 4, 0, BYTES, NO_EVENTS))                              \
    X(fill_image, clEnqueueFillImage(q, o->image, COLOUR, ORIGIN, REGION, NO_EVENTS))                       \
    X(fill_svm, clEnqueueSVMMemFill(q, o->svm, COLOUR, 4, BYTES, NO_EVENTS))                                \
    X(copy, clEnqueueCopyBuffer(q, o->chain.cells, o->buffer, 0, 0, BYTES, NO_EVENTS))                      \
    X(copy_rect, clEnqueueCopyBufferRect(q, o->chain.cells, o->buffer, ORIGIN, ORIGIN, REGION, 0, 0, 0, 0,  \
                                         NO_EVENTS))                                                        \
    X(copy_image, clEnqueueCopyImage(q, o->image, o->other_image, ORIGIN, ORIGIN, REGION, NO_EVENTS))       \
    X(from_image, clEnqueueCopyImageToBuffer(q, o->image, o->buffer, ORIGIN, REGION, 0, NO_EVENTS))         \
    X(to_image, clEnqueueCopyBufferToImage(q, o->buffer, o->image, 0, ORIGIN, REGION, NO_EVENTS))           \
    X(read, clEnqueueReadBuffer(q, o->buffer, CL_TRUE, 0, BYTES, o->host, NO_EVENTS))                       \
    X(write, clEnqueueWriteBuffer(q, o->buffer, CL_FALSE, 0, BYTES, o->host, NO_EVENTS))                    \
    X(read_rect, clEnqueueReadBufferRect(q, o->buffer, CL_FALSE, ORIGIN, ORIGIN, REGION, 0, 0, 0, 0,        \
                                         o->host, NO_EVENTS))                                               \
    X(write_rect, clEnqueueWriteBufferRect(q, o->buffer, CL_TRUE, ORIGIN, ORIGIN, REGION, 0, 0, 0, 0,       \
                                           o->host, NO_EVENTS))                                             \
    X(read_image, clEnqueueReadImage(q, o->image, CL_TRUE, ORIGIN, REGION, 0, 0, o->host, NO_EVENTS))       \
    X(write_image, clEnqueueWriteImage(q, o->image, CL_FALSE, ORIGIN, REGION, 0, 0, o->host, NO_EVENTS))    \
    X(map, map_buffer(o))                                                                                   \
    X(map_image, map_image(o))                                                                              \
    X(unmap, clEnqueueUnmapMemObject(q, o->buffer, o->mapped, NO_EVENTS))                                   \
    X(migrate, clEnqueueMigrateMemObjects(q, 1, &o->buffer, 0, NO_EVENTS))                                  \
    X(copy_svm, clEnqueueSVMMemcpy(q, CL_FALSE, o->svm, o->host, BYTES, NO_EVENTS))                         \
    X(map_svm, clEnqueueSVMMap(q, CL_TRUE, CL_MAP_READ, o->svm, BYTES, NO_EVENTS))                          \
    X(unmap_svm, clEnqueueSVMUnmap(q, o->svm, NO_EVENTS))                                                   \
    X(migrate_svm, clEnqueueSVMMigrateMem(q, 1, (const void **)&o->svm, NULL, 0, NO_EVENTS))

#define DEFINE(name, call)                 \
    static void *run_##name(void *data) { \
        Objects *o = data;                 \
        cl_command_queue q = o->queue;     \
        OK(call);                          \
        OK(clFinish(q));                   \
        return NULL;                       \
    }
COMMANDS(DEFINE)

#define LIST(name, call) {#name, run_##name, 0, {0}},
static struct {
    const char *name;
    void *(*run)(void *);
    pthread_t thread;
    Objects objects;
} commands[] = {COMMANDS(LIST)};

static Objects new_objects(int mapped) {
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc size = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 4, .image_height = 4};
    Objects o = {
        .queue = new_queue(0),
        .chain = new_chain(),
        .buffer = clCreateBuffer(context, 0, BYTES, NULL, NULL),
        .image = clCreateImage(context, 0, &format, &size, NULL, NULL),
        .other_image = clCreateImage(context, 0, &format, &size, NULL, NULL),
        .svm = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0),
    };
    if (mapped) o.mapped = clEnqueueMapBuffer(o.queue, o.buffer, CL_TRUE, CL_MAP_READ, 0, BYTES, NO_EVENTS, NULL);
    return o;
}

int main(void) {
    char line[16];
    size_t left = COUNT(commands);
    setvbuf(stdout, NULL, _IOLBF, 0);
    open_device(0);
    for (size_t i = 0; i < COUNT(commands); i++) commands[i].objects = new_objects(commands[i].run == run_unmap);
    printf("ready %zu\n", left);
    REQUIRE(fgets(line, sizeof line, stdin));
    for (size_t i = 0; i < COUNT(commands); i++)
        REQUIRE(!pthread_create(&commands[i].thread, NULL, commands[i].run, &commands[i].objects));
    for (puts("started"); fgets(line, sizeof line, stdin); printf("%zu left\n", left)) {
        for (size_t i = 0; i < COUNT(commands); i++) {
            if (!commands[i].run || pthread_tryjoin_np(commands[i].thread, NULL)) continue;
            commands[i].run = NULL;
            printf("%s ", commands[i].name);
            left--;
        }
    }
    return 0;
}
