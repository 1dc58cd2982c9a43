/* Declarations shared by pilot.c, state_monitor.c and controller_calls.c. */
#ifndef MIDGE_PILOT_INTERNAL_H
#define MIDGE_PILOT_INTERNAL_H

#include "pilot.h"

#define MAX_VALID_RANGE_M 100.0f
#define MAX_VALID_SPEED_MPS 10.0f
#define HEIGHT_STEP_MS 300
#define LAND_TIMEOUT_MS 3000

/* Returns whether `state` is finite and within physical bounds. */
bool monitor_is_valid(const pilot_state *state);
/* Adds the valid `state` to the history, and checks it against the earlier ones. */
void monitor_update(pilot *p, const pilot_state *state, float elapsed_s);
/* Returns the age of the oldest history entry. */
uint32_t monitor_get_history_ms(const pilot *p);

/* Each calls the configured controller's function of that name, or its default. */
void controller_reset(pilot *p);
bool controller_is_usable(const pilot *p, const pilot_percept *percept);
bool controller_observe(pilot *p, const pilot_percept *percept);
pilot_phase controller_update(pilot *p, pilot_setpoint *desired);
void controller_handle_timeout(pilot *p, pilot_setpoint *desired);
void controller_get_status(const pilot *p, controller_status *status);

#endif
