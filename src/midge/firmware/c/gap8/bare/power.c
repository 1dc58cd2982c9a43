/* The regulator, the two FLLs and the cluster's power domain, in the vendor runtime's order. */
#include <stddef.h>

#include "drivers.h"

enum { POWER_TIMEOUT_US = 100000, CLOCK_SETTLING_US = 100000 };

typedef volatile struct { uint32_t status, config, loop_config, integrator; } fll_registers;
#define CONTROLLER_FLL ((fll_registers *)0x1A100000)
#define CLUSTER_FLL ((fll_registers *)0x1A100010)
#define FLL_CLOSED_LOOP (1u << 31)
#define FLL_LOOP_CONFIG 0x81004107 /* dithering, a tolerance of 256, 16 cycles to lock or unlock, and gain 7 */
enum { FLL_REFERENCE_HZ = 32768, FLL_UNDIVIDED = 1 << 26, FLL_INITIAL_INTEGRATOR = 332 << 16 };

#define CLUSTER_ISOLATION REGISTER(0x1A10400C)
#define CLUSTER_CONTROL REGISTER(0x1A104070)
enum { SOFTWARE_POWER = 1 << 0, POWER_ON = 1 << 3, SOFTWARE_CLOCK = 1 << 9, CLOCK_GATED = 1 << 10, IN_RESET = 1 << 13, SOFTWARE_ISOLATION = 1 << 14 };

/* The regulator has a 5-bit voltage for each power state. The chip boots in the state that SLEEP_CONTROL names. */
#define REGULATOR REGISTER(0x1A104100)
#define SLEEP_CONTROL REGISTER(0x1A104104)
enum { NOMINAL_SHIFT = 0, LOW_SHIFT = 16, VOLTAGE_MASK = 31, VOLTAGE_CODE = 5 + (HAL_CORE_MV - 800) / 50, BOOTS_IN_LOW_STATE = 1 << 14 };

#define PMU_COMMAND REGISTER(0x1A107000)
#define PMU_EVENT_MASK REGISTER(0x1A10700C)
#define PMU_FLAGS REGISTER(0x1A107010)
#define PMU_DOMAIN_FLAGS(index) REGISTER(0x1A107014 + 4 * (index)) /* cleared by a read */
enum { PMU_DOMAIN_FLAG_COUNT = 3, PMU_DOMAIN_EVENTS = 0x07, PMU_COMPLETION_FLAGS = 0x18 };
enum { SEQUENCE_NOMINAL = 2, SEQUENCE_LOW = 3 }; /* both with the cluster off */
#define PMU_START_SEQUENCE(sequence) (1 << (16 + (sequence)) | 3 << 1 | 1)

/* `clock_hz` must be at least 2^25, for which the output is not divided. */
static void set_frequency(fll_registers *fll, uint32_t clock_hz) {
    fll->config = FLL_CLOSED_LOOP | FLL_UNDIVIDED | clock_hz / FLL_REFERENCE_HZ;
}

static void start_fll(fll_registers *fll) {
    if (!(fll->config & FLL_CLOSED_LOOP)) {
        fll->loop_config = FLL_LOOP_CONFIG;
        fll->integrator = FLL_INITIAL_INTEGRATOR;
    }
    set_frequency(fll, BOOT_HZ);
}

/* The vendor's runtime also unmasks event 36, for which it never waits. */
void power_start(void) {
    CLUSTER_CONTROL |= SOFTWARE_POWER | SOFTWARE_CLOCK;
    start_fll(CONTROLLER_FLL);
    events_enable(EVENT_CLUSTER_POWERED, NULL);
    events_enable(EVENT_CLUSTER_GATED, NULL);
    events_enable(EVENT_POWER_STATE_CHANGED, NULL);
    PMU_EVENT_MASK = PMU_DOMAIN_EVENTS;
    PMU_FLAGS = PMU_COMPLETION_FLAGS;
}

/* The voltage of the state in use cannot change, so this sets the other state's and switches to it. */
bool hal_set_voltage(void) {
    bool is_in_low_state = SLEEP_CONTROL & BOOTS_IN_LOW_STATE;
    uint32_t shift = is_in_low_state ? NOMINAL_SHIFT : LOW_SHIFT, voltages = REGULATOR;
    if ((voltages >> shift & VOLTAGE_MASK) == VOLTAGE_CODE) return true;
    REGULATOR = (voltages & ~(VOLTAGE_MASK << shift)) | VOLTAGE_CODE << shift;
    events_reset(EVENT_POWER_STATE_CHANGED);
    PMU_COMMAND = PMU_START_SEQUENCE(is_in_low_state ? SEQUENCE_NOMINAL : SEQUENCE_LOW);
    if (!events_wait(EVENT_POWER_STATE_CHANGED, POWER_TIMEOUT_US)) return false;
    uint32_t flags = PMU_FLAGS;
    for (int i = 0; i < PMU_DOMAIN_FLAG_COUNT; i++)
        if (flags >> i & 1) (void)PMU_DOMAIN_FLAGS(i);
    if (flags & PMU_COMPLETION_FLAGS) PMU_FLAGS = PMU_COMPLETION_FLAGS;
    return true;
}

bool hal_set_controller_clock(void) {
    events_set_clock(HAL_CONTROLLER_HZ);
    set_frequency(CONTROLLER_FLL, HAL_CONTROLLER_HZ);
    return true;
}

static bool switch_cluster(uint32_t control, soc_event acknowledgement) {
    events_reset(acknowledgement);
    CLUSTER_CONTROL = control;
    return events_wait(acknowledgement, POWER_TIMEOUT_US);
}

bool power_start_cluster(uint32_t clock_hz) {
    uint32_t control = CLUSTER_CONTROL;
    if (!(control & CLOCK_GATED) && !switch_cluster(control |= CLOCK_GATED, EVENT_CLUSTER_GATED)) return false;
    if (!switch_cluster(control |= POWER_ON, EVENT_CLUSTER_POWERED)) return false;
    CLUSTER_ISOLATION = 0;
    CLUSTER_CONTROL = control &= ~IN_RESET;
    if (!switch_cluster(control &= ~CLOCK_GATED, EVENT_CLUSTER_GATED)) return false;
    start_fll(CLUSTER_FLL);
    CLUSTER_CONTROL = control | SOFTWARE_ISOLATION;
    set_frequency(CLUSTER_FLL, clock_hz);
    hal_wait_us(CLOCK_SETTLING_US); /* as NanoCockpit waits; the vendor's runtime does not */
    return true;
}
