#include "sensor.h"

#include "status.h"

enum { HM01B0_MODEL_ID = 0x01B0, FRAME_TIMEOUT_US = 100000, POLL_US = 1000, MAX_RESET_COUNT = 20, RESET_US = 50 };
enum { MODEL_ID = 0x0000, FRAME_COUNT = 0x0005, MODE = 0x0100, RESET = 0x0103, GROUP_HOLD = 0x0104, EXPOSURE_LINES = 0x0202 };
enum { MODE_STANDBY = 0, MODE_STREAMING = 1 };

/* Only registers that Bitcraze's streamer reads back are verified: others may not read as written. */
typedef struct { uint16_t address; uint8_t value; bool is_verified; } setting;

/* The state in which the GAP SDK's driver leaves a binned sensor, which Bitcraze's streamer and NanoCockpit
 * build on. No data sheet explains the analogue values. That driver also writes 0x1003 and 0x3059 with
 * values that it overwrites while still in standby; those two writes are left out. */
static const struct { uint16_t address; uint8_t value; } initial_settings[] = {
    {0x1007, 0x08}, /* black level */
    {0x3044, 0x0A}, {0x3045, 0x00}, {0x3047, 0x0A}, {0x3050, 0xC0}, {0x3051, 0x42}, {0x3052, 0x50}, /* analogue */
    {0x3053, 0x00}, {0x3054, 0x03}, {0x3055, 0xF7}, {0x3056, 0xF8}, {0x3057, 0x29}, {0x3058, 0x1F},
    {0x3064, 0x00}, {0x3065, 0x04},
    {0x1000, 0x43}, {0x1001, 0x43}, {0x1002, 0x43}, {0x0350, 0x00}, {0x1006, 0x01}, {0x1003, 0x00}, /* black level */
    {0x1008, 0x01}, {0x1009, 0xA0}, {0x100A, 0x60}, {0x100B, 0x90}, {0x100C, 0x40}, /* defective pixels */
    {0x2000, 0x07}, {0x2013, 0x00}, {0x2014, 0x58}, {0x2017, 0x00}, {0x2018, 0x9B}, /* statistics */
    {0x2100, 0x01}, {0x2101, 0x3C}, {0x2102, 0x0A}, /* automatic exposure: its targets, start values and limits */
    {0x0202, 0x00}, {0x0203, 0x60}, {0x0205, 0x00}, {0x210D, 0x20}, {0x020E, 0x01}, {0x020F, 0x00},
    {0x2103, 0x03}, {0x2104, 0x05}, {0x2105, 0x01}, {0x2106, 0x54}, {0x2108, 0x03}, {0x2109, 0x04}, {0x210B, 0xC0},
    {0x210E, 0x00}, {0x210F, 0x00}, {0x2110, 0x3C}, {0x2111, 0x00}, {0x2112, 0x32}, /* no flicker control */
    {0x2150, 0x30},                                                                 /* no motion detection */
    {0x0340, 0x02}, {0x0341, 0x16}, {0x0342, 0x01}, {0x0343, 0x78}, /* 534 lines of 376 clocks */
    {0x3010, 0x00}, {0x0383, 0x01}, {0x0387, 0x01}, {0x0390, 0x00}, /* the whole array */
    {0x3011, 0x70}, {0x3059, 0x02}, {0x3060, 0x0B}, {0x3068, 0x20}, /* eight data lines, and the pixel clock */
    {0x0101, 0x00}, {GROUP_HOLD, 1}, {0x1012, 0x01}, {MODE, MODE_STANDBY},
    {0x0390, 0x03}, {0x0383, 0x03}, {0x0387, 0x03}, /* 2x2 binning */
};
static const setting raster_settings[] = {
    {0x0101, 3, true},  /* the sensor is mounted upside down */
    {0x3067, 0, false}, /* run from the GAP8's clock */
};
static const setting timing_settings[] = {
    {0x0340, SENSOR_FRAME_LINES >> 8, true}, {0x0341, SENSOR_FRAME_LINES & 255, true},
    {0x0342, SENSOR_LINE_CLOCKS >> 8, false}, {0x0343, SENSOR_LINE_CLOCKS & 255, false},
    {0x2100, 1, false}, {0x2101, 100, false}, /* automatic exposure, to this mean level */
    {0x2105, SENSOR_MAX_EXPOSURE_LINES >> 8, true}, {0x2106, SENSOR_MAX_EXPOSURE_LINES & 255, true},
};
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static uint32_t read_word(uint16_t address) {
    uint32_t high = hal_read_sensor(address);
    return high << 8 | hal_read_sensor(address + 1);
}

/* A timeout is not an error here: the captures that follow show whether the sensor runs. */
static void wait_for_frames(uint8_t frame_count) {
    uint8_t first = hal_read_sensor(FRAME_COUNT);
    uint32_t deadline_us = hal_get_time_us() + frame_count * FRAME_TIMEOUT_US;
    while ((uint8_t)(hal_read_sensor(FRAME_COUNT) - first) < frame_count && hal_get_remaining_us(deadline_us) > 0) {
        status_update();
        hal_wait_us(POLL_US);
    }
}

/* Bitcraze's streamer takes a 1 in GROUP_HOLD to hold later writes, until a 0. NanoCockpit takes it
 * to commit earlier ones. This sequence applies the group in either case, and a frame boundary
 * passes before the 0 could cancel a commit. */
static bool apply_settings(const setting *settings, int count, uint8_t settling_frame_count) {
    hal_write_sensor(GROUP_HOLD, 1);
    for (int i = 0; i < count; i++) hal_write_sensor(settings[i].address, settings[i].value);
    hal_write_sensor(GROUP_HOLD, 1);
    wait_for_frames(1);
    hal_write_sensor(GROUP_HOLD, 0);
    wait_for_frames(settling_frame_count);
    for (int i = 0; i < count; i++)
        if (settings[i].is_verified && hal_read_sensor(settings[i].address) != settings[i].value) return false;
    return true;
}

static bool reset_sensor(void) {
    for (int attempt = 0; attempt < MAX_RESET_COUNT; attempt++) {
        hal_write_sensor(RESET, 1);
        if (hal_read_sensor(MODE) == MODE_STANDBY) return true;
        hal_wait_us(RESET_US);
    }
    return false;
}

bool sensor_open(void) {
    if (!reset_sensor() || read_word(MODEL_ID) != HM01B0_MODEL_ID) return false;
    for (int i = 0; i < LENGTH(initial_settings); i++) hal_write_sensor(initial_settings[i].address, initial_settings[i].value);
    hal_write_sensor(MODE, MODE_STREAMING); /* users have lost the orientation when it was written in standby */
    return true;
}

/* The first group also applies the binning, which must precede the shorter frame. */
bool sensor_configure(void) {
    return apply_settings(raster_settings, LENGTH(raster_settings), 2) &&
           apply_settings(timing_settings, LENGTH(timing_settings), 1);
}

void sensor_close(void) { hal_write_sensor(MODE, MODE_STANDBY); }

uint32_t sensor_read_exposure_lines(void) { return read_word(EXPOSURE_LINES); }
