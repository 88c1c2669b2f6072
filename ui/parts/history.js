// Loads the last hour of samples from the broker, and turns them into the points of a chart.

import { getExact } from "../api.js";

/** @import { Sample } from "./chart.js" */

export const STEP_MS = 10_000;
const AGE_SECONDS = 3600;

/**
 * Returns a function that gets `path`. Its first answer also has the samples of these groups of figures. So has the
 * first answer after a pause, such as while the page was hidden.
 * @param {string[]} path
 * @param {("lengths" | "msg_rates" | "data_rates" | "node_stats")[]} groups
 * @returns {<Answer>() => Promise<Answer>}
 */
export function loaderWithHistory(path, groups) {
  const ranges = groups.flatMap((group) => [
    [`${group}_age`, AGE_SECONDS],
    [`${group}_incr`, STEP_MS / 1000],
  ]);
  let loadedAt = -Infinity;
  return async () => {
    const answer = await getExact(path, Date.now() - loadedAt > STEP_MS ? Object.fromEntries(ranges) : {});
    loadedAt = Date.now();
    return answer;
  };
}

/**
 * The points of a chart, the oldest first. They begin just before the first one at which anything had happened.
 * @param {Record<string, PastSample<number | null>[] | undefined>} lines Each line's samples, the latest first
 * @returns {Sample[]}
 */
export function pastValues(lines) {
  const times = Object.values(lines)[0]?.map(({ timestamp }) => timestamp) ?? [];
  // The browser's clock may differ from the broker's, but the latest sample is known to be less than one step old.
  const age = Date.now() - times[0];
  const offset = age - Math.min(Math.max(age, 0), STEP_MS);
  const points = times.map((timestamp, index) => ({
    at: timestamp + offset,
    values: Object.fromEntries(Object.entries(lines).map(([name, samples]) => [name, samples?.[index]?.sample])),
  }));
  const earliest = points.findLastIndex(({ values }) => Object.values(values).some(Boolean));
  return points.slice(0, earliest + 2).reverse();
}

/**
 * Like `pastValues`, with each counter's rise per second from one sample to the next.
 * @param {Record<string, Rate | undefined>} counters
 */
export function pastRates(counters) {
  /** @type {(samples?: PastSample<number>[]) => PastSample<number>[]} */
  const rises = (samples = []) =>
    samples.slice(0, -1).map(({ timestamp, sample }, index) => {
      const earlier = samples[index + 1];
      return { timestamp, sample: (Math.max(sample - earlier.sample, 0) * 1000) / (timestamp - earlier.timestamp) };
    });
  return pastValues(Object.fromEntries(Object.entries(counters).map(([name, it]) => [name, rises(it?.samples)])));
}
