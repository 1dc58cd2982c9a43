/* The GAP8 runtime: all eight cores compute, and one of them also programs the DMA. */

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define DMA_COMMAND REGISTER(0x204400)
#define DMA_STATUS REGISTER(0x204404)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define KERNELS (sizeof kernels / sizeof *kernels)
#define DMA_CORE (CORES - 1) /* PARTITION never gives this core more work than another. */

/* The start of the network's L1. Each step is loaded here by DMA during the previous one. */
typedef struct {
    volatile uint32_t steps_done, copies_done; /* shared with the fabric controller */
    uint8_t *regions[REGIONS];
    uint8_t steps[2][STEP_BYTES];
    kernel_function *kernels[];
} l1_header;

/* A transfer is three items: its command, its L1 offset and its L2 reference. With `strides`, the
 * last one is two-dimensional. No command follows that one before it is done, since DORY avoids
 * this on silicon. Returns the DMA identifier to wait for. */
INLINE unsigned start_transfers(const intptr_t *items, unsigned count, uint32_t strides, uint8_t *const *regions) {
    unsigned id = DMA_COMMAND;
    uint32_t l1_base = (uint32_t)regions[L1];
#pragma nounroll
    for (; count; count--, items += 3) {
        uint32_t l1_address = l1_base + items[1], l2_address = (uint32_t)resolve_reference(regions, items[2]);
        DMA_COMMAND = items[0];
        DMA_COMMAND = l1_address;
        DMA_COMMAND = l2_address;
    }
    if (HAS_STRIDES && UNLIKELY(strides)) DMA_COMMAND = strides;
    return id;
}

INLINE void wait_for_transfers(unsigned id) {
    while (DMA_STATUS >> id & 1) {}
    DMA_STATUS = 1 << id;
}

INLINE void wait_cycles(unsigned cycles) {
    __asm__ volatile("lp.setup 0, %0, 4\n nop\n nop\n nop\n nop" : : "r"(cycles / 4 + 1));
}

void NETWORK(run_core)(void *argument) {
    const NETWORK(job) *job = argument;
    l1_header *header = job->l1;
    uint32_t *checksums = job->checksums;
    unsigned core, saved_gp, saved_tp;
    __asm__ volatile("mv %0, gp\n mv %1, tp" : "=r"(saved_gp), "=r"(saved_tp));
    __asm__("csrr %0, mhartid" : "=r"(core));
    core &= 31;
    if (core == DMA_CORE) {
        header->regions[L1] = (uint8_t *)header;
        header->regions[ARENA] = job->l2;
        header->regions[CONSTANTS] = (uint8_t *)constants;
        for (int port = 0; port < PORTS; port++) header->regions[FIRST_PORT + port] = job->ports[port];
        while (header->copies_done < FIRST_COPY_COUNT) {}
        intptr_t first[] = {FIRST_LOAD_COMMAND, FIRST_LOAD_L1, FIRST_LOAD_L2};
        wait_for_transfers(start_transfers(first, 1, 0, header->regions));
    }
#pragma nounroll
    for (unsigned index = core; index < KERNELS; index += CORES) header->kernels[index] = kernels[index];
    wait_at_barrier();
    for (unsigned index = 0, flags = 0; !(flags & IS_LAST_STEP); index++) {
        const step *s = (const step *)header->steps[index & 1];
        kernel_function *kernel = header->kernels[s->kernel];
        flags = s->flags;
        if (COPIES && (core == DMA_CORE || !OPERANDS_ARE_IN_L1))
            while (header->copies_done < s->copy_count)
                if (!OPERANDS_ARE_IN_L1) wait_cycles(32); /* Eight polling cores would fill that bank. */
        if (core == DMA_CORE) {
            /* Instruction-cache misses wait behind the DMA, so a cold kernel gets a head start: a
             * delay, or two calls that also bring this loop back into the cache. */
            if (UNLIKELY(s->delay_cycles)) wait_cycles(s->delay_cycles);
            unsigned third = flags / IS_SPLIT, id;
#pragma nounroll
            do {
                unsigned is_last = OPAQUE(third == 0 || third == 3);
                if (is_last) id = start_transfers(s->items + s->reference_count, s->transfer_count, s->strides, header->regions);
                kernel(s, header->regions, core, third);
                third = is_last ? 0 : third + 1;
            } while (UNLIKELY(third));
            wait_for_transfers(id);
        } else {
            kernel(s, header->regions, core, 0);
        }
        wait_at_barrier();
        if (UNLIKELY(checksums)) { /* The next step may overwrite these rows, so all cores wait. */
            if (core == DMA_CORE && flags & COMPLETES_ROWS) add_checksum(s, header->regions, layers, checksums);
            wait_at_barrier();
        }
        if (COPIES && core == DMA_CORE) header->steps_done = index + 1;
    }
    __asm__ volatile("mv gp, %0\n mv tp, %1" : : "r"(saved_gp), "r"(saved_tp));
}

void NETWORK(prepare)(const NETWORK(job) *job) {
    l1_header *header = job->l1;
    header->steps_done = header->copies_done = 0;
}

/* The list of copies is in L3 too, and passes through the end of the working memory. */
void NETWORK(stream)(const NETWORK(job) *job, midge_l3_copier *copy, void *context) {
    l1_header *header = job->l1;
    struct { uint32_t first_step, l3_offset, l2_offset, signed_bytes; } *batch = (void *)((uint8_t *)job->l2 + BATCH_OFFSET);
    for (int index = 0; index < COPIES; index++) {
        unsigned slot = index % BATCH_LENGTH;
        if (!slot) copy(context, index * sizeof *batch, batch, MIN(BATCH_LENGTH, COPIES - index) * sizeof *batch, 0);
        __asm__ volatile("" : : : "memory");
        int32_t bytes = batch[slot].signed_bytes; /* negative for a write */
        while (header->steps_done < batch[slot].first_step) copy(context, 0, 0, 0, 0);
        copy(context, batch[slot].l3_offset, (uint8_t *)job->l2 + batch[slot].l2_offset, MAX(bytes, -bytes), bytes < 0);
        header->copies_done = index + 1;
    }
}
