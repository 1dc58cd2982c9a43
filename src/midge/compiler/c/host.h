/* The host runtime: every layer is one step, and all memory is directly addressable. */

void run(uint8_t *arena, uint8_t *const *ports, uint32_t *checksums) {
    uint8_t *regions[REGIONS] = {[ARENA] = arena, [CONSTANTS] = (uint8_t *)constants};
    for (int port = 0; port < PORTS; port++) regions[FIRST_PORT + port] = ports[port];
    const step *s = (const step *)(constants + SCRIPT_OFFSET);
    for (;; s = (const step *)(s->items + s->reference_count)) {
        kernels[s->kernel](s, regions, 0, 0);
        if (checksums) add_checksum(s, regions, layers, checksums);
        if (s->flags & IS_LAST_STEP) break;
    }
}
