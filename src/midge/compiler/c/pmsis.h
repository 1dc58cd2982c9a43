/* Runs $name under the vendor's PMSIS runtime. Call these on the fabric controller. */
#ifndef ${NAME}_PMSIS_H
#define ${NAME}_PMSIS_H

#include "pmsis.h"
#include "$name.h"

typedef struct {
    ${name}_job job;
    struct pi_device *cluster, *ram;
    uint32_t l3_address;
} ${name}_runner;

/* Allocates the network's memory. `cluster` must be open. If ${NAME}_L3_BYTES is not 0, `ram` must
 * be the open HyperRAM and `files` a mounted file system that holds ${name}_l3.bin; otherwise both
 * may be NULL. Returns 0, or -1 if memory or the file is missing. */
int ${name}_open(${name}_runner *runner, struct pi_device *cluster, struct pi_device *ram,
                 struct pi_device *files);

/* Runs the network once. `ports` are the inputs, then the outputs, word-aligned in L2. Returns 0
 * when it is done, or -1 if L1 has no room for the cores' stacks (9 x $stack_bytes bytes). */
int ${name}_run(${name}_runner *runner, uint8_t *const ports[]);

void ${name}_close(${name}_runner *runner);

/* For a caller of ${name}_stream, whose `context` must be a runner. */
midge_l3_copier ${name}_copy_l3;

/* In ${name}_self_test.c. Returns 0, the number of the first layer whose output is wrong (counting
 * from 1), or -1 if it could not run. */
int ${name}_self_test(${name}_runner *runner);

#endif
