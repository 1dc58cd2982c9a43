/* Sends camera frames over the UART on request. message.h specifies the protocol. */
#ifndef MIDGE_FRAME_SERVER_H
#define MIDGE_FRAME_SERVER_H

#include <stdbool.h>
#include <stdint.h>

/* Reads requests, and sends the next row if the UART is idle. Unless `has_frames`, it drops the request. */
void frame_server_update(bool has_frames);
/* Returns whether a request was waiting for a frame. If so `frame` is now held. */
bool frame_server_offer_frame(const uint8_t *frame, uint32_t exposed_us);
/* While this is true, the held frame must stay intact. */
bool frame_server_is_holding(void);

#endif
