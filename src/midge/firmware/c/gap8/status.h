/* Shows the app's state on the deck's LED, and sends it to the STM32 with the percepts. */
#ifndef MIDGE_STATUS_H
#define MIDGE_STATUS_H

#include "message.h"

/* Modules store their measurements here. Only the functions below change `state` and `stage`. */
extern message_status status;

void status_start(void);
void status_set(deck_status state);
void status_set_stage(deck_stage stage);
/* Drives the LED and repeats the message. Call it at least every 50 ms, also while waiting. */
void status_update(void);
/* Sends `percept`, of a frame that was exposed at `exposed_us`, and behind it the status if that is due. */
void status_send_percept(const uint8_t *percept, uint32_t exposed_us);

#endif
