#include "follow_paper.h"

#include "vector.h"

#define CONFIDENCE_STEP 0.1f
#define ACQUISITION_THRESHOLD 0.5f
#define LOSS_FRACTION 0.8f
#define LOSS_MARGIN_M 0.2f

/* Where the thesis is unspecific, this takes the interpretation that flies better: its thresholds of 0.5
 * and 0.4 scale down with a lower detector threshold, and a box below them is ignored. */
void follow_paper_observe(paper_follower *f, const follow_config *config, const pilot_percept *percept,
                          const pilot_state *exposure_state, const pilot_state *state) {
    tracker_observe(&f->guard, config, percept, exposure_state);
    const pilot_box *best = &percept->payload.boxes[0];
    const pilot_camera *camera = &config->camera;
    float acquisition_threshold = minimum(ACQUISITION_THRESHOLD, config->score_threshold),
          loss_threshold = LOSS_FRACTION * acquisition_threshold;
    float diagonal_px = hypotf(best->x1 - best->x0, best->y1 - best->y0) / PILOT_SUBPIXELS;
    f->score = diagonal_px >= 1 ? clamp(best->score / 255.0f, 0, 1) : 0;
    f->confidence += CONFIDENCE_STEP * (f->score - f->confidence);
    f->is_present = f->confidence > (f->is_present ? loss_threshold : acquisition_threshold);
    if (!f->is_present || f->score <= loss_threshold) return;

    pilot_vector local_px = {camera->focal_px, camera->centre_x_px - (best->x0 + best->x1) / 2.0f / PILOT_SUBPIXELS,
                             camera->centre_y_px - (best->y0 + best->y1) / 2.0f / PILOT_SUBPIXELS};
    rotate_2d(&local_px.x, &local_px.y, state->yaw_rad);
    pilot_vector hand_m = vector_add_scaled(state->position_m, config->hand_diagonal_m / diagonal_px, local_px);
    if (!tracker_is_target_allowed(&f->guard, hand_m, state)) return;
    f->hand_m = hand_m;
    f->has_position = true;
}

/* After a loss the last setpoint stays, with a margin for a person who is still approaching. */
pilot_phase follow_paper_update(paper_follower *f, const follow_config *config, pilot_setpoint *desired) {
    float distance_m = config->distance_m + (f->is_present ? 0 : LOSS_MARGIN_M);
    if (f->has_position)
        desired->position_m = vector_add_scaled(f->hand_m, -distance_m, vector_from_yaw(desired->yaw_rad));
    return f->is_present && f->has_position ? PILOT_FOLLOWING : PILOT_HOLDING;
}
