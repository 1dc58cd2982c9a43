/* Exploration by optical flow: build an occupancy grid, and fly only through observed free space. */
#ifndef MIDGE_AVOID_H
#define MIDGE_AVOID_H

#include "occupancy_grid.h"

typedef struct {
    occupancy_grid grid;
    polar_scan polar; /* the last complete scan */
    scan_progress scan;
    float course_rad;         /* the planned course */
    float speed_mps, ahead_m; /* `ahead_m` is the free distance in the direction of travel */
    float weave_phase_rad, next_plan_s, decay_backlog_s, stalled_s, confidence;
    float outlier_ratio; /* among recent confident vectors */
    bool has_plan, is_planning;
    bool has_new_percept, was_planning_deferred;
    uint32_t exposure_ms;
} avoid_state;

/* Adds `percept` to the grid. `earlier` and `later` are the states at its two exposures, with positions
 * relative to the start. Returns false once most of the flow contradicts the motion, as with an inverted
 * camera or a diverged estimate. */
bool avoid_observe(avoid_state *a, const pilot_config *config, const pilot_percept *percept, const pilot_state *earlier,
                   const pilot_state *later, uint32_t age_ms);
/* Advances the planner by `elapsed_s`, and writes the heading and the horizontal velocity to `desired`. */
void avoid_update(avoid_state *a, const pilot_config *config, float cruise_mps, const pilot_state *state,
                  float elapsed_s, pilot_setpoint *desired);

#endif
