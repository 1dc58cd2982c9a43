#include "status.h"

#include "sensor.h"
#include "uplink.h"

/* The LED is steady while the app runs. Otherwise it flashes the state's number, and pauses. */
enum { FLASH_US = 200000, PAUSE_FLASH_COUNT = 3 };
/* For this long after a percept, a status that is due waits for the next one. */
enum { PERCEPT_TIMEOUT_US = 100000 };

message_status status = {
    .state = DECK_STARTING,
    .protocol_version = MESSAGE_PROTOCOL_VERSION,
    .behaviour_id = MIDGE_BEHAVIOUR_ID,
    .percept_kind = MIDGE_KIND,
    .expected_frame_period_us = SENSOR_FRAME_PERIOD_US,
    .emulated_cycles = MIDGE_EMULATED_CYCLES,
    .optics = MIDGE_OPTICS,
    .class_indices = MIDGE_CLASS_INDICES,
};
static uint32_t changed_us, sent_us, percept_us;

static bool is_status_due(void) { return hal_get_time_us() - sent_us >= 1000 * MESSAGE_STATUS_PERIOD_MS; }

static void append_status(void) {
    uplink_append(MESSAGE_STATUS, 0, &status, sizeof status);
    sent_us = hal_get_time_us();
}

static void send_status(void) {
    append_status();
    uplink_flush();
}

void status_start(void) {
    hal_open_led();
    hal_set_led(true);
}

void status_set(deck_status state) {
    if (state == status.state) return;
    status.state = state;
    if (state == DECK_RUNNING) status.stage = STAGE_RUNNING;
    changed_us = hal_get_time_us();
    send_status();
}

void status_set_stage(deck_stage stage) {
    if (stage == status.stage) return;
    status.stage = stage;
    send_status();
}

void status_update(void) {
    uint32_t now_us = hal_get_time_us(), flash_count = status.state;
    uint32_t slot = (now_us - changed_us) / FLASH_US % (2 * (flash_count + PAUSE_FLASH_COUNT));
    hal_set_led(status.state == DECK_RUNNING || (slot < 2 * flash_count && slot % 2));
    if (is_status_due() && now_us - percept_us > PERCEPT_TIMEOUT_US) send_status();
}

void status_send_percept(const uint8_t *percept, uint32_t exposed_us) {
    uplink_append_percept(percept, exposed_us);
    if (is_status_due()) append_status();
    uplink_flush();
    percept_us = hal_get_time_us();
}
