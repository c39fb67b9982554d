// A message's body as bytes, as formatted JSON, and in hex.

const PREVIEW_CHARACTERS = 200;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
/** Deeper levels are not indented further, or a body of brackets would take the square of its size. */
const MAX_INDENT = 40;
const HEX_WIDTH = 16;

/** @param {Api.Content} message */
export function bytesOf({ body, body_base64 = "" }) {
  if (body !== undefined) return new TextEncoder().encode(body);
  return Uint8Array.from(atob(body_base64), (character) => character.charCodeAt(0));
}

/** For a table's row. @param {Api.Content} message */
export function previewOf({ body }) {
  if (body === undefined) return "(binary)";
  return body.length > PREVIEW_CHARACTERS ? `${body.slice(0, PREVIEW_CHARACTERS)}…` : body.trim() || "(blank)";
}

/** Changes only white space: to parse and print it would round large numbers and drop repeated keys.
 * @param {string} text @returns {string | null} Null unless it is an object or an array. */
export function formattedJson(text) {
  try {
    if (!/^\s*[{[]/.test(text) || !JSON.parse(text)) return null;
  } catch {
    return null;
  }
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  const spaced = (text.match(JSON_TOKEN) ?? []).map((token) => {
    if (token === ":") return ": ";
    if (token === "{" || token === "[") depth += 1;
    else if (token === "}" || token === "]") depth -= 1;
    else if (token !== ",") return token;
    return token === "}" || token === "]" ? newLine() + token : token + newLine();
  });
  return spaced.join("");
}

/** @param {Iterable<number>} bytes */
export function hex(bytes, separator = "") {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(separator);
}

/** @param {Uint8Array} bytes */
export function hexDump(bytes) {
  const lines = [];
  for (let start = 0; start < bytes.length; start += HEX_WIDTH) {
    const line = bytes.subarray(start, start + HEX_WIDTH);
    const text = String.fromCharCode(...line).replace(/[^ -~]/g, ".");
    lines.push(`${start.toString(16).padStart(8, "0")}  ${hex(line, " ").padEnd(3 * HEX_WIDTH)} ${text}`);
  }
  return lines.join("\n");
}
