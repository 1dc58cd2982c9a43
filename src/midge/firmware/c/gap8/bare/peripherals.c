/* The LED, the UART, and the camera's clock, I2C bus and parallel interface. */
#include <stddef.h>
#include <string.h>

#include "drivers.h"

#define GPIO_DIRECTION REGISTER(0x1A101000)
#define GPIO_OUTPUT REGISTER(0x1A101008)
#define GPIO_INPUT_ENABLE REGISTER(0x1A10101C)
#define GPIO_PAD_CONFIG(pin) REGISTER(0x1A101020 + (pin) / 4 * 4)
enum { LED_BIT = 1 << HAL_LED_PIN, GPIO_PULL_AND_DRIVE = 3 };

void hal_open_led(void) {
    GPIO_DIRECTION |= LED_BIT;
    GPIO_PAD_CONFIG(HAL_LED_PIN) &= ~(GPIO_PULL_AND_DRIVE << HAL_LED_PIN % 4 * 8);
    GPIO_INPUT_ENABLE &= ~LED_BIT;
}

void hal_set_led(bool is_on) { GPIO_OUTPUT = (GPIO_OUTPUT & ~LED_BIT) | is_on * LED_BIT; }

#define UART_SETUP UDMA_REGISTER(UDMA_UART, 1)
enum { UART_8_BITS = 3 << 1, UART_TRANSMIT = 1 << 8, UART_RECEIVE = 1 << 9, UART_DIVIDER_SHIFT = 16 };

static void (*byte_handler)(uint8_t), (*send_handler)(void), (*capture_handler)(void);
static volatile uint32_t received_word;

static void receive_next_byte(void) { udma_start(UDMA_RECEIVER(UDMA_UART), &received_word, 1, UDMA_8_BITS); }

static void handle_byte(void) {
    byte_handler(received_word);
    receive_next_byte();
}

static void handle_send_end(void) { send_handler(); }

/* Unlike the vendor's driver, this first clears what the bootloader may have left in the channels.
 * It also works at the boot clock, to report a failure of the regulator. */
bool hal_open_uart(uint32_t baud, void (*on_byte)(uint8_t)) {
    byte_handler = on_byte;
    UDMA_CLOCKS |= 1 << UDMA_UART;
    udma_clear(UDMA_UART);
    events_enable(EVENT_UART_RECEIVED, handle_byte);
    events_enable(EVENT_UART_SENT, handle_send_end);
    UART_SETUP = events_get_clock_hz() / baud << UART_DIVIDER_SHIFT | UART_RECEIVE | UART_TRANSMIT | UART_8_BITS;
    receive_next_byte();
    return true;
}

void hal_start_uart_send(const uint8_t *bytes, uint32_t byte_count, void (*on_end)(void)) {
    send_handler = on_end;
    udma_start(UDMA_TRANSMITTER(UDMA_UART), bytes, byte_count, UDMA_8_BITS);
}

#define PWM_COMMAND REGISTER(0x1A105000)
#define PWM_CONFIG REGISTER(0x1A105004)
#define PWM_RANGE REGISTER(0x1A105008)
#define PWM_CHANNEL REGISTER(0x1A10500C)
#define PWM_CLOCKS REGISTER(0x1A105104)
enum { PWM_START = 1, PWM_SAWTOOTH = 1 << 12, PWM_SET_THEN_CLEAR = 2 << 16, PWM_PERIOD = HAL_CONTROLLER_HZ / HAL_SENSOR_CLOCK_HZ };

#define CPI_CONFIG UDMA_REGISTER(UDMA_CPI, 0)
#define CPI_ROW_LENGTH UDMA_REGISTER(UDMA_CPI, 3)
#define CPI_ENABLE (1u << 31)
enum { CPI_BYPASS_BIG_ENDIAN = 5 << 8 };

/* The interface starts at the top of a frame. Left running, it would fill a buffer from mid-frame. */
static void handle_capture_end(void) {
    CPI_CONFIG = CPI_BYPASS_BIG_ENDIAN;
    capture_handler();
}

bool hal_open_sensor(void) {
    PWM_CLOCKS |= 1;
    PWM_CONFIG = PWM_SAWTOOTH;
    PWM_RANGE = PWM_PERIOD << 16 | 1;
    PWM_CHANNEL = PWM_SET_THEN_CLEAR | PWM_PERIOD / 2;
    PWM_COMMAND = PWM_START;
    events_enable(EVENT_I2C_RECEIVED, NULL);
    events_enable(EVENT_I2C_SENT, NULL);
    events_enable(EVENT_CAPTURED, handle_capture_end);
    UDMA_CLOCKS |= 1 << UDMA_I2C | 1 << UDMA_CPI;
    CPI_CONFIG = CPI_BYPASS_BIG_ENDIAN;
    CPI_ROW_LENGTH = (HAL_SENSOR_ROW_PIXELS / 2 - 1) << 16;
    return true;
}

void hal_start_capture(uint8_t *buffer, uint32_t byte_count, void (*on_end)(void)) {
    capture_handler = on_end;
    udma_start(UDMA_RECEIVER(UDMA_CPI), buffer, byte_count, UDMA_16_BITS);
    CPI_CONFIG = CPI_ENABLE | CPI_BYPASS_BIG_ENDIAN;
}

void hal_cancel_capture(void) {
    CPI_CONFIG = CPI_BYPASS_BIG_ENDIAN;
    UDMA_RECEIVER(UDMA_CPI)->config = UDMA_CLEAR;
}

/* The controller reads a stream of commands, and ignores acknowledgements. The streams here equal the
 * vendor's byte for byte, but each is one transfer, where its driver makes three or four. */
#define I2C_RESET UDMA_REGISTER(UDMA_I2C, 1)
enum { I2C_START = 0x00, I2C_STOP = 0x20, I2C_READ_LAST = 0x60, I2C_WRITE = 0x80, I2C_WAIT = 0xA0, I2C_REPEAT = 0xC0, I2C_CONFIGURE = 0xE0 };
enum { I2C_HZ = 200000, I2C_DIVIDER = (HAL_CONTROLLER_HZ - 1) / (4 * I2C_HZ), I2C_TIMEOUT_US = 5000, NO_ANSWER = 0xFF };
#define I2C_BEGIN(is_read) I2C_CONFIGURE, I2C_DIVIDER >> 8, I2C_DIVIDER & 255, I2C_START, I2C_WRITE, HAL_SENSOR_I2C_ADDRESS | (is_read)
#define I2C_END I2C_STOP, I2C_WAIT, 1

/* Only a line that is held low makes a transfer time out. The controller is then reset. */
static bool run_i2c(const uint8_t *commands, uint32_t byte_count, bool has_reply) {
    static _Alignas(4) uint8_t stream[24];
    memcpy(stream, commands, byte_count);
    events_reset(EVENT_I2C_SENT);
    events_reset(EVENT_I2C_RECEIVED);
    udma_start(UDMA_TRANSMITTER(UDMA_I2C), stream, byte_count, UDMA_8_BITS);
    if (events_wait(EVENT_I2C_SENT, I2C_TIMEOUT_US) && (!has_reply || events_wait(EVENT_I2C_RECEIVED, I2C_TIMEOUT_US))) return true;
    udma_clear(UDMA_I2C);
    I2C_RESET = 1;
    I2C_RESET = 0;
    return false;
}

void hal_write_sensor(uint16_t address, uint8_t value) {
    const uint8_t commands[] = {I2C_BEGIN(0), I2C_REPEAT, 3, I2C_WRITE, address >> 8, address, value, I2C_END};
    run_i2c(commands, sizeof commands, false);
}

uint8_t hal_read_sensor(uint16_t address) {
    static volatile uint32_t reply;
    const uint8_t commands[] = {I2C_BEGIN(0), I2C_REPEAT, 2, I2C_WRITE, address >> 8, address, I2C_BEGIN(1), I2C_READ_LAST, I2C_END};
    udma_start(UDMA_RECEIVER(UDMA_I2C), &reply, 1, UDMA_8_BITS);
    return run_i2c(commands, sizeof commands, true) ? reply : NO_ANSWER;
}
