#include "receiver.h"

#include <string.h>

#include "FreeRTOS.h"
#include "app_channel.h"
#include "crtp.h"
#include "midge_settings.h"
#include "static_mem.h"
#include "task.h"
#include "uart1.h"

/* The driver's own queue holds 5 ms of data and no timestamps, so the interrupt fills this one. */
enum { RING_BYTES = 1024, DECK_TIMEOUT_MS = 3 * MESSAGE_STATUS_PERIOD_MS };
NO_DMA_CCM_SAFE_ZERO_INIT static volatile struct { uint8_t byte, time_ms; } ring[RING_BYTES];
static volatile uint32_t write_count, read_count;
/* The radio's queue also carries telemetry and replies, so relayed messages leave this much of it free. */
enum { RESERVED_PACKETS = 32 };
/* The longest that one request can stop percepts: an inference, a whole frame at 16 ms a row, and the hold. */
enum { MAX_FRAME_TRANSFER_MS = 500 + 16 * MESSAGE_FRAME_HEIGHT + MESSAGE_FRAME_HOLD_MS };

static message received;
static uint8_t wire[MESSAGE_WIRE_BYTES];
static uint32_t frame_request_ms;

receiver_state receiver = {.deck_stage = UINT8_MAX, .optics = MIDGE_NOMINAL_OPTICS};

static void handle_uart_byte(uint8_t byte, BaseType_t *is_task_woken) {
    (void)is_task_woken;
    if (write_count - read_count == RING_BYTES) return;
    ring[write_count % RING_BYTES].byte = byte;
    ring[write_count % RING_BYTES].time_ms = T2M(xTaskGetTickCountFromISR());
    write_count++;
}

void receiver_start(void) {
    uart1Init(MESSAGE_BAUD);
    uart1SetRxCallback(handle_uart_byte);
}

/* Sends `received` to the PC. It never blocks, and drops the whole message if the radio's queue is too full. */
static void relay_to_pc(void) {
    int length = message_write(&received, wire);
    if (!crtpIsConnected() || crtpGetFreeTxQueuePackets() < RESERVED_PACKETS + length / APPCHANNEL_MTU + 1) return;
    for (int offset = 0; offset < length; offset += APPCHANNEL_MTU)
        appchannelSendDataPacket(wire + offset, length - offset < APPCHANNEL_MTU ? length - offset : APPCHANNEL_MTU);
}

/* Takes the GAP8's state from the status in `received`, and what depends on its model if it matches this build. */
static void accept_status(void) {
    message_status status;
    memcpy(&status, received.payload, sizeof status);
    receiver.deck_kind = 0;
    if (received.payload_bytes != sizeof status || status.protocol_version != MESSAGE_PROTOCOL_VERSION) {
        receiver.deck_status = DECK_WRONG_VERSION;
    } else if (status.behaviour_id != MIDGE_BEHAVIOUR_ID) {
        receiver.deck_status = DECK_WRONG_BEHAVIOUR;
    } else {
        receiver.deck_status = status.state;
        receiver.deck_stage = status.stage;
        receiver.deck_kind = status.percept_kind;
        receiver.optics = status.optics;
        memcpy(receiver.class_indices, status.class_indices, sizeof status.class_indices);
    }
}

/* Removes the id from the percept in `received`, and returns whether the percept agrees with the GAP8's status. */
static bool accept_percept(uint32_t now_ms) {
    static uint32_t first_percept_ms;
    const uint32_t expected_id = MIDGE_BEHAVIOUR_ID;
    if (!receiver.deck_kind) {
        /* This app may have started between two status messages. Protocol version 1 has none. */
        if (receiver.deck_status == DECK_SILENT) receiver.deck_status = DECK_STARTING, first_percept_ms = now_ms;
        if (receiver.deck_status == DECK_STARTING && now_ms - first_percept_ms > DECK_TIMEOUT_MS) receiver.deck_status = DECK_WRONG_VERSION;
        return false;
    }
    bool is_expected = received.kind == receiver.deck_kind && received.payload_bytes >= MESSAGE_ID_BYTES &&
                       !memcmp(received.payload + received.payload_bytes - MESSAGE_ID_BYTES, &expected_id, MESSAGE_ID_BYTES);
    received.payload_bytes -= MESSAGE_ID_BYTES;
    receiver.deck_status = is_expected ? DECK_RUNNING : DECK_WRONG_BEHAVIOUR;
    return is_expected;
}

/* Returns whether a percept is in `received`. Its age is converted to the exposure time on this
 * clock, which is what a radio message has. */
static bool read_uart(const receiver_options *options, uint32_t now_ms) {
    static message_reader reader;
    static uint32_t last_message_ms;
    static bool is_synchronized; /* What precedes the first zero is the GAP8's bootloader's text. */
    if (now_ms - last_message_ms > DECK_TIMEOUT_MS) receiver.deck_status = DECK_SILENT;
    while (read_count != write_count) {
        /* A byte may have arrived since `now_ms` was read. */
        uint32_t latest_ms = now_ms + 16, arrival_ms = latest_ms - (uint8_t)(latest_ms - ring[read_count % RING_BYTES].time_ms);
        uint8_t byte = ring[read_count % RING_BYTES].byte;
        int length = message_read(&reader, byte, &received);
        read_count++;
        receiver.damaged_count += length < 0 && is_synchronized;
        is_synchronized |= !byte;
        if (length <= 0) continue;
        last_message_ms = now_ms;
        if (received.kind == MESSAGE_STATUS) {
            accept_status();
            if (options->echo) relay_to_pc();
        } else if (received.kind == MESSAGE_FRAME_ROW) {
            if (options->is_idle) relay_to_pc();
        } else if (accept_percept(now_ms)) {
            receiver.deck_ms = received.time_ms;
            received.time_ms = arrival_ms - length * 10 * 1000 / MESSAGE_BAUD - received.time_ms;
            return true;
        }
    }
    return false;
}

/* Sending blocks for about a millisecond. */
static void relay_frame_request(uint32_t now_ms) {
    if (received.payload_bytes != sizeof(message_frame_request)) return;
    uart1SendData(message_write(&received, wire), wire);
    receiver.is_sending_frame = true;
    frame_request_ms = now_ms;
}

/* Returns whether a percept is in `received`. */
static bool read_radio(const receiver_options *options, uint32_t now_ms) {
    static message_reader reader;
    static uint8_t packet[APPCHANNEL_MTU];
    static size_t count, offset;
    for (;;) {
        if (offset == count) offset = 0, count = appchannelReceiveDataPacket(packet, sizeof packet, 0);
        if (!count) return false;
        int length = message_read(&reader, packet[offset++], &received);
        receiver.damaged_count += length < 0;
        if (length <= 0) continue;
        if (received.kind != MESSAGE_FRAME_REQUEST) return true;
        if (options->is_idle) relay_frame_request(now_ms);
    }
}

bool receiver_poll_percept(const receiver_options *options, uint32_t now_ms, pilot_percept *percept) {
    static uint16_t sequence;
    if (now_ms - frame_request_ms > MAX_FRAME_TRANSFER_MS) receiver.is_sending_frame = false;
    while (options->by_radio ? read_uart(options, now_ms) : read_radio(options, now_ms)) {}
    while (options->by_radio ? read_radio(options, now_ms) : read_uart(options, now_ms)) {
        if (received.kind != options->kind || received.payload_bytes != options->payload_bytes) {
            /* A new kind from the GAP8 selects its behaviour later in this step. */
            receiver.damaged_count += options->by_radio || received.kind == options->kind;
            continue;
        }
        if (options->echo && !options->by_radio) relay_to_pc();
        /* A sender that restarts counts from the start again. */
        int16_t skipped_count = received.sequence - sequence - 1;
        if (receiver.percept_count++ && skipped_count > 0) receiver.missed_count += skipped_count;
        percept->sequence = sequence = received.sequence;
        percept->exposure_ms = now_ms - (uint16_t)(now_ms - received.time_ms);
        memcpy(percept->payload.bytes, received.payload, received.payload_bytes);
        return true;
    }
    return false;
}
