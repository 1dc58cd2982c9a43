/* Runs the network on the cluster. Its cores boot once and sleep between jobs. They need only the barrier,
 * so the vendor runtime's dispatcher, mutex, second barrier and DMA interrupt are not set up. */
#include <stddef.h>

#include "drivers.h"
#include "message.h"
#include "midge_settings.h"
#include "network.h"

enum { EMULATED_US = MIDGE_EMULATED_CYCLES / (MIDGE_CLUSTER_HZ / 1000000), MIN_TIMEOUT_US = 100000 };
/* One core computes the checksums, which takes many times longer than the inference. */
enum { TIMEOUT_FACTOR = 4, CHECKSUM_TIMEOUT_FACTOR = 100 };
/* While the cluster needs no transfer, events and the timeout are checked about every 50 us. */
enum { SPINS_PER_CHECK = 512 };

static uint32_t arena[(NETWORK_L2_BYTES + 3) / 4] __attribute__((section(".noinit")));
static network_job job = {.l1 = (void *)L1_ADDRESS, .l2 = arena};
static volatile uint32_t job_cycles; /* 0 until the job is complete */
static uint32_t deadline_us;

_Noreturn void run_cluster_core(uint32_t core) {
    EVENT_MASK = CORE_EVENT_BARRIER;
    BARRIER_CORES = (1 << CORE_COUNT) - 1; /* First, or the barrier would open at once. */
    BARRIER_TARGETS = (1 << CORE_COUNT) - 1;
    for (;;) {
        if (core == 0) {
            EVENT_MASK = CORE_EVENT_JOB;
            sleep_on_register(EVENT_WAIT_AND_CLEAR);
            EVENT_MASK = CORE_EVENT_BARRIER;
            CLUSTER_TIMER_CONFIG = TIMER_ENABLE | TIMER_RESET;
        }
        sleep_on_register(BARRIER_WAIT_AND_CLEAR);
        network_run_core(&job);
        sleep_on_register(BARRIER_WAIT_AND_CLEAR); /* The last checksum follows the network's last barrier. */
        if (core == 0) {
            job_cycles = CLUSTER_TIMER_COUNT;
            CONTROLLER_JOB_EVENT = 0;
        }
    }
}

/* The cache is enabled before the cores fetch, where the vendor's runtime enables it just after. */
bool hal_open_cluster(void) {
    if (!power_start_cluster(MIDGE_CLUSTER_HZ)) return false;
    CLUSTER_CACHE_ENABLE = ~0u;
    for (int core = 0; core < CORE_COUNT; core++) CLUSTER_BOOT_ADDRESS(core) = L2_ADDRESS;
    CLUSTER_FETCH_ENABLE = (1 << CORE_COUNT) - 1;
    return true;
}

/* From flash to HyperRAM, by way of the working memory. */
bool hal_open_network(void) {
    extern const uint32_t weights_flash_address;
    const uint32_t weight_bytes = (NETWORK_L3_BYTES + 3) / 4 * 4;
    if (NETWORK_L3_BYTES + NETWORK_SPILL_BYTES) hyperbus_start();
    for (uint32_t offset = 0; offset < weight_bytes; offset += sizeof arena) {
        uint32_t byte_count = weight_bytes - offset < sizeof arena ? weight_bytes - offset : sizeof arena;
        if (!hyperbus_read_flash(weights_flash_address + offset, arena, byte_count)) return false;
        if (!hyperbus_copy_ram(offset, arena, byte_count, true)) return false;
    }
    return true;
}

/* network_stream has no way to return early, so a failure continues the app's loop from here. */
static void copy_l3(void *context, uint32_t offset, void *l2, uint32_t byte_count, int is_write) {
    static uint32_t spin_count;
    (void)context;
    if (byte_count) {
        if (hyperbus_copy_ram(offset, l2, byte_count, is_write)) return;
    } else {
        if (++spin_count % SPINS_PER_CHECK) return;
        events_dispatch();
        if (hal_get_remaining_us(deadline_us) > 0) return;
    }
    midge_stop(DECK_NETWORK_FAILED);
    for (;;) midge_step();
}

uint32_t hal_run_network(uint8_t *const ports[], uint32_t *checksums) {
    for (int port = 0; port < NETWORK_INPUTS + NETWORK_OUTPUTS; port++) job.ports[port] = ports[port];
    job.checksums = checksums;
    job_cycles = 0;
    network_prepare(&job);
    deadline_us = hal_get_time_us() + MIN_TIMEOUT_US + (uint32_t)EMULATED_US * (checksums ? CHECKSUM_TIMEOUT_FACTOR : TIMEOUT_FACTOR);
    CLUSTER_JOB_EVENT = 0;
    network_stream(&job, copy_l3, NULL);
    for (int32_t remaining_us; !job_cycles && (remaining_us = hal_get_remaining_us(deadline_us)) > 0;) hal_idle(remaining_us);
    return job_cycles;
}
