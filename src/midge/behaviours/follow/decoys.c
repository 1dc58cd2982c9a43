#include "decoys.h"

#include "vector.h"

#define MIN_TIMEOUT_MS 3000u
#define MAX_TIMEOUT_MS 48000u
#define BEARING_TOLERANCE_RAD 0.1f /* beyond half of the box's diagonal */
#define MAX_SIZE_RATIO 1.6f

void decoys_add(decoy_list *list, pilot_vector position_m, float diagonal_m, uint32_t time_ms) {
    if (list->timeout_ms < MAX_TIMEOUT_MS) list->timeout_ms = list->timeout_ms ? 2 * list->timeout_ms : MIN_TIMEOUT_MS;
    list->entries[list->next_index] = (struct decoy){position_m, diagonal_m, time_ms, list->timeout_ms};
    list->next_index = (list->next_index + 1) % MAX_DECOYS;
}

bool decoys_match(const decoy_list *list, pilot_vector camera_m, pilot_vector ray, float angular_size,
                  uint32_t time_ms) {
    for (const struct decoy *decoy = list->entries; decoy < list->entries + MAX_DECOYS; decoy++) {
        if (time_ms - decoy->added_ms >= decoy->timeout_ms) continue;
        pilot_vector offset_m = vector_subtract(decoy->position_m, camera_m);
        float depth_m = vector_length(offset_m) / vector_length(ray),
              size_ratio = angular_size * depth_m / decoy->diagonal_m;
        bool has_bearing = vector_length(vector_add_scaled(offset_m, -depth_m, ray)) <
                           depth_m * (angular_size / 2 + BEARING_TOLERANCE_RAD);
        if (has_bearing && size_ratio < MAX_SIZE_RATIO && size_ratio * MAX_SIZE_RATIO > 1) return true;
    }
    return false;
}
