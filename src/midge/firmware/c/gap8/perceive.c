#include "perceive.h"

#include <stddef.h>

#include "hal.h"
#include "midge_settings.h"
#include "status.h"

/* The ports: the frame, an earlier frame's pyramid levels, the percept, any maps, and this frame's
 * levels. Only a flow network has levels. */
static const uint32_t port_bytes[] = MIDGE_PORT_BYTES;
enum { LEVEL_COUNT = MIDGE_INPUT_COUNT - 1, PORT_COUNT = sizeof port_bytes / sizeof *port_bytes };
enum { PERCEPT_PORT = MIDGE_INPUT_COUNT, FIRST_LEVEL_PORT = PORT_COUNT - LEVEL_COUNT };

static uint8_t *ports[PORT_COUNT];
static struct { uint32_t exposed_us; uint8_t *levels[LEVEL_COUNT + 1]; } ring[MIDGE_RING_FRAMES];
static int oldest_slot, frame_count;

bool perception_start(void) {
    for (int port = PERCEPT_PORT; port < FIRST_LEVEL_PORT; port++)
        if (!(ports[port] = hal_allocate(port_bytes[port]))) return false;
    for (int slot = 0; slot < MIDGE_RING_FRAMES; slot++)
        for (int level = 0; level < LEVEL_COUNT; level++)
            if (!(ring[slot].levels[level] = hal_allocate(port_bytes[FIRST_LEVEL_PORT + level]))) return false;
    return true;
}

static void select_ports(uint8_t *frame, int earlier_slot, int newest_slot) {
    ports[0] = frame;
    for (int level = 0; level < LEVEL_COUNT; level++) {
        ports[1 + level] = ring[earlier_slot].levels[level];
        ports[FIRST_LEVEL_PORT + level] = ring[newest_slot].levels[level];
    }
}

static bool run_network(void) { return (status.measured_cycles = hal_run_network(ports, NULL)); }

/* Volatile, so that it stays in the image as data, where the emulator can corrupt it. */
static const volatile uint32_t expected_checksums[] = MIDGE_SELF_TEST_CHECKSUMS;

/* Every layer is checked, since a detector's output for noise may be empty. Checksums take time, so a
 * second run gives the cycles. self_test.py generates the same input. */
deck_self_test perception_run_self_test(uint8_t *frame) {
    static uint32_t actual[sizeof expected_checksums / sizeof *expected_checksums];
    select_ports(frame, 0, 1);
    for (int port = 0; port < MIDGE_INPUT_COUNT; port++)
        for (uint32_t i = 0; i < port_bytes[port]; i++) ports[port][i] = (i + port) * i * MIDGE_SELF_TEST_MULTIPLIER >> 24;
    if (!hal_run_network(ports, actual) || !run_network()) return SELF_TEST_NOT_RUN;
    for (size_t layer = 0; layer < sizeof actual / sizeof *actual; layer++)
        if (actual[layer] != expected_checksums[layer]) return SELF_TEST_FAILED;
    return SELF_TEST_PASSED;
}

static int advance_slot(int slot, int count) { return (slot + count) % MIDGE_RING_FRAMES; }

static uint32_t get_gap_ms(int slot, uint32_t exposed_us) { return (exposed_us - ring[slot].exposed_us + 500) / 1000; }

bool compute_percept(uint8_t *frame, uint32_t exposed_us, const uint8_t **percept) {
    /* Match with the newest frame that is old enough, and keep one slot for this frame. */
    while (frame_count == MIDGE_RING_FRAMES || (frame_count > 1 && get_gap_ms(advance_slot(oldest_slot, 1), exposed_us) >= MIDGE_MIN_GAP_MS))
        oldest_slot = advance_slot(oldest_slot, 1), frame_count--;
    int newest_slot = advance_slot(oldest_slot, frame_count), earlier_slot = frame_count ? oldest_slot : advance_slot(newest_slot, 1);
    uint32_t gap_ms = frame_count++ ? get_gap_ms(earlier_slot, exposed_us) : 0;
    ring[newest_slot].exposed_us = exposed_us;
    select_ports(frame, earlier_slot, newest_slot);
    if (!run_network()) return false;
    *percept = ports[PERCEPT_PORT];
    if (LEVEL_COUNT == 0) return true;
    if (gap_ms < MIDGE_MIN_GAP_MS || gap_ms > UINT16_MAX) *percept = NULL;
    ports[PERCEPT_PORT][0] = gap_ms;
    ports[PERCEPT_PORT][1] = gap_ms >> 8;
    return true;
}
