/* Calls to the configured controller, with defaults for the functions that it leaves out. */
#include <string.h>

#include "pilot_internal.h"

static controller_context create_context(const pilot *p) {
    return (controller_context){.parameters = p->config.parameters,
                                .config = &p->config,
                                .pilot = p,
                                .state = p->state,
                                .start_m = p->start_m,
                                .wind_mps2 = p->wind.disturbance_mps2,
                                .min_z_m = p->start_m.z + p->ground_m + p->config.min_height_m,
                                .max_z_m = p->start_m.z + p->config.max_height_m,
                                .phase = p->phase,
                                .now_ms = p->step_ms,
                                .elapsed_s = p->elapsed_s};
}

void controller_reset(pilot *p) {
    if (p->controller_failed) return;
    controller_context context = create_context(p);
    memset(p->controller_state, 0, p->config.controller->state_bytes);
    if (p->config.controller->reset) p->config.controller->reset(p->controller_state, &context);
}

bool controller_is_usable(const pilot *p, const pilot_percept *percept) {
    if (p->controller_failed) return false;
    if (p->config.controller->is_usable) return p->config.controller->is_usable(&p->previous_percept, percept);
    return memcmp(&p->previous_percept.payload, &percept->payload, sizeof percept->payload) != 0;
}

bool controller_observe(pilot *p, const pilot_percept *percept) {
    controller_context context = create_context(p);
    return !p->config.controller->observe || p->config.controller->observe(p->controller_state, &context, percept);
}

pilot_phase controller_update(pilot *p, pilot_setpoint *desired) {
    controller_context context = create_context(p);
    return p->config.controller->update(p->controller_state, &context, desired);
}

void controller_handle_timeout(pilot *p, pilot_setpoint *desired) {
    controller_context context = create_context(p);
    if (p->config.controller->handle_timeout)
        p->config.controller->handle_timeout(p->controller_state, &context, desired);
    else controller_reset(p);
}

void controller_get_status(const pilot *p, controller_status *status) {
    if (p->controller_failed || !p->config.controller->get_status) return;
    controller_context context = create_context(p);
    p->config.controller->get_status(p->controller_state, &context, status);
}
