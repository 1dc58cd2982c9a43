/* The interface of a behaviour's controller: C99 without allocation, as it also runs on the STM32.
 *
 * A controller only requests setpoints. The pilot keeps take-off, landing, limits and failsafes.
 */
#ifndef MIDGE_PILOT_CONTROLLER_H
#define MIDGE_PILOT_CONTROLLER_H

#include <stddef.h>

#include "signals.h"

enum { PILOT_MAX_CONTROLLER_BYTES = 14336 };

typedef struct pilot pilot;

/* What a controller may read during a call. Heights are from the floor at the start. */
typedef struct {
    const void *parameters; /* the behaviour's struct of parameters */
    const pilot_config *config;
    const pilot *pilot;     /* for pilot_state_at and pilot_get_age_ms */
    pilot_state state;      /* the latest estimate */
    pilot_vector start_m;   /* the position at take-off */
    pilot_vector wind_mps2; /* the acceleration that the tilt does not cause */
    float min_z_m, max_z_m; /* the height limits, as z coordinates */
    int32_t phase;          /* a pilot_phase */
    uint32_t now_ms;        /* of the latest step */
    float elapsed_s;        /* from the step before that */
} controller_context;

/* Only `update` is required. `state` is `state_bytes` of memory that belong to the controller. */
typedef struct pilot_controller {
    size_t state_bytes; /* at most PILOT_MAX_CONTROLLER_BYTES */
    /* Initialises `state`, which is zeros. Called at start-up, at take-off and while landing. */
    void (*reset)(void *state, const controller_context *context);
    /* Returns whether `percept` is new information after `previous`, the last one that was. Without
     * it, a payload that is the same to the bit is dropped, as it comes from a frozen camera. */
    bool (*is_usable)(const pilot_percept *previous, const pilot_percept *percept);
    /* Takes each usable percept, on the ground too. False counts as no percept, toward the timeouts. */
    bool (*observe)(void *state, const controller_context *context, const pilot_percept *percept);
    /* Called at 100 Hz in flight. `desired` comes in as a hover at the held position and heading.
     * Returns PILOT_FOLLOWING or PILOT_EXPLORING while it moves, PILOT_HOLDING to keep
     * `desired->position_m` as the held position, or PILOT_LANDING to end the flight. */
    pilot_phase (*update)(void *state, const controller_context *context, pilot_setpoint *desired);
    /* Called instead of `update` once no percept has come for 0.5 s. Without it, the state is reset. */
    void (*handle_timeout)(void *state, const controller_context *context, pilot_setpoint *desired);
    void (*get_status)(const void *state, const controller_context *context, controller_status *status);
} pilot_controller;

/* Returns the estimate at `time_ms`, interpolated; the oldest or the newest outside the history. */
pilot_state pilot_state_at(const pilot *p, uint32_t time_ms);
/* Returns the time from `time_ms` to the latest step. */
uint32_t pilot_get_age_ms(const pilot *p, uint32_t time_ms);

#endif
