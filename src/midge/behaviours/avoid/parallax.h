/* Depth from optical flow and the drone's estimated motion. */
#ifndef MIDGE_PARALLAX_H
#define MIDGE_PARALLAX_H

#include "signals.h"

/* The camera's motion between a percept's two frames. */
typedef struct {
    pilot_vector earlier_axes[3], later_axes[3]; /* the body axes, in the world frame */
    pilot_vector translation_m;                  /* in the later body frame */
    float rotation_relative_sigma;               /* as a fraction of the rotation */
} camera_motion;

/* The point is at `ray / inverse_depth_per_m` from the earlier position, in the world frame. */
typedef struct {
    bool is_outlier;             /* high confidence, but inconsistent with the motion */
    bool is_valid, is_confident; /* a valid vector of low confidence is often on a near object's edge */
    pilot_vector ray;
    float inverse_depth_per_m, sigma_per_m;
} depth_measurement;

/* Returns the motion from `earlier` to `later`. `age_ms` is the percept's age on arrival. */
camera_motion parallax_compute_motion(const pilot_state *earlier, const pilot_state *later, uint32_t age_ms);
/* Returns the inverse depth of the vector of `flow` at `band` and `column`, under `motion`. */
depth_measurement parallax_measure_depth(const camera_motion *motion, const pilot_camera *camera,
                                         const pilot_flow *flow, int band, int column);

#endif
