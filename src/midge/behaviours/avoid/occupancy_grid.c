#include "occupancy_grid.h"

#include <string.h>

#include "vector.h"

#define CELL_M (2 * GRID_HALF_WIDTH_M / GRID_CELLS)
#define TILE_M (2 * GRID_HALF_WIDTH_M / GRID_TILES)
#define MAX_RANGE_M 2.5f
/* A thin panel shares its cell with many rays that pass it, so only some of them decrement an occupied
 * cell. */
enum { HIT = 8, LOW_CONFIDENCE_HIT = 5, MISS = -2, TEXTURELESS_HIT = 1, RAYS_PER_DECREMENT = 2 };
enum { MIN_SCORE = -40, FREE = -6, OCCUPIED = 14, MAX_SCORE = 80 };
#define FREE_SPACE_SIGMAS 2.0f
#define MAX_HIT_SIGMA_M 0.2f
#define MIN_HIT_HEIGHT_M 0.18f
#define MAX_HIT_ABOVE_DRONE_M 0.6f
/* In a column without confident flow, the first cell within this range that is not free may be a
 * textureless wall. */
#define TEXTURELESS_RANGE_M 1.2f
#define MIN_MARGIN_M 0.25f
#define INFLATED_MARGIN_M 0.42f
#define CORRIDOR_HALF_WIDTH_M 0.12f
#define CORRIDOR_START_M 0.2f
#define POTENTIAL_SOURCE_GAIN 0.05f
#define DIFFUSION_SWEEPS 6
#define MIN_BLOCKING_CELLS 2
#define CELLS_PER_TILE (GRID_CELLS / GRID_TILES)
/* A scan pauses after the row in which it reaches this count. Each costs about 1,100 cycles. */
#define OCCUPIED_CELLS_PER_STEP 96

/* Returns the index of the bin of `size_m` that holds `along_m`, clamped to the grid. */
static int to_index(float along_m, float size_m) {
    return (int)(clamp(along_m + GRID_HALF_WIDTH_M, 0, 2 * GRID_HALF_WIDTH_M - 0.01f) / size_m);
}
#define CELL(grid, position_m) (grid)->occupancy[to_index((position_m).x, CELL_M)][to_index((position_m).y, CELL_M)]
#define TILE(grid, position_m) (grid)->visit_recency[to_index((position_m).x, TILE_M)][to_index((position_m).y, TILE_M)]

static void add_score(int8_t *cell, int increment) {
    *cell = (int8_t)(*cell + increment < MIN_SCORE   ? MIN_SCORE
                     : *cell + increment > MAX_SCORE ? MAX_SCORE
                                                     : *cell + increment);
}

/* Marks the measured point if it is an obstacle. Returns its inverse horizontal distance, or else 0. */
static float add_hit(occupancy_grid *grid, pilot_vector origin_m, const depth_measurement *measurement, int weight) {
    float ray_length = horizontal_length(measurement->ray), inverse_depth = measurement->inverse_depth_per_m;
    if (!measurement->is_valid || inverse_depth < maximum(ray_length / MAX_RANGE_M, 3 * measurement->sigma_per_m))
        return 0;
    pilot_vector hit_m = vector_add_scaled(origin_m, 1 / inverse_depth, measurement->ray);
    float sigma_m = measurement->sigma_per_m / (inverse_depth * inverse_depth);
    bool is_obstacle = hit_m.z > MIN_HIT_HEIGHT_M + sigma_m * fabsf(measurement->ray.z) &&
                       hit_m.z < origin_m.z + MAX_HIT_ABOVE_DRONE_M;
    if (!is_obstacle || sigma_m * ray_length > MAX_HIT_SIGMA_M) return 0;
    int8_t *cell = &CELL(grid, hit_m);
    add_score(cell,
              weight * (measurement->is_confident ? HIT : LOW_CONFIDENCE_HIT) + (*cell < FREE ? FREE - *cell : 0));
    return inverse_depth / ray_length;
}

/* Obstacles stand on the floor, so a ray down to the floor frees the cells that it passes over. */
static void add_misses(occupancy_grid *grid, pilot_vector origin_m, const depth_measurement *measurement,
                       float nearest_per_m, int weight) {
    float ray_length = horizontal_length(measurement->ray);
    float upper_bound_per_m =
        (maximum(measurement->inverse_depth_per_m, 0) + FREE_SPACE_SIGMAS * measurement->sigma_per_m) / ray_length;
    float free_m = 1 / maximum(upper_bound_per_m, nearest_per_m) - CELL_M;
    bool decrements_occupied = ++grid->ray_count % RAYS_PER_DECREMENT == 0;
    pilot_vector position_m = origin_m, step_m = vector_scale(CELL_M / ray_length, measurement->ray);
    for (float along_m = CELL_M; along_m < free_m; along_m += CELL_M) {
        position_m = vector_add_scaled(position_m, 1, step_m);
        int8_t *cell = &CELL(grid, position_m);
        add_score(cell, weight * (*cell > 0 ? -decrements_occupied : MISS));
    }
}

void grid_add_column(occupancy_grid *grid, pilot_vector origin_m,
                     const depth_measurement measurements[PILOT_FLOW_BANDS], int weight) {
    float nearest_per_m = 1 / MAX_RANGE_M;
    bool is_textureless = true;
    for (int band = 0; band < PILOT_FLOW_BANDS; band++)
        nearest_per_m = maximum(nearest_per_m, add_hit(grid, origin_m, &measurements[band], weight));
    for (int band = 0; band < PILOT_FLOW_BANDS; band++) {
        if (measurements[band].is_confident) add_misses(grid, origin_m, &measurements[band], nearest_per_m, weight);
        is_textureless &= !measurements[band].is_confident;
    }
    for (float along_m = 2 * CELL_M; is_textureless && along_m < TEXTURELESS_RANGE_M; along_m += CELL_M) {
        pilot_vector position_m =
            vector_add_scaled(origin_m, along_m / horizontal_length(measurements[0].ray), measurements[0].ray);
        int8_t *cell = &CELL(grid, position_m);
        if (*cell <= FREE) continue;
        if (*cell < 2 * OCCUPIED) add_score(cell, weight * TEXTURELESS_HIT);
        return;
    }
}

static void diffuse_potential_row(occupancy_grid *grid, int x) {
    for (int y = 1; y < GRID_TILES - 1; y++) {
        float neighbour_mean = (grid->potential[x - 1][y] + grid->potential[x + 1][y] + grid->potential[x][y - 1] +
                                grid->potential[x][y + 1]) /
                               4;
        float source = 1 - grid->visit_recency[x][y] / 255.0f;
        grid->potential[x][y] = grid->occupied_count[x][y] >= MIN_BLOCKING_CELLS
                                    ? 0
                                    : neighbour_mean + POTENTIAL_SOURCE_GAIN * (source - neighbour_mean);
    }
}

/* Free cells expire in 10 s, occupied cells in over a minute, and visits in four minutes. */
void grid_decay_row(occupancy_grid *grid) {
    int row = grid->decayed_row_count % GRID_TILES;
    bool is_slow_decay_pass = grid->decayed_row_count++ / GRID_TILES % 4 == 3;
    memset(grid->occupied_count[row], 0, sizeof grid->occupied_count[row]);
    for (int x = row * CELLS_PER_TILE; x < (row + 1) * CELLS_PER_TILE; x++)
        for (int y = 0; y < GRID_CELLS; y++) {
            int8_t *cell = &grid->occupancy[x][y];
            *cell = (int8_t)(*cell + (*cell < 0) - (*cell > 0 && is_slow_decay_pass));
            grid->occupied_count[row][y / CELLS_PER_TILE] += *cell >= OCCUPIED;
        }
    for (int y = 0; y < GRID_TILES && is_slow_decay_pass; y++)
        grid->visit_recency[row][y] -= grid->visit_recency[row][y] > 0;
    for (int index = row * DIFFUSION_SWEEPS; index < (row + 1) * DIFFUSION_SWEEPS; index++) {
        int x = index % GRID_TILES;
        if (0 < x && x < GRID_TILES - 1) diffuse_potential_row(grid, x);
    }
}

void grid_mark_visited(occupancy_grid *grid, pilot_vector position_m) {
    CELL(grid, position_m) = MIN_SCORE;
    TILE(grid, position_m) = 255;
}

void grid_mark_blocked(occupancy_grid *grid, pilot_vector position_m) { CELL(grid, position_m) = 2 * OCCUPIED; }

/* Shortens `ranges_m` in the sectors that pass within `margin_m` of the point at `distance_m` and
 * `bearing_rad`. */
static void limit_sectors(float ranges_m[SCAN_SECTORS], float distance_m, float bearing_rad, float margin_m) {
    const float per_rad = SCAN_SECTORS / FULL_TURN_RAD;
    float centre = bearing_rad * per_rad + SCAN_SECTORS,
          half_width = asinf(minimum(margin_m / distance_m, 0.97f)) * per_rad;
    for (int sector = (int)ceilf(centre - half_width); sector <= centre + half_width; sector++) {
        float offset = (sector - centre) / half_width, *range_m = &ranges_m[sector % SCAN_SECTORS];
        *range_m = clamp(distance_m - margin_m * (1 - offset * offset), 0, *range_m);
    }
}

static void add_obstacle(polar_scan *polar, pilot_vector origin_m, int x, int y) {
    pilot_vector offset_m = {(x + 0.5f) * CELL_M - GRID_HALF_WIDTH_M - origin_m.x,
                             (y + 0.5f) * CELL_M - GRID_HALF_WIDTH_M - origin_m.y, 0};
    float distance_m = maximum(vector_length(offset_m), 0.01f), bearing_rad = atan2f(offset_m.y, offset_m.x);
    int side = (int)(bearing_rad * SCAN_SIDES / FULL_TURN_RAD + SCAN_SIDES) % SCAN_SIDES;
    if (!polar->has_obstacle[side] || distance_m < horizontal_length(vector_subtract(polar->nearest_m[side], origin_m)))
        polar->has_obstacle[side] = true, polar->nearest_m[side] = vector_add_scaled(origin_m, 1, offset_m);
    limit_sectors(polar->clearance_m, distance_m, bearing_rad, MIN_MARGIN_M);
    limit_sectors(polar->inflated_clearance_m, distance_m, bearing_rad, INFLATED_MARGIN_M);
}

void grid_start_scan(scan_progress *scan, pilot_vector origin_m) {
    polar_scan *polar = &scan->polar;
    memset(polar->has_obstacle, 0, sizeof polar->has_obstacle);
    for (int sector = 0; sector < SCAN_SECTORS; sector++)
        polar->clearance_m[sector] = polar->inflated_clearance_m[sector] = MAX_RANGE_M;
    scan->origin_m = origin_m;
    scan->next_row = to_index(origin_m.x - MAX_RANGE_M, CELL_M);
    scan->end_row = to_index(origin_m.x + MAX_RANGE_M, CELL_M) + 1;
}

void grid_continue_scan(const occupancy_grid *grid, scan_progress *scan) {
    int first_y = to_index(scan->origin_m.y - MAX_RANGE_M, CELL_M),
        last_y = to_index(scan->origin_m.y + MAX_RANGE_M, CELL_M);
    for (int occupied_count = 0; occupied_count < OCCUPIED_CELLS_PER_STEP && !grid_is_scan_complete(scan);) {
        int x = scan->next_row++;
        for (int y = first_y; y <= last_y; y++)
            if (grid->occupancy[x][y] >= OCCUPIED) add_obstacle(&scan->polar, scan->origin_m, x, y), occupied_count++;
    }
}

float grid_get_free_distance(const occupancy_grid *grid, pilot_vector position_m, float course_rad) {
    pilot_vector direction = vector_from_yaw(course_rad), normal = {-direction.y, direction.x, 0};
    float along_m = CORRIDOR_START_M;
    for (; along_m < MAX_RANGE_M; along_m += CELL_M / 2)
        for (int side = -1; side <= 1; side++) {
            pilot_vector probe_m = vector_add_scaled(vector_add_scaled(position_m, along_m, direction),
                                                     side * minimum(CORRIDOR_HALF_WIDTH_M, along_m / 4), normal);
            if (CELL(grid, probe_m) > FREE) return along_m;
        }
    return along_m;
}

float grid_get_unvisited_fraction(const occupancy_grid *grid, pilot_vector position_m, pilot_vector direction,
                                  float length_m) {
    float sum = 0;
    for (float along_m = TILE_M; along_m < length_m + TILE_M / 2; along_m += TILE_M / 2) {
        pilot_vector probe_m = vector_add_scaled(position_m, along_m, direction);
        sum += 1 - TILE(grid, probe_m) / 255.0f;
    }
    return sum * TILE_M / 2 / MAX_RANGE_M;
}

float grid_get_exploration_potential(const occupancy_grid *grid, pilot_vector position_m) {
    return grid->potential[to_index(position_m.x, TILE_M)][to_index(position_m.y, TILE_M)];
}
