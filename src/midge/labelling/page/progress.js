// The progress bars: one for all frames, then one per scene.

import { createElement } from "./images.js";

export function createProgressRows(frames, selectedScene, onSelect) {
  const scenes = new Map([[null, frames], ...Map.groupBy(frames, (frame) => frame.scene)]);
  return [...scenes].map(([scene, sceneFrames]) => {
    const countFrames = (state) => sceneFrames.reduce((sum, frame) => sum + (frame.state === state), 0);
    const bar = createElement("span", "bar");
    for (const state of ["passed", "failed", "discarded"]) {
      const percentage = (100 * countFrames(state)) / sceneFrames.length;
      bar.appendChild(createElement("i", state)).style.width = `${percentage}%`;
    }
    const row = createElement("button", "");
    const progressText = `${sceneFrames.length - countFrames("open")} / ${sceneFrames.length}`;
    const title = scene ?? "All scenes";
    row.append(createElement("span", "title", title), createElement("span", "count", progressText), bar);
    row.title = `${title}: ${countFrames("passed")} passed, ${countFrames("failed")} failed`;
    row.setAttribute("aria-pressed", scene === selectedScene);
    row.onclick = () => onSelect(scene);
    return row;
  });
}
