#include "${name}_pmsis.h"

#if ${NAME}_L3_BYTES
#include "bsp/fs.h"
#include "bsp/ram.h"

enum { RAM_BYTES = ${NAME}_L3_BYTES + ${NAME}_SPILL_BYTES };

static void run_pending_tasks(void) {
#ifdef __PULP_OS__
    rt_event_execute(NULL, 0); /* Here pi_yield sleeps until an interrupt, and the cluster raises none. */
#else
    pi_yield();
#endif
}

/* From flash to HyperRAM, by way of the working memory. */
static int load_weights(${name}_runner *runner, struct pi_device *files) {
    pi_fs_file_t *file = pi_fs_open(files, "${name}_l3.bin", PI_FS_FLAGS_READ);
    if (!file) return -1;
    int failed = file->size != ${NAME}_L3_BYTES
                 || pi_ram_alloc(runner->ram, &runner->l3_address, RAM_BYTES);
    for (uint32_t done = 0, count; !failed && done < ${NAME}_L3_BYTES; done += count) {
        count = ${NAME}_L3_BYTES - done;
        if (count > ${NAME}_L2_BYTES) count = ${NAME}_L2_BYTES;
        failed = pi_fs_read(file, runner->job.l2, count) != (int32_t)count;
        pi_ram_write(runner->ram, runner->l3_address + done, runner->job.l2, count);
    }
    pi_fs_close(file);
    return -failed;
}

void ${name}_copy_l3(void *context, uint32_t offset, void *l2, uint32_t bytes, int is_write) {
    ${name}_runner *runner = context;
    if (!bytes) run_pending_tasks();
    else if (is_write) pi_ram_write(runner->ram, runner->l3_address + offset, l2, bytes);
    else pi_ram_read(runner->ram, runner->l3_address + offset, l2, bytes);
}
#endif

static void on_cluster(void *job) { pi_cl_team_fork(8, ${name}_run_core, job); }

int ${name}_open(${name}_runner *runner, struct pi_device *cluster, struct pi_device *ram,
                 struct pi_device *files) {
    *runner = (${name}_runner){.cluster = cluster, .ram = ram};
    runner->job.l1 = pi_l1_malloc(cluster, ${NAME}_L1_BYTES);
    runner->job.l2 = pi_l2_malloc(${NAME}_L2_BYTES);
    int failed = !runner->job.l1 || !runner->job.l2;
#if ${NAME}_L3_BYTES
    failed = failed || !ram || !files || load_weights(runner, files);
#endif
    if (failed) ${name}_close(runner);
    return -failed;
}

int ${name}_run(${name}_runner *runner, uint8_t *const ports[]) {
    enum { STACK_BYTES = $stack_bytes, ALL_STACKS_BYTES = 9 * STACK_BYTES }; /* core 0 has two */
    struct pi_cluster_task task;
    pi_task_t done;
    for (int port = 0; port < ${NAME}_INPUTS + ${NAME}_OUTPUTS; port++)
        runner->job.ports[port] = ports[port];
    pi_cluster_task(&task, on_cluster, &runner->job);
    /* If the runtime allocated the stacks, it would retry forever when L1 is full. */
    task.stacks = pi_l1_malloc(runner->cluster, ALL_STACKS_BYTES);
    if (!task.stacks) return -1;
    task.stack_size = 2 * STACK_BYTES;
    task.slave_stack_size = STACK_BYTES;
    ${name}_prepare(&runner->job);
    pi_cluster_send_task_to_cl_async(runner->cluster, &task, pi_task_block(&done));
#if ${NAME}_L3_BYTES
    ${name}_stream(&runner->job, ${name}_copy_l3, runner);
#endif
    pi_task_wait_on(&done);
    pi_l1_free(runner->cluster, task.stacks, ALL_STACKS_BYTES);
    return 0;
}

void ${name}_close(${name}_runner *runner) {
    if (runner->job.l1) pi_l1_free(runner->cluster, runner->job.l1, ${NAME}_L1_BYTES);
    if (runner->job.l2) pi_l2_free(runner->job.l2, ${NAME}_L2_BYTES);
#if ${NAME}_L3_BYTES
    if (runner->l3_address) pi_ram_free(runner->ram, runner->l3_address, RAM_BYTES);
#endif
    *runner = (${name}_runner){0};
}
