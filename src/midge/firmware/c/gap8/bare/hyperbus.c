/* The HyperBus: RAM on chip select 0, and flash on 1. Nothing here can address a write to the flash, so a
 * faulty app can always be replaced over the radio. */
#include "drivers.h"

#define BUS_ADDRESS UDMA_REGISTER(UDMA_HYPERBUS, 0)
#define MEMORY_CONFIG(index) UDMA_REGISTER(UDMA_HYPERBUS, 2 + (index))
enum { RAM_BYTES = 8 << 20, FLASH_BUS_ADDRESS = 16 << 20, BURST_BYTES = 512 };
/* A poll takes several cycles, and a burst about 600. */
enum { MAX_POLL_COUNT = 100000 };
/* A write ends for the uDMA while its last words are still on their way. The vendor's interrupt takes about
 * 100 cycles before the next burst, and so do these iterations. */
enum { WRITE_DRAIN_ITERATIONS = 25 };

static void update_config(int index, uint32_t mask, uint32_t value) { MEMORY_CONFIG(index) = (MEMORY_CONFIG(index) & ~mask) | value; }

/* The fields that the vendor's driver sets, with one write for each register. The others keep the boot ROM's values. */
void hyperbus_start(void) {
    UDMA_CLOCKS |= 1 << UDMA_HYPERBUS;
    update_config(0, 0xFFF, 0x100);                 /* RAM: from address 0, latency code 1 */
    update_config(1, 0xFFFFFF, 0x444444);           /* chip select: setup, hold and idle times of 4 */
    update_config(2, 0x01FF01FF, 0x01FF01FF);       /* the longest bursts */
    update_config(3, 0x3C, 0x34);                   /* a RAM, its memory space, and limited bursts */
    update_config(4, 0xFF, FLASH_BUS_ADDRESS >> 24);
    update_config(7, 0x0C, 0x00);                   /* a flash, and its memory space */
}

/* The vendor's driver takes an interrupt for each burst, which is shorter than a sleep's overhead. */
static bool transfer_bursts(udma_channel *channel, uint32_t bus_address, uint8_t *l2, uint32_t byte_count) {
    for (uint32_t offset = 0; offset < byte_count; offset += BURST_BYTES) {
        BUS_ADDRESS = bus_address + offset;
        udma_start(channel, l2 + offset, byte_count - offset < BURST_BYTES ? byte_count - offset : BURST_BYTES, UDMA_32_BITS);
        events_dispatch();
        for (int poll_count = 0; channel->config & (UDMA_ENABLE | UDMA_PENDING); poll_count++)
            if (poll_count == MAX_POLL_COUNT) return false;
        if (channel == UDMA_TRANSMITTER(UDMA_HYPERBUS))
            for (int i = 0; i < WRITE_DRAIN_ITERATIONS; i++) __asm__ volatile("");
    }
    __asm__ volatile("" : : : "memory");
    return true;
}

bool hyperbus_read_flash(uint32_t flash_address, void *l2, uint32_t byte_count) {
    return transfer_bursts(UDMA_RECEIVER(UDMA_HYPERBUS), FLASH_BUS_ADDRESS + flash_address, l2, byte_count);
}

bool hyperbus_copy_ram(uint32_t ram_address, void *l2, uint32_t byte_count, bool is_write) {
    if (ram_address > RAM_BYTES || byte_count > RAM_BYTES - ram_address) return false;
    return transfer_bursts(is_write ? UDMA_TRANSMITTER(UDMA_HYPERBUS) : UDMA_RECEIVER(UDMA_HYPERBUS), ram_address, l2, byte_count);
}
