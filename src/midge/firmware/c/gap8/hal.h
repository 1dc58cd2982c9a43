/* The hardware interface. bare/ implements it on the registers, and pmsis/ on the vendor's runtime.
 * Buffers must be word-aligned and in L2, which the uDMA reaches: static or allocated, never on the stack. */
#ifndef MIDGE_HAL_H
#define MIDGE_HAL_H

#include <stdbool.h>
#include <stdint.h>

enum { HAL_CORE_MV = 1200, HAL_SENSOR_CLOCK_HZ = 6000000, HAL_CONTROLLER_HZ = 41 * HAL_SENSOR_CLOCK_HZ };
enum { HAL_LED_PIN = 2, HAL_SENSOR_I2C_ADDRESS = 0x48, HAL_SENSOR_ROW_PIXELS = 162 };

/* A back end calls midge_start once, and then midge_step forever. */
void midge_start(void);
void midge_step(void);
/* Ends the percepts. From then on midge_step only reports `failure`, a deck_status. */
void midge_stop(int failure);

uint32_t hal_get_time_us(void);
/* Lets the handlers below run, and returns within `timeout_us`. It may return at any earlier time. */
void hal_idle(uint32_t timeout_us);
/* Returns `byte_count` bytes of L2 that are never freed, or NULL. */
void *hal_allocate(uint32_t byte_count);

void hal_open_led(void);
void hal_set_led(bool is_on);
bool hal_set_voltage(void);
/* Call it before opening the peripherals, which divide the controller's clock. */
bool hal_set_controller_clock(void);

bool hal_open_uart(uint32_t baud, void (*on_byte)(uint8_t));
/* Starts sending. The previous transfer must have ended with its `on_end`. */
void hal_start_uart_send(const uint8_t *bytes, uint32_t byte_count, void (*on_end)(void));

/* Starts the sensor's clock, and opens its I2C bus and its parallel interface. */
bool hal_open_sensor(void);
void hal_write_sensor(uint16_t address, uint8_t value);
/* Returns 0xFF if the sensor does not answer. */
uint8_t hal_read_sensor(uint16_t address);
/* Fills `buffer` from the top of the next frame. The previous capture must be complete or cancelled. */
void hal_start_capture(uint8_t *buffer, uint32_t byte_count, void (*on_end)(void));
void hal_cancel_capture(void);

bool hal_open_cluster(void);
/* Allocates the network's memory, and copies any streamed weights from flash to HyperRAM. */
bool hal_open_network(void);
/* Runs the network on `ports`, and returns the cluster's cycles, or 0 if it failed.
 * `checksums` is NULL, or receives one word for each layer. */
uint32_t hal_run_network(uint8_t *const ports[], uint32_t *checksums);

/* Returns the time from now to `deadline_us`, which is negative once it has passed. */
static inline int32_t hal_get_remaining_us(uint32_t deadline_us) { return deadline_us - hal_get_time_us(); }

static inline void hal_wait_until(uint32_t deadline_us) {
    for (int32_t remaining_us; (remaining_us = hal_get_remaining_us(deadline_us)) > 0;) hal_idle(remaining_us);
}

static inline void hal_wait_us(uint32_t duration_us) { hal_wait_until(hal_get_time_us() + duration_us); }

#endif
