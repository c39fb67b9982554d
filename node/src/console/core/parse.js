// Reads what people type, and whatever `format.js` has shown them. Each function throws if it cannot.

import { BYTE_UNITS, TIME_UNITS } from "./format.js";

/** @import { Units } from "./format.js" */

const WHOLE = /^(\d+|\d{1,3}(,\d{3})+)$/;
const TIME = /^(\d{4}-\d\d-\d\d)(?:[T\s]+(\d\d:\d\d)(:\d\d(?:\.\d+)?)?)?\s*(Z|UTC)?([+-]\d\d:\d\d)?$/i;

export const TIME_HINT = `Such as 2026-03-01 09:30:00. In ${Intl.DateTimeFormat().resolvedOptions().timeZone} time, unless it ends in a zone.`;

/** @param {string} text @param {string} what */
const refused = (text, what) => new Error(text === "" ? `give ${what}` : `"${text}" is not ${what}`);

/** @param {string} text */
export function parseWhole(text, what = "a whole number") {
  const number = Number(text.replaceAll(",", ""));
  if (!WHOLE.test(text) || !Number.isSafeInteger(number)) throw refused(text, what);
  return number;
}

/** Returns RFC 3339. @param {string} text */
export function parseTime(text) {
  const [, day, minute = "00:00", second = ":00", utc, offset] = text.match(TIME) ?? [];
  const date = new Date(`${day}T${minute}${second}${offset ?? (utc ? "Z" : "")}`);
  // `Date` would take 31 February for 3 March.
  if (Number.isNaN(date.getTime()) || !new Date(day).toISOString().startsWith(day)) {
    throw refused(text, "a time such as 2026-03-01 09:30:00");
  }
  return date.toISOString();
}

/** @param {string} text @param {Units} units @param {string} what */
function parseScaled(text, units, what) {
  if (text === "0") return 0;
  const [, number, unit] = text.match(/^(\d+(?:\.\d+)?)\s*([a-z]+)$/i) ?? [];
  const size = units.find(([name]) => name.toLowerCase() === unit?.toLowerCase())?.[1];
  if (!size) throw refused(text, what);
  // Upwards, since 0 means "no limit".
  return Math.ceil(Number((Number(number) * size).toFixed(3)));
}

/** @param {string} text */
export const parseDuration = (text) => parseScaled(text, TIME_UNITS, "a duration such as 30 s, 5 min, 12 h or 3 d");
/** @param {string} text */
export const parseBytes = (text) => parseScaled(text, BYTE_UNITS, "a size such as 500 MiB or 10 GiB");

/** @param {string} text */
export function parseList(text, separator = ",") {
  return text
    .split(separator)
    .map((item) => item.trim())
    .filter(Boolean);
}

/** One `name=value` on each line. @param {string} text */
export function parseProperties(text) {
  const pairs = parseList(text, "\n").map((line) => {
    const [, name, value] = line.match(/^([^=]+)=(.*)$/) ?? [];
    if (!name) throw refused(line, "name=value");
    return [name.trim(), value.trim()];
  });
  return Object.fromEntries(pairs);
}
