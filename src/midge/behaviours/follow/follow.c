#include "follow.h"

#include "vector.h"

#define MAX_CLOSING_MPS 0.9f
/* The first approach is slower, since the size and so the distance are still imprecise. */
#define FIRST_APPROACH_MPS 0.6f
#define FIRST_APPROACH_S 2.2f
/* The firmware's velocity loop lags, so the requested velocity change is amplified. */
#define VELOCITY_GAIN 1.2f
#define VERTICAL_VELOCITY_GAIN 2.5f
#define LEAD_S 0.13f
#define TILT_LAG_S 0.05f
/* Limits on that change. */
#define MAX_VERTICAL_CHANGE_MPS 0.55f
#define TILT_RAD_PER_MPS 0.436f
#define MAX_ELEVATION_RAD 0.42f
#define MIN_FORWARD_CHANGE_MPS 0.2f

/* Gain scheduling: a fast hand gets a larger distance and a lower gain. */
#define SLOW_HAND_MPS 0.35f
#define FAST_HAND_MPS 0.55f
#define SLOW_GAIN_PER_S 2.2f
#define FAST_GAIN_PER_S 1.2f
#define FAST_MARGIN_M 0.25f

/* The drone retreats faster if the distance predicted at the horizon is under this fraction of the
 * target. */
#define MIN_DISTANCE_FRACTION 0.75f
#define EVASION_HORIZON_S 0.45f
#define EVASION_GAIN_PER_S 8.0f

#define STALE_S 0.3f
#define MAX_DROPOUT_S 0.1f
#define LOWERING_MPS 0.5f
#define RETREAT_M 0.35f
#define RETREAT_S 0.5f

#define TURN_GAIN_PER_S 3.0f
#define MAX_TURN_RPS 1.5f
#define APPROACH_AXIS_LAG_S 2.0f

/* The vertical excitation that measures the hand, at a frequency above that of hand motion. */
#define EXCITATION_AMPLITUDE_M 0.055f
#define REFINING_AMPLITUDE_M 0.03f
#define EXCITATION_RPS 6.0f
#define EXCITATION_CLEARANCE_M 0.2f /* from the height limits, near which the pilot slows the drone */
/* Until the size is accepted, the drone keeps this fraction of the distance from the object's nearest
 * possible position. It centres the object, within this offset from the held position. */
#define UNCONFIRMED_DISTANCE_FRACTION 0.8f
#define UNCONFIRMED_MAX_OFFSET_M 0.3f

void follow_observe(follower *f, const follow_config *config, const pilot_percept *percept,
                    const pilot_state *exposure_state) {
    tracker_observe(&f->tracker, config, percept, exposure_state);
    if (!config->measures_size) f->tracker.size.status = SIZE_ACCEPTED;
}

static pilot_vector rotate_vector(pilot_vector a, float angle_rad) {
    rotate_2d(&a.x, &a.y, angle_rad);
    return a;
}

static kalman_motion rotate_motion(kalman_motion m, float angle_rad) {
    return (kalman_motion){rotate_vector(m.position_m, angle_rad), rotate_vector(m.velocity_mps, angle_rad),
                           rotate_vector(m.acceleration_mps2, angle_rad)};
}

/* Returns the velocity that tracks `hand` at `distance_m`. All vectors have x along the approach axis. */
static pilot_vector compute_tracking_velocity(const tracker *t, float distance_m, kalman_motion hand,
                                              kalman_motion drone, float unmatched_s) {
    float feedforward_weight = STALE_S / maximum(unmatched_s, STALE_S);
    pilot_vector offset_m = vector_subtract(hand.position_m, drone.position_m), drone_mps = drone.velocity_mps;
    pilot_vector relative_mps = vector_subtract(vector_scale(feedforward_weight, hand.velocity_mps),
                                                vector_add_scaled(drone_mps, TILT_LAG_S, drone.acceleration_mps2));
    float fast_fraction = clamp((t->recent_speed_mps - SLOW_HAND_MPS) / (FAST_HAND_MPS - SLOW_HAND_MPS), 0, 1);
    float gain_per_s = SLOW_GAIN_PER_S + fast_fraction * (FAST_GAIN_PER_S - SLOW_GAIN_PER_S);
    pilot_vector proportional_mps = vector_scale(gain_per_s, offset_m);
    proportional_mps.x =
        minimum(proportional_mps.x - gain_per_s * (distance_m + fast_fraction * FAST_MARGIN_M), MAX_CLOSING_MPS);
    pilot_vector change_mps =
        vector_add_scaled(vector_scale(VELOCITY_GAIN, vector_add_scaled(relative_mps, 1, proportional_mps)),
                          feedforward_weight * LEAD_S, hand.acceleration_mps2);
    change_mps.z = clamp(VERTICAL_VELOCITY_GAIN * (relative_mps.z + proportional_mps.z), -MAX_VERTICAL_CHANGE_MPS,
                         MAX_VERTICAL_CHANGE_MPS);

    /* The firmware pitches in proportion to the change, which must not move the hand out of the frame. */
    float elevation_rad = atan2f(offset_m.z, horizontal_length(offset_m));
    change_mps.x =
        minimum(change_mps.x, maximum((MAX_ELEVATION_RAD - elevation_rad) / TILT_RAD_PER_MPS, MIN_FORWARD_CHANGE_MPS));
    change_mps.x -= EVASION_GAIN_PER_S *
                    maximum(MIN_DISTANCE_FRACTION * distance_m - offset_m.x - EVASION_HORIZON_S * relative_mps.x, 0);
    pilot_vector desired_mps = vector_add_scaled(drone_mps, 1, change_mps);

    if (t->size.accepted_s < FIRST_APPROACH_S) desired_mps.x = minimum(desired_mps.x, FIRST_APPROACH_MPS);
    /* Never close in on a truncated box. If the hand drops or is missing, only the user is ahead. */
    bool is_missing = ms_to_seconds(t->percept_ms - t->matched_ms) > MAX_DROPOUT_S;
    if (t->is_truncated) desired_mps.x = minimum(desired_mps.x, maximum(feedforward_weight * hand.velocity_mps.x, 0));
    if (is_missing || hand.velocity_mps.z < -LOWERING_MPS) desired_mps.x = minimum(desired_mps.x, 0);
    if (is_missing) desired_mps.z = maximum(desired_mps.z, 0);
    return desired_mps;
}

/* The heading turns quickly, and the approach axis follows it with a lag. */
static void turn_toward(follower *f, pilot_vector offset_m, float elapsed_s, pilot_setpoint *desired) {
    float error_rad = wrap_angle(atan2f(offset_m.y, offset_m.x) - desired->yaw_rad);
    float turn_rad = elapsed_s * clamp(TURN_GAIN_PER_S * error_rad, -MAX_TURN_RPS, MAX_TURN_RPS);
    desired->yaw_rad += turn_rad;
    f->heading_offset_rad += turn_rad - elapsed_s / APPROACH_AXIS_LAG_S * f->heading_offset_rad;
}

/* A retreat widens the view, and keeps clear of a person who is still approaching. */
void follow_handle_loss(follower *f, const follow_config *config, const pilot_state *state, pilot_setpoint *desired) {
    tracker *t = &f->tracker;
    if (f->was_following) {
        float approach_rad = desired->yaw_rad - f->heading_offset_rad;
        float retreat_m = RETREAT_M + minimum(RETREAT_S * t->recent_speed_mps, RETREAT_M);
        pilot_vector hold_offset_m =
            rotate_vector(vector_subtract(t->last_position_m, state->position_m), -approach_rad);
        hold_offset_m.x = minimum(hold_offset_m.x - config->distance_m - retreat_m, 0);
        desired->position_m = vector_add_scaled(state->position_m, 1, rotate_vector(hold_offset_m, approach_rad));
    }
    f->was_following = t->is_present = t->has_track = false;
}

/* Advances the excitation, whose amplitude changes only at zero crossings. Returns its vertical
 * velocity, and subtracts its motion from `drone` so that the control law does not cancel it. */
static float update_excitation(follower *f, const follow_config *config, float elapsed_s, kalman_motion *drone) {
    const tracker *t = &f->tracker;
    float previous_rad = f->excitation_phase_rad;
    f->excitation_phase_rad =
        f->excitation_amplitude_m > 0 ? wrap_angle(f->excitation_phase_rad + EXCITATION_RPS * elapsed_s) : 0;
    if (previous_rad * f->excitation_phase_rad <= 0) {
        bool is_needed = t->size.has_sample && size_needs_excitation(&t->size, config->hand_diagonal_m);
        f->excitation_amplitude_m = !is_needed                ? 0
                                    : tracker_is_confirmed(t) ? REFINING_AMPLITUDE_M
                                                              : EXCITATION_AMPLITUDE_M;
        if (is_needed && f->excitation_phase_rad == 0) f->excitation_phase_rad = EXCITATION_RPS * elapsed_s;
    }
    float velocity_mps = -f->excitation_amplitude_m * EXCITATION_RPS * cosf(f->excitation_phase_rad);
    drone->position_m.z += f->excitation_amplitude_m * sinf(f->excitation_phase_rad);
    drone->velocity_mps.z -= velocity_mps;
    return velocity_mps;
}

/* Returns the velocity for an object of unknown size. It never advances beyond `hold_m`, which moves
 * back with a retreat. All vectors have x along the approach axis. */
static pilot_vector compute_unconfirmed_velocity(const tracker *t, float distance_m, kalman_motion object,
                                                 kalman_motion drone, float unmatched_s, pilot_vector *hold_m) {
    const float limit_m = UNCONFIRMED_MAX_OFFSET_M;
    kalman_motion target = {.position_m = {object.position_m.x,
                                           clamp(object.position_m.y, hold_m->y - limit_m, hold_m->y + limit_m),
                                           clamp(object.position_m.z, hold_m->z - limit_m, hold_m->z + limit_m)},
                            .velocity_mps = {object.velocity_mps.x, 0, 0}};
    pilot_vector desired_mps = compute_tracking_velocity(t, distance_m, target, drone, unmatched_s);
    if (object.position_m.x - drone.position_m.x < distance_m) hold_m->x = minimum(hold_m->x, drone.position_m.x);
    desired_mps.x = minimum(desired_mps.x, POSITION_GAIN_PER_S * (hold_m->x - drone.position_m.x));
    return desired_mps;
}

pilot_phase follow_update(follower *f, const follow_config *config, const pilot_state *state,
                          follow_conditions conditions, uint32_t now_ms, float elapsed_s, pilot_setpoint *desired) {
    const tracker *t = &f->tracker;
    if (!t->is_present) {
        if (f->was_following) follow_handle_loss(f, config, state, desired);
        f->excitation_amplitude_m = 0;
        return PILOT_HOLDING;
    }
    float approach_rad = desired->yaw_rad - f->heading_offset_rad, distance_m = config->distance_m;
    float unmatched_s = ms_to_seconds(now_ms - t->matched_ms);
    kalman_motion hand = tracker_predict(t, now_ms);
    kalman_motion drone = {state->position_m, state->velocity_mps,
                           vector_add_scaled(compute_tilt_acceleration(state), 1, conditions.wind_mps2)};
    pilot_vector offset_m = vector_subtract(hand.position_m, drone.position_m), desired_mps;
    hand = rotate_motion(hand, -approach_rad);
    drone = rotate_motion(drone, -approach_rad);
    float excitation_mps = update_excitation(f, config, elapsed_s, &drone);
    if (f->excitation_amplitude_m > 0)
        hand.position_m.z = clamp(hand.position_m.z, conditions.min_z_m + EXCITATION_CLEARANCE_M,
                                  conditions.max_z_m - EXCITATION_CLEARANCE_M);
    f->was_following = tracker_is_confirmed(t);
    if (f->was_following) {
        desired_mps = compute_tracking_velocity(t, distance_m, hand, drone, unmatched_s);
        if (config->turning) turn_toward(f, offset_m, elapsed_s, desired);
    } else {
        pilot_vector hold_m = rotate_vector(desired->position_m, -approach_rad);
        desired_mps = compute_unconfirmed_velocity(t, UNCONFIRMED_DISTANCE_FRACTION * distance_m, hand, drone,
                                                   unmatched_s, &hold_m);
        desired->position_m = rotate_vector(hold_m, approach_rad);
    }
    desired_mps.z += excitation_mps;
    desired->velocity_mps = rotate_vector(desired_mps, approach_rad);
    desired->by_velocity[0] = desired->by_velocity[1] = desired->by_velocity[2] = true;
    return f->was_following ? PILOT_FOLLOWING : PILOT_HOLDING;
}

follow_estimate follow_get_estimate(const follower *f, uint32_t now_ms, bool is_grounded) {
    const tracker *t = &f->tracker;
    /* On the ground the size cannot be measured, and the user is checking the detections. */
    bool is_present = is_grounded ? t->is_present : tracker_is_confirmed(t);
    return (follow_estimate){t->score, t->confidence, is_present, tracker_predict(t, now_ms).position_m, t->diagonal_m};
}
