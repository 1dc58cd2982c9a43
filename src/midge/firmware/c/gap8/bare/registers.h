/* The GAP8's registers that the drivers use. Addresses and fields are those of GAP SDK 4.8.0's headers. */
#ifndef MIDGE_REGISTERS_H
#define MIDGE_REGISTERS_H

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

/* Each core sees its own event unit here. */
#define EVENT_MASK REGISTER(0x204000)
#define INTERRUPT_MASK_CLEAR REGISTER(0x204010)
#define EVENT_BUFFER REGISTER(0x20401C)
#define EVENT_BUFFER_CLEAR REGISTER(0x204028)
#define BARRIER_CORES REGISTER(0x204200)
#define BARRIER_TARGETS REGISTER(0x20420C)
enum { EVENT_WAIT = 0x204038, EVENT_WAIT_AND_CLEAR = 0x20403C, BARRIER_WAIT_AND_CLEAR = 0x20421C };
enum { CORE_EVENT_JOB = 1 << 1, CORE_EVENT_TIMER = 1 << 11, CORE_EVENT_BARRIER = 1 << 16, CORE_EVENT_SOC = 1 << 27 };
/* Writing 0 raises CORE_EVENT_JOB on every core of that side. */
#define CONTROLLER_JOB_EVENT REGISTER(0x1B200E04)
#define CLUSTER_JOB_EVENT REGISTER(0x10200E04)

/* The peripherals' events reach the controller through a FIFO, unless their mask bit is set. */
#define SOC_EVENT_FIFO REGISTER(0x200F00)
#define SOC_EVENT_MASK(event) REGISTER(0x1A106008 - (event) / 32 * 4)
typedef enum {
    EVENT_UART_RECEIVED = 8,
    EVENT_UART_SENT = 9,
    EVENT_I2C_RECEIVED = 10,
    EVENT_I2C_SENT = 11,
    EVENT_CAPTURED = 18,
    EVENT_CLUSTER_POWERED = 31,
    EVENT_CLUSTER_GATED = 35,
    EVENT_POWER_STATE_CHANGED = 37,
    SOC_EVENT_COUNT = 64
} soc_event;

#define CONTROLLER_CACHE_ENABLE REGISTER(0x201400)
#define CLOCK_TIMER_CONFIG REGISTER(0x1B200400)
#define CLOCK_TIMER_COUNT REGISTER(0x1B200408)
#define WAKE_TIMER_CONFIG REGISTER(0x1B200404)
#define WAKE_TIMER_COMPARE REGISTER(0x1B200414)
#define CLUSTER_TIMER_CONFIG REGISTER(0x10200400)
#define CLUSTER_TIMER_COUNT REGISTER(0x10200408)
enum { TIMER_ENABLE = 1, TIMER_RESET = 2, TIMER_EVENT = 4, TIMER_CYCLIC = 16 };

#define CLUSTER_FETCH_ENABLE REGISTER(0x10200008)
#define CLUSTER_BOOT_ADDRESS(core) REGISTER(0x10200040 + 4 * (core))
#define CLUSTER_CACHE_ENABLE REGISTER(0x10201400)
enum { L1_ADDRESS = 0x10000000, L2_ADDRESS = 0x1C000000, CORE_COUNT = 8 };

#define PAD_FUNCTIONS(index) REGISTER(0x1A104140 + 4 * (index))

/* A peripheral of the uDMA. Its registers respond only while its bit in UDMA_CLOCKS is set. */
typedef volatile struct { uint32_t address, byte_count, config, unused; } udma_channel;
typedef enum { UDMA_SPI1 = 2, UDMA_HYPERBUS = 3, UDMA_UART = 4, UDMA_I2C = 5, UDMA_CPI = 9 } udma_peripheral;
#define UDMA_RECEIVER(peripheral) ((udma_channel *)(0x1A102000 + 0x80 * (peripheral)))
#define UDMA_TRANSMITTER(peripheral) (UDMA_RECEIVER(peripheral) + 1)
#define UDMA_REGISTER(peripheral, index) REGISTER(0x1A102020 + 0x80 * (peripheral) + 4 * (index))
#define UDMA_CLOCKS REGISTER(0x1A102780)
enum { UDMA_8_BITS = 0, UDMA_16_BITS = 2, UDMA_32_BITS = 4, UDMA_ENABLE = 0x10, UDMA_PENDING = 0x20, UDMA_CLEAR = 0x40 };

static inline void udma_start(udma_channel *channel, const volatile void *buffer, uint32_t byte_count, uint32_t width) {
    __asm__ volatile("" : : : "memory"); /* The buffer is written before the uDMA reads it. */
    channel->address = (uint32_t)buffer;
    channel->byte_count = byte_count;
    channel->config = UDMA_ENABLE | width;
}

static inline void udma_clear(udma_peripheral peripheral) {
    UDMA_RECEIVER(peripheral)->config = UDMA_CLEAR;
    UDMA_TRANSMITTER(peripheral)->config = UDMA_CLEAR;
}

/* p.elw: a load from `address` that stops the core's clock until an event in EVENT_MASK. */
static inline void sleep_on_register(uint32_t address) {
    __asm__ volatile(".insn i 0x03, 6, zero, 0(%0)" : : "r"(address) : "memory");
}

#endif
