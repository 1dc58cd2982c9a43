/* Messages on a byte stream: UART1 between the GAP8 and the STM32, or the radio's app channel.
 *
 * Version and kind in one byte, a sequence number, a time, the payload and a CRC-32, little-endian.
 * COBS removes the zeros and one zero ends the message, so corruption cannot spread past the next zero.
 *
 * UART1 is wired both ways: Bitcraze's app_state_stream_aideck sends on it to the GAP8, at this baud rate.
 * A payload is the bytes of its struct below. No struct has padding, and all three machines are little-endian.
 */
#ifndef MIDGE_MESSAGE_H
#define MIDGE_MESSAGE_H

#include <stdint.h>

/* MESSAGE_VERSION is of the framing. MESSAGE_PROTOCOL_VERSION is of the payloads between the two chips. */
enum { MESSAGE_VERSION = 1, MESSAGE_PROTOCOL_VERSION = 2, MESSAGE_BAUD = 115200 };
enum { MESSAGE_BOXES = 1, MESSAGE_FLOW = 2, MESSAGE_OUTPUTS = 4 }; /* percepts */
enum { MESSAGE_STATUS = 3, MESSAGE_FRAME_REQUEST = 5, MESSAGE_FRAME_ROW = 6 };
/* On the UART, a percept is followed by the id of the behaviour that the GAP8's app was exported for. */
enum { MESSAGE_ID_BYTES = 4 };
enum { MESSAGE_PAYLOAD_BYTES = 288, MESSAGE_WIRE_BYTES = MESSAGE_PAYLOAD_BYTES + 12 };

/* ---- MESSAGE_STATUS, from the GAP8 ----
 * It is sent when `state` or `stage` changes, before the first percept, and every MESSAGE_STATUS_PERIOD_MS
 * for as long as the app runs. Between percepts it directly follows one, so that it delays none. It does
 * not advance the sequence number. The STM32 takes the behaviour, the lens, the threshold and the classes
 * from it, and ignores percepts until it has one that matches its own build. */
enum { MESSAGE_STATUS_PERIOD_MS = 500, MESSAGE_CLASS_PARAMETERS = 8 };

/* A failure remains the state while the app retries. The GAP8's LED flashes its number. */
typedef enum {
    DECK_SILENT, /* set by the STM32, which receives no message */
    DECK_RUNNING,
    DECK_STARTING,
    DECK_CLOCK_FAILED,   /* also the voltage */
    DECK_NETWORK_FAILED, /* the cluster, L2 or the weights in L3 */
    DECK_NO_SENSOR,      /* no model id over I2C */
    DECK_NO_FRAMES,      /* a capture timed out */
    DECK_WRONG_FRAME_PERIOD,
    DECK_SETTINGS_REJECTED,
    DECK_UART_FAILED,
    DECK_SELF_TEST_FAILED, /* final: no percept is sent */
    DECK_WRONG_BEHAVIOUR,  /* set by the STM32 */
    DECK_WRONG_VERSION     /* set by the STM32 */
} deck_status;

/* The start-up stage in progress, or the one that failed. It is sent on entry, so a hang shows too.
 * A stage before the UART is open is reported only if it fails. */
typedef enum {
    STAGE_POWER,
    STAGE_CLOCKS,
    STAGE_CLUSTER,
    STAGE_WEIGHTS,
    STAGE_SELF_TEST,
    STAGE_SENSOR,  /* reset and settings */
    STAGE_CAPTURE, /* until two frames are one period apart */
    STAGE_RUNNING
} deck_stage;

/* The network runs once on a known input. Its output must equal the reference's, bit for bit. */
typedef enum { SELF_TEST_NOT_RUN, SELF_TEST_PASSED, SELF_TEST_FAILED } deck_self_test;

/* MIDGE_OPTICS initialises it: the lens in the frame's pixels, and the model's score threshold. */
typedef struct { float focal_px, centre_x_px, centre_y_px, k1, k2, threshold; } deck_optics;

/* `state` and `protocol_version` keep their offsets in every version. A measurement is 0 until it is made. */
typedef struct {
    uint8_t state;                     /* deck_status */
    uint8_t protocol_version;          /* MESSAGE_PROTOCOL_VERSION */
    uint8_t stage;                     /* deck_stage */
    uint8_t self_test;                 /* deck_self_test */
    uint32_t behaviour_id;             /* MIDGE_BEHAVIOUR_ID, which the shipped behaviours share */
    uint16_t percept_kind;             /* MIDGE_KIND, which selects among them */
    uint16_t camera_restart_count;     /* after a camera failure, since power-on */
    uint32_t frame_period_us;          /* measured between the ends of the last two consecutive captures */
    uint32_t expected_frame_period_us; /* what the sensor was set to */
    uint32_t exposure_us;              /* as last read from the sensor */
    uint32_t measured_cycles;          /* of the cluster, in the latest inference; the self-test is the first */
    uint32_t emulated_cycles;          /* the compiler's figure for one inference */
    deck_optics optics;
    /* MIDGE_CLASS_INDICES: the value of each of the behaviour's class parameters, which depends on the model */
    uint8_t class_indices[MESSAGE_CLASS_PARAMETERS];
} message_status;

/* ---- MESSAGE_FRAME_REQUEST to the GAP8, and MESSAGE_FRAME_ROW from it ----
 * The PC sends the request. The STM32 forwards it only on the ground, forwards the rows, and does not
 * take off until the GAP8 has resumed. In both messages the header's `sequence` is a frame id that the
 * PC chooses, and `time_ms` is 0.
 *
 * If the GAP8 holds no frame with the request's id, it holds the next one that it captures. It then sends
 * the requested rows in order, back to back, 16 ms each. A request replaces what is left of the previous
 * one. A request with rows outside the frame is ignored, and so is any while the camera gives no frames.
 * While a frame is held, status messages continue but percepts stop. MESSAGE_FRAME_HOLD_MS after the last
 * row, the frame is released and percepts resume.
 *
 * Nothing is acknowledged: the PC asks again for rows that it lacks. A request may arrive at any time, also
 * during an inference, and noise may precede it. */
enum { MESSAGE_FRAME_WIDTH = 162, MESSAGE_FRAME_HEIGHT = 122, MESSAGE_FRAME_HOLD_MS = 500 };

typedef struct { uint8_t first_row, row_count; } message_frame_request;

typedef struct {
    uint32_t exposed_us; /* on the GAP8's clock; rows of different captures differ in it */
    uint16_t row;
    uint8_t pixels[MESSAGE_FRAME_WIDTH]; /* exactly as the network gets them */
} message_frame_row;

/* ---- Framing ---- */
typedef struct {
    uint16_t kind, sequence;
    /* Of a percept. On the UART, the exposure's age at the first byte. On the radio, the STM32's clock at the exposure. */
    uint16_t time_ms;
    uint16_t payload_bytes;
    uint8_t payload[MESSAGE_PAYLOAD_BYTES];
} message;

/* The decoder's state. Initialise it to zeros. */
typedef struct {
    uint16_t count;
    uint8_t wire[MESSAGE_WIRE_BYTES];
} message_reader;

/* Encodes `m` into `wire`, and returns the byte count. */
int message_write(const message *m, uint8_t wire[MESSAGE_WIRE_BYTES]);
/* Decodes one `byte`. Returns 0 until a message ends; then fills `m` and returns its encoded length,
 * or returns -1 if it was corrupted. */
int message_read(message_reader *reader, uint8_t byte, message *m);

#endif
