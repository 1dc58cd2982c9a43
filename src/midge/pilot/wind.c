#include "wind.h"

#include "vector.h"

/* The firmware's defaults: 25 degrees of tilt for each m/s of error, up to 20 degrees. */
#define VELOCITY_GAIN_PER_S 4.28f
#define MAX_COMMANDED_MPS2 3.57f
#define ATTITUDE_LAG_S 0.16f
#define OBSERVER_LAG_S 0.5f
#define MAX_DISTURBANCE_MPS2 2.5f

void wind_update(wind_observer *observer, const inertial_filter *inertial, pilot_vector velocity_error_mps,
                 float elapsed_s) {
    velocity_error_mps.z = 0;
    pilot_vector target_mps2 =
        clamp_horizontal(vector_scale(VELOCITY_GAIN_PER_S, velocity_error_mps), MAX_COMMANDED_MPS2);
    observer->commanded_mps2 = vector_add_scaled(observer->commanded_mps2, elapsed_s / ATTITUDE_LAG_S,
                                                 vector_subtract(target_mps2, observer->commanded_mps2));
    pilot_vector expected_mps2 = vector_add_scaled(observer->commanded_mps2, -DRAG_PER_S, inertial->velocity_mps);
    pilot_vector innovation_mps2 =
        vector_subtract(vector_subtract(inertial->acceleration_mps2, expected_mps2), observer->disturbance_mps2);
    observer->disturbance_mps2 =
        clamp_horizontal(vector_add_scaled(observer->disturbance_mps2, elapsed_s / OBSERVER_LAG_S, innovation_mps2),
                         MAX_DISTURBANCE_MPS2);
}

pilot_vector wind_get_feedforward(const wind_observer *observer) {
    return vector_scale(-1 / VELOCITY_GAIN_PER_S, observer->disturbance_mps2);
}
