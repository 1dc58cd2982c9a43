/* The vendor's driver puts the sensor to sleep between captures, which costs a frame each time and
 * stops its automatic exposure. Here the sensor keeps running, and only the GAP8's interface is gated. */
#include "camera.h"

#include "sensor.h"
#include "status.h"

enum { FIRST_ROW = 20, MIDDLE_ROW = 81 };
enum { CAPTURE_TIMEOUT_US = 200000, MAX_SETTLING_FRAMES = 6, MAX_CONFIGURATION_FAILURES = 10 };
#define PERIOD_TOLERANCE_US (SENSOR_FRAME_PERIOD_US / 10)
#define BLANKING_US SENSOR_LINES_US(SENSOR_FRAME_LINES - CAMERA_CAPTURED_ROWS)

static enum { CLOSED, RETRYING, SETTLING, STREAMING, DISABLED } state;
static uint8_t *buffers[2];
static int fill_index, settling_frame_count, configuration_failure_count;
static uint32_t capture_start_us, previous_filled_us, exposure_us = SENSOR_LINES_US(SENSOR_MAX_EXPOSURE_LINES);
static volatile bool is_filled;
static volatile uint32_t filled_us;

static void handle_capture_end(void) {
    filled_us = hal_get_time_us();
    is_filled = true;
}

static void start_capture(void) {
    is_filled = false;
    capture_start_us = hal_get_time_us();
    hal_start_capture(buffers[fill_index], CAMERA_CAPTURE_BYTES, handle_capture_end);
}

static void close_camera(deck_status failure) {
    hal_cancel_capture();
    sensor_close();
    status_set(failure);
    state = CLOSED;
}

/* After MAX_CONFIGURATION_FAILURES the sensor stays off, and `failure` remains the status. */
static void handle_configuration_failure(deck_status failure) {
    close_camera(failure);
    if (++configuration_failure_count == MAX_CONFIGURATION_FAILURES) state = DISABLED;
}

static void open_camera(void) {
    static bool is_restart;
    status.camera_restart_count += is_restart;
    is_restart = true;
    status_set_stage(STAGE_SENSOR);
    if (!sensor_open()) {
        status_set(DECK_NO_SENSOR);
        capture_start_us = hal_get_time_us();
        state = RETRYING;
    } else if (!sensor_configure()) {
        handle_configuration_failure(DECK_SETTINGS_REJECTED);
    } else {
        status_set_stage(STAGE_CAPTURE);
        state = SETTLING;
        settling_frame_count = 0;
        start_capture();
    }
}

/* Frames are dropped until two end one period apart, so always the first two: the first is
 * scrambled. Registers can read back correctly without taking effect, and only this shows it. */
static void check_frame_period(void) {
    uint32_t period_us = status.frame_period_us;
    bool is_expected = SENSOR_FRAME_PERIOD_US - PERIOD_TOLERANCE_US <= period_us && period_us <= SENSOR_FRAME_PERIOD_US + PERIOD_TOLERANCE_US;
    if (++settling_frame_count > 1 && is_expected) state = STREAMING, configuration_failure_count = 0;
    else if (settling_frame_count == MAX_SETTLING_FRAMES) handle_configuration_failure(DECK_WRONG_FRAME_PERIOD);
}

/* Under a network that is slower than the camera, the capture starts late and frames are skipped. */
static void measure_frame_period(uint32_t frame_end_us) {
    bool is_consecutive = state == SETTLING ? settling_frame_count > 0 : capture_start_us - previous_filled_us < BLANKING_US / 2;
    if (is_consecutive) status.frame_period_us = frame_end_us - previous_filled_us;
    previous_filled_us = frame_end_us;
}

bool camera_start(void) {
    for (int i = 0; i < 2; i++)
        if (!(buffers[i] = hal_allocate(CAMERA_BUFFER_BYTES))) return false;
    return true;
}

bool camera_poll_frame(bool keeps_frame, uint32_t *exposed_us) {
    if (state == CLOSED) open_camera();
    if (state == CLOSED || state == DISABLED) return false;
    if (state == RETRYING || !is_filled) {
        if (hal_get_remaining_us(capture_start_us + CAPTURE_TIMEOUT_US) > 0) return false;
        if (state == RETRYING) state = CLOSED;
        else close_camera(DECK_NO_FRAMES);
        return false;
    }
    uint32_t frame_end_us = filled_us;
    hal_wait_until(frame_end_us + SENSOR_LINES_US(2)); /* until the sensor has sent the row that is not captured */
    *exposed_us = frame_end_us - SENSOR_LINES_US(CAMERA_CAPTURED_ROWS - MIDDLE_ROW) - exposure_us / 2;
    measure_frame_period(frame_end_us);
    fill_index ^= !keeps_frame;
    start_capture();
    if (state == STREAMING) return !keeps_frame;
    camera_update_exposure();
    check_frame_period();
    return false;
}

uint8_t *camera_get_frame(void) { return buffers[!fill_index] + FIRST_ROW * HAL_SENSOR_ROW_PIXELS; }

bool camera_is_streaming(void) { return state == STREAMING; }

void camera_update_exposure(void) {
    uint32_t lines = sensor_read_exposure_lines();
    status.exposure_us = SENSOR_LINES_US(lines);
    if (lines <= SENSOR_MAX_EXPOSURE_LINES) exposure_us = status.exposure_us;
}
