/* Computes a frame's percept with the network, on the cluster. */
#ifndef MIDGE_PERCEIVE_H
#define MIDGE_PERCEIVE_H

#include <stdbool.h>
#include <stdint.h>

#include "message.h"

/* Allocates MIDGE_PORT_HEAP_BYTES for the network's ports. Returns false if L2 is full. */
bool perception_start(void);
/* Runs the network on a known input, for which it overwrites `frame`. SELF_TEST_NOT_RUN means that it did not run. */
deck_self_test perception_run_self_test(uint8_t *frame);
/* Returns false if the network fails. Otherwise `percept` points to MIDGE_PERCEPT_BYTES for `frame`; or is
 * NULL if a flow network has no frame that is at least MIDGE_MIN_GAP_MS older than `exposed_us`. */
bool compute_percept(uint8_t *frame, uint32_t exposed_us, const uint8_t **percept);

#endif
