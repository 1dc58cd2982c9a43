// Edits and decisions, and the undo stack that reverts them.

import { getBoxes, getDraft, getRecord, isEdited, isEqual, isMarked, isRejected } from "./store.js";
import { saveRecords, store, updateDraft } from "./store.js";

// An edit is { frame, editedBoxes }; a decision is { view, changes: [{ frame, before, after }] }.
let undoStack = [];

export function editBoxes(frame, boxes) {
  if (boxes.length > store.maxBoxCount) throw new Error(`At most ${store.maxBoxCount} boxes fit in a frame.`);
  undoStack.push({ frame, editedBoxes: getDraft(frame).edited_boxes });
  // The server's precision, so that stored boxes compare equal to these.
  const roundBox = (box) => box.map((x, index) => (index < 4 ? Number(x.toFixed(5)) : x));
  updateDraft(frame, { edited_boxes: boxes.map(roundBox) });
}

export function createPass(boxes) {
  return { verdict: "pass", boxes, edited_boxes: null, marked: null };
}

// A failure applies to the proposed boxes, so the user's boxes are kept as a draft.
export function createRejection(frame, verdict) {
  const hasEditedBoxes = !isEqual(getBoxes(frame), frame.proposed);
  const boxes = verdict === "fail" ? frame.proposed : [];
  return { verdict, boxes, edited_boxes: hasEditedBoxes ? getBoxes(frame) : null, marked: null };
}

// Returns a [frame, record] pair for each frame that passing the sheet changes.
export function createSheetRecords(frames) {
  return frames.flatMap((frame) => {
    if (isMarked(frame)) return isRejected(frame) ? [] : [[frame, createRejection(frame, "fail")]];
    return frame.state === "passed" && !isEdited(frame) ? [] : [[frame, createPass(getBoxes(frame))]];
  });
}

export async function saveDecisions(pairs, view) {
  const changes = pairs.map(([frame, after]) => ({ frame, before: getRecord(frame), after }));
  await saveRecords(pairs);
  if (changes.length) undoStack.push({ view, changes });
}

// Reverts the last edit of `frame`, if it is later than the last decision. Returns whether it did.
export function undoEdit(frame) {
  const index = undoStack.findLastIndex((entry) => entry.changes || entry.frame === frame);
  if (!undoStack[index]?.frame) return false;
  updateDraft(frame, { edited_boxes: undoStack.splice(index, 1)[0].editedBoxes });
  return true;
}

// Reverts the last decision, but no edit or mark made since. Returns its view, or null.
export async function undoDecision() {
  const entry = undoStack.findLast(({ changes }) => changes);
  if (!entry) return null;
  const pairs = entry.changes.map(({ frame, before, after }) => {
    const later = Object.entries(getDraft(frame)).filter(([key, value]) => !isEqual(value, after[key]));
    return [frame, { ...before, ...Object.fromEntries(later) }];
  });
  await saveRecords(pairs);
  undoStack = undoStack.filter((other) => other !== entry);
  return entry.view;
}

// Undo must not overwrite what another tab has since stored for `changedFrames`.
export function pruneUndoStack(changedFrames) {
  const isUnchanged = ({ frame }) => !changedFrames.has(frame);
  for (const entry of undoStack) entry.changes &&= entry.changes.filter(isUnchanged);
  undoStack = undoStack.filter((entry) => entry.changes?.length ?? isUnchanged(entry));
}
