/* Associates boxes with the user's hand, and estimates its motion in the world frame. */
#ifndef MIDGE_TRACKER_H
#define MIDGE_TRACKER_H

#include "decoys.h"
#include "hand_size.h"
#include "kalman.h"
#include "signals.h"

#define HAND_DISTANCE_M 0.5f

typedef struct {
    pilot_camera camera;
    float score_threshold; /* the detector's; a lower score never starts a track */
    float hand_diagonal_m; /* of the box around the user's open palm; 0 if unknown */
    float distance_m;      /* to keep from the hand */
    bool turning;          /* toward the hand; otherwise the heading is fixed */
    bool measures_size;    /* in flight; otherwise `hand_diagonal_m` is trusted */
} follow_config;

typedef struct {
    kalman hand;            /* at `matched_ms` */
    bool has_track;         /* a track exists, possibly a tentative one */
    bool is_present;        /* the track's confidence has passed the acquisition threshold */
    bool is_verified;       /* it has passed the verification score, so a lost track is awaited */
    bool has_last_position; /* `last_position_m` is set */
    bool is_truncated;      /* its last box touched the frame's edge, so the hand may be nearer */
    bool matched_best_box;  /* the last percept's best box matched this track */
    float score, confidence;
    float width_fraction;   /* the box's width over its diagonal */
    float recent_speed_mps; /* low-pass filtered, horizontal */
    float distractor_s;     /* how long another hand has been detected beside this one */
    float diagonal_m;       /* of the hand's box; it scales all positions */
    size_estimator size;
    decoy_list decoys;
    pilot_vector last_position_m, distractor_m;
    /* Exposure times of the last: percept, matched box, matched box above the threshold, such box while
     * `is_present`, and distractor box. */
    uint32_t percept_ms, matched_ms, detected_ms, last_position_ms, distractor_ms;
} tracker;

/* Updates the track with `percept`. `exposure_state` is the estimate at its exposure. */
void tracker_observe(tracker *t, const follow_config *config, const pilot_percept *percept,
                     const pilot_state *exposure_state);
/* Returns whether the track is present and its measured size is a hand's. */
static inline bool tracker_is_confirmed(const tracker *t) { return t->is_present && t->size.status == SIZE_ACCEPTED; }
/* Returns the hand's predicted motion at `time_ms`. */
kalman_motion tracker_predict(const tracker *t, uint32_t time_ms);
/* Returns whether it is safe to approach the last percept's best box, which another law locates at
 * `best_m`. */
bool tracker_is_target_allowed(const tracker *t, pilot_vector best_m, const pilot_state *state);

#endif
