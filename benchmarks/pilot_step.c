/* The computation of one 10 ms period of the STM32 app, without the firmware's calls. */
#include <string.h>

#include "message.h"
#include "pilot.h"

/* The build defines CONTROLLER. The host's pointer has another size, so `settings` holds only the
 * bytes of its pilot_config from `camera` on. */
extern const pilot_controller CONTROLLER;
uint8_t settings[sizeof(pilot_config) - offsetof(pilot_config, camera)];
pilot_state state;
pilot_setpoint setpoint;
pilot_status status;
uint8_t wire[MESSAGE_WIRE_BYTES];
static pilot autopilot;

void initialize(void) {
    static pilot_config config = {.controller = &CONTROLLER};
    memcpy((uint8_t *)&config + offsetof(pilot_config, camera), settings, sizeof settings);
    pilot_init(&autopilot, &config);
}

void take_off(void) { pilot_take_off(&autopilot); }
void land(void) { pilot_land(&autopilot); }

/* Decodes the message in `wire`, encodes its echo for the PC, and passes the percept on. */
void receive_message(int byte_count, uint32_t sequence, uint32_t exposure_ms, uint32_t now_ms) {
    static message_reader reader;
    static message received;
    static pilot_percept percept;
    for (int i = 0; i < byte_count; i++) message_read(&reader, wire[i], &received);
    message_write(&received, wire);
    percept.sequence = sequence;
    percept.exposure_ms = exposure_ms;
    memcpy(percept.payload.bytes, received.payload, received.payload_bytes);
    pilot_see(&autopilot, &percept, now_ms);
}

void run_step(uint32_t now_ms) {
    setpoint = pilot_step(&autopilot, &state, now_ms);
    status = pilot_report(&autopilot);
}
