// Rendering and action handlers. The page advances only after a decision is saved.

import { connection, DISCONNECTED_MESSAGE, followRestarts } from "./api.js";
import { createEndMessage, getElement, renderCaption, renderSaveStatus } from "./captions.js";
import { createPass, createRejection, createSheetRecords, editBoxes } from "./changes.js";
import { pruneUndoStack, saveDecisions, undoDecision, undoEdit } from "./changes.js";
import { Editor } from "./editor.js";
import { listenForInput } from "./input.js";
import { createBoxElement, createCell, createImage, loadImage } from "./images.js";
import { createProgressRows } from "./progress.js";
import { getBoxes, getUnsentFrames, isEdited, isMarked, loadFrames, saveDrafts } from "./store.js";
import { store, updateDraft } from "./store.js";
import { buildView, getPageFrames, INITIAL_VIEW, moveBack, moveForward } from "./view.js";
import { pruneView, toggleSheet } from "./view.js";

// A decision counts only if its frames were visible this long when the key was pressed, and the
// key is not part of a burst.
const MIN_VISIBLE_MS = { frame: 250, sheet: 500, unrequested: 1500 };
const MIN_DECISION_INTERVAL_MS = 200;
const RETRY_INTERVAL_MS = 1000;
const STALE_MESSAGE =
  "A frame was changed in another tab or on the disk, so no decision was saved. " +
  "The page is now up to date. Your boxes and marks are in the list “Edited or marked”.";

let view = INITIAL_VIEW;
let unrequestedView = null; // The last view that a conflict or a reconnection caused.
// The rendered state. `cells` are the results of `loadImage` for the frames of `view`.
let screen = { view, cells: [], editor: null, readyAtMs: Infinity };
let lastDecisionMs = -Infinity;
let errorMessage = "";
let taskQueue = Promise.resolve();
let retryTimer = null;

// Each returns the [frame, record] pairs to save, or a falsy value if it does not apply.
const decisions = {
  pass() {
    const frames = screen.cells.filter((cell) => cell.container).map((cell) => cell.frame);
    if (!frames.length) return null;
    return view.isSheet ? createSheetRecords(frames) : [[frames[0], createPass(getBoxes(frames[0]))]];
  },
  fail: (frame) => frame && [[frame, createRejection(frame, "fail")]],
  noPalm: (frame) => frame && [[frame, createPass([])]],
  discard() {
    const { frame, container, isUnreadable } = screen.cells[0] ?? {};
    return !view.isSheet && (container || isUnreadable) && [[frame, createRejection(frame, "discard")]];
  },
};

const edits = {
  accept: (editor) => editor.acceptSuggestion(),
  remove: (editor) => editor.removeBox(),
  revert: (editor) => isEdited(editor.frame) && editor.setBoxes(editor.frame.boxes),
  copy(editor) {
    const frames = store.frames.filter((frame) => frame.scene === editor.frame.scene);
    const currentIndex = frames.indexOf(editor.frame);
    const [nearest] = [...frames.keys()]
      .filter((index) => index !== currentIndex && frames[index].state === "passed" && frames[index].boxes.length)
      .sort((a, b) => Math.abs(a - currentIndex) - Math.abs(b - currentIndex));
    if (nearest !== undefined) editor.setBoxes(frames[nearest].boxes);
  },
};

const commands = {
  async undo() {
    if (screen.editor && undoEdit(screen.editor.frame)) {
      screen.editor.refresh();
      return renderCaption(view);
    }
    const decisionView = await undoDecision();
    if (decisionView) view = { ...decisionView };
  },
  back: () => (view = moveBack(view)),
  skip: () => (view = moveForward(view)),
  view: () => (view = toggleSheet(view)),
  brighten: () => getElement("brighten").setAttribute("aria-pressed", document.body.classList.toggle("bright")),
};

// Edits and decisions apply only to the screen that was visible at `timeMs`, the input event's time.
function handleAction(name, timeMs) {
  const target = screen;
  if (commands[name]) return enqueueTask(commands[name]);
  if (name.startsWith("class-")) return enqueueTask(() => selectClass(store.classes[name.slice(6)], target));
  if (edits[name]) return enqueueTask(() => target === screen && screen.editor && edits[name](screen.editor));
  const isDeliberate = timeMs >= Math.max(target.readyAtMs, lastDecisionMs + MIN_DECISION_INTERVAL_MS);
  lastDecisionMs = timeMs;
  enqueueTask(async () => {
    if (!isDeliberate || target !== screen) {
      getElement("notice").hidden = false;
      return;
    }
    const pairs = decisions[name](screen.editor?.frame);
    if (!pairs) return;
    await saveDecisions(pairs, view);
    view = moveForward(view);
  });
}

// Sets the class of new boxes, and of the selected one if `target` is still the screen.
function selectClass(name, target) {
  if (!name) return;
  store.drawnClass = name;
  if (target === screen) screen.editor?.setClass(name);
  renderCaption(screen.view);
}

function handleEdit(frame, boxes) {
  try {
    editBoxes(frame, boxes);
    renderCaption(screen.view);
    enqueueTask(() => {});
  } catch (error) {
    enqueueTask(() => Promise.reject(error));
  }
}

// Tasks run one at a time, so that key presses keep their order. Each also saves unsent drafts.
function enqueueTask(task) {
  if (store.frames.length) renderSaveStatus(errorMessage);
  taskQueue = taskQueue.then(async () => {
    await screen.editor?.dragEnded;
    const [previousMessage, wasLost] = [errorMessage, connection.isLost];
    errorMessage = "";
    await reportErrors(task);
    if (!connection.isLost) await reportErrors(saveDrafts);
    if (view !== screen.view) await renderScreen();
    if (connection.isLost) errorMessage ||= wasLost ? previousMessage : DISCONNECTED_MESSAGE;
    renderSaveStatus(errorMessage);
    const needsRetry = connection.isLost || (errorMessage && getUnsentFrames().length);
    if (needsRetry) retryTimer ??= setTimeout(enqueueRetry, RETRY_INTERVAL_MS);
  });
}

function enqueueRetry() {
  enqueueTask(async () => {
    retryTimer = null;
    if (connection.isLost) await reconnect();
  });
}

async function reconnect() {
  try {
    await reloadFrames();
  } catch (error) {
    if (!connection.isLost) errorMessage = error.message;
  }
}

async function reportErrors(task) {
  try {
    await task();
  } catch (error) {
    errorMessage = `Not saved: ${error.message}`;
    if (!error.isStale) return;
    errorMessage = STALE_MESSAGE;
    await reloadFrames().then(saveDrafts).catch((cause) => (errorMessage = `Not saved: ${cause.message}`));
  }
}

async function reloadFrames() {
  const isFirstLoad = !store.directory;
  const changedFrames = await loadFrames();
  pruneUndoStack(changedFrames);
  if (isFirstLoad) {
    document.title = `${store.directory.split("/").at(-1)} · midge review`;
    followRestarts(store.directory);
    view = buildView(view);
  } else {
    view = pruneView(view, changedFrames);
    unrequestedView = view;
  }
}

function configureTile({ frame, container }) {
  container.classList.add("tile");
  container.classList.toggle("marked", isMarked(frame));
  container.title = `${frame.scene} / ${frame.name}`;
  container.append(...getBoxes(frame).map((box) => createBoxElement(box)));
  container.onclick = () => {
    updateDraft(frame, { marked: container.classList.toggle("marked") });
    enqueueTask(() => {});
  };
}

async function renderScreen() {
  const cells = await Promise.all(getPageFrames(view).map(loadImage));
  const nodes = cells.length ? cells.map(createCell) : [await createEndMessage()];
  await screen.editor?.dragEnded;
  const loaded = cells.filter((cell) => cell.container);
  if (view.isSheet) loaded.forEach(configureTile);
  const editor = !view.isSheet && loaded.length ? new Editor(loaded[0], handleEdit) : null;
  screen = { view, cells, editor, readyAtMs: Infinity };
  getElement("viewport").replaceChildren(...nodes);
  getElement("scenes").replaceChildren(...createProgressRows(store.frames, view.scene, (scene) => handleFilter({ scene })));
  document.body.dataset.view = view.isSheet ? "sheet" : "one";
  for (const name of ["show", "order"]) getElement(name).value = view[name];
  getElement("notice").hidden = true;
  renderCaption(view);
  enableDecisionsAfterPaint(screen);
  if (!connection.isLost) [1, 2].flatMap((pageOffset) => getPageFrames(view, pageOffset)).forEach(createImage);
}

function enableDecisionsAfterPaint(target) {
  const kind = target.view.isSheet ? "sheet" : "frame";
  const delayMs = MIN_VISIBLE_MS[target.view === unrequestedView ? "unrequested" : kind];
  const buttons = Object.keys(decisions).map((name) => document.querySelector(`[data-action=${name}]`));
  const setDisabled = (isDisabled) => buttons.forEach((button) => (button.ariaDisabled = isDisabled));
  setDisabled(true);
  requestAnimationFrame(() => {
    target.readyAtMs = performance.now() + delayMs;
    setTimeout(() => target === screen && setDisabled(false), delayMs);
  });
}

function handleFilter(changes) {
  enqueueTask(() => (view = buildView(view, changes)));
}

listenForInput(handleAction, handleFilter);
addEventListener("beforeunload", (event) => {
  if (errorMessage && getUnsentFrames().length) event.preventDefault();
});
enqueueTask(reconnect);
