/* The history of the firmware's state estimate, and its consistency checks. */
#include "pilot_internal.h"
#include "vector.h"

#define BATTERY_FILTER_S 1.0f
#define MAX_DISCONTINUITY_M 0.25f
#define MAX_SPECIFIC_FORCE_MPS2 1000.0f
#define MIN_HEIGHT_STEP_M 0.025f
#define MAX_GROUND_M 1.5f

/* A percept that arrived since the last step has age 0. */
uint32_t pilot_get_age_ms(const pilot *p, uint32_t time_ms) {
    return time_ms - p->step_ms <= LAND_TIMEOUT_MS ? 0 : p->step_ms - time_ms;
}

static uint32_t get_history_index(const pilot *p, uint32_t lag) {
    return (p->history_index + PILOT_HISTORY - lag) % PILOT_HISTORY;
}

pilot_state pilot_state_at(const pilot *p, uint32_t time_ms) {
    pilot_state later = p->state;
    uint32_t later_ms = p->step_ms;
    if ((int32_t)(time_ms - later_ms) >= 0) return later;
    for (uint32_t lag = 0; lag < p->history_count; lag++) {
        const pilot_history_entry *earlier = &p->history[get_history_index(p, lag)];
        uint32_t earlier_ms = earlier->time_ms;
        if ((int32_t)(time_ms - earlier_ms) >= 0) {
            float fraction = (float)(later_ms - time_ms) / (float)(later_ms - earlier_ms);
            later.position_m =
                vector_add_scaled(later.position_m, fraction, vector_subtract(earlier->position_m, later.position_m));
            later.velocity_mps = vector_add_scaled(later.velocity_mps, fraction,
                                                   vector_subtract(earlier->velocity_mps, later.velocity_mps));
            later.roll_rad += fraction * (earlier->roll_rad - later.roll_rad);
            later.pitch_rad += fraction * (earlier->pitch_rad - later.pitch_rad);
            later.yaw_rad += fraction * wrap_angle(earlier->yaw_rad - later.yaw_rad);
            break;
        }
        later.position_m = earlier->position_m;
        later.velocity_mps = earlier->velocity_mps;
        later.roll_rad = earlier->roll_rad;
        later.pitch_rad = earlier->pitch_rad;
        later.yaw_rad = earlier->yaw_rad;
        later_ms = earlier_ms;
    }
    return later;
}

bool monitor_is_valid(const pilot_state *state) {
    return vector_length(state->position_m) < MAX_VALID_RANGE_M &&
           vector_length(state->velocity_mps) < MAX_VALID_SPEED_MPS &&
           fabsf(state->roll_rad) + fabsf(state->pitch_rad) + fabsf(state->yaw_rad) < 100 &&
           fabsf(state->battery_v) < 100 && vector_length(state->specific_force_mps2) < MAX_SPECIFIC_FORCE_MPS2;
}

/* Detects three faults. A horizontal discontinuity is an estimator reset. A vertical one is furniture
 * underneath. A velocity that the accelerometer does not explain comes from bad optical flow. */
static void check_consistency(pilot *p, const pilot_state *state, float elapsed_s) {
    pilot_vector discontinuity_m =
        vector_subtract(state->position_m, vector_add_scaled(p->state.position_m, elapsed_s, state->velocity_mps));
    discontinuity_m.z += p->ground_m;
    if (fabsf(discontinuity_m.z) > MIN_HEIGHT_STEP_M + 0.5f * elapsed_s) p->height_step_ms = p->step_ms;
    if (p->step_ms - p->height_step_ms < HEIGHT_STEP_MS)
        p->ground_m = clamp(p->ground_m - discontinuity_m.z, -MAX_GROUND_M, MAX_GROUND_M);

    inertial_update(&p->inertial, state, elapsed_s);
    p->runaway |= horizontal_length(discontinuity_m) > MAX_DISCONTINUITY_M || p->inertial.diverged;
    if (has_accelerometer(state))
        wind_update(&p->wind, &p->inertial, vector_subtract(p->setpoint_mps, p->state.velocity_mps), elapsed_s);
}

void monitor_update(pilot *p, const pilot_state *state, float elapsed_s) {
    if (p->phase == PILOT_GROUNDED) p->ground_m = 0;
    else check_consistency(p, state, elapsed_s);
    p->battery_v += (p->history_count ? elapsed_s / BATTERY_FILTER_S : 1) * (state->battery_v - p->battery_v);
    p->state = *state;
    p->state.position_m.z += p->ground_m;
    if (p->history_count && p->step_ms - p->history[p->history_index].time_ms < PILOT_STEP_MS) return;
    p->history_index = (p->history_index + 1) % PILOT_HISTORY;
    p->history[p->history_index] = (pilot_history_entry){p->step_ms, p->state.position_m, state->velocity_mps,
                                                         state->roll_rad, state->pitch_rad, state->yaw_rad};
    if (p->history_count < PILOT_HISTORY) p->history_count++;
}

uint32_t monitor_get_history_ms(const pilot *p) {
    return p->step_ms - p->history[get_history_index(p, p->history_count - 1)].time_ms;
}
