// Calls the public HTTP API of the node that served this page.

const TIMEOUT_MS = 15_000;
const STORAGE_KEY = "holdfast-user";

/** Fires `unauthenticated` when the node wants a login. */
export const events = new EventTarget();

export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }

  /** Whether the same request may well succeed a moment later. */
  get passing() {
    return this.code === "unreachable" || this.code === "unavailable";
  }
}

/** The login, which lasts as long as the tab. */
export const user = {
  get: () => JSON.parse(sessionStorage.getItem(STORAGE_KEY)),
  set: (login) => sessionStorage.setItem(STORAGE_KEY, JSON.stringify(login)),
};

/** A template tag that escapes each value as one segment of a path. */
export function path(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

export async function request(method, url, body, login = user.get()) {
  const headers = login ? { authorization: `Basic ${base64(`${login.accessKey}:${login.secret}`)}` } : {};
  const options = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(url, options).catch(() => {
    throw new ApiError("unreachable", "the node does not answer");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  if (response.status === 401) events.dispatchEvent(new Event("unauthenticated"));
  throw new ApiError(reply?.error?.code ?? "unreachable", reply?.error?.message ?? `status ${response.status}`);
}

export async function call(method, url, body) {
  return (await request(method, url, body)).json();
}

export function get(url, query) {
  return call("GET", query ? `${url}?${new URLSearchParams(query)}` : url);
}

function base64(text) {
  return btoa(String.fromCharCode(...new TextEncoder().encode(text)));
}

/** Repeats `step` until `signal` aborts, resting while the tab is hidden. */
export async function repeat(signal, step, pauseMs = 1000) {
  while (!signal.aborted) {
    if (!document.hidden) await step();
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
}
