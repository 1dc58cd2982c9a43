/* A horizontal velocity from the accelerometer, against which the firmware's estimate is checked.
 *
 * Wind and a diverging estimate both make the velocity disagree with the tilt. Only wind also acts
 * on the accelerometer, so only a diverging estimate disagrees with this velocity.
 */
#ifndef MIDGE_INERTIAL_H
#define MIDGE_INERTIAL_H

#include "signals.h"

#define DRAG_PER_S 0.35f
#define PILOT_MAX_STEP_S 0.1f /* a longer step is clamped to this */

/* A complementary filter. Zero-initialise it at rest on the ground. */
typedef struct {
    pilot_vector velocity_mps, acceleration_mps2; /* in the world frame; z is 0 */
    pilot_vector bias_mps2;
    pilot_vector recent_correction_mps; /* the decaying sum of the corrections to `velocity_mps` */
    float flight_s;
    bool diverged; /* latched; the estimate then no longer corrects the filter */
} inertial_filter;

/* Returns whether `state` includes an accelerometer reading. */
bool has_accelerometer(const pilot_state *state);
/* Advances `filter` by `elapsed_s` to `state`, which must be finite. */
void inertial_update(inertial_filter *filter, const pilot_state *state, float elapsed_s);

#endif
