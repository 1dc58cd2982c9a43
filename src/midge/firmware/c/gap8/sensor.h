/* The Himax HM01B0's registers: reset, configuration and exposure. */
#ifndef MIDGE_SENSOR_H
#define MIDGE_SENSOR_H

#include "hal.h"
#include "midge_settings.h"

enum { SENSOR_LINE_CLOCKS = 250, SENSOR_FRAME_LINES = HAL_SENSOR_CLOCK_HZ / SENSOR_LINE_CLOCKS / MIDGE_CAMERA_HZ };
enum { SENSOR_MAX_EXPOSURE_LINES = 240 }; /* 10 ms, as in the simulator. Beyond it, gain is added. */
#define SENSOR_LINES_US(lines) ((uint32_t)(lines) * SENSOR_LINE_CLOCKS / (HAL_SENSOR_CLOCK_HZ / 1000000))
#define SENSOR_FRAME_PERIOD_US SENSOR_LINES_US(SENSOR_FRAME_LINES)

/* Resets the sensor and leaves it streaming. Returns false if it does not answer. */
bool sensor_open(void);
/* Returns false if the settings do not read back. It takes about five frames. */
bool sensor_configure(void);
void sensor_close(void);
/* Returns the exposure in lines. It takes half a millisecond. */
uint32_t sensor_read_exposure_lines(void);

#endif
