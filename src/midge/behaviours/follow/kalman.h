/* A Kalman filter for a point's position, velocity and acceleration, one axis at a time. */
#ifndef MIDGE_KALMAN_H
#define MIDGE_KALMAN_H

#include "signals.h"

typedef struct { float mean[3], covariance[3][3]; } kalman_axis;
typedef struct { float velocity_per_s, acceleration_per_s; } kalman_decay; /* toward rest */
typedef struct { kalman_axis axes[3]; kalman_decay decay; } kalman;
typedef struct { pilot_vector position_m, velocity_mps, acceleration_mps2; } kalman_motion;

/* Initialises `k` at rest at `position_m`, with `variance_m2` along each axis. */
void kalman_init(kalman *k, kalman_decay decay, pilot_vector position_m, pilot_vector variance_m2);
/* Advances `k` by `elapsed_s`. The jerk is white noise of density `jerk_m2_per_s5` along each axis. */
void kalman_predict(kalman *k, float elapsed_s, float jerk_m2_per_s5);
/* Updates `k` with the measurement `position_m`, whose variance is `variance_m2`. */
void kalman_correct(kalman *k, pilot_vector position_m, pilot_vector variance_m2);
/* Multiplies the motion relative to `origin` by `factor`. */
void kalman_scale(kalman *k, kalman_motion origin, float factor);
/* Returns the predicted motion `ahead_s` after the filter's time. */
kalman_motion kalman_extrapolate(const kalman *k, float ahead_s);

#endif
