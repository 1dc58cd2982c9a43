/* The hand-following law of Nygren and Lövström's thesis, sections 3.2.1 and 3.2.8. */
#ifndef MIDGE_FOLLOW_PAPER_H
#define MIDGE_FOLLOW_PAPER_H

#include "signals.h"
#include "tracker.h"

typedef struct {
    tracker guard; /* it only rejects boxes, and never steers */
    float score, confidence;
    bool is_present, has_position;
    pilot_vector hand_m;
} paper_follower;

/* Locates the best box of `percept` with `state`, since the thesis ignores a frame's age. Only the guard
 * uses `exposure_state`. */
void follow_paper_observe(paper_follower *f, const follow_config *config, const pilot_percept *percept,
                          const pilot_state *exposure_state, const pilot_state *state);
/* Writes the position setpoint to `desired`, and returns the phase. */
pilot_phase follow_paper_update(paper_follower *f, const follow_config *config, pilot_setpoint *desired);

#endif
