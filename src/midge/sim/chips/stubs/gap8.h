/* The stub of every SDK header that the GAP8 app includes, and of the network's interface.
 * gap8.py reads it through cffi. Calls that only initialise a struct do nothing. */
#ifndef MIDGE_HOST_GAP8_H
#define MIDGE_HOST_GAP8_H

#include <stddef.h>
#include <stdint.h>

/* A function pointer that Python assigns. It is weak because every source file defines it. */
#define STUB __attribute__((weak))

void midge_start(void);
void midge_step(void);

struct pi_device { void *config, *data; };
struct pi_uart_conf { uint32_t baudrate_bps, enable_tx, enable_rx; };
struct pi_i2c_conf { int cs; };
struct pi_gpio_conf { int unused; };
struct pi_cpi_conf { int unused; };
struct pi_pwm_conf { int unused; };
struct pi_cluster_conf { int unused; };
#define pi_open_from_conf(device, conf) ((device)->config = (conf))
#define pi_uart_conf_init(conf)
#define pi_i2c_conf_init(conf)
#define pi_gpio_conf_init(conf)
#define pi_cpi_conf_init(conf)
#define pi_pwm_conf_init(conf)
#define pi_cluster_conf_init(conf)
#define pi_bsp_init()
#define pmsis_kickoff(entry) ((entry) == NULL)
#define pi_gpio_open(device) 0
#define pi_gpio_pin_configure(device, pin, flags) 0
#define pi_cluster_open(device) 0
#define pi_pwm_open(device) 0
#define pi_pwm_timer_start(device)
#define pi_cpi_open(device) 0
#define pi_cpi_set_format(device, format)
#define pi_cpi_set_rowlen(device, pixel_count)
#define pi_cpi_close(device)
#define udma_channel_clear(udma, channel) clear_capture()

typedef struct { void (*callback)(void *); void *argument; } pi_task_t;
#define pi_task_callback(task, callback, argument) (*(task) = (pi_task_t){callback, argument}, task)

typedef int pi_gpio_e;
typedef enum { PI_PMU_DOMAIN_FC } pi_pmu_domain_e;
enum { PI_FREQ_DOMAIN_FC, PI_FREQ_DOMAIN_CL };
enum { PI_I2C_XFER_STOP, PI_I2C_XFER_NO_STOP };
/* The app declares this one itself, and the macro makes that a declaration of the pointer. */
STUB int (*set_voltage)(pi_pmu_domain_e, uint32_t);
#define pi_pmu_voltage_set (*set_voltage)
STUB void (*pi_gpio_pin_write)(struct pi_device *, uint32_t, uint32_t);
STUB int (*pi_freq_set)(int, uint32_t);
STUB void *(*pi_l2_malloc)(uint32_t);
STUB uint32_t (*pi_time_get_us)(void);
STUB void (*pi_yield)(void);
STUB int (*pi_uart_open)(struct pi_device *);
STUB void (*pi_uart_write_async)(struct pi_device *, void *, uint32_t, pi_task_t *);
STUB void (*pi_uart_read_async)(struct pi_device *, void *, uint32_t, pi_task_t *);

STUB int (*pi_pwm_duty_cycle_set)(struct pi_device *, uint32_t, int);
STUB int (*pi_i2c_open)(struct pi_device *);
STUB void (*pi_i2c_write)(struct pi_device *, uint8_t *, int, int);
STUB void (*pi_i2c_read)(struct pi_device *, uint8_t *, int, int);
STUB void (*pi_cpi_control_start)(struct pi_device *);
STUB void (*pi_cpi_control_stop)(struct pi_device *);
STUB void (*pi_cpi_capture_async)(struct pi_device *, void *, uint32_t, pi_task_t *);
STUB void (*clear_capture)(void);

typedef struct { struct { uint32_t *checksums; } job; } network_runner;
#define network_open(runner, cluster, ram, files) ((void)(ram), (void)(files), 0)
STUB int (*network_run)(network_runner *, uint8_t *const *);

#endif
