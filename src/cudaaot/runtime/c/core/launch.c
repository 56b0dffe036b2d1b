/* Checking a launch's configuration, and calling the driver. */
#include "core.h"

static uint64_t product(dim3 shape) { return (uint64_t)shape.x * shape.y * shape.z; }

static bool is_within(dim3 given, dim3 max) { return given.x <= max.x && given.y <= max.y && given.z <= max.z; }

static bool is_allowed(dim3 given, dim3 max, dim3 required, unsigned max_product) {
    bool is_required = given.x == required.x && given.y == required.y && given.z == required.z;
    return is_within(given, max) && (!required.x || is_required) && product(given) && product(given) <= max_product;
}

static dim3 cluster_of(const LaunchConfig *config, const LaunchLimits *limits) {
    return config->cluster.x ? config->cluster : limits->required_cluster;
}

/* Where the grid counts clusters, a block of 1 is CUDA's placeholder for the required one. */
void fill_in_block(dim3 *block, const LaunchLimits *limits) {
    if (limits->blocks_are_clusters && block->x == 1 && block->y == 1 && block->z == 1) *block = limits->required_block;
}

/* All but the grid. */
bool blocks_fit(const LaunchConfig *config, const LaunchLimits *limits) {
    unsigned max = limits->max_cluster_blocks;
    return (!config->cluster.x || is_allowed(config->cluster, (dim3){max, max, max}, limits->required_cluster, max)) &&
           config->shared_bytes <= limits->max_shared_bytes &&
           is_allowed(config->block, limits->max_block, limits->required_block, limits->max_threads);
}

/* A cooperative grid must also be within what `count_resident` gives. */
bool config_fits(const LaunchConfig *config, const LaunchLimits *limits) {
    dim3 grid = config->grid, cluster = cluster_of(config, limits);
    if (!blocks_fit(config, limits) || !is_within(grid, limits->max_grid)) return false;
    if (!cluster.x || limits->blocks_are_clusters) return true;
    return !(grid.x % cluster.x || grid.y % cluster.y || grid.z % cluster.z);
}

/* How many blocks the device runs at once. */
bool count_resident(const Driver *driver, const Destination *destination, const LaunchLimits *limits,
                    const LaunchConfig *config, int64_t *blocks) {
    dim3 cluster = cluster_of(config, limits);
    void *function, *popped;
    int count = 0;
    if (driver->cuCtxPushCurrent(destination->context)) return false;
    int code = driver->cuKernelGetFunction(&function, destination->function);
    if (!code && cluster.x) {
        CUlaunchAttribute attribute = {ATTRIBUTE_CLUSTER, {.cluster = cluster}};
        CUlaunchConfig one_cluster = {cluster, config->block, config->shared_bytes, NULL, &attribute, 1};
        code = driver->cuOccupancyMaxActiveClusters(&count, function, &one_cluster);
    } else if (!code) {
        int threads = (int)product(config->block);
        code = driver->cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, function, threads, config->shared_bytes);
    }
    driver->cuCtxPopCurrent(&popped);
    *blocks = count * (cluster.x ? (int64_t)product(cluster) : destination->multiprocessors);
    return !code;
}

bool grid_is_within(const LaunchConfig *config, const LaunchLimits *limits, int64_t blocks) {
    return product(config->grid) <= blocks / (limits->blocks_are_clusters ? product(limits->required_cluster) : 1);
}

/* Also gives the node that was captured last. The result is a CUresult. */
int describe_capture(const Driver *driver, Stream *stream, int *state, void **node) {
    void **nodes;
    size_t count = 0;
    int code = driver->cuStreamGetCaptureInfo((void *)stream->handle, state, &stream->capture_id, &stream->graph,
                                              &nodes, &count);
    *node = !code && count ? nodes[0] : NULL;
    return code;
}

/* It fails for a capture that an earlier call has broken. */
bool query_capture(const Driver *driver, Stream *stream) {
    int state = CAPTURE_NONE;
    void *node;
    if (stream->is_queried) return true;
    if (driver->cuStreamIsCapturing((void *)stream->handle, &state)) return false;
    if (state && describe_capture(driver, stream, &state, &node)) return false;
    stream->is_capturing = state == CAPTURE_ACTIVE;
    return stream->is_queried = state == CAPTURE_NONE || state == CAPTURE_ACTIVE;
}

static Status call_driver(const Driver *driver, void *function, const LaunchConfig *config, void *stream,
                          void **parameters) {
    CUlaunchAttribute attributes[3];
    unsigned count = 0;
    if (config->cluster.x) attributes[count++] = (CUlaunchAttribute){ATTRIBUTE_CLUSTER, {.cluster = config->cluster}};
    if (config->cooperative) attributes[count++] = (CUlaunchAttribute){ATTRIBUTE_COOPERATIVE, {.flag = 1}};
    if (config->dependent) attributes[count++] = (CUlaunchAttribute){ATTRIBUTE_DEPENDENT, {.flag = 1}};
    dim3 grid = config->grid, block = config->block;
    if (count) {
        CUlaunchConfig extended = {grid, block, config->shared_bytes, stream, attributes, count};
        return (Status){driver->cuLaunchKernelEx(&extended, function, parameters, NULL), "cuLaunchKernelEx"};
    }
    int code = driver->cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                      config->shared_bytes, stream, parameters, NULL);
    return (Status){code, "cuLaunchKernel"};
}

/* If the stream is capturing, the caller must see that the graph keeps the arguments alive. */
bool launch(const Driver *driver, const Destination *destination, const LaunchConfig *config, const Stream *stream,
            void **parameters, Status *status) {
    if (stream->needs_context && driver->cuCtxPushCurrent(destination->context)) return false;
    *status = call_driver(driver, destination->function, config, (void *)stream->handle, parameters);
    void *popped;
    if (stream->needs_context) driver->cuCtxPopCurrent(&popped);
    return true;
}
