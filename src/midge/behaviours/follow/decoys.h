/* Objects whose boxes are ignored because their size is no hand's, such as lamps and photographs.
 * Each is measured again after a timeout, in case it was a hand that moved with the drone. */
#ifndef MIDGE_DECOYS_H
#define MIDGE_DECOYS_H

#include "signals.h"

enum { MAX_DECOYS = 4 };

/* Zero-initialise it. */
typedef struct {
    struct decoy {
        pilot_vector position_m;
        float diagonal_m;
        uint32_t added_ms, timeout_ms;
    } entries[MAX_DECOYS];
    uint32_t next_index, timeout_ms;
} decoy_list;

/* Adds an object in place of the oldest. Each one doubles the timeout, up to a limit. */
void decoys_add(decoy_list *list, pilot_vector position_m, float diagonal_m, uint32_t time_ms);
/* Returns whether a box exposed at `time_ms` from `camera_m` shows a listed object. `ray` is in the
 * world frame, with unit depth; `angular_size` is the diagonal over the focal length. */
bool decoys_match(const decoy_list *list, pilot_vector camera_m, pilot_vector ray, float angular_size,
                  uint32_t time_ms);

#endif
