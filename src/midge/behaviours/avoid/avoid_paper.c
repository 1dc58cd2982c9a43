#include "avoid_paper.h"

#include "vector.h"

/* The paper's gains are in unknown units. docs/pilot.md says how these were chosen. */
#define PROPORTIONAL_RAD_PER_PX 0.04f
#define DERIVATIVE_RAD_S_PER_PX 0.0f
#define SMOOTHING_S 0.3f
#define MAX_TURN_RPS 1.0f
#define OSCILLATION_AMPLITUDE_M 0.1f
#define OSCILLATION_PERIOD_S 2.0f

/* The error is in pixels per second, so that the gains hold at any frame rate. */
void avoid_paper_observe(avoid_paper_state *a, const pilot_percept *percept) {
    const pilot_flow *flow = &percept->payload.flow;
    float period_s = clamp(ms_to_seconds(percept->exposure_ms - a->exposure_ms), 0.01f, 1);
    float error_pxps = (flow->left - flow->right) / (PILOT_FLOW_MEAN_STEPS * ms_to_seconds(flow->gap_ms + 1u));
    float change_pxps = (error_pxps - a->error_pxps) * period_s / (period_s + SMOOTHING_S);
    a->exposure_ms = percept->exposure_ms;
    a->error_pxps += change_pxps;
    a->turn_rps = -PROPORTIONAL_RAD_PER_PX * a->error_pxps - DERIVATIVE_RAD_S_PER_PX * change_pxps / period_s;
}

void avoid_paper_update(avoid_paper_state *a, float cruise_mps, float hover_z_m, float elapsed_s,
                        pilot_setpoint *desired) {
    a->oscillation_s = fmodf(a->oscillation_s + elapsed_s, OSCILLATION_PERIOD_S);
    desired->yaw_rad += elapsed_s * clamp(a->turn_rps, -MAX_TURN_RPS, MAX_TURN_RPS);
    desired->velocity_mps = vector_scale(cruise_mps, vector_from_yaw(desired->yaw_rad));
    desired->position_m.z =
        hover_z_m + (a->oscillation_s < OSCILLATION_PERIOD_S / 2 ? OSCILLATION_AMPLITUDE_M : -OSCILLATION_AMPLITUDE_M);
    desired->by_velocity[0] = desired->by_velocity[1] = true;
}
