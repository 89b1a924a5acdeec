import { parseJson } from "./json";

const NO_FIGURE = "–";

type Figure = number | null | undefined;

/** Wherever a number is expected, `parseJson` may have kept one that is too large for that. */
function figure(format: (value: number) => string): (value: Figure) => string {
  return (value) => {
    if (value == null) return NO_FIGURE;
    return typeof value === "number" ? format(value) : JSON.stringify(value);
  };
}

const whole = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat(undefined, { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const count = figure(whole.format);
export const compact = figure(short.format);
export const percent = figure((share) => `${whole.format(share * 100)}%`);
export const rate = figure((value) => `${(Math.abs(value) < 10 ? tenths : whole).format(value)}/s`);

export const bytes = figure((size) => {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  return `${tenths.format(size / 1024 ** power)} ${units[power]}`;
});

export const duration = figure((ms) => {
  const seconds = Math.floor(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (ms < 1000) return `${Math.max(ms, 0)} ms`;
  if (seconds < 60) return `${seconds} s`;
  if (minutes < 60) return `${minutes} min`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
});

/** A header may hold any number as a time, so one that is no date is shown as it is. */
export const dateTime = figure((ms) => (Number.isNaN(new Date(ms).getTime()) ? String(ms) : moment.format(ms)));

export function plural(n: number, noun: string): string {
  return `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** Shows what a browser would hide, so that different names look different: "a " is "a␣". */
export function nameText(name: string): string {
  return name
    .replace(/(?! )[\p{C}\p{Z}␣]/gu, (character) => `\\u{${character.codePointAt(0)!.toString(16)}}`)
    .replace(/^ +| +$| {2,}/g, (spaces) => "␣".repeat(spaces.length));
}

export const quoted = (name: string) => `“${nameText(name)}”`;

export function exchangeLabel(name: string): string {
  return name || "(default)";
}

/** A value of an argument or a header. Text is bare, unless it would then read as something else. */
export function valueText(value: unknown, indent = 0): string {
  return typeof value === "string" && value !== "" && parseValue(value) === value
    ? value
    : JSON.stringify(value, null, indent);
}

/** What someone typed for such a value: JSON if it is that, and otherwise text. */
export function parseValue(text: string): unknown {
  try {
    return parseJson(text);
  } catch {
    return text;
  }
}
