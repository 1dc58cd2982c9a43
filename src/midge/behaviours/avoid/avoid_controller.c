/* The two avoidance laws, behind the pilot's controller interface. */
#include <string.h>

#include "avoid.h"
#include "avoid_behaviour.h"
#include "avoid_paper.h"
#include "vector.h"

enum { MAX_GAP_MS = 400 };

/* Bit-identical flow comes from a repeated frame, and would read as free space. */
static bool is_usable(const pilot_percept *previous, const pilot_percept *percept) {
    const pilot_flow *flow = &percept->payload.flow;
    return 0 < flow->gap_ms && flow->gap_ms <= MAX_GAP_MS &&
           memcmp(flow->vectors, previous->payload.flow.vectors, sizeof flow->vectors) != 0;
}

static float get_cruise_mps(const controller_context *context) {
    return ((const avoid_parameters *)context->parameters)->cruise_mps;
}

static float get_hover_z_m(const controller_context *context) {
    return context->start_m.z + context->config->hover_height_m;
}

/* Returns the state at `time_ms`, with its position relative to the start, as in the grid. */
static pilot_state get_grid_state(const controller_context *context, uint32_t time_ms) {
    pilot_state state = pilot_state_at(context->pilot, time_ms);
    state.position_m = vector_subtract(state.position_m, context->start_m);
    return state;
}

static bool observe(void *state, const controller_context *context, const pilot_percept *percept) {
    pilot_state earlier = get_grid_state(context, percept->exposure_ms - percept->payload.flow.gap_ms);
    pilot_state later = get_grid_state(context, percept->exposure_ms);
    return avoid_observe(state, context->config, percept, &earlier, &later,
                         pilot_get_age_ms(context->pilot, percept->exposure_ms));
}

static pilot_phase update(void *state, const controller_context *context, pilot_setpoint *desired) {
    pilot_state grid_state = get_grid_state(context, context->now_ms);
    avoid_update(state, context->config, get_cruise_mps(context), &grid_state, context->elapsed_s, desired);
    desired->position_m.z = get_hover_z_m(context);
    return PILOT_EXPLORING;
}

/* The grid stays valid without percepts, so it must not be reset. */
static void retain_grid(void *state, const controller_context *context, pilot_setpoint *desired) {
    (void)state, (void)context, (void)desired;
}

static void get_status(const void *state, const controller_context *context, controller_status *status) {
    const avoid_state *a = state;
    (void)context;
    status->values[AVOID_SCORE] = 1 - a->outlier_ratio;
    status->confidence = status->values[AVOID_CONFIDENCE] = a->confidence;
    status->values[AVOID_AHEAD_M] = maximum(a->ahead_m, 0);
}

const pilot_controller avoid_controller = {.state_bytes = sizeof(avoid_state),
                                           .is_usable = is_usable,
                                           .observe = observe,
                                           .update = update,
                                           .handle_timeout = retain_grid,
                                           .get_status = get_status};

static bool observe_paper(void *state, const controller_context *context, const pilot_percept *percept) {
    (void)context;
    avoid_paper_observe(state, percept);
    return true;
}

static pilot_phase update_paper(void *state, const controller_context *context, pilot_setpoint *desired) {
    avoid_paper_update(state, get_cruise_mps(context), get_hover_z_m(context), context->elapsed_s, desired);
    return PILOT_EXPLORING;
}

const pilot_controller avoid_paper_controller = {
    .state_bytes = sizeof(avoid_paper_state), .is_usable = is_usable, .observe = observe_paper, .update = update_paper};
