#include "inertial.h"

#include "vector.h"

#define MAX_ERROR_MPS 0.4f
#define MAX_TILT_MODEL_ERROR_MPS 0.6f
#define VELOCITY_GAIN_PER_S 1.0f
#define BIAS_GAIN_PER_S2 0.15f
#define MAX_BIAS_MPS2 1.5f
/* The bias is unknown at take-off, so the filter's bandwidth starts this many times higher. */
#define INITIAL_BANDWIDTH_RATIO 3.0f
#define SETTLING_S 4.0f
#define CORRECTION_WINDOW_S 1.2f

bool has_accelerometer(const pilot_state *state) {
    return state->specific_force_mps2.x != 0 || state->specific_force_mps2.y != 0 || state->specific_force_mps2.z != 0;
}

void inertial_update(inertial_filter *filter, const pilot_state *state, float elapsed_s) {
    /* The accelerometer's bias rotates with the heading. Without an accelerometer, the acceleration is
     * modelled from the tilt in still air, and the bias is a steady wind, which does not rotate. */
    bool is_measured = has_accelerometer(state);
    float bias_yaw_rad = is_measured ? state->yaw_rad : 0;
    pilot_vector bias_mps2 = filter->bias_mps2;
    rotate_2d(&bias_mps2.x, &bias_mps2.y, bias_yaw_rad);
    pilot_vector force_mps2 =
        is_measured ? world_from_body(state, state->specific_force_mps2)
                    : vector_add_scaled(compute_tilt_acceleration(state), -DRAG_PER_S, filter->velocity_mps);
    filter->acceleration_mps2 = (pilot_vector){force_mps2.x - bias_mps2.x, force_mps2.y - bias_mps2.y, 0};
    filter->velocity_mps = vector_add_scaled(filter->velocity_mps, elapsed_s, filter->acceleration_mps2);
    if (filter->diverged) return;

    pilot_vector error_mps = vector_subtract(state->velocity_mps, filter->velocity_mps);
    error_mps.z = 0;
    if (elapsed_s >= PILOT_MAX_STEP_S) { /* Readings were lost, so the integral is unknown. */
        filter->velocity_mps = vector_add_scaled(filter->velocity_mps, 1, error_mps);
        return;
    }
    if (horizontal_length(error_mps) > (is_measured ? MAX_ERROR_MPS : MAX_TILT_MODEL_ERROR_MPS)) {
        /* Undo the latest corrections, which came from an estimate that was already wrong. */
        filter->velocity_mps = vector_subtract(filter->velocity_mps, filter->recent_correction_mps);
        filter->diverged = true;
        return;
    }
    filter->flight_s = clamp(filter->flight_s + elapsed_s, 0, SETTLING_S);
    float ratio = 1 + (INITIAL_BANDWIDTH_RATIO - 1) * (1 - filter->flight_s / SETTLING_S);
    pilot_vector correction_mps = vector_scale(elapsed_s * ratio * VELOCITY_GAIN_PER_S, error_mps);
    filter->velocity_mps = vector_add_scaled(filter->velocity_mps, 1, correction_mps);
    /* Otherwise the wind observer would read the residual bias as wind. */
    filter->acceleration_mps2 = vector_add_scaled(filter->acceleration_mps2, ratio * VELOCITY_GAIN_PER_S, error_mps);
    filter->recent_correction_mps =
        vector_add_scaled(correction_mps, 1 - elapsed_s * ratio / CORRECTION_WINDOW_S, filter->recent_correction_mps);
    rotate_2d(&error_mps.x, &error_mps.y, -bias_yaw_rad);
    float bias_gain = elapsed_s * ratio * ratio * BIAS_GAIN_PER_S2;
    filter->bias_mps2 = clamp_horizontal(vector_add_scaled(filter->bias_mps2, -bias_gain, error_mps), MAX_BIAS_MPS2);
}
