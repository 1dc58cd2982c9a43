/* Start-up without an operating system, from Bitcraze's bootloader or from the boot ROM. Both leave the
 * controller in machine mode with interrupts disabled. They stay disabled, so unlike the vendor's runtime
 * this writes no mstatus and enables no interrupt. */
#include <string.h>

#include "camera.h"
#include "drivers.h"
#include "midge_settings.h"

/* 32 interrupts, reset, illegal instruction and ecall. The cluster's cores boot here too, and their
 * mhartid is under 32. A core that traps sleeps: the controller times out on the cluster, and the STM32
 * on the controller. image.py writes `weights_flash_address`. */
__asm__(".section .vectors, \"ax\"\n"
        "vectors:\n.rept 32\n j trap\n.endr\n"
        ".globl _start\n_start:\n j boot\n j trap\n j trap\n"
        ".org " WEIGHTS_POINTER_OFFSET "\n.globl weights_flash_address\nweights_flash_address: .word 0\n"
        "boot:\n csrr a0, mhartid\n srli t0, a0, 5\n bnez t0, 1f\n"
        " li t0, " CLUSTER_STACK_BYTES "\n mul t0, t0, a0\n li sp, 0x10010000\n sub sp, sp, t0\n j run_cluster_core\n"
        "1: la t0, vectors\n csrw mtvec, t0\n li sp, 0x1B004000\n j run_controller\n"
        "trap:\n wfi\n j trap\n"
        ".text");

/* The AI-deck's pad multiplexers, as in the SDK's board file. They include the HyperBus's. */
static const uint32_t pad_functions[] = {0x00055500, 0x0F000000, 0x003FFFFF, 0x00000000};

_Noreturn void run_controller(void) {
    extern uint32_t bss_start[], bss_end[];
    /* The bootloader's SPI transfer from the ESP32 may still target memory that is now the app's. The
     * vendor's runtime leaves it running. The bootloader's last print ends during the first settling time. */
    UDMA_CLOCKS |= 1 << UDMA_SPI1;
    udma_clear(UDMA_SPI1);
    UDMA_CLOCKS &= ~(1 << UDMA_SPI1);
    CONTROLLER_CACHE_ENABLE = ~0u;
    for (volatile uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    events_start();
    power_start();
    for (int i = 0; i < 4; i++) PAD_FUNCTIONS(i) = pad_functions[i];
    midge_start();
    for (;;) midge_step();
}

void *hal_allocate(uint32_t byte_count) {
    static uint32_t heap[(CAMERA_HEAP_BYTES + MIDGE_PORT_HEAP_BYTES) / 4] __attribute__((section(".noinit")));
    static uint32_t used_word_count;
    uint32_t *block = heap + used_word_count;
    used_word_count += (byte_count + 3) / 4;
    return used_word_count <= sizeof heap / 4 ? block : NULL;
}

void *memcpy(void *restrict target, const void *restrict source, size_t byte_count) {
    for (size_t i = 0; i < byte_count; i++) ((uint8_t *)target)[i] = ((const uint8_t *)source)[i];
    return target;
}

void *memset(void *target, int value, size_t byte_count) {
    for (size_t i = 0; i < byte_count; i++) ((uint8_t *)target)[i] = value;
    return target;
}
