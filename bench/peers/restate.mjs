// One Restate server, and a service whose steps only count.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import net from "node:net";
import { text } from "node:stream/consumers";
import { percentile, report, size, timed, until, workload } from "./common.mjs";

const WARM_UP_STEPS = 100;
const REPEATS = 5;
const IN_FLIGHT = 100;
const STEPS = 3;
const SUCCESSES = "select count(*) as n from sys_invocation where completion_result = 'success' and journal_size > 2";

const asked = { flows: 0, steps: 0 };
let calls = 0;

const { admin, ingress } = await startServer();
await deploy();
await flow(WARM_UP_STEPS);
const figures = await (workload === "chain" ? chain() : runs());
const successes = Number((await post(`${admin}/query`, { query: SUCCESSES })).rows[0].n);
assert.deepEqual({ flows: successes, steps: calls }, asked);
report(figures);

async function chain() {
  const times = [];
  for (let round = 0; round < REPEATS; round++) times.push(await timed(() => flow(size)));
  return { "ms a step": percentile(times, 50) / size };
}

async function runs() {
  let next = 0;
  const caller = async () => {
    while (next++ < size) await flow(STEPS);
  };
  const took = await timed(() => Promise.all(Array.from({ length: IN_FLIGHT }, caller)));
  return { "steps/s": (STEPS * size * 1000) / took };
}

/**
 * Runs one workflow to its stored result.
 * @param {number} steps
 */
async function flow(steps) {
  asked.flows++;
  asked.steps += steps;
  assert.equal(await post(`${ingress}/bench/flow`, steps), steps);
}

async function startServer() {
  const spares = [net.createServer(), net.createServer(), net.createServer()];
  const [node, admin, ingress] = await Promise.all(spares.map(listen));
  spares.forEach((spare) => spare.close());
  writeFileSync(
    "restate.toml",
    `disable-telemetry = true
    disable-prometheus = true
    log-filter = "error"
    listen-mode = "tcp"
    bind-ip = "127.0.0.1"
    advertised-host = "127.0.0.1"
    bind-address = "${node}"
    default-num-partitions = 4
    admin = { bind-address = "${admin}", disable-web-ui = true }
    ingress = { bind-address = "${ingress}" }`,
  );
  const folder = `${process.env.PEER_DIR}/node_modules/@restatedev/restate-server-${process.platform}-${process.arch}`;
  const server = spawn(`${folder}/bin/restate-server`, ["--no-logo", "-c", "restate.toml"], { stdio: "inherit" });
  server.on("exit", () => process.exit(1));
  return { admin, ingress };
}

async function deploy() {
  // The SDK reads this as it loads.
  process.env.RESTATE_LOGGING = "ERROR";
  const restate = await import("@restatedev/restate-sdk");
  const handlers = {
    /**
     * @param {import("@restatedev/restate-sdk").Context} context
     * @param {number} steps
     */
    async flow(context, steps) {
      let count = 0;
      const step = () => {
        calls++;
        return count + 1;
      };
      for (let n = 0; n < steps; n++) count = await context.run("step", step);
      return count;
    },
  };
  const services = [restate.service({ name: "bench", handlers })];
  const endpoint = await listen(http2.createServer(restate.createEndpointHandler({ services })));
  await postUntilTaken(`${admin}/deployments`, { uri: `http://${endpoint}` });
  // So many calls reach every partition, and wait for its leader.
  for (let n = 0; n <= 50; n++) await postUntilTaken(`${ingress}/bench/flow`, 0);
}

/**
 * Listens on a free port, and gives the address.
 * @param {net.Server} server
 */
async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `127.0.0.1:${/** @type {net.AddressInfo} */ (server.address()).port}`;
}

/**
 * @param {string} address
 * @param {unknown} body
 */
async function post(address, body) {
  const headers = { "content-type": "application/json", accept: "application/json" };
  const request = http.request(`http://${address}`, { method: "POST", headers }).end(JSON.stringify(body));
  const [reply] = await once(request, "response");
  const answer = await text(reply);
  assert(reply.statusCode < 300, answer);
  return JSON.parse(answer);
}

/**
 * @param {string} address
 * @param {unknown} body
 */
function postUntilTaken(address, body) {
  return until(async () => (await Promise.allSettled([post(address, body)]))[0].status === "fulfilled", 200);
}
