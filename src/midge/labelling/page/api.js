// Requests to `midge review`, and the state of the connection.

export const DISCONNECTED_MESSAGE =
  "midge review has stopped. Start it again, and open the address that it prints.";
export const connection = { isLost: false };

// `isStale` means that the server has a newer state of a frame than the page.
export class RequestError extends Error {
  constructor(message, isStale = false) {
    super(message);
    this.isStale = isStale;
  }
}

export async function sendRequest(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => null);
  const result = await response?.json().catch(() => null);
  // A restarted server has a new secret, and answers the previous address with a plain 404.
  connection.isLost = !result && (!response || response.ok || response.status === 404);
  if (connection.isLost) throw new RequestError(DISCONNECTED_MESSAGE);
  if (response.ok) return result;
  const message = result?.error ?? `midge review answered with HTTP status ${response.status}`;
  throw new RequestError(message, result?.stale);
}

// Announces this tab's address, and adopts that of any later tab on the same `directory`.
export function followRestarts(directory) {
  const channel = new BroadcastChannel(directory);
  channel.postMessage(location.pathname);
  channel.onmessage = ({ data }) => history.replaceState(null, "", data);
}
