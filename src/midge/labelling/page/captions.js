// The page's text: the caption, the save status, and the message at the end of a list.

import { sendRequest } from "./api.js";
import { createElement } from "./images.js";
import { CLASS_KEYS } from "./input.js";
import { getBoxes, getDraft, getTargetName, getUnsentFrames, hasDraft, isEdited, store } from "./store.js";
import { getPageFrames, SHEET_SIZE } from "./view.js";

export const getElement = (id) => document.getElementById(id);
const setText = (id, text) => (getElement(id).textContent = text);
const formatFrameCount = (count) => `${count} frame${count === 1 ? "" : "s"}`;

export function renderCaption(view) {
  const frames = getPageFrames(view);
  const frame = view.isSheet ? null : frames[0];
  const range = view.isSheet ? `${view.index + 1} to ${view.index + frames.length}` : view.index + 1;
  setText("name", frame ? `${frame.scene} / ${frame.name}` : "");
  setText("state", frame ? describeState(frame) : "");
  getElement("state").className = frame && !hasDraft(frame) ? frame.state : "";
  setText("pass", frame && !getBoxes(frame).length ? `Pass as no ${getTargetName()}` : "Pass");
  setText("position", frames.length ? `${range} of ${view.queue.length}` : "");
  setText("other-view", view.isSheet ? "One at a time" : `Sheet of ${SHEET_SIZE}`);
  for (const node of document.querySelectorAll(".target")) node.textContent = getTargetName();
  getElement("classes").replaceChildren(...(store.classes.length > 1 ? store.classes.map(createClassButton) : []));
}

function createClassButton(name, index) {
  const button = createElement("button", "", `${name} `);
  if (CLASS_KEYS[index]) button.append(createElement("kbd", "", CLASS_KEYS[index]));
  button.dataset.action = `class-${index}`;
  button.ariaPressed = name === store.drawnClass;
  return button;
}

function describeState(frame) {
  const prefix = frame.state === "open" ? "" : `${frame.state}; `;
  if (getDraft(frame).marked) return `${prefix}marked to fail on a sheet`;
  if (isEdited(frame)) return `${prefix}edited: pass to use these boxes`;
  if (frame.state !== "open") return frame.state;
  if (!frame.labelled) return "not labelled by a model";
  if (frame.decision.verdict === "fail") return "failed before; these boxes are new";
  return frame.boxes.length ? "" : `no box: passing confirms that there is no ${getTargetName()}`;
}

export function renderSaveStatus(errorMessage) {
  const unsentCount = getUnsentFrames().length;
  const draftCount = store.frames.filter(hasDraft).length;
  let status = errorMessage ? "" : "All decisions saved";
  if (draftCount) status = `Saved; ${draftCount} edited or marked`;
  if (unsentCount) status = errorMessage ? `${formatFrameCount(unsentCount)} kept in this browser` : "Saving…";
  setText("saved", status);
  // An alert is announced again whenever its text is set.
  if (getElement("error").textContent !== errorMessage) setText("error", errorMessage);
  getElement("error").hidden = !errorMessage;
}

export async function createEndMessage() {
  const message = createElement("p", "message", "No more frames in this list.\n");
  const openCount = store.frames.filter((frame) => frame.state === "open").length;
  const draftCount = store.frames.filter(hasDraft).length;
  if (draftCount) message.append(`The list “Edited or marked” has ${formatFrameCount(draftCount)}.\n`);
  if (openCount) {
    message.append(`${openCount} left to review: choose “All scenes” and “To review”.`);
    return message;
  }
  try {
    const { command } = await sendRequest("next-command");
    message.append("All is reviewed. Correct the failed frames here, or create a dataset:", createElement("code", "", command));
  } catch (error) {
    message.append(`All is reviewed. ${error.message}`);
  }
  return message;
}
