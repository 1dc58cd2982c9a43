#include "parallax.h"

#include "vector.h"

#define MIN_CONFIDENCE 0.05f
#define HIGH_CONFIDENCE 0.45f
/* In a faster rotation, low confidence comes from the flow's magnitude and does not indicate an edge. */
#define MAX_SLOW_ROTATION_RAD 0.08f
/* The flow's error: the network's, which grows as its confidence falls, and the attitude estimate's. */
#define BASE_SIGMA_PX 0.12f
#define LOW_CONFIDENCE_SIGMA_PX 0.4f
#define TILT_SIGMA_PX 0.3f
/* Calibration errors of the focal length, and of the direction of travel in the camera frame. */
#define ROTATION_RELATIVE_SIGMA 0.025f
#define COURSE_SIGMA_RAD 0.04f
/* An older frame came over WiFi, so its exposure time is only an estimate. */
#define MAX_ONBOARD_AGE_MS 70
#define AGE_RELATIVE_SIGMA_PER_MS 0.002f
#define MAX_AGE_RELATIVE_SIGMA 0.12f
#define OUTLIER_SIGMAS 3.0f

static float square(float value) { return value * value; }

static pilot_vector project_onto_axes(const pilot_vector axes[3], pilot_vector a) {
    return (pilot_vector){vector_dot(axes[0], a), vector_dot(axes[1], a), vector_dot(axes[2], a)};
}

camera_motion parallax_compute_motion(const pilot_state *earlier, const pilot_state *later, uint32_t age_ms) {
    camera_motion motion;
    motion.rotation_relative_sigma =
        ROTATION_RELATIVE_SIGMA +
        clamp(((float)age_ms - MAX_ONBOARD_AGE_MS) * AGE_RELATIVE_SIGMA_PER_MS, 0, MAX_AGE_RELATIVE_SIGMA);
    for (int axis = 0; axis < 3; axis++) {
        pilot_vector unit = {axis == 0, axis == 1, axis == 2};
        motion.earlier_axes[axis] = world_from_body(earlier, unit);
        motion.later_axes[axis] = world_from_body(later, unit);
    }
    motion.translation_m =
        project_onto_axes(motion.later_axes, vector_subtract(later->position_m, earlier->position_m));
    return motion;
}

depth_measurement parallax_measure_depth(const camera_motion *motion, const pilot_camera *camera,
                                         const pilot_flow *flow, int band, int column) {
    const uint8_t *bytes = flow->vectors[band][column];
    int u = bytes[0] + (bytes[2] & 1) * 256 - 256, v = bytes[1] - 128;
    int row = PILOT_FLOW_FIRST_ROW + band * PILOT_FLOW_BAND_ROWS + (bytes[2] >> 1 & 7);
    float confidence = (bytes[2] >> 4) / 15.0f;
    float x_px = camera->width_px / 2 + PILOT_FLOW_CELL_PX * (column + 0.5f - PILOT_FLOW_COLUMNS / 2.0f);
    float y_px = camera->height_px / 2 + PILOT_FLOW_CELL_PX * (row + 0.5f - PILOT_FLOW_ROWS / 2.0f);
    pilot_vector earlier_ray = unproject_pixel(camera, x_px, y_px);
    pilot_vector later_ray =
        unproject_pixel(camera, x_px + (float)u / PILOT_FLOW_STEPS, y_px + (float)v / PILOT_FLOW_STEPS);
    const pilot_vector *axes = motion->earlier_axes, translation_m = motion->translation_m;
    depth_measurement measurement = {
        .ray = vector_add_scaled(vector_add_scaled(axes[0], earlier_ray.y, axes[1]), earlier_ray.z, axes[2])};

    /* Derotate the flow. The remainder is `inverse_depth` times `flow_per_inverse_depth_m`, solved by
     * weighted least squares. */
    pilot_vector rotated = project_onto_axes(motion->later_axes, measurement.ray);
    if (confidence < MIN_CONFIDENCE || rotated.x < 0.5f) return measurement;
    measurement.ray = vector_scale(1 / rotated.x, measurement.ray);
    rotated = vector_scale(1 / rotated.x, rotated);
    pilot_vector translational_flow = vector_subtract(later_ray, rotated),
                 flow_per_inverse_depth_m = vector_subtract(vector_scale(translation_m.x, later_ray), translation_m);
    float flow_sigma_px = BASE_SIGMA_PX + LOW_CONFIDENCE_SIGMA_PX * (1 - confidence);
    float rotation_rad = vector_length(vector_subtract(rotated, earlier_ray));
    float variance = square(flow_sigma_px / camera->focal_px) + square(motion->rotation_relative_sigma * rotation_rad);
    float weight_y = 1 / variance, weight_z = 1 / (variance + square(TILT_SIGMA_PX / camera->focal_px));
    float information =
        weight_y * square(flow_per_inverse_depth_m.y) + weight_z * square(flow_per_inverse_depth_m.z) + 1e-6f;
    float inverse_depth = (weight_y * flow_per_inverse_depth_m.y * translational_flow.y +
                           weight_z * flow_per_inverse_depth_m.z * translational_flow.z) /
                          information;

    float variance_factor = 1 + weight_y * square(COURSE_SIGMA_RAD * inverse_depth * vector_length(translation_m));
    pilot_vector residual = vector_add_scaled(translational_flow, -inverse_depth, flow_per_inverse_depth_m);
    measurement.inverse_depth_per_m = inverse_depth;
    measurement.sigma_per_m = sqrtf(variance_factor / information);
    measurement.is_valid =
        weight_y * square(residual.y) + weight_z * square(residual.z) < square(OUTLIER_SIGMAS) * variance_factor &&
        inverse_depth > -OUTLIER_SIGMAS * measurement.sigma_per_m;
    measurement.is_confident = measurement.is_valid && confidence > HIGH_CONFIDENCE;
    measurement.is_outlier = !measurement.is_valid && confidence > HIGH_CONFIDENCE;
    measurement.is_valid &= measurement.is_confident || rotation_rad < MAX_SLOW_ROTATION_RAD;
    return measurement;
}
