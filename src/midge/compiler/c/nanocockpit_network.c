#include "network.h"

#include "mem.h"

enum {
    STACK_BYTES = $stack_bytes,
    ALL_STACKS_BYTES = 9 * STACK_BYTES, /* core 0 has two */
    RAM_BYTES = ${NAME}_L3_BYTES + ${NAME}_SPILL_BYTES,
};

/* The network's input byte for each gray level. */
$input_table
static const uint32_t port_offsets[] = {$port_offsets};

static ${name}_runner runner;
static struct pi_cluster_task cluster_task;
static void *stacks;
static uint8_t *output;

void network_init(void) {
#if ${NAME}_L3_BYTES
    runner.ram = get_ram_ptr();
    runner.l3_address = (uint32_t)ram_malloc(RAM_BYTES);
    size_t loaded_bytes = load_file_to_ram((void *)runner.l3_address, "${name}_l3.bin");
    midge_require(loaded_bytes == ${NAME}_L3_BYTES, "${name}_l3.bin belongs to another network");
#endif
}

void network_terminate(void) {
    if (runner.job.l1) pi_l1_free(runner.cluster, runner.job.l1, ${NAME}_L1_BYTES);
    if (stacks) pi_l1_free(runner.cluster, stacks, ALL_STACKS_BYTES);
    if (runner.ram) ram_free((void *)runner.l3_address, RAM_BYTES);
    runner = (${name}_runner){0};
    stacks = NULL;
}

static void run_on_cluster(void *job) {
    pi_cl_team_fork(8, ${name}_run_core, job);
    /* In ascending order, since `output` may overlap the ports from below. */
    for (int index = 0; index < NETWORK_OUTPUT_SIZE; index++) output[index] = runner.job.ports[1][index];
}

#if ${NAME}_L3_BYTES
static void stream_weights(void *job) { ${name}_stream(job, ${name}_copy_l3, &runner); }
#endif

void network_run_async(const void *l2_input, void *l2_output, void *l2_buffer, size_t l2_buffer_size,
                       int exec, pi_device_t *cluster, pi_task_t *input_done, pi_task_t *network_done) {
    (void)exec;
    midge_require(l2_buffer_size >= NETWORK_L2_BUFFER_SIZE, "l2_buffer_size is under NETWORK_L2_BUFFER_SIZE");
    midge_require((uintptr_t)l2_buffer % 4 == 0, "l2_buffer is not word-aligned");
    if (!stacks) {
        runner.cluster = cluster;
        runner.job.l1 = pi_l1_malloc(cluster, ${NAME}_L1_BYTES);
        stacks = pi_l1_malloc(cluster, ALL_STACKS_BYTES);
        midge_require(runner.job.l1 && stacks, "L1 has no room for ${NAME}_L1_BYTES and the stacks");
    }
    uint8_t *buffer = l2_buffer;
    const uint8_t *pixels = l2_input;
    for (int port = 0; port < 1 + ${NAME}_OUTPUTS; port++) runner.job.ports[port] = buffer + port_offsets[port];
    runner.job.l2 = runner.job.ports[1] + NETWORK_OUTPUT_SIZE;
    output = l2_output;
    for (int index = 0; index < NETWORK_INPUT_COUNT; index++) buffer[index] = input_table[pixels[index]];

    pi_cluster_task(&cluster_task, run_on_cluster, &runner.job);
    cluster_task.stacks = stacks;
    cluster_task.stack_size = 2 * STACK_BYTES;
    cluster_task.slave_stack_size = STACK_BYTES;
    ${name}_prepare(&runner.job);
    pi_cluster_send_task_to_cl_async(cluster, &cluster_task, network_done);
    if (input_done) pi_task_push(input_done);
#if ${NAME}_L3_BYTES
    /* This callback runs the app's other tasks while it waits. */
    static pi_task_t stream_task;
    pi_task_push(pi_task_callback(&stream_task, stream_weights, &runner.job));
#endif
}

#define DEQUANTIZE_PORT(index) \
    for (int pixel = 0; pixel < ${NAME}_OUTPUT##index##_PIXELS; pixel++) \
        for (int channel = 0; channel < ${NAME}_OUTPUT##index##_CHANNELS; channel++) \
            *l2_output_f32++ = ${name}_output##index##_value( \
                l2_output + port_offsets[1 + index] - port_offsets[1], pixel, channel)

void network_dequantize_output(const NETWORK_OUTPUT_TYPE *l2_output, float *l2_output_f32) {
$dequantize_calls
}
