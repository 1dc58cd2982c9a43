/* The size of a tracked object, measured by the parallax that the drone's vertical motion gives it.
 *
 * A box gives the object's height above the drone in units of its own diagonal. Where the drone
 * rises by h, that falls by h / diagonal, plus the object's own motion. One Kalman filter whitens
 * both series with a model of a hand's motion, and least squares on its innovations gives the slope.
 * Vertical motion needs no tilt, so errors of the lens's centre and of the mount do not enter.
 */
#ifndef MIDGE_HAND_SIZE_H
#define MIDGE_HAND_SIZE_H

#include "kalman.h"

typedef enum { SIZE_UNKNOWN, SIZE_ACCEPTED, SIZE_REJECTED } size_status;

/* Zero-initialise it. */
typedef struct {
    kalman filter;                          /* x is the object's height above the drone, and y the drone's own height */
    float object_sum, cross_sum, drone_sum; /* of the normalised innovations' products */
    float sample_count, duration_s, accepted_s;
    uint32_t sample_ms;
    size_status status;
    bool has_sample;
} size_estimator;

/* Adds an untruncated box, exposed at `time_ms` from `drone_z_m`. `angular_size` is the object's
 * filtered diagonal over its depth, and `ray_z` the world z of its ray of unit depth. `given_diagonal_m`
 * is the user's setting, or 0. */
void size_add_sample(size_estimator *estimator, uint32_t time_ms, float angular_size, float ray_z, float drone_z_m,
                     float given_diagonal_m);
/* Returns the most likely diagonal, of a hand or of anything else. */
float size_get_diagonal(const size_estimator *estimator);
/* Returns the diagonal for control, biased toward keeping the drone further away. */
float size_get_safe_diagonal(const size_estimator *estimator, float given_diagonal_m);
/* Returns whether the vertical excitation should continue. */
bool size_needs_excitation(const size_estimator *estimator, float given_diagonal_m);

#endif
