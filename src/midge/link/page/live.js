// Draws the newest frame, marks it as stale after a timeout, and reconnects to a restarted midge.
const STALE_AFTER_MS = 600;
const STATUS_PERIOD_MS = 100;
const RETRY_DELAY_MS = 300;
const REQUEST_TIMEOUT_MS = 3000;

const canvas = document.querySelector("canvas");
const banner = document.querySelector("[role=status]");
let frameNumber = 0;
let frameTimeMs = null;
let isConnected = true;
let key = null;

async function fetchResponse(path) {
  const response = await fetch(path, {
    cache: "no-store",
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
  if (!response.ok) throw new Error(`${path}: status ${response.status}`);
  return response;
}

async function fetchJson(path) {
  return (await fetchResponse(path)).json();
}

async function loadKey() {
  const bytes = new Uint8Array(await fetchJson("key"));
  return crypto.subtle.importKey("raw", bytes, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
}

async function drawNextFrame() {
  const response = await fetchResponse(`frame?after=${frameNumber}`);
  if (response.status === 204) return;
  const timeMs = performance.now() - Number(response.headers.get("X-Frame-Age-Ms"));
  const image = await createImageBitmap(await response.blob());
  [canvas.width, canvas.height] = [image.width, image.height];
  canvas.getContext("2d").drawImage(image, 0, 0);
  image.close();
  frameNumber = Number(response.headers.get("X-Frame-Number"));
  frameTimeMs = timeMs;
}

// Each process serves the page under a new secret path, which it returns for an HMAC of its nonce.
async function navigateToRestartedServer() {
  const challenge = new TextEncoder().encode(`${location.port} ${await fetchJson("/resume")}`);
  const signature = new Uint8Array(await crypto.subtle.sign("HMAC", key, challenge));
  const proof = Array.from(signature, (byte) => byte.toString(16).padStart(2, "0")).join("");
  const path = await fetchJson(`/resume/${proof}`);
  if (path !== location.pathname) location.pathname = path;
}

function getStatusText() {
  const ageMs = performance.now() - frameTimeMs;
  if (!isConnected) return "Stale: midge has exited or does not respond. Waiting to reconnect";
  if (frameTimeMs === null) return "Waiting for the first frame";
  return ageMs > STALE_AFTER_MS ? `Stale: no new frame for ${Math.round(ageMs / 1000)} s` : "";
}

function updateStatus() {
  const text = getStatusText();
  if (banner.textContent !== text) banner.textContent = text;
  document.body.classList.toggle("stale", text !== "");
  document.title = text ? "midge: no live image" : "midge live";
}

setInterval(updateStatus, STATUS_PERIOD_MS);
for (;;) {
  try {
    key ??= await loadKey();
    await drawNextFrame();
    isConnected = true;
  } catch {
    isConnected = false;
    await navigateToRestartedServer().catch(() => {});
    await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
  }
  updateStatus();
}
