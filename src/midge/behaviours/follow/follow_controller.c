/* The two following laws, behind the pilot's controller interface. */
#include <string.h>

#include "follow.h"
#include "follow_behaviour.h"
#include "follow_paper.h"
#include "vector.h"

enum { MIN_REPEAT_SCORE = 64, DETECTION_HOLD_MS = 250 };
/* Another object is followed at its diagonal plus a clearance, which keeps all of it in view. */
#define OBJECT_CLEARANCE_M 0.25f
#define MIN_OBJECT_DISTANCE_M 0.4f
/* The drone's vertical motion is too small to measure a larger object, so its size is trusted. */
#define MAX_MEASURED_DIAGONAL_M 0.4f

typedef struct {
    follower law;
    bool has_detection;
    uint32_t detection_ms; /* of the last box that reached the threshold */
} follow_state;

/* Sensor noise moves every box, so a bit-identical box of at least MIN_REPEAT_SCORE comes from a
 * repeated frame. */
static bool is_usable(const pilot_percept *previous, const pilot_percept *percept) {
    const pilot_box *best = &percept->payload.boxes[0];
    return best->score < MIN_REPEAT_SCORE || memcmp(best, &previous->payload.boxes[0], sizeof *best) != 0;
}

static follow_config get_config(const controller_context *context, bool measures_size) {
    const follow_parameters *parameters = context->parameters;
    float object_m = parameters->object_diagonal_m;
    return (follow_config){
        context->config->camera,
        context->config->score_threshold,
        object_m > 0 ? object_m : parameters->hand_diagonal_m,
        object_m > 0 ? maximum(object_m + OBJECT_CLEARANCE_M, MIN_OBJECT_DISTANCE_M) : HAND_DISTANCE_M,
        parameters->turning,
        measures_size && object_m <= MAX_MEASURED_DIAGONAL_M};
}

static void write_status(const follow_estimate *estimate, controller_status *status) {
    status->confidence = status->values[FOLLOW_CONFIDENCE] = estimate->confidence;
    status->values[FOLLOW_SCORE] = estimate->score;
    if (!estimate->is_present) return;
    memcpy(&status->values[FOLLOW_HAND_ESTIMATE_M], &estimate->position_m, sizeof estimate->position_m);
    status->values[FOLLOW_HAND_DIAGONAL_M] = estimate->diagonal_m;
}

/* Returns `percept` with only the boxes of the followed class. */
static pilot_percept select_target_boxes(const controller_context *context, const pilot_percept *percept) {
    const follow_parameters *parameters = context->parameters;
    pilot_percept selected = {.sequence = percept->sequence, .exposure_ms = percept->exposure_ms};
    for (int i = 0, count = 0; i < PILOT_BOXES; i++)
        if (percept->payload.boxes[i].class_index == parameters->target_class)
            selected.payload.boxes[count++] = percept->payload.boxes[i];
    return selected;
}

static bool observe(void *state, const controller_context *context, const pilot_percept *percept) {
    follow_state *s = state;
    follow_config config = get_config(context, true);
    pilot_state exposure_state = pilot_state_at(context->pilot, percept->exposure_ms);
    pilot_percept targets = select_target_boxes(context, percept);
    follow_observe(&s->law, &config, &targets, &exposure_state);
    if (targets.payload.boxes[0].score >= 255 * config.score_threshold)
        s->has_detection = true, s->detection_ms = context->now_ms;
    return true;
}

static pilot_phase update(void *state, const controller_context *context, pilot_setpoint *desired) {
    follow_state *s = state;
    follow_config config = get_config(context, true);
    follow_conditions conditions = {context->wind_mps2, context->min_z_m, context->max_z_m};
    return follow_update(&s->law, &config, &context->state, conditions, context->now_ms, context->elapsed_s, desired);
}

static void handle_timeout(void *state, const controller_context *context, pilot_setpoint *desired) {
    follow_state *s = state;
    follow_config config = get_config(context, true);
    follow_handle_loss(&s->law, &config, &context->state, desired);
}

static void get_status(const void *state, const controller_context *context, controller_status *status) {
    const follow_state *s = state;
    follow_estimate estimate = follow_get_estimate(&s->law, context->now_ms, context->phase == PILOT_GROUNDED);
    write_status(&estimate, status);
    status->has_target = s->has_detection && context->now_ms - s->detection_ms < DETECTION_HOLD_MS;
}

const pilot_controller follow_controller = {.state_bytes = sizeof(follow_state),
                                            .is_usable = is_usable,
                                            .observe = observe,
                                            .update = update,
                                            .handle_timeout = handle_timeout,
                                            .get_status = get_status};

static bool observe_paper(void *state, const controller_context *context, const pilot_percept *percept) {
    follow_config config = get_config(context, false);
    pilot_state exposure_state = pilot_state_at(context->pilot, percept->exposure_ms);
    pilot_percept targets = select_target_boxes(context, percept);
    follow_paper_observe(state, &config, &targets, &exposure_state, &context->state);
    return true;
}

static pilot_phase update_paper(void *state, const controller_context *context, pilot_setpoint *desired) {
    follow_config config = get_config(context, false);
    return follow_paper_update(state, &config, desired);
}

static void handle_paper_timeout(void *state, const controller_context *context, pilot_setpoint *desired) {
    (void)context, (void)desired;
    ((paper_follower *)state)->has_position = false;
}

static void get_paper_status(const void *state, const controller_context *context, controller_status *status) {
    const paper_follower *f = state;
    follow_estimate estimate = {f->score, f->confidence, f->is_present && f->has_position, f->hand_m,
                                get_config(context, false).hand_diagonal_m};
    write_status(&estimate, status);
    status->has_target = estimate.is_present;
}

const pilot_controller follow_paper_controller = {.state_bytes = sizeof(paper_follower),
                                                  .is_usable = is_usable,
                                                  .observe = observe_paper,
                                                  .update = update_paper,
                                                  .handle_timeout = handle_paper_timeout,
                                                  .get_status = get_paper_status};
