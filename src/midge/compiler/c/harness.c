/* Runs a network once, from reset and without an operating system, on the emulator or on GVSOC.
 * It prints the cluster's cycles and a checksum of the outputs. cluster/harness.py defines
 * the addresses and sizes.
 */
#include "network.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define HYPER(offset) REGISTER(0x1A102180 + (offset))

typedef struct {
    uint32_t with_checksums, started, cycles;
    uint32_t checksums[NETWORK_LAYERS];
} mailbox_layout;
#define mailbox (*(volatile mailbox_layout *)MAILBOX_ADDRESS)

static network_job job = {(void *)0x10000000, (void *)ARENA_ADDRESS, {PORT_ADDRESSES}, 0};
static const struct { uint32_t bytes, pixel_bytes, channels; } ports[] = {PORT_SHAPES};

__asm__(".section .vectors, \"ax\"\n"
        ".rept 32\n j trap\n.endr\n"
        ".globl _start\n_start:\n j boot\n j trap\n j trap\n"
        "boot:\n csrr a0, mhartid\n li sp, 0x1B004000\n srli t0, a0, 5\n bnez t0, 1f\n"
        " li t0, " STACK_BYTES "\n mul t0, t0, a0\n li sp, 0x10010000\n sub sp, sp, t0\n j cluster_main\n"
        "1: j controller_main\n"
        "trap:\n li t0, 0x1A1040A0\n li t1, 0x80000001\n sw t1, 0(t0)\n j trap\n"
        ".section .mailbox, \"aw\"\n.zero " MAILBOX_BYTES "\n"
        ".section .l3, \"a\"\n.incbin \"l3.bin\"\n"
        ".text");

static void wait_at_barrier(void) { __asm__ volatile(".insn i 0x03, 6, zero, 0(%0)" : : "r"(0x20421C) : "memory"); }

static _Noreturn void sleep_forever(void) {
    for (;;) __asm__ volatile("wfi");
}

static void print_value(const char *label, uint32_t number) {
    while (*label) REGISTER(0x1A110000) = *label++;
    uint32_t unit = 1;
    while (number / unit >= 10) unit *= 10;
    for (; unit; unit /= 10) REGISTER(0x1A110000) = '0' + number / unit % 10;
    REGISTER(0x1A110000) = '\n';
}

/* In bursts of 512 bytes, as the vendor's driver does. */
static void copy_l3(void *context, uint32_t offset, void *l2, uint32_t bytes, int is_write) {
    volatile uint32_t *channel = &HYPER(is_write ? 0x10 : 0x00); /* L2 address, size, control */
    for (uint32_t done = 0; done < bytes; done += 512) {
        HYPER(0x20) = offset + done;
        channel[0] = (uint32_t)l2 + done;
        channel[1] = bytes - done < 512 ? bytes - done : 512;
        channel[2] = 0x14;
        while (channel[2] & 0x30) {}
    }
}

void controller_main(void) {
    REGISTER(0x1B201400) = ~0u;                 /* its instruction cache */
    REGISTER(0x1A102780) |= 1 << 3;             /* the HyperBus's clock */
    HYPER(0x38) = 1;                            /* RAM below 16 MiB */
    REGISTER(0x1A104070) |= 1 << 10 | 1 << 3;   /* cluster: gate the clock, power on */
    REGISTER(0x1A10400C) = 0;                   /* end its isolation */
    REGISTER(0x1A104070) &= ~(1 << 13 | 1 << 10); /* leave reset, ungate */
    REGISTER(0x10201400) = ~0u;                 /* its instruction cache */
    job.checksums = mailbox.with_checksums ? (uint32_t *)mailbox.checksums : 0;
    network_prepare(&job);
    for (int core = 0; core < 8; core++) REGISTER(0x10200040 + 4 * core) = 0x1C000000;
    REGISTER(0x10200008) = 0xFF;
    while (!mailbox.started) {}
    network_stream(&job, copy_l3, 0);
    sleep_forever();
}

void cluster_main(uint32_t core) {
    REGISTER(0x204000) = 1 << 16; /* the barrier's event wakes this core */
    REGISTER(0x204200) = 0xFF;    /* cores to wait for; set first, or it would open at once */
    REGISTER(0x20420C) = 0xFF;    /* cores to wake */
    wait_at_barrier();
    if (core == 0) {
        REGISTER(0x10200400) = 3;
        mailbox.started = 1;
    }
    network_run_core(&job);
    if (core) sleep_forever();
    mailbox.cycles = REGISTER(0x10200408);
    print_value("cycles ", mailbox.cycles);
    uint32_t sum = 0;
    for (int port = NETWORK_INPUTS; port < NETWORK_INPUTS + NETWORK_OUTPUTS; port++)
        for (uint32_t offset = 0; offset < ports[port].bytes; offset += ports[port].pixel_bytes)
            for (uint32_t c = 0; c < ports[port].channels; c++) sum = sum * 31 + job.ports[port][offset + c];
    print_value("outputs ", sum);
    REGISTER(0x1A1040A0) = 0x80000000;
    sleep_forever();
}
