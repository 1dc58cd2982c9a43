/* Messages to and from the STM32, on the UART. */
#ifndef MIDGE_UPLINK_H
#define MIDGE_UPLINK_H

#include "hal.h"
#include "message.h"

/* Set the controller's clock first. Unless the UART is open, messages are discarded. */
bool uplink_start(void);
/* Returns false before uplink_start, and after a transfer has timed out. */
bool uplink_is_open(void);
bool uplink_is_sending(void);

/* Up to two messages are appended, and then flushed. Appending blocks until the previous flush is sent. */
void uplink_append(int kind, uint16_t sequence, const void *payload, int payload_bytes);
/* Appends `percept` with the next sequence number, the age of `exposed_us` and the behaviour's id. */
void uplink_append_percept(const uint8_t *percept, uint32_t exposed_us);
void uplink_flush(void);

/* Returns the next received message, which is valid until the next call, or NULL. */
const message *uplink_receive(void);

#endif
