/* What the files of the bare-metal back end share, beside hal.h. */
#ifndef MIDGE_DRIVERS_H
#define MIDGE_DRIVERS_H

#include "hal.h"
#include "registers.h"

enum { BOOT_HZ = 50000000 };

/* events.c */
void events_start(void);
/* Tells the clock that the controller now runs at `clock_hz`, a whole number of MHz. */
void events_set_clock(uint32_t clock_hz);
uint32_t events_get_clock_hz(void);
/* Unmasks `event`. `handler` is called for each one from events_dispatch, and may be NULL. */
void events_enable(soc_event event, void (*handler)(void));
/* Handles the events that are queued, without sleeping. */
void events_dispatch(void);
/* Forgets `event`. Call it before starting what will raise the event. */
void events_reset(soc_event event);
/* Returns whether `event` has occurred since events_reset, or does so within `timeout_us`. */
bool events_wait(soc_event event, uint32_t timeout_us);

/* power.c */
void power_start(void);
bool power_start_cluster(uint32_t clock_hz);

/* hyperbus.c. Addresses and `byte_count` are multiples of 4. A transfer returns false on a timeout. */
void hyperbus_start(void);
bool hyperbus_read_flash(uint32_t flash_address, void *l2, uint32_t byte_count);
bool hyperbus_copy_ram(uint32_t ram_address, void *l2, uint32_t byte_count, bool is_write);

#endif
