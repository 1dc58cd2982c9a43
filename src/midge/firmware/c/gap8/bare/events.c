/* Time, sleep and the peripherals' events. The vendor's runtime takes events as interrupts, and has a 1 ms
 * tick. Here they only wake the controller, and one timer counts freely while the other ends a sleep. */
#include "drivers.h"

/* The FIFO holds fewer events than this. A sleep must be shorter than the timers' 17 s. */
enum { MAX_DISPATCH_COUNT = 32, MAX_SLEEP_US = 1000000 };

static uint32_t ticks_per_us = BOOT_HZ / 1000000, time_us, counted_ticks;
static void (*handlers[SOC_EVENT_COUNT])(void);
static bool has_occurred[SOC_EVENT_COUNT];

void events_start(void) {
    INTERRUPT_MASK_CLEAR = ~0u;
    SOC_EVENT_MASK(32) = ~0u;
    SOC_EVENT_MASK(0) = ~0u;
    EVENT_MASK = CORE_EVENT_JOB | CORE_EVENT_TIMER | CORE_EVENT_SOC;
    CLOCK_TIMER_CONFIG = TIMER_ENABLE | TIMER_RESET;
    events_dispatch(); /* The bootloader's last events have no handler. */
}

uint32_t hal_get_time_us(void) {
    uint32_t elapsed_us = (CLOCK_TIMER_COUNT - counted_ticks) / ticks_per_us;
    counted_ticks += elapsed_us * ticks_per_us;
    return time_us += elapsed_us;
}

void events_set_clock(uint32_t clock_hz) {
    hal_get_time_us();
    ticks_per_us = clock_hz / 1000000;
}

uint32_t events_get_clock_hz(void) { return ticks_per_us * 1000000; }

void events_enable(soc_event event, void (*handler)(void)) {
    handlers[event] = handler;
    SOC_EVENT_MASK(event) &= ~(1u << event % 32);
}

void events_dispatch(void) {
    for (int i = 0; i < MAX_DISPATCH_COUNT && EVENT_BUFFER & CORE_EVENT_SOC; i++) {
        uint32_t event = SOC_EVENT_FIFO % SOC_EVENT_COUNT;
        EVENT_BUFFER_CLEAR = CORE_EVENT_SOC; /* It is set again while the FIFO is not empty. */
        has_occurred[event] = true;
        if (handlers[event]) handlers[event]();
    }
}

/* The timer is cyclic, so it also ends the sleep if its first event comes before the buffer is cleared. */
void hal_idle(uint32_t timeout_us) {
    WAKE_TIMER_COMPARE = (timeout_us < MAX_SLEEP_US ? timeout_us + 1 : MAX_SLEEP_US) * ticks_per_us;
    WAKE_TIMER_CONFIG = TIMER_ENABLE | TIMER_RESET | TIMER_EVENT | TIMER_CYCLIC;
    EVENT_BUFFER_CLEAR = CORE_EVENT_TIMER;
    sleep_on_register(EVENT_WAIT);
    EVENT_BUFFER_CLEAR = CORE_EVENT_JOB;
    events_dispatch();
}

void events_reset(soc_event event) { has_occurred[event] = false; }

bool events_wait(soc_event event, uint32_t timeout_us) {
    uint32_t deadline_us = hal_get_time_us() + timeout_us;
    for (int32_t remaining_us = timeout_us; !has_occurred[event] && remaining_us > 0; remaining_us = hal_get_remaining_us(deadline_us))
        hal_idle(remaining_us);
    return has_occurred[event];
}
