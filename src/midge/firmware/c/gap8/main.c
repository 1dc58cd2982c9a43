/* midge's GAP8 app. Three things overlap: the camera fills one buffer, the cluster processes the
 * other, and the UART sends the previous percept. It prints nothing, since that would use the same UART. */
#include "camera.h"
#include "frame_server.h"
#include "hal.h"
#include "perceive.h"
#include "status.h"
#include "uplink.h"

enum { SETTLING_US = 100000, IDLE_US = 10000 };

static bool is_active;

/* The voltage goes up before the clocks, and the clocks before the peripherals that divide them. */
static bool set_clock(void) {
    if (!hal_set_voltage()) return false;
    hal_wait_us(SETTLING_US);
    status_set_stage(STAGE_CLOCKS);
    if (!hal_set_controller_clock()) return false;
    hal_wait_us(SETTLING_US);
    return true;
}

/* Returns DECK_STARTING, or the first failure. */
static deck_status start_devices(void) {
    bool is_clock_set = set_clock();
    if (!uplink_start()) return DECK_UART_FAILED;
    if (!is_clock_set || !hal_open_sensor()) return DECK_CLOCK_FAILED;
    status_set_stage(STAGE_CLUSTER);
    if (!hal_open_cluster()) return DECK_NETWORK_FAILED;
    status_set_stage(STAGE_WEIGHTS);
    if (!hal_open_network() || !perception_start() || !camera_start()) return DECK_NETWORK_FAILED;
    status_set_stage(STAGE_SELF_TEST);
    status.self_test = perception_run_self_test(camera_get_frame());
    if (status.self_test == SELF_TEST_NOT_RUN) return DECK_NETWORK_FAILED;
    return status.self_test == SELF_TEST_PASSED ? DECK_STARTING : DECK_SELF_TEST_FAILED;
}

void midge_start(void) {
    status_start();
    deck_status state = start_devices();
    is_active = state == DECK_STARTING;
    status_set(state);
}

void midge_stop(int failure) {
    is_active = false;
    status_set(failure);
}

static void process_frame(uint32_t exposed_us) {
    status_set(DECK_RUNNING);
    if (frame_server_offer_frame(camera_get_frame(), exposed_us)) return;
    const uint8_t *percept;
    if (!compute_percept(camera_get_frame(), exposed_us, &percept)) midge_stop(DECK_NETWORK_FAILED);
    else if (percept) status_send_percept(percept, exposed_us);
}

void midge_step(void) {
    uint32_t exposed_us;
    if (!uplink_is_open()) midge_stop(DECK_UART_FAILED);
    status_update();
    if (is_active) frame_server_update(camera_is_streaming());
    if (is_active && camera_poll_frame(frame_server_is_holding(), &exposed_us)) {
        process_frame(exposed_us);
        camera_update_exposure();
    } else {
        hal_idle(IDLE_US);
    }
}
