// Calls the public HTTP API of the node that served this page.

const TIMEOUT_MS = 15_000;
const STORAGE_KEY = "holdfast-user";
const PASSING = ["unreachable", "unavailable", "overloaded", "rate_limited"];

/** @typedef {{accessKey: string, secret: string}} Login */
/** @typedef {Record<string, string | number | undefined>} Query */

/** Fires `unauthenticated` when the node wants a login, and `changed` after the user has changed something. */
export const events = new EventTarget();

export class ApiError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Whether the same request may well succeed a moment later. @param {unknown} error */
export const isPassing = (error) => error instanceof ApiError && PASSING.includes(error.code);

/** The login, which lasts as long as the tab. */
export const user = {
  /** @returns {Login | null} */
  get: () => JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "null"),
  /** @param {Login | null} login */
  set: (login) => sessionStorage.setItem(STORAGE_KEY, JSON.stringify(login)),
};

/** A template tag that escapes each value as one segment of a path.
 * @param {TemplateStringsArray} parts @param {...(string | number)} values */
export function path(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

/** Leaves out what is empty. @param {string} url @param {Query} query */
export function withQuery(url, query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  return given.length > 0 ? `${url}?${new URLSearchParams(given.map(([name, value]) => [name, `${value}`]))}` : url;
}

/** Returns the text of a successful reply.
 * @param {string} method @param {string} url
 * @param {{body?: unknown, login?: Login | null, signal?: AbortSignal}} options */
export async function request(method, url, { body, login = user.get(), signal } = {}) {
  const headers = new Headers(login ? { authorization: basic(login) } : {});
  const limit = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(signal ? [signal] : [])]);
  const exchange = async () => {
    // Through its cache, a browser makes a request wait for an earlier one with the same address.
    const response = await fetch(url, {
      method,
      headers,
      body: JSON.stringify(body),
      signal: limit,
      cache: "no-store",
    });
    return { status: response.status, text: await response.text() };
  };
  const { status, text } = await exchange().catch(() => {
    throw new ApiError("unreachable", "the node does not answer");
  });
  if (status < 300) return text;
  if (status === 401) events.dispatchEvent(new Event("unauthenticated"));
  throw refusal(status, text);
}

/** @param {Login} login */
function basic({ accessKey, secret }) {
  return `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${accessKey}:${secret}`)))}`;
}

/** @param {number} status @param {string} text */
function refusal(status, text) {
  try {
    const { code, message } = JSON.parse(text).error;
    return new ApiError(code, message);
  } catch {
    // Not the node's own answer, but a proxy's.
    return new ApiError("unreachable", `the node does not answer (status ${status})`);
  }
}

/** @param {string} url @param {Query} query @param {AbortSignal} [signal] */
export async function get(url, query = {}, signal) {
  return JSON.parse(await request("GET", withQuery(url, query), { signal }));
}

/** A `POST` that changes nothing. @param {string} url @param {unknown} body */
export async function dryRun(url, body) {
  return JSON.parse(await request("POST", url, { body }));
}

/** @param {string} method @param {string} url @param {unknown} [body] */
export async function change(method, url, body) {
  try {
    return JSON.parse(await request(method, url, { body }));
  } catch (error) {
    if (!(error instanceof ApiError) || !["unreachable", "outcome_unknown"].includes(error.code)) throw error;
    throw new ApiError("outcome_unknown", `this may or may not have taken effect: ${error.message}`);
  }
}
