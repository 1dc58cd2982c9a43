/* The pilot's inputs and outputs. Python reads these declarations through cffi.
 *
 * The world frame is that of the drone's estimate, in metres, with z up and yaw 0 along x.
 * Times are milliseconds on the drone's clock, and may wrap.
 */
#ifndef MIDGE_SIGNALS_H
#define MIDGE_SIGNALS_H

#include <stdbool.h>
#include <stdint.h>

enum { PILOT_BOXES = 4, PILOT_SUBPIXELS = 16, PILOT_PAYLOAD_BYTES = 288 };
enum { PILOT_MAX_OUTPUTS = 70, PILOT_MAX_PARAMETERS = 32, PILOT_MAX_LOG_VALUES = 16 };

#define POSITION_GAIN_PER_S 2.0f /* of the firmware's position loop */

typedef struct { float x, y, z; } pilot_vector;

typedef struct {
    pilot_vector position_m, velocity_mps;
    float roll_rad, pitch_rad, yaw_rad; /* right-handed, so positive pitch is nose down */
    float battery_v;
    /* The accelerometer's reading in the body's frame (x forward, y left, z up), so z is 9.81 in a
     * hover. All zeros mean that there is none. */
    pilot_vector specific_force_mps2;
} pilot_state;

typedef struct {
    int16_t x0, y0, x1, y1;     /* in subpixels */
    uint8_t score, class_index; /* the score is from 0 to 255; the index is into the model's classes */
} pilot_box;

/* The flow network's grid of cells covers the centre of the frame. For each column and each band of
 * rows, the percept holds the cell with the highest confidence. */
enum {
    PILOT_FLOW_COLUMNS = 40, PILOT_FLOW_ROWS = 28, PILOT_FLOW_CELL_PX = 4,
    PILOT_FLOW_BANDS = 2, PILOT_FLOW_BAND_ROWS = 8, PILOT_FLOW_FIRST_ROW = 8,
    PILOT_FLOW_STEPS = 8, PILOT_FLOW_MEAN_STEPS = 256 /* per pixel */
};
typedef struct {
    uint16_t gap_ms;      /* from the earlier frame's exposure to the percept's */
    uint16_t left, right; /* the mean flow magnitude in each half of the grid */
    /* Bytes: u + 256, v + 128, then from bit 0: u's ninth bit, the row in its band (3 bits) and the
     * confidence (4 bits). */
    uint8_t vectors[PILOT_FLOW_BANDS][PILOT_FLOW_COLUMNS][3];
} pilot_flow;

/* The pilot's only input from the camera. The behaviour's perception determines the payload. */
typedef struct {
    uint32_t sequence, exposure_ms;
    union {
        uint8_t bytes[PILOT_PAYLOAD_BYTES];
        float outputs[PILOT_MAX_OUTPUTS]; /* the network's, in the model's order and units */
        pilot_box boxes[PILOT_BOXES];     /* by descending score */
        pilot_flow flow;
    } payload;
} pilot_percept;

/* A controller requests a position or a velocity along each axis. The pilot always returns a velocity
 * along all three, because the firmware clears its integrators when a mode changes, and the vertical
 * one carries the weight of the decks. The position that it returns is only for logs. */
typedef struct {
    bool motors_on, by_velocity[3];
    pilot_vector position_m, velocity_mps;
    float yaw_rad;
} pilot_setpoint;

typedef struct {
    float width_px, height_px, focal_px, centre_x_px, centre_y_px, k1, k2;
} pilot_camera;

typedef struct {
    const struct pilot_controller *controller;
    pilot_camera camera;
    float score_threshold; /* of the detector, if the percept is boxes */
    float hover_height_m;
    float min_height_m, max_height_m, range_m, max_speed_mps; /* limits; the range is from the start */
    bool faces_person; /* a landing then backs away from what the camera faces */
    uint32_t parameters[PILOT_MAX_PARAMETERS]; /* holds the behaviour's struct of parameters */
} pilot_config;

typedef enum {
    PILOT_GROUNDED, PILOT_TAKING_OFF, PILOT_HOLDING, PILOT_FOLLOWING, PILOT_LANDING, PILOT_EXPLORING
} pilot_phase;

/* Why take-off was refused, or why the pilot landed without a request. */
typedef enum {
    PILOT_NONE,
    PILOT_NO_ESTIMATE,
    PILOT_RUNAWAY,
    PILOT_LOW_BATTERY,
    PILOT_NO_PERCEPTS,
    PILOT_OUT_OF_BOUNDS,
    PILOT_NO_CLIMB,
    PILOT_BAD_LIMITS,
    PILOT_CONTROLLER_FAILED
} pilot_failure;

/* A controller's report. The values start as NaN, and are the behaviour's `log_columns` in order. */
typedef struct {
    bool has_target;  /* blinks the LEDs */
    float confidence; /* from 0 to 1, for the status line */
    float values[PILOT_MAX_LOG_VALUES];
} controller_status;

/* For logs and LEDs. */
typedef struct {
    int32_t phase, trouble; /* a pilot_phase and a pilot_failure; enums differ in size between compilers */
    float delay_ms;         /* of the last percept, from its exposure to its arrival */
    pilot_vector failsafe_mps; /* the horizontal setpoint to send if the state estimates stop */
    controller_status controller;
} pilot_status;

#endif
