#include "hand_size.h"

#include "vector.h"

/* Box diagonals of hands 0.12 and 0.25 m long. The first is assumed until the size is known, as it gives
 * the smallest distance. */
#define MIN_HAND_DIAGONAL_M 0.155f
#define MAX_HAND_DIAGONAL_M 0.32f
/* The slope that is estimated is this diagonal over the object's. */
#define REFERENCE_DIAGONAL_M 0.25f
#define MIN_ACCEPTED_DIAGONAL_M 0.12f
#define MAX_ACCEPTED_DIAGONAL_M 0.38f
#define MIN_SLOPE 0.1f

#define JERK_M2_PER_S5 0.15f
#define BEARING_SIGMA_RAD 0.008f
#define DEPTH_RELATIVE_SIGMA 0.03f
#define ERROR_CORRELATION_S 0.05f /* boxes closer in time than this share their errors */
#define MAX_GAP_S 0.5f
#define FORGETTING_TIME_S 3.0f

#define ACCEPT_RELATIVE_SIGMA 0.24f
#define REJECT_SIGMAS 3.0f
#define MIN_REJECT_DURATION_S 1.2f /* a hand does not move with the drone for this long */
#define CONVERGED_RELATIVE_SIGMA 0.04f
#define MIN_EXCITATION_S 2.5f /* after acceptance; at least INITIAL_MARGIN_S */
#define MAX_EXCITATION_S 4.0f
/* A given size is checked less precisely, and is used unless it exceeds the measured one by
 * GIVEN_TOLERANCE. */
#define CHECKED_RELATIVE_SIGMA 0.1f
#define GIVEN_TOLERANCE 1.3f
/* The first estimate is imprecise, and distant boxes are too large. So the slope starts with a margin of
 * three standard deviations, which decays during the approach. */
#define INITIAL_MARGIN (3 * ACCEPT_RELATIVE_SIGMA)
#define INITIAL_MARGIN_S 2.5f

static float get_slope(const size_estimator *estimator) {
    return -estimator->cross_sum / (estimator->drone_sum + 1e-6f);
}

/* Returns the slope's standard deviation, inflated if the object moves more than the model allows. */
static float get_slope_sigma(const size_estimator *estimator) {
    float residual = estimator->object_sum + get_slope(estimator) * estimator->cross_sum;
    return sqrtf(maximum(residual / (estimator->sample_count + 1), 1) / (estimator->drone_sum + 1e-6f));
}

static void update_status(size_estimator *estimator, float given_diagonal_m) {
    float min_diagonal_m = MIN_ACCEPTED_DIAGONAL_M, max_diagonal_m = MAX_ACCEPTED_DIAGONAL_M;
    if (given_diagonal_m > 0) {
        min_diagonal_m = minimum(min_diagonal_m, given_diagonal_m / GIVEN_TOLERANCE);
        max_diagonal_m = maximum(max_diagonal_m, given_diagonal_m * GIVEN_TOLERANCE);
    }
    float slope = get_slope(estimator), sigma = get_slope_sigma(estimator);
    float excess =
        maximum(slope - REFERENCE_DIAGONAL_M / min_diagonal_m, REFERENCE_DIAGONAL_M / max_diagonal_m - slope);
    if (excess > REJECT_SIGMAS * sigma && estimator->duration_s > MIN_REJECT_DURATION_S)
        estimator->status = SIZE_REJECTED;
    else if (excess < 0 && sigma < ACCEPT_RELATIVE_SIGMA * slope) estimator->status = SIZE_ACCEPTED;
    else if (excess > sigma) estimator->status = SIZE_UNKNOWN;
}

void size_add_sample(size_estimator *estimator, uint32_t time_ms, float angular_size, float ray_z, float drone_z_m,
                     float given_diagonal_m) {
    float elapsed_s = ms_to_seconds(time_ms - estimator->sample_ms), depth_m = REFERENCE_DIAGONAL_M / angular_size;
    bool restart = !estimator->has_sample || elapsed_s > MAX_GAP_S;
    estimator->sample_ms = time_ms;
    if (!restart) estimator->duration_s += elapsed_s;
    estimator->has_sample = true;

    pilot_vector heights_m = {ray_z * depth_m, drone_z_m, 0};
    float bearing_m = BEARING_SIGMA_RAD * depth_m, scale_m = DEPTH_RELATIVE_SIGMA * heights_m.x;
    float independent_fraction = clamp(elapsed_s / ERROR_CORRELATION_S, 0.1f, 1);
    float noise_m2 = (bearing_m * bearing_m + scale_m * scale_m) / independent_fraction;
    pilot_vector variance_m2 = {noise_m2, noise_m2, noise_m2};
    if (restart) {
        kalman_init(&estimator->filter, (kalman_decay){0, 0}, heights_m, variance_m2);
        return;
    }
    kalman_predict(&estimator->filter, elapsed_s, JERK_M2_PER_S5);
    pilot_vector innovation_m = vector_subtract(heights_m, kalman_extrapolate(&estimator->filter, 0).position_m);
    float weight = 1 / (estimator->filter.axes[0].covariance[0][0] + noise_m2),
          retained = 1 - elapsed_s / FORGETTING_TIME_S;
    kalman_correct(&estimator->filter, heights_m, variance_m2);
    estimator->object_sum = retained * estimator->object_sum + weight * innovation_m.x * innovation_m.x;
    estimator->cross_sum = retained * estimator->cross_sum + weight * innovation_m.x * innovation_m.y;
    estimator->drone_sum = retained * estimator->drone_sum + weight * innovation_m.y * innovation_m.y;
    estimator->sample_count = retained * estimator->sample_count + independent_fraction;
    update_status(estimator, given_diagonal_m);
    estimator->accepted_s = estimator->status == SIZE_ACCEPTED ? estimator->accepted_s + elapsed_s : 0;
}

float size_get_diagonal(const size_estimator *estimator) {
    return REFERENCE_DIAGONAL_M / maximum(get_slope(estimator), MIN_SLOPE);
}

float size_get_safe_diagonal(const size_estimator *estimator, float given_diagonal_m) {
    if (estimator->status != SIZE_ACCEPTED) return given_diagonal_m > 0 ? given_diagonal_m : MIN_HAND_DIAGONAL_M;
    if (given_diagonal_m > 0) return minimum(given_diagonal_m, GIVEN_TOLERANCE * size_get_diagonal(estimator));
    float slope = get_slope(estimator);
    float remaining = maximum(1 - estimator->accepted_s / INITIAL_MARGIN_S, 0);
    float margin = maximum(get_slope_sigma(estimator) - CHECKED_RELATIVE_SIGMA * slope,
                           slope * INITIAL_MARGIN * remaining * remaining);
    return REFERENCE_DIAGONAL_M / maximum(slope + margin, REFERENCE_DIAGONAL_M / MAX_HAND_DIAGONAL_M);
}

bool size_needs_excitation(const size_estimator *estimator, float given_diagonal_m) {
    if (estimator->accepted_s < MIN_EXCITATION_S) return true;
    float relative_sigma = given_diagonal_m > 0 ? CHECKED_RELATIVE_SIGMA : CONVERGED_RELATIVE_SIGMA;
    return estimator->accepted_s < MAX_EXCITATION_S &&
           get_slope_sigma(estimator) > relative_sigma * get_slope(estimator);
}
