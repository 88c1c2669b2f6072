// Formats counts, sizes and times for people to read. An unknown value is shown as a dash.

/** @typedef {(value: number | null | undefined) => string} Format */

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const brief = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

/** @type {(format: (value: number) => string) => Format} */
const known = (format) => (value) => (value === null || value === undefined ? "–" : format(value));

/** @type {(units: Record<string, number>) => Format} */
const inUnits = (units) =>
  known((value) => {
    const all = Object.entries(units);
    const [unit, size] = all.findLast(([, size]) => value >= size) ?? all[0];
    return `${short.format(value / size)} ${unit}`;
  });

export const count = known(whole.format);
export const compact = known(brief.format);
export const percent = known((share) => `${whole.format(share * 100)} %`);
export const rate = known((value) => `${value < 10 ? Number(value.toFixed(1)) : whole.format(value)}/s`);
export const bytes = inUnits({ B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40 });
export const byteRate = known((value) => `${bytes(Math.round(value))}/s`);
export const duration = inUnits({ µs: 1e-3, ms: 1, s: 1e3, min: 6e4, h: 3.6e6, days: 8.64e7 });
export const moment = known((ms) =>
  new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }),
);

/** An offset or an id, with every digit and no separators, so that it can be copied. @param {Exact | null} [value] */
export const digits = (value) => String(value ?? "–");

/** @type {(amount: number, noun: string) => string} */
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @type {(of: { message_stats?: Rates }, event: string) => number} */
export const rateOf = (of, event) => of.message_stats?.[`${event}_details`]?.rate ?? 0;

/** @type {(value: unknown) => string} */
export const asText = (value) => (typeof value === "string" && value !== "" ? value : JSON.stringify(value));

/** @type {(error: unknown) => string} */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** One character for each byte, which is how headers take text. @param {string} text */
export const utf8Bytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
