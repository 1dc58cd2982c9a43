#include "uplink.h"

#include <string.h>

#include "midge_settings.h"

/* Twice the time of a full `wire`. */
enum { SEND_TIMEOUT_US = 100000, RING_BYTES = 256 };

static _Alignas(4) uint8_t wire[2 * MESSAGE_WIRE_BYTES];
static int wire_bytes;
static message outgoing;
static bool is_open;
static volatile bool is_sending;
static volatile uint8_t ring[RING_BYTES];
static volatile uint32_t write_count, read_count;

static void handle_send_end(void) { is_sending = false; }

static void handle_byte(uint8_t byte) {
    if (write_count - read_count == RING_BYTES) return;
    ring[write_count % RING_BYTES] = byte;
    write_count++;
}

bool uplink_start(void) {
    is_open = hal_open_uart(MESSAGE_BAUD, handle_byte);
    wire[0] = 0, wire_bytes = 1; /* A zero separates the bootloader's text from the first message. */
    uplink_flush();
    return is_open;
}

bool uplink_is_open(void) { return is_open; }

bool uplink_is_sending(void) { return is_sending; }

static void wait_until_sent(void) {
    uint32_t deadline_us = hal_get_time_us() + SEND_TIMEOUT_US;
    while (is_open && is_sending) {
        int32_t remaining_us = hal_get_remaining_us(deadline_us);
        if (remaining_us > 0) hal_idle(remaining_us);
        else is_open = false;
    }
}

static void fill_message(int kind, uint16_t sequence, const void *payload, int payload_bytes) {
    outgoing.kind = kind, outgoing.sequence = sequence, outgoing.time_ms = 0, outgoing.payload_bytes = payload_bytes;
    memcpy(outgoing.payload, payload, payload_bytes);
}

void uplink_append(int kind, uint16_t sequence, const void *payload, int payload_bytes) {
    wait_until_sent();
    fill_message(kind, sequence, payload, payload_bytes);
    wire_bytes += message_write(&outgoing, wire + wire_bytes);
}

void uplink_append_percept(const uint8_t *percept, uint32_t exposed_us) {
    static uint16_t sequence;
    const uint32_t behaviour_id = MIDGE_BEHAVIOUR_ID;
    wait_until_sent();
    fill_message(MIDGE_KIND, ++sequence, percept, MIDGE_PERCEPT_BYTES);
    memcpy(outgoing.payload + MIDGE_PERCEPT_BYTES, &behaviour_id, MESSAGE_ID_BYTES);
    outgoing.payload_bytes += MESSAGE_ID_BYTES;
    outgoing.time_ms = (hal_get_time_us() - exposed_us + 500) / 1000;
    wire_bytes += message_write(&outgoing, wire + wire_bytes);
}

void uplink_flush(void) {
    if (is_open) {
        is_sending = true;
        hal_start_uart_send(wire, wire_bytes, handle_send_end);
    }
    wire_bytes = 0;
}

const message *uplink_receive(void) {
    static message_reader reader;
    static message received;
    while (read_count != write_count) {
        int length = message_read(&reader, ring[read_count % RING_BYTES], &received);
        read_count++;
        if (length > 0) return &received;
    }
    return NULL;
}
