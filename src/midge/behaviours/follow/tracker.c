#include "tracker.h"

#include <stddef.h>
#include <string.h>

#include "vector.h"

#define CAMERA_HEIGHT_M 0.02f
#define MIN_DEPTH_M 0.1f
#define MAX_DEPTH_M 3.0f
#define EDGE_PX 1.5f
/* A box's errors, as fractions of its depth; they grow as its score falls. A weak or truncated box may
 * be only slightly deeper than predicted. */
#define DEPTH_NOISE 0.035f
#define BEARING_NOISE 0.01f
#define LOW_SCORE_NOISE_GAIN 8.0f
#define WEAK_DEPTH_CLAMP_FRACTION 0.05f
#define WEAK_DEPTH_REJECT_FRACTION 0.3f
#define SHAPE_TOLERANCE 0.85f
#define SHAPE_FILTER_S 2.0f

/* Fractions of the detector's threshold. VERIFICATION_FRACTION is of the range above the threshold. */
#define MIN_SCORE_FRACTION 0.4f
#define ACQUISITION_FRACTION 0.8f
#define VERIFICATION_FRACTION 0.5f
#define CONFIDENCE_FILTER_S 0.12f
#define MAX_CONFIDENCE_STEP 0.45f
#define UNVERIFIED_RANGE_M 1.5f
/* The user stands behind the hand. These limit how far behind its last position a box may be if it is
 * under the verification score, or if the track did not match it. */
#define MAX_UNVERIFIED_BEHIND_M 0.3f
#define MAX_UNMATCHED_BEHIND_M 0.15f
#define BEHIND_GROWTH_MPS 0.2f

/* Association gates around the predicted position. They widen while there is no detection. */
#define WEAK_GATE_M 0.06f
#define GATE_M 0.16f
#define LOST_GATE_M 0.6f
#define GATE_GROWTH_MPS 1.0f
#define GATE_DEPTH_WEIGHT 0.5f
#define COAST_TIMEOUT_S 0.4f
#define MAX_PREDICTION_S 0.6f
#define WEAK_TRACK_TIMEOUT_S 1.0f
#define REACQUISITION_TIMEOUT_S 3.0f
#define WEAK_TRACK_RESTART_S 0.15f
#define DISTRACTOR_SEPARATION_M 0.08f
#define DISTRACTOR_TIMEOUT_S 1.0f
#define MIN_DISTRACTOR_S 0.15f

/* The process noise grows with the hand's recent speed. */
#define JERK_M2_PER_S5 6.0f
#define SPEED_JERK_GAIN_PER_S3 30.0f
#define SPEED_FILTER_S 0.5f
/* Velocity and acceleration decay, so that a coasting track comes to rest. */
static const kalman_decay HAND_DECAY = {1 / 0.6f, 1 / 0.2f};

/* A track that starts within this time and distance of the last one inherits its size. */
#define SAME_HAND_S 2.0f
#define SAME_HAND_M 0.35f
/* Size measurement starts below this vertical speed, once the hand has been raised. */
#define SETTLED_MPS 0.15f

typedef struct {
    pilot_vector position_m, variance_m2, direction, ray;
    float score, width_fraction, angular_size;
    bool is_truncated, is_best;
} box_measurement;

kalman_motion tracker_predict(const tracker *t, uint32_t time_ms) {
    return kalman_extrapolate(&t->hand, clamp((float)(int32_t)(time_ms - t->matched_ms) / 1000, 0, MAX_PREDICTION_S));
}

static float get_verification_score(const follow_config *config) {
    return config->score_threshold + VERIFICATION_FRACTION * (1 - config->score_threshold);
}

static float get_extra_range_m(const follow_config *config) { return maximum(config->distance_m - HAND_DISTANCE_M, 0); }

static float get_box_score(const pilot_box *box) { return minimum(box->score / 255.0f, 1); }

/* Returns the centre of a span of `full_length`, either end of which may be truncated. */
static float estimate_centre(float high, float low, bool is_high_truncated, bool is_low_truncated, float full_length) {
    return (high + low) / 2 +
           (float)(is_high_truncated - is_low_truncated) * maximum(full_length - (high - low), 0) / 2;
}

static bool measure_box(const tracker *t, const follow_config *config, const pilot_box *box,
                        const pilot_state *exposure_state, pilot_vector expected_m, box_measurement *measurement) {
    const pilot_camera *camera = &config->camera;
    const float unit = 1.0f / PILOT_SUBPIXELS, diagonal_m = t->diagonal_m;
    float x0 = unit * box->x0, y0 = unit * box->y0, x1 = unit * box->x1, y1 = unit * box->y1;
    measurement->score = get_box_score(box);
    if (x1 <= x0 || y1 <= y0 || measurement->score <= MIN_SCORE_FRACTION * config->score_threshold) return false;
    bool left = x0 < EDGE_PX, right = x1 > camera->width_px - EDGE_PX;
    bool top = y0 < EDGE_PX, bottom = y1 > camera->height_px - EDGE_PX;
    measurement->is_truncated = left || right || top || bottom;
    bool is_weak = measurement->is_truncated || measurement->score < config->score_threshold;
    pilot_vector high = unproject_pixel(camera, x0, y0), low = unproject_pixel(camera, x1, y1);
    float width = high.y - low.y, height = high.z - low.z, size = hypotf(width, height);
    measurement->width_fraction = clamp(width / size, 0.3f, 0.9f);

    /* A tilted or truncated palm shrinks along one axis only, so the other axis gives its size. */
    float width_fraction = t->has_track ? t->width_fraction : measurement->width_fraction;
    float height_fraction = sqrtf(1 - width_fraction * width_fraction);
    measurement->angular_size =
        maximum(size, SHAPE_TOLERANCE * maximum(width / width_fraction, height / height_fraction));
    float depth_m = diagonal_m / measurement->angular_size;
    if (t->has_track && is_weak) {
        pilot_vector axis = world_from_body(exposure_state, (pilot_vector){1, 0, 0});
        float expected_depth_m = vector_dot(vector_subtract(expected_m, exposure_state->position_m), axis);
        if (!measurement->is_truncated && depth_m > (1 + WEAK_DEPTH_REJECT_FRACTION) * expected_depth_m) return false;
        depth_m = minimum(depth_m, (1 + WEAK_DEPTH_CLAMP_FRACTION) * expected_depth_m);
    }
    if (!(depth_m >= MIN_DEPTH_M && depth_m <= MAX_DEPTH_M + get_extra_range_m(config))) return false;

    pilot_vector ray = {1, estimate_centre(high.y, low.y, left, right, width_fraction * diagonal_m / depth_m),
                        estimate_centre(high.z, low.z, top, bottom, height_fraction * diagonal_m / depth_m)};
    measurement->ray = ray = world_from_body(exposure_state, ray);
    measurement->position_m = vector_add_scaled(exposure_state->position_m, depth_m, ray);
    measurement->position_m.z += CAMERA_HEIGHT_M;
    measurement->direction = vector_scale(1 / vector_length(ray), ray);
    float scale_m = depth_m * (1 + LOW_SCORE_NOISE_GAIN * (1 - measurement->score) * (1 - measurement->score));
    float across_m = BEARING_NOISE * scale_m;
    pilot_vector along_m = vector_scale(DEPTH_NOISE * scale_m, ray);
    measurement->variance_m2 =
        (pilot_vector){along_m.x * along_m.x + across_m * across_m, along_m.y * along_m.y + across_m * across_m,
                       along_m.z * along_m.z + across_m * across_m};
    return true;
}

/* Depth is less certain than bearing, so it has a lower weight. */
static float compute_gate_distance(const box_measurement *measurement, pilot_vector expected_m) {
    pilot_vector offset_m = vector_subtract(measurement->position_m, expected_m);
    return vector_length(vector_add_scaled(
        offset_m, (GATE_DEPTH_WEIGHT - 1) * vector_dot(offset_m, measurement->direction), measurement->direction));
}

static float compute_distance_behind(const tracker *t, pilot_vector position_m, const pilot_state *state) {
    return vector_dot(vector_subtract(position_m, t->last_position_m), vector_from_yaw(state->yaw_rad));
}

bool tracker_is_target_allowed(const tracker *t, pilot_vector best_m, const pilot_state *state) {
    return (t->is_present && t->matched_best_box) ||
           (t->has_last_position && compute_distance_behind(t, best_m, state) <= MAX_UNMATCHED_BEHIND_M);
}

static bool is_distractor(const tracker *t, const box_measurement *measurement, pilot_vector hand_m) {
    return t->distractor_s > MIN_DISTRACTOR_S &&
           compute_gate_distance(measurement, t->distractor_m) < compute_gate_distance(measurement, hand_m);
}

/* Tracks a detection that persists beside the hand as a distractor, so that it is not acquired when the
 * hand is lost. `matched` is the hand's box if that reached the threshold, or else NULL. */
static void update_distractor(tracker *t, const box_measurement *detections, int count, const box_measurement *matched,
                              pilot_vector expected_m, uint32_t time_ms) {
    if (!t->is_verified || ms_to_seconds(time_ms - t->distractor_ms) > DISTRACTOR_TIMEOUT_S) t->distractor_s = 0;
    for (int i = 0; i < count; i++) {
        if (matched ? compute_gate_distance(&detections[i], matched->position_m) < DISTRACTOR_SEPARATION_M
                    : !is_distractor(t, &detections[i], expected_m))
            continue;
        t->distractor_s += minimum(ms_to_seconds(time_ms - t->percept_ms), MIN_DISTRACTOR_S);
        t->distractor_m = detections[i].position_m;
        t->distractor_ms = time_ms;
        return;
    }
}

/* Selects the box nearest to the predicted position, or to the drone without a recent track, and returns
 * whether there is one. Most weak boxes are faces, shirts and walls, so they have a narrow gate and a
 * growing penalty. */
static bool associate_box(tracker *t, const follow_config *config, const pilot_percept *percept,
                          const pilot_state *exposure_state, box_measurement *chosen) {
    uint32_t time_ms = percept->exposure_ms;
    float undetected_s = ms_to_seconds(time_ms - t->detected_ms), gate_m = INFINITY;
    float threshold = config->score_threshold;
    pilot_vector expected_m = exposure_state->position_m;
    if (t->has_track) {
        expected_m = tracker_predict(t, time_ms).position_m;
        gate_m = GATE_M + GATE_GROWTH_MPS * undetected_s;
    } else if (t->is_verified) {
        expected_m = t->last_position_m;
        gate_m = LOST_GATE_M + GATE_GROWTH_MPS * ms_to_seconds(time_ms - t->last_position_ms);
    }
    float max_behind_m = MAX_UNVERIFIED_BEHIND_M + BEHIND_GROWTH_MPS * ms_to_seconds(time_ms - t->last_position_ms);
    box_measurement detections[PILOT_BOXES];
    int detection_count = 0;
    for (int i = 0; i < PILOT_BOXES; i++) {
        box_measurement measurement;
        if (!measure_box(t, config, &percept->payload.boxes[i], exposure_state, expected_m, &measurement)) continue;
        if (!tracker_is_confirmed(t) &&
            decoys_match(&t->decoys, exposure_state->position_m, measurement.ray, measurement.angular_size, time_ms))
            continue;
        if (t->is_verified && measurement.score < get_verification_score(config) &&
            compute_distance_behind(t, measurement.position_m, exposure_state) > max_behind_m)
            continue;
        measurement.is_best = i == 0;
        float distance_m = compute_gate_distance(&measurement, expected_m);
        if (measurement.score >= threshold) detections[detection_count++] = measurement;
        else if (!t->is_present || undetected_s > WEAK_TRACK_TIMEOUT_S || distance_m > WEAK_GATE_M) continue;
        else distance_m += WEAK_GATE_M + GATE_GROWTH_MPS / 2 * undetected_s;
        if (distance_m >= gate_m || is_distractor(t, &measurement, expected_m)) continue;
        gate_m = distance_m;
        *chosen = measurement;
    }
    update_distractor(t, detections, detection_count, chosen->score >= threshold ? chosen : NULL, expected_m, time_ms);
    return chosen->score > 0;
}

static void update_filter(tracker *t, const box_measurement *measurement, uint32_t time_ms) {
    bool has_drifted = ms_to_seconds(t->matched_ms - t->detected_ms) > WEAK_TRACK_RESTART_S &&
                       compute_gate_distance(measurement, tracker_predict(t, time_ms).position_m) > GATE_M;
    if (!t->has_track || has_drifted) {
        bool is_same_hand = ms_to_seconds(time_ms - t->last_position_ms) < SAME_HAND_S &&
                            compute_gate_distance(measurement, t->last_position_m) < SAME_HAND_M;
        if (!is_same_hand) memset(&t->size, 0, sizeof t->size);
        kalman_init(&t->hand, HAND_DECAY, measurement->position_m, measurement->variance_m2);
        t->width_fraction = measurement->width_fraction;
        return;
    }
    float unmatched_s = minimum(ms_to_seconds(time_ms - t->matched_ms), 1);
    kalman_predict(&t->hand, unmatched_s,
                   JERK_M2_PER_S5 + SPEED_JERK_GAIN_PER_S3 * t->recent_speed_mps * t->recent_speed_mps);
    kalman_correct(&t->hand, measurement->position_m, measurement->variance_m2);
    if (measurement->is_truncated) return;
    float speed_mps = horizontal_length(kalman_extrapolate(&t->hand, 0).velocity_mps);
    t->recent_speed_mps += minimum(unmatched_s / SPEED_FILTER_S, 1) * measurement->score * measurement->score *
                           (speed_mps - t->recent_speed_mps);
    t->width_fraction += unmatched_s / SHAPE_FILTER_S * (measurement->width_fraction - t->width_fraction);
}

/* Measures the tracked object. Then either drops it as a decoy, or scales the track to its size. */
static void update_size(tracker *t, float given_diagonal_m, const box_measurement *measurement,
                        const pilot_state *exposure_state) {
    kalman_motion hand = kalman_extrapolate(&t->hand, 0);
    bool is_settled = t->size.has_sample || (t->is_present && fabsf(hand.velocity_mps.z) < SETTLED_MPS);
    if (is_settled && !measurement->is_truncated && size_needs_excitation(&t->size, given_diagonal_m)) {
        float depth_m = maximum(horizontal_length(vector_subtract(hand.position_m, exposure_state->position_m)) /
                                    horizontal_length(measurement->ray),
                                MIN_DEPTH_M);
        size_add_sample(&t->size, t->matched_ms, t->diagonal_m / depth_m, measurement->ray.z,
                        exposure_state->position_m.z, given_diagonal_m);
    }
    if (t->size.status == SIZE_REJECTED) {
        float diagonal_m = size_get_diagonal(&t->size);
        decoys_add(
            &t->decoys,
            vector_add_scaled(exposure_state->position_m, diagonal_m / measurement->angular_size, measurement->ray),
            diagonal_m, t->matched_ms);
        memset(&t->size, 0, sizeof t->size);
        t->has_track = t->is_present = t->is_verified = false;
    }
    float diagonal_m = size_get_safe_diagonal(&t->size, given_diagonal_m), factor = diagonal_m / t->diagonal_m;
    if (diagonal_m == t->diagonal_m) return;
    kalman_scale(&t->hand, (kalman_motion){exposure_state->position_m, exposure_state->velocity_mps, {0, 0, 0}},
                 factor);
    t->last_position_m = vector_add_scaled(exposure_state->position_m, factor,
                                           vector_subtract(t->last_position_m, exposure_state->position_m));
    t->distractor_m = vector_add_scaled(exposure_state->position_m, factor,
                                        vector_subtract(t->distractor_m, exposure_state->position_m));
    t->diagonal_m = diagonal_m;
}

void tracker_observe(tracker *t, const follow_config *config, const pilot_percept *percept,
                     const pilot_state *exposure_state) {
    uint32_t time_ms = percept->exposure_ms;
    float threshold = config->score_threshold, verification_score = get_verification_score(config);
    bool measures_size = config->measures_size;
    float given_diagonal_m = config->hand_diagonal_m;
    if (t->diagonal_m == 0)
        t->diagonal_m = measures_size ? size_get_safe_diagonal(&t->size, given_diagonal_m) : given_diagonal_m;
    if (!t->has_track && ms_to_seconds(time_ms - t->last_position_ms) > REACQUISITION_TIMEOUT_S) t->is_verified = false;
    box_measurement measurement = {0};
    bool is_matched = associate_box(t, config, percept, exposure_state, &measurement);
    /* An unverified track yields to a box that reaches the verification score. */
    if (!t->is_verified && measurement.score < verification_score &&
        get_box_score(&percept->payload.boxes[0]) >= verification_score)
        t->has_track = t->is_present = is_matched = false;
    t->score = is_matched ? measurement.score : 0;
    t->matched_best_box = is_matched && measurement.is_best;
    float step = minimum(ms_to_seconds(time_ms - t->percept_ms) / CONFIDENCE_FILTER_S, MAX_CONFIDENCE_STEP);
    t->confidence += step * (t->score - t->confidence);
    t->percept_ms = time_ms;
    if (!is_matched) {
        if (t->is_present ? ms_to_seconds(time_ms - t->matched_ms) > COAST_TIMEOUT_S
                          : t->confidence < MIN_SCORE_FRACTION * threshold)
            t->has_track = t->is_present = false;
        return;
    }
    update_filter(t, &measurement, time_ms);
    /* A distant false box would lead the drone past the people in between. */
    bool is_near = vector_length(vector_subtract(measurement.position_m, exposure_state->position_m)) <
                   UNVERIFIED_RANGE_M + get_extra_range_m(config);
    t->is_present |= t->has_track && t->confidence > (is_near ? ACQUISITION_FRACTION * threshold : verification_score);
    t->is_verified |= t->is_present && t->confidence > verification_score;
    t->has_track = true;
    t->is_truncated = measurement.is_truncated;
    t->matched_ms = time_ms;
    if (measurement.score >= threshold) t->detected_ms = time_ms;
    if (measurement.score >= threshold && t->is_present) {
        t->has_last_position = true;
        t->last_position_ms = time_ms;
        t->last_position_m = measurement.position_m;
    }
    if (measures_size) update_size(t, given_diagonal_m, &measurement, exposure_state);
}
