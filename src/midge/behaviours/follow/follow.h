/* Hand following: the tracker's estimate of the hand's motion is fed forward to a velocity setpoint. */
#ifndef MIDGE_FOLLOW_H
#define MIDGE_FOLLOW_H

#include "signals.h"
#include "tracker.h"

typedef struct {
    tracker tracker;
    bool was_following;                                 /* in the last step */
    float heading_offset_rad;                           /* from the approach axis to the heading */
    float excitation_phase_rad, excitation_amplitude_m; /* of the vertical motion that measures the hand */
} follower;

typedef struct {
    pilot_vector wind_mps2; /* the acceleration that the tilt does not cause */
    float min_z_m, max_z_m; /* the pilot's height limits, in the state's frame */
} follow_conditions;

typedef struct {
    float score, confidence;
    bool is_present; /* otherwise `position_m` and `diagonal_m` are undefined */
    pilot_vector position_m;
    float diagonal_m;
} follow_estimate;

/* Updates the tracker with `percept`. `exposure_state` is the estimate at its exposure. */
void follow_observe(follower *f, const follow_config *config, const pilot_percept *percept,
                    const pilot_state *exposure_state);
/* Writes the setpoint for `now_ms` to `desired`, and returns the phase. */
pilot_phase follow_update(follower *f, const follow_config *config, const pilot_state *state,
                          follow_conditions conditions, uint32_t now_ms, float elapsed_s, pilot_setpoint *desired);
/* Drops the track. If the drone was following, moves `desired->position_m` back. */
void follow_handle_loss(follower *f, const follow_config *config, const pilot_state *state, pilot_setpoint *desired);
/* Returns the estimate of the hand at `now_ms`, for logs. */
follow_estimate follow_get_estimate(const follower *f, uint32_t now_ms, bool is_grounded);

#endif
