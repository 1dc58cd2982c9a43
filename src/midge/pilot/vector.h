/* Scalar, vector and camera arithmetic for the pilot and for controllers. */
#ifndef MIDGE_VECTOR_H
#define MIDGE_VECTOR_H

#include <math.h>

#include "signals.h"

#define FULL_TURN_RAD 6.2831853f
#define GRAVITY_MPS2 9.81f

/* Like fminf and fmaxf, these return the other argument if one is NaN. The Cortex-M4 has no such
 * instruction, and its library calls cost ten times as much. */
static inline float minimum(float a, float b) { return a < b || isnan(b) ? a : b; }
static inline float maximum(float a, float b) { return a > b || isnan(b) ? a : b; }
/* NaN becomes `low`. */
static inline float clamp(float value, float low, float high) { return minimum(maximum(value, low), high); }
static inline float wrap_angle(float angle_rad) { return remainderf(angle_rad, FULL_TURN_RAD); }
static inline float ms_to_seconds(uint32_t span_ms) { return (float)span_ms / 1000; }

static inline pilot_vector vector_add_scaled(pilot_vector a, float factor, pilot_vector b) {
    return (pilot_vector){a.x + factor * b.x, a.y + factor * b.y, a.z + factor * b.z};
}
static inline pilot_vector vector_subtract(pilot_vector a, pilot_vector b) { return vector_add_scaled(a, -1, b); }
static inline pilot_vector vector_scale(float factor, pilot_vector a) {
    return vector_add_scaled((pilot_vector){0, 0, 0}, factor, a);
}
static inline float vector_dot(pilot_vector a, pilot_vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static inline float vector_length(pilot_vector a) { return sqrtf(vector_dot(a, a)); }
static inline float horizontal_length(pilot_vector a) { return sqrtf(a.x * a.x + a.y * a.y); }
static inline pilot_vector vector_from_yaw(float yaw_rad) { return (pilot_vector){cosf(yaw_rad), sinf(yaw_rad), 0}; }

/* Scales x and y to a length of at most `max_length`, which must be positive. z is unchanged. */
static inline pilot_vector clamp_horizontal(pilot_vector a, float max_length) {
    float factor = max_length / maximum(horizontal_length(a), max_length);
    return (pilot_vector){factor * a.x, factor * a.y, a.z};
}

static inline void rotate_2d(float *first, float *second, float angle_rad) {
    float cosine = cosf(angle_rad), sine = sinf(angle_rad), rotated = cosine * *first - sine * *second;
    *second = sine * *first + cosine * *second;
    *first = rotated;
}

/* Rotates `a` from the body frame (x forward, y left, z up) to the world frame. */
static inline pilot_vector world_from_body(const pilot_state *state, pilot_vector a) {
    rotate_2d(&a.y, &a.z, state->roll_rad);
    rotate_2d(&a.z, &a.x, state->pitch_rad);
    rotate_2d(&a.x, &a.y, state->yaw_rad);
    return a;
}

/* Returns the horizontal acceleration that the tilt of `state` causes at constant height. */
static inline pilot_vector compute_tilt_acceleration(const pilot_state *state) {
    pilot_vector up = world_from_body(state, (pilot_vector){0, 0, 1});
    return vector_scale(GRAVITY_MPS2 / maximum(up.z, 0.5f), (pilot_vector){up.x, up.y, 0});
}

/* Returns the undistorted ray of pixel (`x_px`, `y_px`) in the body frame, with x = 1. */
static inline pilot_vector unproject_pixel(const pilot_camera *camera, float x_px, float y_px) {
    float left = (camera->centre_x_px - x_px) / camera->focal_px;
    float up = (camera->centre_y_px - y_px) / camera->focal_px, gain = 1;
    for (int iteration = 0; iteration < 3; iteration++) {
        float radius_squared = (left * left + up * up) / (gain * gain);
        gain = clamp(1 + radius_squared * (camera->k1 + camera->k2 * radius_squared), 0.5f, 2);
    }
    return (pilot_vector){1, left / gain, up / gain};
}

#endif
