// Reads status.json over and over, and shows it.

import { rates, showCharts } from "./charts.js";
import { count, element, find, show, size, sum, when } from "./format.js";
import { health, showAgents, showDialects, showFailures } from "./tables.js";

/** @import { Point } from "./charts.js" */
/**
 * @typedef {{ outcomes: Record<string, number>, client_dialects: Record<string, number>, latency: number[] }} Traffic
 * @typedef {Record<"time" | "request_id" | "agent" | "operation" | "reason" | "cause", string>} Failure
 */
/**
 * @typedef {object} Agent
 * @property {string} name
 * @property {string} description
 * @property {{ name: string, description: string }[]} skills
 * @property {string | null} dialect
 * @property {string | null} spelling
 * @property {string | null} card_error
 * @property {{ address: string, healthy: boolean, in_flight: number }[]} replicas
 * @property {{ strategy: string, members: string[] } | null} group
 * @property {number} open_streams
 * @property {Traffic} traffic
 */
/**
 * Times are in seconds since 1970.
 * @typedef {object} Status
 * @property {string} version
 * @property {number} time
 * @property {boolean} ready
 * @property {number | null} certificate_expiry
 * @property {{ time: number, successful: boolean }} reload
 * @property {{ kind: string, up: boolean, bytes: number }} store
 * @property {number} connections
 * @property {number} held_tasks
 * @property {number[]} latency_bounds
 * @property {Traffic} traffic
 * @property {Agent[]} agents
 * @property {Failure[]} failures
 */

const [GAP_MS, TIMEOUT_MS] = [2000, 5000];
const CHARTED_SECONDS = 300;
/** Rates are averaged over this many gaps, so that they hold still enough to be read. */
const AVERAGED = 5;
const CERTIFICATE_WARNING_SECONDS = 14 * 86400;

/** @type {Status[]} */
let readings = [];
/** @type {Point[]} */
let points = [];

/** @type {(status: Status) => number} */
const certificateLife = (status) => (status.certificate_expiry ?? Infinity) - status.time;

/** @type {(status: Status) => [tone: string, text: string]} */
function verdict(status) {
  const agents = status.agents.filter((agent) => !agent.group).map((agent) => health(agent, status));
  const down = agents.filter((tone) => tone === "bad").length;
  if (!status.ready) return ["warn", "Draining"];
  if (!status.store.up) return ["bad", "The store takes no new task"];
  if (certificateLife(status) < 0) return ["bad", "The certificate has expired"];
  if (down > 0) return ["bad", `Agents down: ${down} of ${agents.length}`];
  if (agents.includes("warn")) return ["warn", "A replica is down"];
  if (!status.reload.successful) return ["warn", "The last reload failed"];
  return ["good", "All agents healthy"];
}

/** @type {(tone: string, text: string) => void} */
function showVerdict(tone, text) {
  find("#verdict").className = `verdict ${tone}`;
  show(find("#verdict"), [new Text(text)]);
  document.title = `${text} · a2a-gateway`;
}

/** @type {(status: Status) => void} */
function showFacts(status) {
  const { reload, store } = status;
  const [life, loaded] = [certificateLife(status), when(reload.time - status.time)];
  const facts = [
    ["Connections", count(status.connections), ""],
    ["Store", store.kind === "redis" ? "Redis" : `embedded, ${size(store.bytes)}`, store.up ? "" : "bad"],
    ["Certificate expiry", life === Infinity ? "TLS is off" : when(life), life < CERTIFICATE_WARNING_SECONDS ? "bad" : ""],
    ["Last reload", reload.successful ? loaded : `failed; last good ${loaded}`, reload.successful ? "" : "warn"],
  ];
  show(find("#facts"), facts.map(([name, value, tone]) => element("div", "", element("dt", "", name), element("dd", tone, value))));
  find("#version").textContent = status.version;
}

function render() {
  const now = readings.at(-1);
  if (!now) return;
  const then = readings[0];
  const [seconds, earlier] = [now.time - then.time, new Map(then.agents.map((agent) => [agent.name, agent.traffic]))];
  showFacts(now);
  showCharts(points);
  showAgents(now, (agent) => rates(earlier.get(agent.name), agent.traffic, seconds, now.latency_bounds));
  showFailures(now.failures);
  showDialects(now.traffic);
}

/** @type {(status: Status) => void} */
function remember(status) {
  const counted = Object.entries(readings.at(-1)?.traffic.outcomes ?? {});
  const hasRestarted = counted.some(([outcome, requests]) => (status.traffic.outcomes[outcome] ?? 0) < requests);
  readings = [...(hasRestarted ? [] : readings.slice(-AVERAGED)), status];
  const { time, traffic, latency_bounds, held_tasks: held } = status;
  const recent = rates(readings[0].traffic, traffic, time - readings[0].time, latency_bounds);
  const streams = sum(status.agents.map((agent) => agent.open_streams));
  points = [...points.filter((old) => time - old.time <= CHARTED_SECONDS), { ...recent, time, streams, held }];
}

async function poll() {
  /** @type {Status | null} */
  const status = await fetch("status.json", { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => response.json())
    .catch(() => null);
  setTimeout(poll, GAP_MS);
  document.body.classList.toggle("stale", !status);
  if (!status) return showVerdict("bad", "The gateway does not answer");
  remember(status);
  showVerdict(...verdict(status));
  render();
}

find("#filter").addEventListener("input", render);
poll();
