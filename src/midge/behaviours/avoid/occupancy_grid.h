/* A 2D occupancy grid around the start, with a record of visited tiles. A cell is unknown until a ray
 * has passed through it. Positions are relative to the start. */
#ifndef MIDGE_OCCUPANCY_GRID_H
#define MIDGE_OCCUPANCY_GRID_H

#include "parallax.h"

enum { GRID_CELLS = 96, GRID_TILES = 24, SCAN_SECTORS = 36, SCAN_SIDES = 12 };
#define GRID_HALF_WIDTH_M 6.0f

typedef struct {
    int8_t occupancy[GRID_CELLS][GRID_CELLS];       /* a score: negative for free, positive for occupied */
    uint8_t visit_recency[GRID_TILES][GRID_TILES];  /* 255 at a visit, then decaying */
    uint8_t occupied_count[GRID_TILES][GRID_TILES]; /* the number of occupied cells in each tile */
    float potential[GRID_TILES][GRID_TILES];        /* the exploration potential, in [0, 1] */
    uint32_t decayed_row_count, ray_count;
} occupancy_grid;

/* Obstacle distances by bearing. Sector 0 is along x, and indices increase counterclockwise. */
typedef struct {
    float clearance_m[SCAN_SECTORS];          /* the travel that keeps the minimum margin from occupied cells */
    float inflated_clearance_m[SCAN_SECTORS]; /* the same with the larger margin */
    pilot_vector nearest_m[SCAN_SIDES];       /* each side's nearest occupied cell, if `has_obstacle` */
    bool has_obstacle[SCAN_SIDES];
} polar_scan;

/* An incremental polar scan, which processes a few rows of cells per step. */
typedef struct {
    polar_scan polar;
    pilot_vector origin_m;
    int next_row, end_row;
} scan_progress;

/* Adds one flow column's `measurements`, taken from `origin_m`. `weight` is 1 at 30 percepts per second. */
void grid_add_column(occupancy_grid *grid, pilot_vector origin_m,
                     const depth_measurement measurements[PILOT_FLOW_BANDS], int weight);
/* Decays the next row of tiles and diffuses the potential. Call it 4 * GRID_TILES times per second. */
void grid_decay_row(occupancy_grid *grid);
/* Marks the cell at `position_m` as free, and its tile as visited. */
void grid_mark_visited(occupancy_grid *grid, pilot_vector position_m);
/* Marks the cell at `position_m` as occupied. */
void grid_mark_blocked(occupancy_grid *grid, pilot_vector position_m);
/* Starts a scan around `origin_m`. */
void grid_start_scan(scan_progress *scan, pilot_vector origin_m);
/* Adds rows to `scan->polar`, in bounded time however full the grid is. */
void grid_continue_scan(const occupancy_grid *grid, scan_progress *scan);
static inline bool grid_is_scan_complete(const scan_progress *scan) { return scan->next_row == scan->end_row; }
/* Returns the length in metres of the observed free corridor, as wide as the drone, along `course_rad`. */
float grid_get_free_distance(const occupancy_grid *grid, pilot_vector position_m, float course_rad);
/* Returns the length of floor not recently visited within `length_m` along the unit vector `direction`,
 * as a fraction of the sensing range. */
float grid_get_unvisited_fraction(const occupancy_grid *grid, pilot_vector position_m, pilot_vector direction,
                                  float length_m);
/* Returns the exploration potential at `position_m`, in [0, 1]. It diffuses from unvisited tiles and
 * occupied tiles absorb it, so it is high toward large unvisited areas, also around corners, and low in
 * recesses. */
float grid_get_exploration_potential(const occupancy_grid *grid, pilot_vector position_m);

#endif
