// A view is an immutable list of frames, `queue`, and the `index` of the first one on screen.

import { hasDraft, store } from "./store.js";

export const SHEET_SIZE = 20;
export const INITIAL_VIEW = {
  isSheet: false, scene: null, show: "open", order: "uncertain", queue: [], index: 0, previous: null,
};
const COMPARATORS = {
  uncertain: (a, b) => a.certainty - b.certainty,
  certain: (a, b) => b.certainty - a.certainty,
  time: () => 0,
};

const getPageSize = (view) => (view.isSheet ? SHEET_SIZE : 1);

export function getPageFrames(view, pageOffset = 0) {
  const start = view.index + pageOffset * getPageSize(view);
  return view.queue.slice(start, start + getPageSize(view));
}

function matchesFilter({ scene, show }, frame) {
  const isListed = show === "drafts" ? hasDraft(frame) : ["all", frame.state].includes(show);
  return isListed && [null, frame.scene].includes(scene);
}

export function buildView(view, changes = {}) {
  const next = { ...view, index: 0, previous: null, ...changes };
  const queue = store.frames.filter((frame) => matchesFilter(next, frame));
  return { ...next, queue: queue.sort(COMPARATORS[next.order]) };
}

export function toggleSheet(view) {
  const opposite = { uncertain: "certain", certain: "uncertain" };
  const hasDefaultOrder = view.order === (view.isSheet ? "certain" : "uncertain");
  const order = hasDefaultOrder ? opposite[view.order] : view.order;
  return buildView(view, { isSheet: !view.isSheet, order });
}

// After the last page, the open frames that were skipped are queued again.
export function moveForward(view) {
  const index = view.index + (getPageFrames(view).length ? getPageSize(view) : 0);
  if (index >= view.queue.length && view.show === "open") {
    const skipped = buildView(view, { previous: view });
    if (skipped.queue.length) return skipped;
  }
  return { ...view, index };
}

export function moveBack(view) {
  if (!view.index) return view.previous ?? view;
  return { ...view, index: Math.max(view.index - getPageSize(view), 0) };
}

// Removes those of `changedFrames` that no longer exist or no longer match the filter.
export function pruneView(view, changedFrames) {
  const existing = new Set(store.frames);
  const isKept = (f) => !changedFrames.has(f) || (existing.has(f) && matchesFilter(view, f));
  const index = view.queue.slice(0, view.index).filter(isKept).length;
  const pruned = { ...view, index, queue: view.queue.filter(isKept) };
  return getPageFrames(pruned).length ? pruned : moveForward(pruned);
}
