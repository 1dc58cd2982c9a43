#include "frame_server.h"

#include <string.h>

#include "uplink.h"

static enum { IDLE, WAITING, HOLDING } state;
static const uint8_t *held_frame;
static message_frame_row row_message;
static uint16_t frame_id;
static int next_row, end_row;
static uint32_t last_row_us;

static void handle_request(const message *received) {
    message_frame_request request;
    if (received->kind != MESSAGE_FRAME_REQUEST || received->payload_bytes != sizeof request) return;
    memcpy(&request, received->payload, sizeof request);
    if (request.first_row + request.row_count > MESSAGE_FRAME_HEIGHT) return;
    if (state != HOLDING || received->sequence != frame_id) state = WAITING;
    frame_id = received->sequence;
    next_row = request.first_row, end_row = request.first_row + request.row_count;
}

void frame_server_update(bool has_frames) {
    for (const message *received; (received = uplink_receive());) handle_request(received);
    if (!has_frames) state = IDLE;
    if (state != HOLDING || uplink_is_sending()) return;
    if (next_row < end_row) {
        row_message.row = next_row++;
        memcpy(row_message.pixels, held_frame + row_message.row * MESSAGE_FRAME_WIDTH, MESSAGE_FRAME_WIDTH);
        uplink_append(MESSAGE_FRAME_ROW, frame_id, &row_message, sizeof row_message);
        uplink_flush();
        last_row_us = hal_get_time_us();
    } else if (hal_get_time_us() - last_row_us >= 1000 * MESSAGE_FRAME_HOLD_MS) {
        state = IDLE;
    }
}

bool frame_server_offer_frame(const uint8_t *frame, uint32_t exposed_us) {
    if (state != WAITING) return false;
    state = HOLDING, held_frame = frame, row_message.exposed_us = exposed_us;
    last_row_us = hal_get_time_us();
    return true;
}

bool frame_server_is_holding(void) { return state == HOLDING; }
