/* Usage: CONTROLLER STEP_COUNT. Feeds the pilot seeded input and checks every setpoint. Prints the
 * step count of each phase, then the count of completed landings after an invalid request.
 * Pure noise would never take off, so the input is plausible, with rare bursts of random bytes. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "avoid_behaviour.h"
#include "follow_behaviour.h"
#include "pilot.h"

enum { PHASE_COUNT = PILOT_EXPLORING + 1, MAX_LANDING_MS = 16000 };

static uint32_t draw_bits(void) {
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(seed >> 32);
}
static bool is_one_in(uint32_t count) { return draw_bits() % count == 0; }
static float draw_uniform(float limit) { return limit * ((float)draw_bits() / 2147483648.0f - 1); }

static void corrupt_bytes(void *memory, size_t size, int count) {
    while (count--) ((uint8_t *)memory)[draw_bits() % size] = (uint8_t)draw_bits();
}

/* The box moves as a hand's does when the drone rises by `rise_m`, so that it can be confirmed. */
static void move_box(pilot_box *box, float rise_m) {
    if (is_one_in(300)) {
        int x = (int)(draw_bits() % 2600), y = (int)(draw_bits() % 1900), side = (int)(draw_bits() % 900);
        *box = (pilot_box){(int16_t)x, (int16_t)y, (int16_t)(x + side), (int16_t)(y + side), (uint8_t)draw_bits(), 0};
    }
    int shift = (int)lroundf(rise_m / 0.18f * (float)(box->y1 - box->y0));
    box->y0 = (int16_t)(box->y0 + shift), box->y1 = (int16_t)(box->y1 + shift);
    box->x1 = (int16_t)(box->x1 + (int)(draw_bits() % 9) - 4);
}

static bool has_invalid_request; /* since pilot_init */

static float draw_hostile_value(void) {
    if (is_one_in(20000)) return has_invalid_request = true, is_one_in(2) ? NAN : is_one_in(2) ? INFINITY : -INFINITY;
    return draw_uniform(is_one_in(2) ? 5 : powf(10, (float)(draw_bits() % 19)));
}

/* Requests random values of any magnitude, and rarely a non-finite value or an invalid phase. */
static void randomize_setpoint(void *state, const controller_context *context, pilot_setpoint *desired) {
    pilot_setpoint *request = state;
    (void)context;
    if (is_one_in(40)) { /* A request persists, so that the drone reaches the limits. */
        request->position_m = (pilot_vector){draw_hostile_value(), draw_hostile_value(), draw_hostile_value()};
        request->velocity_mps = (pilot_vector){draw_hostile_value(), draw_hostile_value(), draw_hostile_value()};
        request->motors_on = is_one_in(2);
        for (int axis = 0; axis < 3; axis++) request->by_velocity[axis] = is_one_in(2);
    }
    *desired = *request;
    desired->yaw_rad = draw_hostile_value();
    if (is_one_in(20000)) desired->velocity_mps.y = 3e38f, has_invalid_request = true; /* Its square overflows. */
    if (is_one_in(5000)) desired->position_m.x = NAN, has_invalid_request = true;
    if (is_one_in(5000)) desired->velocity_mps.z = NAN, has_invalid_request = true;
}

static pilot_phase update_hostile(void *state, const controller_context *context, pilot_setpoint *desired) {
    static const int invalid_phases[] = {PILOT_GROUNDED, PILOT_TAKING_OFF, PHASE_COUNT, -1};
    assert(!has_invalid_request);
    randomize_setpoint(state, context, desired);
    if (is_one_in(3000)) return has_invalid_request = true, (pilot_phase)invalid_phases[draw_bits() % 4];
    return is_one_in(5000) ? PILOT_LANDING
           : is_one_in(2)  ? PILOT_HOLDING
           : is_one_in(2)  ? PILOT_FOLLOWING
                           : PILOT_EXPLORING;
}

static const pilot_controller hostile_controller = {
    .state_bytes = sizeof(pilot_setpoint), .update = update_hostile, .handle_timeout = randomize_setpoint};

static pilot_config create_config(const char *name) {
    bool is_paper = strstr(name, "paper"), is_avoid = strstr(name, "avoid");
    const pilot_controller *controller = is_paper ? &follow_paper_controller : &follow_controller;
    if (is_avoid) controller = is_paper ? &avoid_paper_controller : &avoid_controller;
    if (strstr(name, "hostile")) controller = &hostile_controller;
    pilot_config config = pilot_defaults(controller, (pilot_camera){162, 122, 91, 81, 61, -0.07f, -0.006f});
    follow_parameters follow = {.hand_diagonal_m = is_paper ? 0.25f : 0, .turning = is_one_in(2)};
    avoid_parameters avoid = {.cruise_mps = 0.6f};
    if (is_avoid) memcpy(config.parameters, &avoid, sizeof avoid), config.range_m = 6, config.faces_person = false;
    else memcpy(config.parameters, &follow, sizeof follow);
    return config;
}

static void check_setpoint(const pilot *p, const pilot_setpoint *s, const pilot_setpoint *previous) {
    const pilot_config *config = &p->config;
    const pilot_vector *position = &s->position_m, *velocity = &s->velocity_mps;
    const float tolerance = 1e-3f, max_wind_feedforward_mps = 0.6f;
    assert(isfinite(position->x + position->y + position->z + velocity->x + velocity->y + velocity->z + s->yaw_rad));
    assert(s->motors_on == (p->phase != PILOT_GROUNDED) && s->by_velocity[0] && s->by_velocity[1] && s->by_velocity[2]);
    if (!s->motors_on) return;
    if (previous->motors_on && p->phase != PILOT_TAKING_OFF)
        assert(fabsf(remainderf(s->yaw_rad - previous->yaw_rad, 6.2831853f)) <= 3 * p->elapsed_s + tolerance);
    if (has_invalid_request) assert(p->phase == PILOT_LANDING && p->controller_failed);
    assert(p->phase != PILOT_LANDING || p->step_ms - p->phase_ms <= MAX_LANDING_MS);
    assert(hypotf(position->x - p->start_m.x, position->y - p->start_m.y) <= config->range_m + tolerance);
    assert(position->z + p->ground_m - p->start_m.z <= config->max_height_m + tolerance && velocity->z <= 1 &&
           velocity->z >= -0.6f);
    assert(p->runaway || hypotf(velocity->x, velocity->y) <= config->max_speed_mps + max_wind_feedforward_mps);
    if (p->phase == PILOT_LANDING) assert(velocity->z < 0);
    else assert(p->has_valid_state && !p->runaway);
}

int main(int argc, char **argv) {
    assert(argc == 3);
    pilot *p = malloc(sizeof *p);
    pilot_state drone = {.battery_v = 4};
    pilot_percept percept = {0};
    pilot_setpoint setpoint = {0};
    uint32_t now_ms = 0, silent_step_count = 0, corrupt_step_count = 0;
    long step_counts[PHASE_COUNT] = {0}, failure_count = 0;
    for (long step = 0; step < atol(argv[2]); step++) {
        bool has_failed_and_landed = has_invalid_request && p->phase == PILOT_GROUNDED;
        if (has_failed_and_landed) {
            assert(pilot_take_off(p) == PILOT_CONTROLLER_FAILED);
            failure_count++;
        }
        if (step % 20000 == 0 || has_failed_and_landed) {
            pilot_config config = create_config(argv[1]);
            has_invalid_request = setpoint.motors_on = false;
            drone.specific_force_mps2.z = is_one_in(2) ? 9.81f : 0;
            pilot_init(p, &config);
            drone.position_m = (pilot_vector){draw_uniform(20), draw_uniform(20), 0};
            now_ms = -(draw_bits() % 50000);
        }
        now_ms += is_one_in(5000) ? draw_bits() : is_one_in(100) ? draw_bits() % 300 : PILOT_STEP_MS;
        if (is_one_in(2000)) silent_step_count = draw_bits() % 400;
        if (is_one_in(2000)) corrupt_step_count = draw_bits() % 30;

        drone.position_m.x += setpoint.velocity_mps.x / 100;
        drone.position_m.y += setpoint.velocity_mps.y / 100;
        drone.position_m.z = setpoint.motors_on ? fmaxf(drone.position_m.z + setpoint.velocity_mps.z / 100, 0) : 0;
        drone.roll_rad = draw_uniform(0.3f);
        drone.pitch_rad = draw_uniform(0.03f);
        drone.yaw_rad = setpoint.yaw_rad;
        pilot_state state = drone;
        if (is_one_in(300)) state.position_m.z += draw_uniform(3);
        if (corrupt_step_count) corrupt_bytes(&state, sizeof state, 2);
        if (is_one_in(20000)) state.velocity_mps.x = is_one_in(2) ? NAN : INFINITY;

        if (!strstr(argv[1], "avoid")) {
            for (int i = 0; i < PILOT_BOXES; i++) move_box(&percept.payload.boxes[i], setpoint.velocity_mps.z / 100);
        } else {
            uint8_t *vector =
                percept.payload.flow.vectors[draw_bits() % PILOT_FLOW_BANDS][draw_bits() % PILOT_FLOW_COLUMNS];
            vector[0] = (uint8_t)(draw_bits() % 24), vector[1] = (uint8_t)(120 + draw_bits() % 16),
            vector[2] = (uint8_t)draw_bits() | 1;
            /* Confident random vectors are outliers, and too many would stop the planner from running. */
            if (step < 40000 && !is_one_in(8)) vector[2] &= 0x6F;
            percept.payload.flow.gap_ms = (uint16_t)(draw_bits() % 300);
            percept.payload.flow.left = (uint16_t)(draw_bits() % 999);
        }
        percept.sequence++;
        percept.exposure_ms = now_ms - draw_bits() % (is_one_in(20) ? 2000 : 30);
        pilot_percept sent = percept;
        if (corrupt_step_count || is_one_in(50))
            corrupt_bytes(&sent, is_one_in(2) ? sizeof sent : 48, 1 << draw_bits() % 10);
        if (silent_step_count) silent_step_count--;
        else pilot_see(p, &sent, now_ms);
        corrupt_step_count -= corrupt_step_count > 0;

        if (is_one_in(30)) pilot_take_off(p);
        if (is_one_in(5000)) pilot_land(p);
        pilot_setpoint previous = setpoint;
        setpoint = pilot_step(p, &state, now_ms);
        check_setpoint(p, &setpoint, &previous);
        step_counts[pilot_report(p).phase]++;
    }
    for (int phase = 0; phase < PHASE_COUNT; phase++) printf("%ld ", step_counts[phase]);
    printf("%ld\n", failure_count);
    free(p);
    return 0;
}
