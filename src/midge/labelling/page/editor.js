// Drawing, moving, resizing and removing the boxes of one frame.

import { createBoxElement, createElement } from "./images.js";
import { getBoxes, getClass, store, withClass } from "./store.js";

const SIDES = ["n", "s", "w", "e", "nw", "ne", "sw", "se"];
const CORNER_INDEX = { w: 0, n: 1, e: 2, s: 3 };
const MIN_DRAG_PX = 4; // A shorter drag is a click, and a thinner box is discarded.

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const sortCorners = ([a, b, c, d]) => [Math.min(a, c), Math.min(b, d), Math.max(a, c), Math.max(b, d)];
const isSameBox = (first, second) => first.join() === second.join();
const getArea = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);
const containsCentre = ([x0, y0, x1, y1], [a, b, c, d]) =>
  2 * x0 < a + c && a + c < 2 * x1 && 2 * y0 < b + d && b + d < 2 * y1;

export class Editor {
  // `onEdit(frame, boxes)` stores an edit. `dragEnded` is a promise during a drag, and else null.
  constructor({ container, frame }, onEdit) {
    Object.assign(this, { container, frame, onEdit, selectedIndex: 0, dragEnded: null });
    container.classList.add("editor");
    container.onpointerdown = (event) => this.startDrag(event);
    container.oncontextmenu = (event) => event.preventDefault();
    this.drawBoxes(this.boxes);
  }

  get boxes() {
    return getBoxes(this.frame);
  }

  // Returns the candidates that are not among the boxes, best first.
  getSuggestions(boxes = this.boxes) {
    const isCovered = (candidate) => boxes.some((box) => containsCentre(box, candidate.box));
    return this.frame.candidates.filter((candidate) => !isCovered(candidate));
  }

  acceptSuggestion() {
    const [best] = this.getSuggestions();
    if (best) this.setBoxes([...this.boxes, best.box]);
  }

  setBoxes(boxes) {
    this.onEdit(this.frame, boxes);
    this.refresh();
  }

  removeBox(index = this.selectedIndex) {
    if (this.boxes[index]) this.setBoxes(this.boxes.toSpliced(index, 1));
  }

  setClass(name) {
    const box = this.boxes[this.selectedIndex];
    if (box && getClass(box) !== name) this.setBoxes(this.boxes.with(this.selectedIndex, withClass(box, name)));
  }

  refresh() {
    this.selectedIndex = clamp(this.selectedIndex, 0, Math.max(this.boxes.length - 1, 0));
    this.drawBoxes(this.boxes);
  }

  drawBoxes(boxes) {
    const { candidates } = this.frame;
    const suggestions = this.getSuggestions(boxes).map((suggestion, rank) => {
      const note = suggestion.score.toFixed(2) + (rank ? "" : " · A accepts it");
      const node = createBoxElement(suggestion.box, "suggestion", note);
      return Object.assign(node, { suggestion: suggestion.box });
    });
    const boxNodes = boxes.map((box, index) => {
      const score = candidates.find((candidate) => isSameBox(candidate.box, box))?.score;
      const node = createBoxElement(box, index === this.selectedIndex ? "selected" : "", score?.toFixed(2));
      for (const sides of SIDES) node.appendChild(createElement("i", "handle")).dataset.sides = sides;
      return Object.assign(node, { index });
    });
    // Smaller boxes lie on top, so that a click reaches the inner one of two nested boxes.
    suggestions.sort((a, b) => getArea(b.suggestion) - getArea(a.suggestion));
    boxNodes.sort((a, b) => getArea(boxes[b.index]) - getArea(boxes[a.index]));
    this.container.replaceChildren(this.container.firstChild, ...suggestions, ...boxNodes);
  }

  startDrag(start) {
    if (this.dragEnded) return;
    const { index, suggestion } = start.target.closest(".box") ?? {};
    if (start.button === 2 && index !== undefined) this.removeBox(index);
    if (start.button !== 0) return;
    const { container, boxes } = this;
    let bounds;
    const getNormalizedPosition = (event) => {
      bounds = container.getBoundingClientRect(); // An error message may move the image during a drag.
      const { left, top, width, height } = bounds;
      return [(event.clientX - left) / width, (event.clientY - top) / height];
    };
    const [x, y] = getNormalizedPosition(start);
    const isDrawing = index === undefined;
    const [boxIndex, initialBox] = isDrawing ? [boxes.length, [x, y, x, y]] : [index, boxes[index]];
    const sides = isDrawing ? "se" : start.target.dataset.sides;
    let box = null;
    this.selectedIndex = boxIndex;
    let endDrag;
    this.dragEnded = new Promise((resolve) => (endDrag = resolve));
    container.setPointerCapture(start.pointerId);
    container.onpointermove = (event) => {
      const distance = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY);
      if (!box && distance < MIN_DRAG_PX) return;
      const [toX, toY] = getNormalizedPosition(event);
      const corners = applyDrag(initialBox.slice(0, 4), sides, [toX - x, toY - y]);
      box = withClass(corners, isDrawing ? store.drawnClass : getClass(initialBox));
      this.drawBoxes(boxes.toSpliced(boxIndex, 1, box));
    };
    container.onpointerup = container.onpointercancel = () => {
      container.onpointermove = container.onpointerup = container.onpointercancel = null;
      this.dragEnded = null;
      endDrag();
      const minSidePx = box && Math.min((box[2] - box[0]) * bounds.width, (box[3] - box[1]) * bounds.height);
      const result = box ? minSidePx >= MIN_DRAG_PX && box : suggestion;
      if (result) this.setBoxes(boxes.toSpliced(boxIndex, 1, result));
      else this.refresh();
    };
  }
}

// Returns `box` with its `sides`, such as "nw", moved by `shift`. Without `sides`, all of it moves.
function applyDrag(box, sides, shift) {
  if (!sides) {
    const clampedShift = shift.map((offset, axis) => clamp(offset, -box[axis], 1 - box[axis + 2]));
    return box.map((value, index) => clamp(value + clampedShift[index % 2], 0, 1));
  }
  const movingIndices = [...sides].map((side) => CORNER_INDEX[side]);
  const corners = box.map((value, index) => value + movingIndices.includes(index) * shift[index % 2]);
  return sortCorners(corners.map((value) => clamp(value, 0, 1)));
}
