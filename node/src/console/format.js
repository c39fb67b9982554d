// Numbers and times, for people.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (number) => whole.format(number);
export const rounded = (number) => short.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function scaled(number, units) {
  const [size, unit] = units.findLast(([size]) => number >= size) ?? units[0];
  return `${rounded(number / size)} ${unit}`;
}

export function bytes(number) {
  return scaled(
    number,
    ["B", "KiB", "MiB", "GiB", "TiB"].map((unit, power) => [1024 ** power, unit]),
  );
}

export function duration(ms) {
  return scaled(ms, [
    [1, "ms"],
    [1000, "s"],
    [60_000, "min"],
    [3_600_000, "h"],
    [86_400_000, "d"],
  ]);
}

/** An RFC 3339 time, in the browser's zone. */
export function time(text) {
  const date = new Date(text);
  const local = new Date(date - date.getTimezoneOffset() * 60_000);
  return local.toISOString().slice(0, -1).replace("T", " ");
}
