/* midge's pilot. Portable C99 with no allocation; the simulator and the drone run this same code. */
#ifndef MIDGE_PILOT_H
#define MIDGE_PILOT_H

#include "inertial.h"
#include "pilot_controller.h"
#include "wind.h"

enum { PILOT_STEP_MS = 10, PILOT_MAX_PERCEPT_AGE_MS = 1500, PILOT_HISTORY = 160 };

typedef struct {
    uint32_t time_ms;
    pilot_vector position_m, velocity_mps;
    float roll_rad, pitch_rad, yaw_rad;
} pilot_history_entry;

/* About 22 kB, so do not put it on a task's stack. Its heights are from the floor at the start, while
 * the firmware's are from the surface underneath: they differ by `ground_m`. */
struct pilot {
    pilot_config config;
    pilot_phase phase;
    pilot_failure trouble;
    pilot_state state; /* the last valid one */
    bool has_valid_state, has_percept, runaway;
    bool controller_failed; /* it is then never called again */
    pilot_vector start_m, hold_m;
    pilot_vector setpoint_mps; /* the last one */
    inertial_filter inertial;
    wind_observer wind;
    float yaw_rad, ground_m, battery_v, landing_s, elapsed_s;
    uint32_t step_ms, phase_ms, height_step_ms;
    uint32_t sequence, exposure_ms, arrival_ms; /* of the last percept that the controller accepted */
    pilot_percept previous_percept;             /* the last usable one */
    uint32_t history_index, history_count;
    pilot_history_entry history[PILOT_HISTORY];
    uint64_t controller_state[PILOT_MAX_CONTROLLER_BYTES / 8];
};

/* Returns sizeof(pilot), for callers that cannot read this header. */
size_t pilot_size(void);
/* Returns the default limits. The parameters are zeros, for the caller to fill. */
pilot_config pilot_defaults(const pilot_controller *controller, pilot_camera camera);
/* Initialises `p` on the ground, with a copy of `config`. */
void pilot_init(pilot *p, const pilot_config *config);
/* Call every PILOT_STEP_MS or so, on the ground too. The setpoint is always finite. */
pilot_setpoint pilot_step(pilot *p, const pilot_state *state, uint32_t now_ms);
/* Call with each percept as it arrives. */
void pilot_see(pilot *p, const pilot_percept *percept, uint32_t now_ms);
/* Returns why take-off would be refused. It requires 0.5 s of steps at rest, and a recent percept. */
pilot_failure pilot_check(const pilot *p);
/* Starts the take-off, or returns why it is refused. */
pilot_failure pilot_take_off(pilot *p);
/* Starts a landing, unless the drone is grounded or already landing. */
void pilot_land(pilot *p);
/* Returns the phase, the failure reason and the controller's status. */
pilot_status pilot_report(const pilot *p);

#endif
