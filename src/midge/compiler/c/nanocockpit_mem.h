/* The HyperFlash and HyperRAM calls that NanoCockpit's apps take from their network's directory.
 * Call them on the fabric controller. A failure prints its cause and exits. */
#ifndef MIDGE_NANOCOCKPIT_MEM_H
#define MIDGE_NANOCOCKPIT_MEM_H

#include <stddef.h>

#include "pmsis.h"

void mem_init(void);
struct pi_device *get_ram_ptr(void);
void *ram_malloc(size_t size);
void ram_free(void *address, size_t size);
void ram_read(void *l2, void *address, size_t size);
void ram_write(void *address, void *l2, size_t size);

/* Copies the file `name` from flash to `address` in HyperRAM, and returns its size. */
size_t load_file_to_ram(const void *address, const char *name);

/* Prints `failure` and exits, unless `condition` holds. */
void midge_require(int condition, const char *failure);

#endif
