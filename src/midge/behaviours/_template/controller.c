/* The control law. It runs unchanged in the simulator, on the PC and on the drone's STM32, so it
 * is plain C with floats and no allocation. It only requests setpoints: the pilot takes off, lands,
 * limits the speed, the height and the range, and holds when percepts stop. */
#include "template_behaviour.h" /* written from behaviour.py: the parameters and the log's indices */
#include "vector.h"

enum { STRIP_COUNT = 9 };
#define MIN_CONTRAST 0.05f

/* All that the controller remembers. It is zeros at take-off and after a timeout. */
typedef struct {
    bool has_lamp;
    float offset; /* from -1 at the image's right edge to 1 at its left */
} controller_state;

/* Called with each percept. `outputs` are the network's, as floats. */
static bool observe(void *memory, const controller_context *context, const pilot_percept *percept) {
    controller_state *state = memory;
    const float *strips = percept->payload.outputs;
    float mean = 0, total = 0, moment = 0;
    for (int i = 0; i < STRIP_COUNT; i++) mean += strips[i] / STRIP_COUNT;
    for (int i = 0; i < STRIP_COUNT; i++) {
        float weight = maximum(strips[i] - mean - MIN_CONTRAST, 0);
        total += weight;
        moment += weight * (1 - (2 * i + 1.0f) / STRIP_COUNT);
    }
    state->has_lamp = total > 0;
    state->offset = state->has_lamp ? moment / total : 0;
    return true; /* False would count as no percept. */
}

/* Called at 100 Hz in flight. `desired` comes in as a hover. The world's z is up, in metres, and
 * `context->state` is the drone's estimate in it. */
static pilot_phase update(void *memory, const controller_context *context, pilot_setpoint *desired) {
    const controller_state *state = memory;
    const template_parameters *parameters = context->parameters;
    if (!state->has_lamp) return PILOT_HOLDING;
    float speed_mps = clamp(parameters->gain * state->offset, -parameters->max_speed_mps, parameters->max_speed_mps);
    pilot_vector left = vector_from_yaw(desired->yaw_rad + FULL_TURN_RAD / 4);
    desired->velocity_mps = vector_scale(speed_mps, left);
    desired->by_velocity[0] = desired->by_velocity[1] = true; /* x and y; z stays a position */
    desired->position_m.z = context->start_m.z + context->config->hover_height_m;
    /* To turn, add to desired->yaw_rad. To end the flight, return PILOT_LANDING. */
    return PILOT_FOLLOWING;
}

static void get_status(const void *memory, const controller_context *context, controller_status *status) {
    const controller_state *state = memory;
    status->has_target = state->has_lamp;
    status->confidence = state->has_lamp;
    if (state->has_lamp) status->values[TEMPLATE_OFFSET] = state->offset;
}

/* pilot_controller.h describes these functions, and the optional reset and handle_timeout. */
const pilot_controller template_controller = {
    .state_bytes = sizeof(controller_state), .observe = observe, .update = update, .get_status = get_status};
