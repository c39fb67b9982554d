// Numbers and times, for people. `parse.js` reads them back.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @typedef {[name: string, size: number][]} Units */

/** @type {Units} */
export const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"].map((name, power) => [name, 1024 ** power]);
/** @type {Units} */
export const TIME_UNITS = Object.entries({ ms: 1, s: 1000, min: 60_000, h: 3_600_000, d: 86_400_000 });

/** @param {number} number */
export const count = (number) => whole.format(number);
/** @param {number} number */
export const rounded = (number) => short.format(number);
/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** @param {unknown} error */
export const reason = (error) => sentence(error instanceof Error ? error.message : `${error}`);
/** @template T @param {T[]} items @param {(item: T) => number} value */
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

/** @param {number} number @param {Units} units */
function scaled(number, units) {
  const [name, size] = units.findLast(([, size]) => number >= size) ?? units[0];
  return `${rounded(number / size)} ${name}`;
}

/** @param {number} number */
export const bytes = (number) => scaled(number, BYTE_UNITS);
/** @param {number} ms */
export const duration = (ms) => scaled(ms, TIME_UNITS);

/** Without rounding, for settings. @param {number} number @param {Units} units */
export function exact(number, units) {
  const [name, size] = units.findLast(([, size]) => number >= size && number % size === 0) ?? units[0];
  return `${number / size} ${name}`;
}

/** In the browser's zone, which it names. @param {string | number} moment RFC 3339, or Unix milliseconds. */
export function time(moment) {
  const date = new Date(moment);
  const east = -date.getTimezoneOffset() * 60_000;
  const local = new Date(date.getTime() + east).toISOString().slice(0, -1).replace("T", " ");
  const offset = (east < 0 ? "-" : "+") + new Date(Math.abs(east)).toISOString().slice(11, 16);
  return `${local} UTC${east === 0 ? "" : offset}`;
}
