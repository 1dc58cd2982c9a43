// The frames, their decisions and their drafts. A draft is a frame's edited boxes and its mark.
//
// `frame.decision` is the server's record, draft included. `frame.unsent` is a newer draft, which
// also stays in localStorage until the server has stored it.

import { sendRequest } from "./api.js";

export const store = { directory: "", maxBoxCount: 0, classes: [], drawnClass: null, frames: [] };
export const isEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);
export const isRejected = (frame) => ["failed", "discarded"].includes(frame.state);
export const getBoxes = (frame) => getDraft(frame).edited_boxes ?? frame.boxes;
export const isEdited = (frame) => getDraft(frame).edited_boxes !== null;
export const isMarked = (frame) => getDraft(frame).marked ?? isRejected(frame);
export const hasDraft = (frame) => isEdited(frame) || getDraft(frame).marked !== null;
export const getUnsentFrames = () => store.frames.filter((frame) => frame.unsent);
// A box has its class as a fifth element, unless that is the palm.
export const getClass = (box) => box[4] ?? "palm";
export const withClass = (box, name) => [...box.slice(0, 4), ...(name === "palm" ? [] : [name])];
export const getTargetName = () => (store.classes.length > 1 ? "object" : store.classes[0]);

const storage = getLocalStorage();
const getStoredBoxes = (frame) => frame.decision.edited_boxes ?? frame.boxes;

function getLocalStorage() {
  try {
    return localStorage;
  } catch {
    return null; // The user blocks site data.
  }
}

export function getDraft(frame) {
  const { edited_boxes, marked } = frame.unsent?.draft ?? frame.decision;
  return { edited_boxes, marked };
}

export function getRecord(frame) {
  return { verdict: frame.decision.verdict, boxes: frame.decision.boxes, ...getDraft(frame) };
}

export function updateDraft(frame, changes) {
  const draft = { ...getDraft(frame), ...changes };
  if (isEqual(draft.edited_boxes, frame.boxes)) draft.edited_boxes = null;
  if (draft.marked === isRejected(frame)) draft.marked = null;
  const boxes = draft.edited_boxes ?? frame.boxes;
  frame.unsent = { draft, boxes, baseBoxes: getStoredBoxes(frame), revision: frame.revision };
  storage?.setItem(frame.id, JSON.stringify(frame.unsent));
}

// Stores [frame, record] pairs, or none of them if another tab has changed one of the frames.
export async function saveRecords(pairs) {
  if (!pairs.length) return;
  const sentDrafts = pairs.map(([frame]) => frame.unsent);
  const updates = pairs.map(([{ id, revision }, record]) => ({ id, revision, ...record }));
  const savedFrames = await sendRequest("decisions", updates);
  pairs.forEach(([frame], index) => {
    Object.assign(frame, savedFrames[index]);
    if (frame.unsent !== sentDrafts[index]) return updateDraft(frame, {}); // Edited meanwhile.
    frame.unsent = null;
    storage?.removeItem(frame.id);
  });
}

export const saveDrafts = () => saveRecords(getUnsentFrames().map((f) => [f, getRecord(f)]));

// Returns the set of previously loaded frames that were removed, or reviewed in another tab.
export async function loadFrames() {
  const listing = await sendRequest("frames");
  const previousFrames = new Map(store.frames.map((frame) => [frame.id, frame]));
  const changedFrames = new Set(store.frames);
  store.directory = listing.directory;
  store.classes = listing.classes;
  store.drawnClass ??= listing.classes[0];
  store.maxBoxCount = listing.max_box_count;
  store.frames = listing.frames.map((loaded) => {
    const frame = previousFrames.get(loaded.id) ?? {
      unsent: JSON.parse(storage?.getItem(loaded.id) ?? null),
    };
    if (frame.revision === loaded.revision) changedFrames.delete(frame);
    Object.assign(frame, loaded);
    if (frame.unsent && frame.unsent.revision !== frame.revision) mergeDraft(frame);
    return frame;
  });
  return changedFrames;
}

// Applies this tab's additions and removals to the boxes that another tab has stored.
function mergeDraft(frame) {
  const { draft, boxes, baseBoxes } = frame.unsent;
  const subtract = (from, others) => from.filter((a) => !others.some((b) => isEqual(a, b)));
  const kept = subtract(getStoredBoxes(frame), subtract(baseBoxes, boxes));
  const added = subtract(subtract(boxes, baseBoxes), kept);
  updateDraft(frame, {
    edited_boxes: [...kept, ...added].slice(0, store.maxBoxCount),
    marked: draft.marked ?? frame.decision.marked,
  });
}
