// What the Node scripts share.
import { setTimeout as sleep } from "node:timers/promises";

export const workload = process.argv[2];
export const size = Number(process.argv[3]);

/**
 * Gives the milliseconds that `work` takes.
 * @param {() => Promise<unknown>} work
 */
export async function timed(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

/**
 * @param {() => Promise<boolean>} done
 * @param {number} pause milliseconds between two looks
 */
export async function until(done, pause) {
  while (!(await done())) await sleep(pause);
}

/**
 * @param {number[]} values
 * @param {number} percent
 */
export function percentile(values, percent) {
  return values.toSorted((a, b) => a - b)[Math.floor(((values.length - 1) * percent) / 100)];
}

/**
 * Prints the figures and exits, whatever still runs.
 * @param {Record<string, number>} figures
 */
export function report(figures) {
  process.stdout.write(`\nRESULT ${JSON.stringify(figures)}\n`, () => process.exit(0));
}
