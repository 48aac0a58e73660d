// graphile-worker, with a task that only counts.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Logger, run, runMigrations } from "graphile-worker";
import pg from "pg";
import { percentile, report, size, timed, until, workload } from "./common.mjs";

const JOBS = "graphile_worker._private_jobs";
const WARM_UP_JOBS = 100;
// Its own performance page has a local queue of 500. This one was faster. Batching is off for latency.
const BATCHING = { localQueue: { size: 10_000 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };

const connectionString = process.env.DATABASE_URL;
/** @type {import("graphile-worker").RunnerOptions} */
const options = {
  noHandleSignals: true,
  parsedCronItems: [],
  logger: new Logger(() => (level, message) => level === "error" && console.error(message)),
  preset: {
    worker: { connectionString, concurrentJobs: 24, maxPoolSize: 25, ...(workload === "drain" && BATCHING) },
  },
};
const database = new pg.Client(connectionString);
await database.connect();
await runMigrations(options);
report(await (workload === "drain" ? drain() : latency()));

async function drain() {
  await database.query(`select count(*) from graphile_worker.add_jobs(array(
    select ('noop', json_build_object('id', i), null, null, null, null, null, null)::graphile_worker.job_spec
    from generate_series(0, ${size - 1}) i))`);
  await database.query(`vacuum analyze ${JOBS}`);
  await database.query("checkpoint");
  const seen = new Uint8Array(size);
  let calls = 0;
  /** @type {import("graphile-worker").Task} */
  const noop = (payload) => {
    seen[/** @type {{ id: number }} */ (payload).id]++;
    calls++;
  };
  const took = await timed(async () => {
    await run({ ...options, taskList: { noop } });
    await until(async () => calls >= size && (await allRecorded()), 2);
  });
  assert(seen.every((times) => times === 1));
  return { "jobs/s": (size * 1000) / took };
}

async function latency() {
  /** @type {(at: number) => void} */
  let started;
  await run({ ...options, taskList: { noop: () => started(performance.now()) } });
  const times = [];
  for (let round = 0; round < WARM_UP_JOBS + size; round++) {
    await sleep(5);
    /** @type {Promise<number>} */
    const handled = new Promise((resolve) => (started = resolve));
    const began = performance.now();
    await database.query("select graphile_worker.add_job('noop')");
    times.push((await handled) - began);
  }
  await until(allRecorded, 2);
  const measured = times.slice(WARM_UP_JOBS);
  return { "ms, p50": percentile(measured, 50), "ms, p99": percentile(measured, 99) };
}

/** A finished job's row is deleted. */
async function allRecorded() {
  return (await database.query(`select 1 from ${JOBS} limit 1`)).rowCount === 0;
}
