/* Phases, limits and failsafes. A controller only requests setpoints; this file decides. */
#include "pilot.h"

#include <string.h>

#include "pilot_internal.h"
#include "vector.h"

/* The limit of the firmware's position loop. */
#define MAX_POSITION_LOOP_MPS 1.1f
#define BRAKING_S 0.3f
#define MAX_YAW_RATE_RPS 3.0f

#define CLIMB_MPS 0.6f
#define CLIMB_TIMEOUT_MS 5000
#define CLIMB_TOLERANCE_M 0.15f
/* With two decks there is little thrust margin to stop a descent. */
#define MAX_RISE_MPS 1.0f
#define DESCENT_MPS 0.6f
#define FLARE_HEIGHT_M 0.3f
#define FLARE_MPS 0.35f
#define TOUCHDOWN_M 0.03f
#define LANDING_MARGIN_S 4.0f
/* A landing retreats from the user faster than it can drift. The drift is larger after an estimator
 * failure. */
#define RETREAT_MPS 0.1f
#define FAILED_ESTIMATE_RETREAT_MPS 0.35f
#define RETREAT_MS 3200

#define HOLD_TIMEOUT_MS 500
/* The speed limit is this distance over the age of the last percept. */
#define MAX_UNOBSERVED_TRAVEL_M 0.4f

#define MIN_TAKE_OFF_V 3.5f
#define MIN_FLIGHT_V 3.0f

#define REST_WINDOW_MS 500
#define MAX_REST_DRIFT_M 0.05f
#define MAX_REST_SPEED_MPS 0.15f
#define LIMIT_TOLERANCE_M 0.5f
#define LIMIT_TOLERANCE_MPS 1.0f

size_t pilot_size(void) { return sizeof(pilot); }

pilot_config pilot_defaults(const pilot_controller *controller, pilot_camera camera) {
    return (pilot_config){.controller = controller, .camera = camera, .score_threshold = 0.5f, .hover_height_m = 1.0f,
                          .min_height_m = 0.3f, .max_height_m = 2.0f, .range_m = 3.0f, .max_speed_mps = 2.0f,
                          .faces_person = true};
}

void pilot_init(pilot *p, const pilot_config *config) {
    memset(p, 0, sizeof *p);
    p->config = *config;
    p->controller_failed = config->controller->state_bytes > PILOT_MAX_CONTROLLER_BYTES || !config->controller->update;
    controller_reset(p);
}

void pilot_see(pilot *p, const pilot_percept *percept, uint32_t now_ms) {
    uint32_t age_ms = now_ms - percept->exposure_ms;
    bool is_newer = !p->has_percept || (percept->sequence != p->sequence && age_ms < now_ms - p->exposure_ms);
    if (!is_newer || age_ms > PILOT_MAX_PERCEPT_AGE_MS || !p->has_valid_state) return;
    if (!controller_is_usable(p, percept)) return;
    p->previous_percept = *percept;
    if (!controller_observe(p, percept)) return;
    p->has_percept = true;
    p->sequence = percept->sequence;
    p->exposure_ms = percept->exposure_ms;
    p->arrival_ms = now_ms;
}

/* Take-off and landing. */

static void enter_phase(pilot *p, pilot_phase phase) {
    p->phase = phase;
    p->phase_ms = p->step_ms;
}

static bool has_valid_limits(const pilot_config *config) {
    return 0 < config->min_height_m && config->min_height_m <= config->max_height_m &&
           config->max_height_m < MAX_VALID_RANGE_M && 0 < config->range_m && config->range_m < MAX_VALID_RANGE_M &&
           0 < config->max_speed_mps && config->max_speed_mps < MAX_VALID_SPEED_MPS;
}

pilot_failure pilot_check(const pilot *p) {
    if (!has_valid_limits(&p->config)) return PILOT_BAD_LIMITS;
    if (p->controller_failed) return PILOT_CONTROLLER_FAILED;
    if (!p->has_valid_state || monitor_get_history_ms(p) < REST_WINDOW_MS) return PILOT_NO_ESTIMATE;
    pilot_vector drift_m =
        vector_subtract(p->state.position_m, pilot_state_at(p, p->step_ms - REST_WINDOW_MS).position_m);
    if (vector_length(drift_m) > MAX_REST_DRIFT_M || vector_length(p->state.velocity_mps) > MAX_REST_SPEED_MPS)
        return PILOT_RUNAWAY;
    if (p->state.battery_v < MIN_TAKE_OFF_V) return PILOT_LOW_BATTERY;
    return p->has_percept && pilot_get_age_ms(p, p->arrival_ms) <= HOLD_TIMEOUT_MS ? PILOT_NONE : PILOT_NO_PERCEPTS;
}

pilot_failure pilot_take_off(pilot *p) {
    if (p->phase != PILOT_GROUNDED || (p->trouble = pilot_check(p)) != PILOT_NONE) return p->trouble;
    enter_phase(p, PILOT_TAKING_OFF);
    controller_reset(p);
    p->start_m = p->hold_m = p->state.position_m;
    p->yaw_rad = wrap_angle(p->state.yaw_rad);
    p->battery_v = p->state.battery_v;
    memset(&p->inertial, 0, sizeof p->inertial);
    memset(&p->wind, 0, sizeof p->wind);
    p->height_step_ms = p->step_ms - HEIGHT_STEP_MS;
    p->runaway = false;
    return PILOT_NONE;
}

static float get_clearance_m(const pilot *p) { return p->state.position_m.z - p->ground_m - p->start_m.z; }

void pilot_land(pilot *p) {
    if (p->phase == PILOT_GROUNDED || p->phase == PILOT_LANDING) return;
    enter_phase(p, PILOT_LANDING);
    /* A timeout long enough to reach the floor even if the height estimate never does. */
    float height_m = maximum(get_clearance_m(p), p->state.position_m.z - p->start_m.z);
    p->landing_s = clamp(height_m, 0, 2 * p->config.max_height_m) / FLARE_MPS + LANDING_MARGIN_S;
}

static pilot_failure check_flight(const pilot *p) {
    const pilot_config *config = &p->config;
    pilot_vector offset_m = vector_subtract(p->state.position_m, p->start_m);
    if (!p->has_valid_state) return PILOT_NO_ESTIMATE;
    if (p->runaway) return PILOT_RUNAWAY;
    if (p->controller_failed) return PILOT_CONTROLLER_FAILED;
    if (horizontal_length(offset_m) > config->range_m + LIMIT_TOLERANCE_M ||
        offset_m.z > config->max_height_m + LIMIT_TOLERANCE_M ||
        horizontal_length(p->state.velocity_mps) > config->max_speed_mps + LIMIT_TOLERANCE_MPS)
        return PILOT_OUT_OF_BOUNDS;
    if (p->battery_v < MIN_FLIGHT_V) return PILOT_LOW_BATTERY;
    if (pilot_get_age_ms(p, p->arrival_ms) > LAND_TIMEOUT_MS) return PILOT_NO_PERCEPTS;
    return p->phase == PILOT_TAKING_OFF && p->step_ms - p->phase_ms > CLIMB_TIMEOUT_MS ? PILOT_NO_CLIMB : PILOT_NONE;
}

/* Climbs by velocity: a rising height setpoint winds up the firmware's integrator, which causes an
 * overshoot that lasts for seconds. */
static void update_climb(pilot *p, pilot_setpoint *setpoint) {
    p->hold_m.z = p->start_m.z + clamp(p->config.hover_height_m, p->config.min_height_m, p->config.max_height_m);
    setpoint->velocity_mps =
        clamp_horizontal(vector_scale(POSITION_GAIN_PER_S, vector_subtract(p->hold_m, p->state.position_m)), CLIMB_MPS);
    setpoint->velocity_mps.z = CLIMB_MPS;
    if (p->state.position_m.z > p->hold_m.z - CLIMB_TOLERANCE_M) enter_phase(p, PILOT_HOLDING);
}

/* Returns the velocity with which a landing retreats from the user, or 0 without `faces_person`. */
static pilot_vector get_retreat_velocity(const pilot *p) {
    float speed_mps = !p->config.faces_person             ? 0
                      : p->runaway || !p->has_valid_state ? FAILED_ESTIMATE_RETREAT_MPS
                                                          : RETREAT_MPS;
    return vector_scale(-speed_mps, vector_from_yaw(p->yaw_rad));
}

/* Descends by velocity, since the position estimate may have failed. The firmware tilts by the
 * difference between the setpoint and the estimated velocity, so adding the estimate's error cancels it. */
static void update_descent(pilot *p, pilot_setpoint *setpoint) {
    controller_reset(p);
    if (p->inertial.diverged && p->has_valid_state)
        setpoint->velocity_mps =
            clamp_horizontal(vector_subtract(p->state.velocity_mps, p->inertial.velocity_mps), MAX_VALID_SPEED_MPS);
    if (p->step_ms - p->phase_ms < RETREAT_MS)
        setpoint->velocity_mps = vector_add_scaled(setpoint->velocity_mps, 1, get_retreat_velocity(p));
    setpoint->velocity_mps.z = p->has_valid_state && get_clearance_m(p) > FLARE_HEIGHT_M ? -DESCENT_MPS : -FLARE_MPS;
    /* After an estimator reset the height reads 0 until the range finder corrects it. */
    bool has_touched_down =
        p->has_valid_state && get_clearance_m(p) < TOUCHDOWN_M && p->step_ms - p->height_step_ms >= HEIGHT_STEP_MS;
    if (has_touched_down || ms_to_seconds(p->step_ms - p->phase_ms) > p->landing_s) enter_phase(p, PILOT_GROUNDED);
}

/* Setpoint limits. */

static pilot_vector clamp_to_geofence(const pilot *p, pilot_vector desired_m) {
    const pilot_config *config = &p->config;
    pilot_vector offset_m = clamp_horizontal(vector_subtract(desired_m, p->start_m), config->range_m);
    offset_m.z = clamp(offset_m.z, config->min_height_m + p->ground_m, config->max_height_m);
    return vector_add_scaled(p->start_m, 1, offset_m);
}

static pilot_vector limit_velocity(pilot_vector velocity_mps, float max_mps) {
    velocity_mps.z = clamp(velocity_mps.z, -minimum(max_mps, DESCENT_MPS), minimum(max_mps, MAX_RISE_MPS));
    return clamp_horizontal(velocity_mps, max_mps);
}

/* Converts a desired position to the velocity that the firmware's position loop would command, so that
 * the same limits apply to both modes. */
static void limit_setpoint(const pilot *p, pilot_setpoint *desired) {
    const float gain = POSITION_GAIN_PER_S;
    pilot_vector position_m = p->state.position_m, *velocity_mps = &desired->velocity_mps;
    float horizontal_mps = minimum(p->config.max_speed_mps,
                                   MAX_UNOBSERVED_TRAVEL_M / ms_to_seconds(pilot_get_age_ms(p, p->exposure_ms) + 1));
    pilot_vector position_loop_mps =
        vector_scale(gain, vector_subtract(clamp_to_geofence(p, desired->position_m), position_m));
    if (!desired->by_velocity[0])
        velocity_mps->x = clamp(position_loop_mps.x, -MAX_POSITION_LOOP_MPS, MAX_POSITION_LOOP_MPS);
    if (!desired->by_velocity[1])
        velocity_mps->y = clamp(position_loop_mps.y, -MAX_POSITION_LOOP_MPS, MAX_POSITION_LOOP_MPS);
    if (!desired->by_velocity[2]) velocity_mps->z = position_loop_mps.z;
    pilot_vector lookahead_m = clamp_to_geofence(
        p, vector_add_scaled(position_m, 1 / gain, clamp_horizontal(*velocity_mps, MAX_VALID_SPEED_MPS)));
    *velocity_mps = limit_velocity(vector_scale(gain, vector_subtract(lookahead_m, position_m)), horizontal_mps);
    desired->position_m = clamp_to_geofence(p, vector_add_scaled(position_m, 1 / gain, *velocity_mps));
}

static bool is_valid_request(pilot_phase phase, const pilot_setpoint *desired) {
    bool is_allowed =
        phase == PILOT_HOLDING || phase == PILOT_FOLLOWING || phase == PILOT_EXPLORING || phase == PILOT_LANDING;
    return is_allowed &&
           isfinite(vector_length(desired->position_m) + vector_length(desired->velocity_mps) + desired->yaw_rad);
}

/* `setpoint` comes in as a hover, and stays one if the controller fails or requests a landing. */
static void run_controller(pilot *p, pilot_setpoint *setpoint) {
    pilot_setpoint desired = *setpoint;
    pilot_phase phase = p->phase = PILOT_HOLDING;
    if (pilot_get_age_ms(p, p->arrival_ms) > HOLD_TIMEOUT_MS) controller_handle_timeout(p, &desired);
    else phase = controller_update(p, &desired);
    p->controller_failed |= !is_valid_request(phase, &desired);
    if (p->controller_failed) p->trouble = PILOT_CONTROLLER_FAILED;
    if (p->controller_failed || phase == PILOT_LANDING) {
        pilot_land(p);
        update_descent(p, setpoint);
        return;
    }
    *setpoint = desired;
    p->phase = phase;
    /* Wrapped first, since subtracting the heading from a huge angle would round to no change. */
    float turn_rad = wrap_angle(wrap_angle(desired.yaw_rad) - p->yaw_rad);
    float max_turn_rad = MAX_YAW_RATE_RPS * p->elapsed_s;
    if (fabsf(turn_rad) > max_turn_rad) setpoint->yaw_rad = p->yaw_rad + copysignf(max_turn_rad, turn_rad);
    p->yaw_rad = setpoint->yaw_rad = wrap_angle(setpoint->yaw_rad);
    pilot_vector stop_m = vector_add_scaled(p->state.position_m, BRAKING_S, p->state.velocity_mps);
    p->hold_m = clamp_to_geofence(p, p->phase == PILOT_HOLDING ? setpoint->position_m : stop_m);
    limit_setpoint(p, setpoint);
}

pilot_setpoint pilot_step(pilot *p, const pilot_state *state, uint32_t now_ms) {
    p->elapsed_s = minimum(ms_to_seconds(now_ms - p->step_ms), PILOT_MAX_STEP_S);
    p->step_ms = now_ms;
    p->has_valid_state = monitor_is_valid(state);
    if (p->has_valid_state) monitor_update(p, state, p->elapsed_s);
    bool is_flying = p->phase != PILOT_GROUNDED && p->phase != PILOT_LANDING;
    if (is_flying && (p->trouble = check_flight(p)) != PILOT_NONE) pilot_land(p);

    pilot_setpoint setpoint = {.position_m = p->hold_m, .yaw_rad = p->yaw_rad};
    if (p->phase == PILOT_TAKING_OFF) update_climb(p, &setpoint);
    else if (p->phase == PILOT_LANDING) update_descent(p, &setpoint);
    else if (p->phase != PILOT_GROUNDED) run_controller(p, &setpoint);
    if (p->phase != PILOT_GROUNDED)
        setpoint.velocity_mps = vector_add_scaled(setpoint.velocity_mps, 1, wind_get_feedforward(&p->wind));
    p->setpoint_mps = setpoint.velocity_mps;
    memset(setpoint.by_velocity, true, sizeof setpoint.by_velocity);
    setpoint.motors_on = p->phase != PILOT_GROUNDED;
    setpoint.position_m.z -= p->ground_m;
    return setpoint;
}

pilot_status pilot_report(const pilot *p) {
    pilot_status status = {
        .phase = p->phase, .trouble = p->trouble, .delay_ms = (float)(p->arrival_ms - p->exposure_ms)};
    status.failsafe_mps = vector_add_scaled(wind_get_feedforward(&p->wind), 1, get_retreat_velocity(p));
    for (int i = 0; i < PILOT_MAX_LOG_VALUES; i++) status.controller.values[i] = NAN;
    controller_get_status(p, &status.controller);
    return status;
}
