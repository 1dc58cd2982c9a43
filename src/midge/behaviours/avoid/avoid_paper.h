/* The avoidance law of the NanoFlowNet paper, section IV-D: turn away from the side with more flow, and
 * oscillate vertically to generate flow. */
#ifndef MIDGE_AVOID_PAPER_H
#define MIDGE_AVOID_PAPER_H

#include "signals.h"

typedef struct {
    float error_pxps, turn_rps, oscillation_s;
    uint32_t exposure_ms;
} avoid_paper_state;

/* Updates the yaw rate from the flow imbalance of `percept`. */
void avoid_paper_observe(avoid_paper_state *a, const pilot_percept *percept);
/* Advances by `elapsed_s`, and writes the heading, velocity and height to `desired`. */
void avoid_paper_update(avoid_paper_state *a, float cruise_mps, float hover_z_m, float elapsed_s,
                        pilot_setpoint *desired);

#endif
