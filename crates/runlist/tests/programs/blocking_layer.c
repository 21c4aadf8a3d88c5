/* A layer that makes the driver below it block in non-blocking reads, as the standard allows. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <string.h>

static const cl_icd_dispatch *below;
static cl_icd_dispatch table;

static cl_int CL_API_CALL read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                                      size_t size, void *host, cl_uint count, const cl_event *waits,
                                      cl_event *event) {
    (void)blocking;
    return below->clEnqueueReadBuffer(queue, buffer, CL_TRUE, offset, size, host, count, waits, event);
}

cl_int CL_API_CALL clGetLayerInfo(cl_layer_info name, size_t size, void *value, size_t *size_out) {
    cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    if (name != CL_LAYER_API_VERSION || !value || size < sizeof version) return CL_INVALID_VALUE;
    memcpy(value, &version, sizeof version);
    if (size_out) *size_out = sizeof version;
    return CL_SUCCESS;
}

cl_int CL_API_CALL clInitLayer(cl_uint count, const cl_icd_dispatch *next, cl_uint *count_out,
                               const cl_icd_dispatch **table_out) {
    cl_uint ours = sizeof table / sizeof(void *);
    below = next;
    table.clEnqueueReadBuffer = read_buffer;
    *count_out = count < ours ? count : ours;
    *table_out = &table;
    return CL_SUCCESS;
}
