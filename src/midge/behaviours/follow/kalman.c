#include "kalman.h"

#include <string.h>

#include "vector.h"

#define INITIAL_SPEED_SIGMA_MPS 0.1f
#define INITIAL_ACCELERATION_SIGMA_MPS2 0.2f
#define MAX_SUBSTEP_S 0.02f

static void apply_transition(float mean[3], kalman_decay decay, float substep_s) {
    mean[0] += substep_s * (mean[1] + substep_s / 2 * mean[2]);
    mean[1] += substep_s * (mean[2] - mean[1] * decay.velocity_per_s);
    mean[2] -= substep_s * mean[2] * decay.acceleration_per_s;
}

static int count_substeps(float span_s) { return 1 + (int)(span_s / MAX_SUBSTEP_S); }

void kalman_init(kalman *k, kalman_decay decay, pilot_vector position_m, pilot_vector variance_m2) {
    const float position[3] = {position_m.x, position_m.y, position_m.z};
    const float variance[3] = {variance_m2.x, variance_m2.y, variance_m2.z};
    memset(k, 0, sizeof *k);
    k->decay = decay;
    for (int i = 0; i < 3; i++) {
        kalman_axis *axis = &k->axes[i];
        axis->mean[0] = position[i];
        axis->covariance[0][0] = variance[i];
        axis->covariance[1][1] = INITIAL_SPEED_SIGMA_MPS * INITIAL_SPEED_SIGMA_MPS;
        axis->covariance[2][2] = INITIAL_ACCELERATION_SIGMA_MPS2 * INITIAL_ACCELERATION_SIGMA_MPS2;
    }
}

static void predict_axis(kalman_axis *axis, kalman_decay decay, float substep_s, float jerk_m2_per_s5) {
    float transposed[3][3];
    apply_transition(axis->mean, decay, substep_s);
    for (int row = 0; row < 3; row++) {
        apply_transition(axis->covariance[row], decay, substep_s);
        for (int column = 0; column < 3; column++) transposed[column][row] = axis->covariance[row][column];
    }
    for (int row = 0; row < 3; row++) apply_transition(transposed[row], decay, substep_s);
    memcpy(axis->covariance, transposed, sizeof transposed);
    axis->covariance[2][2] += jerk_m2_per_s5 * substep_s;
}

void kalman_predict(kalman *k, float elapsed_s, float jerk_m2_per_s5) {
    int substep_count = count_substeps(elapsed_s);
    for (int i = 0; i < 3 * substep_count; i++)
        predict_axis(&k->axes[i % 3], k->decay, elapsed_s / (float)substep_count, jerk_m2_per_s5);
}

static void correct_axis(kalman_axis *axis, float position_m, float variance_m2) {
    float first_row[3], innovation_m = position_m - axis->mean[0];
    memcpy(first_row, axis->covariance[0], sizeof first_row);
    for (int row = 0; row < 3; row++) {
        float gain = first_row[row] / (first_row[0] + variance_m2);
        axis->mean[row] += gain * innovation_m;
        for (int column = 0; column < 3; column++) axis->covariance[row][column] -= gain * first_row[column];
    }
}

void kalman_correct(kalman *k, pilot_vector position_m, pilot_vector variance_m2) {
    correct_axis(&k->axes[0], position_m.x, variance_m2.x);
    correct_axis(&k->axes[1], position_m.y, variance_m2.y);
    correct_axis(&k->axes[2], position_m.z, variance_m2.z);
}

void kalman_scale(kalman *k, kalman_motion origin, float factor) {
    const pilot_vector rows[3] = {origin.position_m, origin.velocity_mps, origin.acceleration_mps2};
    for (int row = 0; row < 3; row++) {
        const float values[3] = {rows[row].x, rows[row].y, rows[row].z};
        for (int i = 0; i < 3; i++) k->axes[i].mean[row] = values[i] + factor * (k->axes[i].mean[row] - values[i]);
    }
}

kalman_motion kalman_extrapolate(const kalman *k, float ahead_s) {
    float means[3][3];
    int substep_count = count_substeps(ahead_s);
    for (int i = 0; i < 3; i++) memcpy(means[i], k->axes[i].mean, sizeof means[i]);
    for (int i = 0; i < 3 * substep_count; i++)
        apply_transition(means[i % 3], k->decay, ahead_s / (float)substep_count);
    return (kalman_motion){{means[0][0], means[1][0], means[2][0]},
                           {means[0][1], means[1][1], means[2][1]},
                           {means[0][2], means[1][2], means[2][2]}};
}
