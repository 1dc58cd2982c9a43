/* The Himax HM01B0, streaming without a pause into two buffers. */
#ifndef MIDGE_CAMERA_H
#define MIDGE_CAMERA_H

#include "hal.h"

/* The sensor sends 162 binned rows. All but the last are captured, and the middle 122 are used. */
enum { CAMERA_CAPTURED_ROWS = 161, CAMERA_CAPTURE_BYTES = HAL_SENSOR_ROW_PIXELS * CAMERA_CAPTURED_ROWS };
enum { CAMERA_BUFFER_BYTES = (CAMERA_CAPTURE_BYTES + 3) / 4 * 4, CAMERA_HEAP_BYTES = 2 * CAMERA_BUFFER_BYTES };

/* Allocates the buffers. Returns false if L2 is full. camera_poll_frame opens the sensor, and reports its failures. */
bool camera_start(void);
/* Returns whether there is a new frame. `exposed_us` gets the time of its middle row's mid-exposure.
 * If `keeps_frame`, new frames are dropped and the current one stays intact. */
bool camera_poll_frame(bool keeps_frame, uint32_t *exposed_us);
/* Returns the current frame, 162x122 and word-aligned. It is valid until the next camera_poll_frame. */
uint8_t *camera_get_frame(void);
bool camera_is_streaming(void);
/* Reads the automatic exposure back, which takes half a millisecond. Call it after the percept is sent. */
void camera_update_exposure(void);

#endif
