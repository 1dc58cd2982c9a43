#include "avoid.h"

#include "vector.h"

#define SECTOR_RAD (FULL_TURN_RAD / SCAN_SECTORS)
#define PLAN_PERIOD_S 0.1f
#define DECAY_ROW_S (0.25f / GRID_TILES)
#define MAX_DECAY_BACKLOG_S (2.5f * DECAY_ROW_S)
#define NOMINAL_PERCEPT_MS 33
#define MAX_PERCEPT_WEIGHT 3
#define PRIOR_INLIER_COUNT 10
#define OUTLIER_FILTER_MS 1500
#define MAX_OUTLIER_RATIO 0.55f

/* The terms of a course's score, besides its unvisited fraction. */
#define FULL_CLEARANCE_M 1.5f
#define CLEARANCE_WEIGHT 1.0f
#define POTENTIAL_WEIGHT 0.6f
#define MIN_POTENTIAL 0.01f
#define POTENTIAL_SAMPLES 3
#define LOW_CLEARANCE_M 0.7f
#define LOW_CLEARANCE_COST 2.5f
#define TURN_COST_PER_RAD 0.25f
#define CHANGE_COST_PER_RAD 0.2f
#define GEOFENCE_MARGIN_M 0.6f

#define MIN_TIME_TO_CONTACT_S 0.85f
#define NARROW_GAP_MPS 0.3f
#define UNKNOWN_MARGIN_M 0.25f
#define ACCELERATION_MPS2 0.8f
#define BRAKING_MPS2 2.5f
#define MAX_TURN_RPS 1.0f
#define TURN_GAIN_PER_S 3.0f
/* The direction of travel stays within this angle of the camera's axis. The drone stops for a turn of
 * STOP_TURN_RAD. */
#define MAX_SIDESLIP_RAD 0.45f
#define STOP_TURN_RAD 1.5f
/* A course that stays unobserved while the drone faces it is marked as blocked after a timeout. */
#define STALLED_MPS 0.1f
#define STALL_TIMEOUT_S 1.2f
#define BLOCKED_CELL_OFFSET_M 0.5f
/* The closing speed toward an obstacle is at most (distance - MIN_CLEARANCE_M) / CLOSING_TIME_S. */
#define MIN_CLEARANCE_M 0.25f
#define CLOSING_TIME_S 0.6f
#define RETREAT_MPS 0.08f
/* There is no flow at the focus of expansion, and a textureless pole gives only horizontal flow, so the
 * drone weaves sideways. */
#define WEAVE_MPS 0.22f
#define WEAVE_PERIOD_S 1.6f

bool avoid_observe(avoid_state *a, const pilot_config *config, const pilot_percept *percept, const pilot_state *earlier,
                   const pilot_state *later, uint32_t age_ms) {
    if (a->outlier_ratio > MAX_OUTLIER_RATIO) return false;
    camera_motion motion = parallax_compute_motion(earlier, later, age_ms);
    int weight = (int)clamp((float)(percept->exposure_ms - a->exposure_ms) / NOMINAL_PERCEPT_MS, 1, MAX_PERCEPT_WEIGHT);
    int inlier_count = 0, outlier_count = 0;
    a->exposure_ms = percept->exposure_ms;
    a->has_new_percept = true;
    for (int column = 0; column < PILOT_FLOW_COLUMNS; column++) {
        depth_measurement measurements[PILOT_FLOW_BANDS];
        for (int band = 0; band < PILOT_FLOW_BANDS; band++) {
            measurements[band] = parallax_measure_depth(&motion, &config->camera, &percept->payload.flow, band, column);
            inlier_count += measurements[band].is_confident;
            outlier_count += measurements[band].is_outlier;
        }
        grid_add_column(&a->grid, earlier->position_m, measurements, weight);
    }
    a->confidence = (float)inlier_count / (PILOT_FLOW_BANDS * PILOT_FLOW_COLUMNS);
    float fraction = (float)outlier_count / (float)(outlier_count + inlier_count + PRIOR_INLIER_COUNT);
    a->outlier_ratio += (fraction - a->outlier_ratio) * weight * NOMINAL_PERCEPT_MS / OUTLIER_FILTER_MS;
    return true;
}

static float compute_geofence_distance(const pilot_config *config, pilot_vector position_m, pilot_vector direction) {
    float radius_m = minimum(config->range_m, GRID_HALF_WIDTH_M) - GEOFENCE_MARGIN_M;
    float outward_m = vector_dot(position_m, direction);
    float start_distance_m = minimum(horizontal_length(position_m), radius_m);
    return sqrtf(radius_m * radius_m - start_distance_m * start_distance_m + outward_m * outward_m) - outward_m;
}

static void choose_course(avoid_state *a, const pilot_config *config, float yaw_rad) {
    pilot_vector position_m = a->scan.origin_m;
    float best_score = -INFINITY, previous_course_rad = a->has_plan ? a->course_rad : yaw_rad;
    a->polar = a->scan.polar;
    a->has_plan = true;
    for (int sector = 0; sector < SCAN_SECTORS; sector++) {
        float course_rad = sector * SECTOR_RAD, *clearance_m = &a->polar.clearance_m[sector];
        pilot_vector direction = vector_from_yaw(course_rad);
        *clearance_m = minimum(*clearance_m, compute_geofence_distance(config, position_m, direction));
        float potential = 0;
        for (int step = 1; step <= POTENTIAL_SAMPLES; step++) {
            pilot_vector sample_m = vector_add_scaled(position_m, *clearance_m * step / POTENTIAL_SAMPLES, direction);
            potential += grid_get_exploration_potential(&a->grid, sample_m) / POTENTIAL_SAMPLES;
        }
        float score = grid_get_unvisited_fraction(&a->grid, position_m, direction, *clearance_m) +
                      POTENTIAL_WEIGHT * logf(potential + MIN_POTENTIAL) +
                      CLEARANCE_WEIGHT *
                          minimum(minimum(*clearance_m, a->polar.inflated_clearance_m[sector]) / FULL_CLEARANCE_M, 1) -
                      LOW_CLEARANCE_COST * maximum(1 - *clearance_m / LOW_CLEARANCE_M, 0) -
                      TURN_COST_PER_RAD * fabsf(wrap_angle(course_rad - yaw_rad)) -
                      CHANGE_COST_PER_RAD * fabsf(wrap_angle(course_rad - previous_course_rad));
        if (score > best_score) best_score = score, a->course_rad = course_rad;
    }
}

/* Spreads a plan over several steps to bound each step's time: some scan the grid, and one chooses the
 * course. It skips a step that added a percept, but never two in a row. */
static void advance_plan(avoid_state *a, const pilot_config *config, pilot_vector position_m, float yaw_rad) {
    a->was_planning_deferred = a->has_new_percept && !a->was_planning_deferred;
    a->has_new_percept = false;
    if (!a->is_planning && a->next_plan_s <= 0) {
        grid_start_scan(&a->scan, position_m);
        a->is_planning = true;
        a->next_plan_s = PLAN_PERIOD_S;
    }
    if (!a->is_planning || a->was_planning_deferred) return;
    if (!grid_is_scan_complete(&a->scan)) {
        grid_continue_scan(&a->grid, &a->scan);
        return;
    }
    choose_course(a, config, yaw_rad);
    a->is_planning = false;
}

/* Returns `velocity_mps` with its closing speed toward each side's nearest obstacle limited. The planned
 * course has clearance, but the weave and the turn toward that course may not. */
static pilot_vector limit_closing_speed(const polar_scan *polar, pilot_vector position_m, pilot_vector velocity_mps) {
    for (int index = 0; index < 2 * SCAN_SIDES; index++) {
        if (!polar->has_obstacle[index % SCAN_SIDES]) continue;
        pilot_vector offset_m = vector_subtract(polar->nearest_m[index % SCAN_SIDES], position_m);
        offset_m.z = 0;
        float distance_m = maximum(vector_length(offset_m), 0.01f);
        float excess_mps = vector_dot(velocity_mps, offset_m) / distance_m -
                           maximum((distance_m - MIN_CLEARANCE_M) / CLOSING_TIME_S, -RETREAT_MPS);
        velocity_mps = vector_add_scaled(velocity_mps, -maximum(excess_mps, 0) / distance_m, offset_m);
    }
    return velocity_mps;
}

void avoid_update(avoid_state *a, const pilot_config *config, float cruise_mps, const pilot_state *state,
                  float elapsed_s, pilot_setpoint *desired) {
    pilot_vector position_m = state->position_m;
    grid_mark_visited(&a->grid, position_m);
    for (a->decay_backlog_s = minimum(a->decay_backlog_s + elapsed_s, MAX_DECAY_BACKLOG_S);
         a->decay_backlog_s >= DECAY_ROW_S; a->decay_backlog_s -= DECAY_ROW_S)
        grid_decay_row(&a->grid);
    a->next_plan_s -= elapsed_s;
    advance_plan(a, config, position_m, desired->yaw_rad);
    if (!a->has_plan) a->course_rad = desired->yaw_rad;

    float turn_rad = wrap_angle(a->course_rad - desired->yaw_rad);
    desired->yaw_rad += elapsed_s * clamp(TURN_GAIN_PER_S * turn_rad, -MAX_TURN_RPS, MAX_TURN_RPS);
    float travel_rad = wrap_angle(
        state->yaw_rad + clamp(wrap_angle(a->course_rad - state->yaw_rad), -MAX_SIDESLIP_RAD, MAX_SIDESLIP_RAD));
    int sector = (int)(travel_rad / SECTOR_RAD + SCAN_SECTORS + 0.5f) % SCAN_SECTORS;
    a->ahead_m = minimum(a->polar.clearance_m[sector],
                         grid_get_free_distance(&a->grid, position_m, travel_rad) - UNKNOWN_MARGIN_M);
    float fraction = clamp((STOP_TURN_RAD - fabsf(turn_rad)) / (STOP_TURN_RAD - 2 * MAX_SIDESLIP_RAD), 0, 1);
    float gap_limit_mps = maximum(a->polar.inflated_clearance_m[sector] / MIN_TIME_TO_CONTACT_S, NARROW_GAP_MPS);
    float desired_mps = clamp(a->ahead_m / MIN_TIME_TO_CONTACT_S, 0, minimum(fraction * cruise_mps, gap_limit_mps));
    a->speed_mps += clamp(desired_mps - a->speed_mps, -BRAKING_MPS2 * elapsed_s, ACCELERATION_MPS2 * elapsed_s);

    a->stalled_s = desired_mps < STALLED_MPS && fabsf(turn_rad) < MAX_SIDESLIP_RAD ? a->stalled_s + elapsed_s : 0;
    if (a->stalled_s > STALL_TIMEOUT_S) {
        grid_mark_blocked(&a->grid,
                          vector_add_scaled(position_m, BLOCKED_CELL_OFFSET_M, vector_from_yaw(a->course_rad)));
        a->stalled_s = 0;
    }

    a->weave_phase_rad = wrap_angle(a->weave_phase_rad + elapsed_s * FULL_TURN_RAD / WEAVE_PERIOD_S);
    pilot_vector weave_mps =
        vector_scale(WEAVE_MPS * cosf(a->weave_phase_rad), vector_from_yaw(state->yaw_rad + FULL_TURN_RAD / 4));
    desired->velocity_mps = limit_closing_speed(
        &a->polar, position_m, vector_add_scaled(weave_mps, a->speed_mps, vector_from_yaw(travel_rad)));
    desired->by_velocity[0] = desired->by_velocity[1] = true;
}
