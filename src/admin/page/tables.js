// The agents, the failures and the clients' dialects.

import { errorShare } from "./charts.js";
import { count, duration, element, find, percent, show, sum, titled } from "./format.js";

/** @import { Rates } from "./charts.js" */
/** @import { Agent, Failure, Status, Traffic } from "./status.js" */

const [MOST_AGENTS, MOST_SKILLS] = [100, 2];
const HEALTH = { bad: "down", warn: "degraded", good: "healthy" };
/** @type {Record<string, string>} */
const STANDARD_TONES = { "1.0": "accent", "0.3": "teal" };

/** @type {(spelling: string) => string} */
const toneOf = (spelling) => STANDARD_TONES[spelling] ?? "violet";

/** @type {(agent: Agent, status: Status) => keyof HEALTH} */
export function health(agent, status) {
  const members = status.agents.filter((other) => agent.group?.members.includes(other.name));
  const up = agent.group ? members.map((it) => health(it, status) !== "bad") : agent.replicas.map((it) => it.healthy);
  if (!up.includes(true) || !(agent.group || agent.dialect)) return "bad";
  return up.includes(false) ? "warn" : "good";
}

/** @type {(tone: string, text: string) => HTMLElement} */
const chip = (tone, text) => element("span", `chip ${tone}`, text);

/** @type {(...children: (Node | string)[]) => HTMLElement} */
const cell = (...children) => element("td", "", ...children);

/** @type {(text: string) => HTMLElement} */
const emptyRow = (text) => element("tr", "", Object.assign(element("td", "empty", text), { colSpan: 9 }));

/** @type {(traffic: Traffic) => [string, number][]} */
const dialectsOf = (traffic) => Object.entries(traffic.client_dialects).filter(([name]) => name !== "unknown");

/** @type {(traffic: Traffic) => HTMLElement} */
function dialectBar(traffic) {
  const parts = dialectsOf(traffic).map(([dialect, calls]) => {
    const part = titled(element("span", toneOf(dialect)), `${dialect}: ${count(calls)} requests`);
    part.style.flexGrow = String(calls);
    return part;
  });
  return element("div", "bar", ...parts);
}

/** @type {(agent: Agent) => Node[]} */
function backends({ group, replicas, card_error }) {
  if (group) return [element("p", "note", `${group.strategy}: ${group.members.join(", ")}`)];
  const lines = replicas.map(({ address, healthy, in_flight }) => {
    const line = element("p", `dot ${healthy ? "good" : "bad"}`, element("code", "", address));
    if (!healthy) line.append(" ", chip("bad", "down"));
    return titled(line, `${in_flight} in flight`);
  });
  return card_error ? [...lines, element("p", "note warn", `No card: ${card_error}`)] : lines;
}

/** @type {(skills: Agent["skills"]) => Node[]} */
function skillChips(skills) {
  const chips = skills.slice(0, MOST_SKILLS).map((skill) => titled(chip("", skill.name), skill.description));
  const more = skills.slice(MOST_SKILLS).map((skill) => skill.name);
  return more.length > 0 ? [...chips, titled(chip("muted", `+${more.length}`), more.join("\n"))] : chips;
}

/** @type {(agent: Agent, tone: keyof HEALTH, rates: Rates) => HTMLElement} */
function agentRow(agent, tone, rates) {
  const name = titled(element("p", `name dot ${tone}`, agent.name), HEALTH[tone]);
  const figures = [count(rates.rate), errorShare(rates), duration(rates.p95), count(agent.open_streams)];
  const dialect = agent.dialect ?? (agent.group ? "group" : "unknown");
  return element("tr", "",
    cell(name, titled(element("p", "note muted description", agent.description), agent.description)),
    cell(chip(agent.spelling ? toneOf(agent.spelling) : "muted", dialect)),
    cell(...backends(agent)),
    agent.group ? cell(element("p", "note", "its members'")) : cell(...skillChips(agent.skills)),
    cell(dialectBar(agent.traffic)),
    ...figures.map((figure) => element("td", "number", figure)));
}

/**
 * Those in trouble come first.
 * @type {(status: Status, ratesOf: (agent: Agent) => Rates) => void}
 */
export function showAgents(status, ratesOf) {
  const wanted = /** @type {HTMLInputElement} */ (find("#filter")).value.trim().toLowerCase();
  const named = status.agents.filter((agent) => agent.name.toLowerCase().includes(wanted));
  const [order, found] = [Object.keys(HEALTH), named.map((agent) => ({ agent, tone: health(agent, status) }))];
  found.sort((one, other) => order.indexOf(one.tone) - order.indexOf(other.tone));
  const rows = found.slice(0, MOST_AGENTS).map(({ agent, tone }) => agentRow(agent, tone, ratesOf(agent)));
  if (found.length > MOST_AGENTS) rows.push(emptyRow(`${found.length - MOST_AGENTS} more: filter to find them.`));
  show(find("#agents"), rows.length > 0 ? rows : [emptyRow("No agent has such a name.")]);
}

/** @type {(failures: Failure[]) => void} */
export function showFailures(failures) {
  const rows = failures.map((failure) => element("tr", "",
    cell(titled(element("code", "muted", new Date(failure.time).toLocaleTimeString("en-GB")), failure.time)),
    cell(element("p", "name", failure.agent), element("p", "note", failure.operation)),
    cell(element("p", "reason", failure.reason), element("p", "note", failure.cause)),
    element("td", "number", titled(element("code", "request-id", failure.request_id), "Request id"))));
  show(find("#failures"), rows.length > 0 ? rows : [emptyRow("No request has failed since the start.")]);
}

/** @type {(traffic: Traffic) => void} */
export function showDialects(traffic) {
  const dialects = dialectsOf(traffic).sort(([, one], [, other]) => other - one);
  const total = sum(dialects.map(([, calls]) => calls));
  const shares = dialects.map(([dialect, calls]) => element("p", "share",
    element("span", `dot ${toneOf(dialect)}`, dialect),
    element("span", "muted", count(calls)),
    element("span", "name", percent(calls, total))));
  show(find("#dialects"), total > 0 ? [dialectBar(traffic), ...shares] : [element("p", "empty", "No calls yet.")]);
}
