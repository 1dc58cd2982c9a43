// Keys, buttons and selectors, as named actions.

export const CLASS_KEYS = "1234567890";
const KEY_ACTIONS = {
  " ": "pass", enter: "pass", p: "pass", f: "fail", n: "noPalm", x: "discard", c: "copy",
  u: "undo", z: "undo", s: "view", b: "brighten", delete: "remove", backspace: "remove",
  a: "accept", r: "revert", arrowleft: "back", arrowright: "skip",
  ...Object.fromEntries([...CLASS_KEYS].map((key, index) => [key, `class-${index}`])),
};

// Calls `onAction(name, timeMs)`, and `onFilter({ show })` or `onFilter({ order })`.
export function listenForInput(onAction, onFilter) {
  let isUsingKeyboard = false;
  addEventListener("pointerdown", () => (isUsingKeyboard = false));
  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    if (event.target.matches("select")) {
      isUsingKeyboard = true; // Letters choose an option here.
      if (key === "escape") event.target.blur();
      return;
    }
    const isModified = event.altKey || ((event.ctrlKey || event.metaKey) && (key !== "z" || event.shiftKey));
    const pressesButton = event.target.matches("button:focus-visible") && [" ", "enter"].includes(key);
    if (!KEY_ACTIONS[key] || isModified || (pressesButton && !event.repeat)) return;
    event.preventDefault();
    // A key that is held down must not decide on frames that were not displayed.
    if (!event.repeat || key.startsWith("arrow")) onAction(KEY_ACTIONS[key], event.timeStamp);
  });
  addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (event.detail) button?.blur(); // Otherwise the space bar would press it again.
    if (button?.dataset.action) onAction(button.dataset.action, event.timeStamp);
  });
  for (const select of document.querySelectorAll("select")) {
    select.onchange = () => {
      // The focus stays while typing, or the rest of an option's name would act on the frame.
      if (!isUsingKeyboard) select.blur();
      onFilter({ [select.id]: select.value });
    };
  }
}
