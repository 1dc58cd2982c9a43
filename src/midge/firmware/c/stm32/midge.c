/* midge's STM32 app: passes the firmware's estimate and the percepts to the pilot, and sends its setpoints. */
#include <string.h>

#include "FreeRTOS.h"
#include "app.h"
#include "autoconf.h"
#include "commander.h"
#include "config.h"
#include "crtp.h"
#include "led.h"
#include "log.h"
#include "message.h"
#include "midge_behaviours.h"
#include "midge_settings.h"
#include "param.h"
#include "pilot.h"
#include "receiver.h"
#include "supervisor.h"
#include "task.h"
#include "vector.h"

#define RAD_PER_DEG (FULL_TURN_RAD / 360)
enum { ARMING_MS = 3000, BLINK_MS = 100 };
/* The app's failures, which extend pilot_failure. */
enum { NOT_ARMED = 100, LINK_LOST, OVERRULED };

typedef struct {
    uint8_t kind;
    uint16_t percept_bytes;
    const pilot_controller *controller;
    float hover_height_m, range_m;
    bool faces_person;
} behaviour_entry;
static const behaviour_entry behaviours[] = {MIDGE_BEHAVIOURS};

/* Parameters. */
static uint8_t version = MESSAGE_VERSION;
static uint8_t fly, radio_kind, tethered = 1, echo;
static uint32_t behaviour_id = MIDGE_BEHAVIOUR_ID;
static float height_m;
static deck_optics pc_optics = MIDGE_NOMINAL_OPTICS;
#define DECLARE_PARAMETER(index, struct_type, field, name, type, ...) type name;
#define INITIALIZE_PARAMETER(index, struct_type, field, name, type, param_type, initial, ...) .name = initial,
static struct { MIDGE_PARAMETERS(DECLARE_PARAMETER) } parameter_values __attribute__((unused)) = {MIDGE_PARAMETERS(INITIALIZE_PARAMETER)};

/* Log variables. */
static uint8_t phase, failure, ready, has_target;
static uint16_t delay_ms, max_step_ms, late_step_count;

static pilot autopilot;
static const behaviour_entry *behaviour;
static bool by_radio, has_control;
static setpoint_t sent_setpoint;

static const char *const estimate_names[] = {"x", "y", "z", "vx", "vy", "vz", "roll", "pitch", "yaw"};
enum { ESTIMATE_COUNT = sizeof estimate_names / sizeof *estimate_names };
static logVarId_t estimate_ids[ESTIMATE_COUNT], accelerometer_ids[3], battery_id;

static pilot_state read_estimate(void) {
    float estimate[ESTIMATE_COUNT];
    for (int i = 0; i < ESTIMATE_COUNT; i++) estimate[i] = logGetFloat(estimate_ids[i]);
    pilot_vector force_g = {logGetFloat(accelerometer_ids[0]), logGetFloat(accelerometer_ids[1]), logGetFloat(accelerometer_ids[2])};
    /* The firmware's pitch is nose up. */
    return (pilot_state){{estimate[0], estimate[1], estimate[2]}, {estimate[3], estimate[4], estimate[5]},
                         RAD_PER_DEG * estimate[6], -RAD_PER_DEG * estimate[7], RAD_PER_DEG * estimate[8],
                         logGetFloat(battery_id), vector_scale(GRAVITY_MPS2, force_g)};
}

/* The behaviours of one build differ in their kind of percept. The first is selected while there is no source. */
static const behaviour_entry *select_behaviour(uint8_t kind) {
    for (size_t i = 0; i < sizeof behaviours / sizeof *behaviours; i++)
        if (behaviours[i].kind == kind) return &behaviours[i];
    return &behaviours[0];
}

/* The default is valid even outside the limits. NaN selects it, and so does 0 or less if `min` is positive. */
static inline float limit_parameter(float value, float default_value, float min, float max) {
    return value == default_value || isnan(value) || (value <= 0 && min > 0) ? default_value : clamp(value, min, max);
}

/* A class's index belongs to the model, so with the GAP8's percepts it replaces the parameter's `value`. */
static inline float select_value(float value, int class_slot) {
    return class_slot >= 0 && !by_radio ? receiver.class_indices[class_slot] : value;
}

#define APPLY_PARAMETER(index, struct_type, field, name, type, param_type, initial, default_value, min, max, class_slot) \
    if (behaviour == &behaviours[index])                                                                                 \
        ((struct_type *)config.parameters)->field =                                                                      \
            (type)limit_parameter(select_value((float)parameter_values.name, class_slot), default_value, min, max);

/* Called only on the ground. A changed parameter restarts the pilot. */
static void apply_parameters(void) {
    static pilot_config config;
    const deck_optics *source = radio_kind ? &pc_optics : &receiver.optics;
    bool was_by_radio = by_radio;
    by_radio = radio_kind;
    behaviour = select_behaviour(by_radio ? radio_kind : receiver.deck_kind);
    pilot_camera camera = {MIDGE_FRAME_SIZE, source->focal_px, source->centre_x_px, source->centre_y_px, source->k1, source->k2};
    config = pilot_defaults(behaviour->controller, camera);
    config.score_threshold = source->threshold;
    config.hover_height_m = height_m > 0 ? height_m : behaviour->hover_height_m;
    config.range_m = behaviour->range_m;
    config.faces_person = behaviour->faces_person;
    MIDGE_PARAMETERS(APPLY_PARAMETER)
    /* The bytes after the last bool are padding, which need not compare equal. */
    bool is_same = !memcmp(&config, &autopilot.config, offsetof(pilot_config, faces_person)) &&
                   !memcmp(config.parameters, autopilot.config.parameters, sizeof config.parameters);
    if (!is_same || by_radio != was_by_radio) pilot_init(&autopilot, &config);
}

static void poll_percepts(uint32_t now_ms) {
    static pilot_percept percept;
    const receiver_options options = {by_radio, behaviour->kind, behaviour->percept_bytes, echo, !has_control && !fly};
    while (receiver_poll_percept(&options, now_ms, &percept)) {
        pilot_see(&autopilot, &percept, now_ms);
        delay_ms = now_ms - percept.exposure_ms;
        if (behaviour->kind == MESSAGE_FLOW) break; /* Mapping one takes most of a step's budget, so a backlog waits. */
    }
}

static void update_leds(uint32_t now_ms) {
    static bool is_lit;
    if (is_lit == (has_target && now_ms / BLINK_MS % 2)) return;
    is_lit = !is_lit;
    ledSet(LED_BLUE_L, is_lit);
    ledSet(LED_GREEN_R, is_lit);
}

static bool is_link_lost(void) { return tethered && !crtpIsConnected(); }

/* The pilot's last percept can still be fresh when the GAP8 has failed, or has stopped for a frame transfer. */
static bool is_deck_ready(void) { return receiver.deck_status == DECK_RUNNING && !receiver.is_sending_frame; }

/* A refusal clears `fly`, so that the drone cannot take off later, unattended. */
static void update_preflight(uint32_t now_ms) {
    static uint32_t idle_ms;
    apply_parameters();
    pilot_failure preflight_failure = pilot_check(&autopilot);
    if (!preflight_failure && !by_radio && !is_deck_ready()) preflight_failure = PILOT_NO_PERCEPTS;
    ready = preflight_failure == PILOT_NONE;
    if (!fly) {
        idle_ms = now_ms;
        return;
    }
    failure = is_link_lost() ? LINK_LOST : preflight_failure;
    if (!failure && now_ms - idle_ms > ARMING_MS) failure = NOT_ARMED;
    if (failure) fly = 0;
    else if (supervisorCanFly()) pilot_take_off(&autopilot);
    else if (supervisorCanArm()) supervisorRequestArming(true);
}

/* The app shares the PC's priority, since a higher one would block the PC's stop setpoint. So it must
 * detect a setpoint that is not its own, and must not overwrite it. */
static bool is_overruled(void) {
    static const state_t unused;
    static setpoint_t current_setpoint;
    commanderGetSetpoint(&current_setpoint, &unused);
    return memcmp(&current_setpoint, &sent_setpoint, sizeof sent_setpoint) != 0;
}

static void release_control(void) {
    pilot_config config = autopilot.config;
    pilot_init(&autopilot, &config);
    failure = OVERRULED;
    fly = has_control = false;
}

static void send_setpoint(const pilot_setpoint *setpoint) {
    memset(&sent_setpoint, 0, sizeof sent_setpoint);
    if (setpoint->motors_on) {
        sent_setpoint.mode.x = sent_setpoint.mode.y = sent_setpoint.mode.z = modeVelocity;
        sent_setpoint.velocity.x = setpoint->velocity_mps.x;
        sent_setpoint.velocity.y = setpoint->velocity_mps.y;
        sent_setpoint.velocity.z = setpoint->velocity_mps.z;
        sent_setpoint.mode.yaw = modeAbs;
        sent_setpoint.attitude.yaw = setpoint->yaw_rad / RAD_PER_DEG;
    }
    commanderSetSetpoint(&sent_setpoint, COMMANDER_PRIORITY_CRTP);
    has_control = setpoint->motors_on;
    if (has_control) return;
    /* The idle planner now feeds the watchdog, which would lock a drone that has just landed. */
    commanderRelaxPriority();
    fly = 0;
}

/* A stop from the PC between the check and the command would be overwritten. So for these few
 * microseconds the task has a higher priority than the radio's. Returns false if it is overruled. */
static bool send_unless_overruled(const pilot_setpoint *setpoint) {
    vTaskPrioritySet(NULL, CRTP_RX_TASK_PRI + 1);
    bool is_allowed = !has_control || (supervisorCanFly() && !is_overruled());
    if (is_allowed) send_setpoint(setpoint);
    vTaskPrioritySet(NULL, CONFIG_APP_PRIORITY);
    return is_allowed;
}

void midge_start(void) {
    for (int i = 0; i < ESTIMATE_COUNT; i++) estimate_ids[i] = logGetVarId("stateEstimate", estimate_names[i]);
    for (int axis = 0; axis < 3; axis++) accelerometer_ids[axis] = logGetVarId("acc", estimate_names[axis]);
    battery_id = logGetVarId("pm", "vbat");
    apply_parameters();
    receiver_start();
}

void midge_step(void) {
    uint32_t now_ms = T2M(xTaskGetTickCount());
    poll_percepts(now_ms);
    if (!has_control) update_preflight(now_ms);
    else if (is_link_lost() && !failure) failure = LINK_LOST;
    if (!fly || failure) pilot_land(&autopilot);
    pilot_state state = read_estimate();
    pilot_setpoint setpoint = pilot_step(&autopilot, &state, now_ms);
    if ((has_control || setpoint.motors_on) && !send_unless_overruled(&setpoint)) release_control();
    pilot_status status = pilot_report(&autopilot);
    phase = status.phase;
    has_target = status.controller.has_target;
    update_leds(now_ms);
    if (has_control && !failure) failure = status.trouble;
    uint32_t step_ms = T2M(xTaskGetTickCount()) - now_ms;
    if (step_ms > max_step_ms) max_step_ms = step_ms;
    late_step_count += step_ms >= PILOT_STEP_MS;
}

void appMain(void) {
    midge_start();
    for (TickType_t wake_tick = xTaskGetTickCount();; vTaskDelayUntil(&wake_tick, M2T(PILOT_STEP_MS))) midge_step();
}

#define REGISTER_PARAMETER(index, struct_type, field, name, type, param_type, ...) PARAM_ADD(param_type, name, &parameter_values.name)

PARAM_GROUP_START(midge)
PARAM_ADD(PARAM_UINT8 | PARAM_RONLY, version, &version)
PARAM_ADD(PARAM_UINT32 | PARAM_RONLY, behaviour, &behaviour_id)
PARAM_ADD(PARAM_UINT8, fly, &fly)
PARAM_ADD(PARAM_UINT8, tethered, &tethered)
PARAM_ADD(PARAM_UINT8, echo, &echo)
PARAM_ADD(PARAM_FLOAT, height, &height_m)
MIDGE_PARAMETERS(REGISTER_PARAMETER)
PARAM_GROUP_STOP(midge)

#define SOURCE_PARAMETERS(access, kind_, optics_)                 \
    PARAM_ADD(PARAM_UINT8 | access, kind, &kind_)                 \
    PARAM_ADD(PARAM_FLOAT | access, focal, &optics_.focal_px)     \
    PARAM_ADD(PARAM_FLOAT | access, centreX, &optics_.centre_x_px) \
    PARAM_ADD(PARAM_FLOAT | access, centreY, &optics_.centre_y_px) \
    PARAM_ADD(PARAM_FLOAT | access, k1, &optics_.k1)              \
    PARAM_ADD(PARAM_FLOAT | access, k2, &optics_.k2)              \
    PARAM_ADD(PARAM_FLOAT | access, threshold, &optics_.threshold)

PARAM_GROUP_START(midgeDeck)
SOURCE_PARAMETERS(PARAM_RONLY, receiver.deck_kind, receiver.optics)
PARAM_GROUP_STOP(midgeDeck)

PARAM_GROUP_START(midgePc)
SOURCE_PARAMETERS(0, radio_kind, pc_optics)
PARAM_GROUP_STOP(midgePc)

LOG_GROUP_START(midge)
LOG_ADD(LOG_UINT8, fly, &fly)
LOG_ADD(LOG_UINT8, phase, &phase)
LOG_ADD(LOG_UINT8, trouble, &failure)
LOG_ADD(LOG_UINT8, ready, &ready)
LOG_ADD(LOG_UINT8, hand, &has_target)
LOG_ADD(LOG_UINT8, deck, &receiver.deck_status)
LOG_ADD(LOG_UINT8, stage, &receiver.deck_stage)
LOG_ADD(LOG_UINT16, delayMs, &delay_ms)
LOG_ADD(LOG_UINT16, deckMs, &receiver.deck_ms)
LOG_ADD(LOG_UINT16, stepMs, &max_step_ms)
LOG_ADD(LOG_UINT16, lateSteps, &late_step_count)
LOG_ADD(LOG_UINT16, percepts, &receiver.percept_count)
LOG_ADD(LOG_UINT16, damaged, &receiver.damaged_count)
LOG_ADD(LOG_UINT16, missed, &receiver.missed_count)
LOG_GROUP_STOP(midge)
