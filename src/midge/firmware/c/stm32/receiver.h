/* Messages from the GAP8's UART and from the PC's radio: percepts go to the pilot, and the rest is relayed. */
#ifndef MIDGE_RECEIVER_H
#define MIDGE_RECEIVER_H

#include <stdbool.h>
#include <stddef.h>

#include "message.h"
#include "signals.h"

/* The counts are since power-on, and wrap. */
typedef struct {
    uint16_t percept_count, damaged_count, missed_count;
    uint16_t deck_ms; /* from the last exposure to its first byte on the UART */
    uint8_t deck_status;
    uint8_t deck_stage;    /* the last that the GAP8 reported, or UINT8_MAX */
    uint8_t deck_kind;     /* the GAP8's kind of percept, or 0 unless its status matches this build */
    deck_optics optics;    /* from that status, as are the classes */
    uint8_t class_indices[MESSAGE_CLASS_PARAMETERS];
    bool is_sending_frame; /* the GAP8 may be sending a frame to the PC, in place of percepts */
} receiver_state;
extern receiver_state receiver;

typedef struct {
    bool by_radio; /* the source of percepts; the other one's are dropped */
    uint8_t kind;
    size_t payload_bytes;
    bool echo;    /* copy the GAP8's percepts and status to the PC */
    bool is_idle; /* on the ground, with no request to take off: only then can the PC fetch frames */
} receiver_options;

void receiver_start(void);
/* Fills `percept` with the next one that `options` select, and returns whether there was one. */
bool receiver_poll_percept(const receiver_options *options, uint32_t now_ms, pilot_percept *percept);

#endif
