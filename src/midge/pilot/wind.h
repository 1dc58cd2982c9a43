/* A disturbance observer that keeps the wind from moving the drone.
 *
 * The firmware's velocity loop is nearly proportional: it drifts at a twelfth of the wind's speed,
 * until its integrator has caught up after about a minute.
 */
#ifndef MIDGE_WIND_H
#define MIDGE_WIND_H

#include "inertial.h"

/* Zero-initialise it. Vectors are horizontal, in the world frame. */
typedef struct {
    pilot_vector commanded_mps2;   /* the acceleration expected from the tilt, after the attitude loop's lag */
    pilot_vector disturbance_mps2; /* the residual acceleration */
} wind_observer;

/* Advances `observer` by `elapsed_s`. `velocity_error_mps` is the last setpoint minus the estimated
 * velocity, which determines the firmware's tilt. */
void wind_update(wind_observer *observer, const inertial_filter *inertial, pilot_vector velocity_error_mps,
                 float elapsed_s);
/* Returns what to add to the velocity setpoint to cancel the disturbance; at most 0.6 m/s. */
pilot_vector wind_get_feedforward(const wind_observer *observer);

#endif
