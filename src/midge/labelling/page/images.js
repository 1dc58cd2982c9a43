// Frames and boxes as elements. A box is [x0, y0, x1, y1] normalized to the image, and its class.

import { connection, sendRequest } from "./api.js";
import { getClass, store } from "./store.js";

export function createElement(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export function createImage(frame) {
  return Object.assign(new Image(), { src: `frames/${frame.id}.png`, alt: frame.name });
}

// Resolves to { frame, container } once the image can be drawn, or else to { frame, message, ... }.
export async function loadImage(frame) {
  const image = createImage(frame);
  try {
    await image.decode();
  } catch {
    return { frame, ...(await diagnoseFailure(frame, image.src)) };
  }
  const container = createElement("div", "image-container");
  container.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  container.append(image);
  return { frame, container };
}

// An image element does not expose the cause of a failure, so this requests `url` again.
async function diagnoseFailure(frame, url) {
  const error = await sendRequest(url).catch((error) => error);
  if (connection.isLost) return { message: `${frame.name} is not loaded: no connection.` };
  if (error.isStale) return { message: `${frame.name} has changed on the disk. Reload this page.` };
  return { message: `${frame.name} cannot be read.`, cause: error.message, isUnreadable: true };
}

export function createCell({ container, message, cause = "" }) {
  const cell = createElement("div", "cell");
  cell.append(container ?? Object.assign(createElement("p", "message", message), { title: cause }));
  return cell;
}

export function createBoxElement(values, className = "", note = "") {
  const [x0, y0, x1, y1] = values;
  const box = createElement("div", `box ${className}`);
  const text = `${store.classes.length > 1 ? getClass(values) : ""} ${note}`.trim();
  if (text) box.append(createElement("span", "", text));
  box.style.inset = [y0, 1 - x1, 1 - y1, x0].map((fraction) => `${100 * fraction}%`).join(" ");
  return box;
}
