/* The hardware interface on the GAP SDK's PMSIS drivers, under FreeRTOS. Their waits have no timeouts. */
#include "pmsis.h"

#include "bsp/bsp.h"
#include "hal.h"
#include "midge_settings.h"
#include "network_pmsis.h"

#if NETWORK_L3_BYTES
#include "bsp/flash/hyperflash.h"
#include "bsp/fs.h"
#include "bsp/fs/readfs.h"
#include "bsp/ram/hyperram.h"
#endif

/* SDK 4.22.0 defines this function but does not declare it. */
int pi_pmu_voltage_set(pi_pmu_domain_e domain, uint32_t voltage);

static struct pi_device gpio, uart, bus, interface, cluster, ram, files;
static network_runner runner;
static bool has_led;
static uint32_t received_word;
static void (*byte_handler)(uint8_t), (*send_handler)(void), (*capture_handler)(void);

uint32_t hal_get_time_us(void) { return pi_time_get_us(); }

void hal_idle(uint32_t timeout_us) {
    (void)timeout_us;
    pi_yield();
}

void *hal_allocate(uint32_t byte_count) { return pi_l2_malloc(byte_count); }

void hal_open_led(void) {
    static struct pi_gpio_conf conf;
    pi_gpio_conf_init(&conf);
    pi_open_from_conf(&gpio, &conf);
    has_led = !pi_gpio_open(&gpio) && !pi_gpio_pin_configure(&gpio, (pi_gpio_e)HAL_LED_PIN, PI_GPIO_OUTPUT);
}

void hal_set_led(bool is_on) {
    if (has_led) pi_gpio_pin_write(&gpio, HAL_LED_PIN, is_on);
}

bool hal_set_voltage(void) { return !pi_pmu_voltage_set(PI_PMU_DOMAIN_FC, HAL_CORE_MV); }

bool hal_set_controller_clock(void) { return !pi_freq_set(PI_FREQ_DOMAIN_FC, HAL_CONTROLLER_HZ); }

/* `received` is NULL in the call that starts the first read. */
static void read_next_byte(void *received) {
    static pi_task_t task;
    if (received) byte_handler(*(volatile uint8_t *)received);
    pi_uart_read_async(&uart, &received_word, 1, pi_task_callback(&task, read_next_byte, &received_word));
}

bool hal_open_uart(uint32_t baud, void (*on_byte)(uint8_t)) {
    static struct pi_uart_conf conf;
    pi_uart_conf_init(&conf);
    conf.baudrate_bps = baud;
    conf.enable_tx = conf.enable_rx = 1;
    pi_open_from_conf(&uart, &conf);
    if (pi_uart_open(&uart)) return false;
    byte_handler = on_byte;
    read_next_byte(NULL);
    return true;
}

static void handle_send_end(void *unused) {
    (void)unused;
    send_handler();
}

void hal_start_uart_send(const uint8_t *bytes, uint32_t byte_count, void (*on_end)(void)) {
    static pi_task_t task;
    send_handler = on_end;
    pi_uart_write_async(&uart, (void *)bytes, byte_count, pi_task_callback(&task, handle_send_end, NULL));
}

static bool open_interface(void) {
    static struct pi_cpi_conf conf;
    pi_cpi_conf_init(&conf);
    pi_open_from_conf(&interface, &conf);
    if (pi_cpi_open(&interface)) return false;
    pi_cpi_set_format(&interface, PI_CPI_FORMAT_BYPASS_BIGEND);
    pi_cpi_set_rowlen(&interface, HAL_SENSOR_ROW_PIXELS);
    return true;
}

/* The SDK's Himax driver is not used: its reset never returns without an answer, and its close leaks memory. */
bool hal_open_sensor(void) {
    static struct pi_device timer;
    static struct pi_pwm_conf timer_conf;
    static struct pi_i2c_conf bus_conf;
    pi_pwm_conf_init(&timer_conf);
    pi_open_from_conf(&timer, &timer_conf);
    if (pi_pwm_open(&timer) || pi_pwm_duty_cycle_set(&timer, HAL_SENSOR_CLOCK_HZ, 50)) return false;
    pi_pwm_timer_start(&timer);
    pi_i2c_conf_init(&bus_conf);
    bus_conf.cs = HAL_SENSOR_I2C_ADDRESS;
    pi_open_from_conf(&bus, &bus_conf);
    return !pi_i2c_open(&bus) && open_interface();
}

static void send_request(uint16_t address, uint8_t value, bool is_write) {
    static uint8_t request[3];
    request[0] = address >> 8, request[1] = address, request[2] = value;
    pi_i2c_write(&bus, request, 2 + is_write, is_write ? PI_I2C_XFER_STOP : PI_I2C_XFER_NO_STOP);
}

void hal_write_sensor(uint16_t address, uint8_t value) { send_request(address, value, true); }

uint8_t hal_read_sensor(uint16_t address) {
    static uint32_t reply;
    send_request(address, 0, false);
    pi_i2c_read(&bus, (uint8_t *)&reply, 1, PI_I2C_XFER_STOP);
    return *(volatile uint8_t *)&reply;
}

/* The interface starts at the top of a frame. Left running, it would fill a buffer from mid-frame. */
static void handle_capture_end(void *unused) {
    (void)unused;
    pi_cpi_control_stop(&interface);
    capture_handler();
}

void hal_start_capture(uint8_t *buffer, uint32_t byte_count, void (*on_end)(void)) {
    static pi_task_t task;
    capture_handler = on_end;
    pi_cpi_capture_async(&interface, buffer, byte_count, pi_task_callback(&task, handle_capture_end, NULL));
    pi_cpi_control_start(&interface);
}

/* Closing discards the driver's record of an unfinished capture, but leaves it in the DMA channel.
 * Opening reuses the memory that closing has freed, so it cannot fail. */
void hal_cancel_capture(void) {
    pi_cpi_control_stop(&interface);
    udma_channel_clear(&cpi(0)->udma, RX_CHANNEL);
    pi_cpi_close(&interface);
    open_interface();
}

bool hal_open_cluster(void) {
    static struct pi_cluster_conf conf;
    pi_cluster_conf_init(&conf);
    pi_open_from_conf(&cluster, &conf);
    return !pi_cluster_open(&cluster) && !pi_freq_set(PI_FREQ_DOMAIN_CL, MIDGE_CLUSTER_HZ);
}

bool hal_open_network(void) {
#if NETWORK_L3_BYTES
    static struct pi_device flash;
    static struct pi_hyperram_conf ram_conf;
    static struct pi_hyperflash_conf flash_conf;
    static struct pi_readfs_conf files_conf;
    pi_hyperram_conf_init(&ram_conf);
    pi_open_from_conf(&ram, &ram_conf);
    pi_hyperflash_conf_init(&flash_conf);
    pi_open_from_conf(&flash, &flash_conf);
    pi_readfs_conf_init(&files_conf);
    files_conf.fs.flash = &flash;
    pi_open_from_conf(&files, &files_conf);
    if (pi_ram_open(&ram) || pi_flash_open(&flash) || pi_fs_mount(&files)) return false;
#endif
    return !network_open(&runner, &cluster, &ram, &files);
}

/* The cycles derive from the elapsed time, so they include the runtime's dispatch to the cluster. */
uint32_t hal_run_network(uint8_t *const ports[], uint32_t *checksums) {
    uint32_t start_us = hal_get_time_us();
    runner.job.checksums = checksums;
    if (network_run(&runner, ports)) return 0;
    return (hal_get_time_us() - start_us + 1) * (MIDGE_CLUSTER_HZ / 1000000);
}

static void run_app(void) {
    midge_start();
    for (;;) midge_step();
}

int main(void) {
    pi_bsp_init();
    return pmsis_kickoff((void *)run_app);
}
