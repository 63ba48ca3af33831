// One node: what it has, what runs on it, what has happened to it, and cordons.

import { get, getAt, maxPageSize, route } from "../lib/api.js";
import { removalWords } from "../lib/codes.js";
import { h } from "../lib/dom.js";
import { count, moment, plural, span } from "../lib/format.js";
import { region } from "../lib/live.js";
import { address } from "../lib/router.js";
import { mayOperate } from "../lib/session.js";
import { backendLink, gpuMeter, gpuModel, meter, nodeState, reported, taskColumnsWithout } from "../ui/cells.js";
import { noSuchThing } from "../ui/dead-ends.js";
import { changeButton, postChange } from "../ui/dialog.js";
import { episodeGPU, episodeStep } from "../ui/episodes.js";
import { flagCallout } from "../ui/flags.js";
import { byNode, gpuColumnsWithout } from "../ui/gpus.js";
import { nodeJobsCard } from "../ui/jobs.js";
import { sidePager } from "../ui/list.js";
import {
  ago,
  badges,
  callout,
  card,
  code,
  columns,
  empty,
  facts,
  heading,
  link,
  muted,
  padded,
  stack,
  timeline,
} from "../ui/parts.js";
import { table } from "../ui/table.js";

const tasksShown = 10;
const eventsShown = 100;

/** @param {FleetNode} node */
function actions({ backend, hostname, cordon, kubernetes_cordon, exists }) {
  const afterUncordon =
    kubernetes_cordon && kubernetes_cordon.by !== "Muster"
      ? "Its cordon in Kubernetes stays."
      : "The node can take new work again.";
  const scope = "It binds only Muster, unless the backend's agent may carry it out in Kubernetes.";
  /** @param {boolean} drain @returns {(reason: string) => Promise<unknown>} */
  const cordonWith = (drain) => (reason) =>
    postChange(route`backends/${backend}/nodes/${hostname}/cordon`, { reason, drain }, "it already has this cordon");
  return [
    cordon &&
      changeButton({
        label: "Uncordon",
        title: `Uncordon ${hostname}?`,
        subject: `${hostname} ${cordon.time}`,
        effect: `The cordon by ${cordon.by} (“${cordon.reason}”) is lifted. ${afterUncordon}`,
        ifOvertaken: "That cordon has been lifted or replaced since this was opened.",
        run: () => postChange(route`backends/${backend}/nodes/${hostname}/uncordon`, {}, "it had already been uncordoned"),
      }),
    exists &&
      !cordon &&
      changeButton({
        label: "Cordon",
        title: `Cordon ${hostname}?`,
        needsReason: true,
        effect: `New work stays off the node, and its tasks run on. ${scope}`,
        ifOvertaken: "The node has been cordoned or removed since this was opened.",
        run: cordonWith(false),
      }),
    exists &&
      !cordon?.drain &&
      changeButton({
        label: "Drain",
        title: `Drain ${hostname}?`,
        needsReason: true,
        dangerous: true,
        effect: `New work stays off the node, and its tasks and other GPU pods are to be evicted. ${scope}`,
        ifOvertaken: "The node has been drained or removed since this was opened.",
        run: cordonWith(true),
      }),
  ];
}

/** It is left out if it only carries out Muster's own cordon. @param {FleetNode} node */
function kubernetesCordon({ kubernetes_cordon: theirs, cordon }) {
  if (!theirs || (cordon && theirs.by === "Muster")) return null;
  return callout("warn", [
    h("strong", {}, `Cordoned in Kubernetes${theirs.by && ` by ${theirs.by}`}`),
    theirs.reason && `: “${theirs.reason}”`,
    theirs.by === "Muster"
      ? ". The agent has yet to lift it."
      : [". Muster cannot lift it, but ", code("kubectl uncordon"), " does."],
  ]);
}

/** @param {FleetNode} node */
function warnings(node) {
  const { cordon, cordon_enforced, drain_tasks_left, drain_waits, removal, state, overcommitted, invalid_quantities } = node;
  const scope = cordon_enforced
    ? "The agent carries this out in Kubernetes."
    : "This binds only Muster: Kubernetes can still place pods here.";
  const left = cordon?.drain && ` ${plural(drain_tasks_left ?? 0, "task")} left.`;
  // The API names only the first 250, and for a caller who is limited to teams only their own.
  const unnamed = (drain_tasks_left ?? 0) - drain_waits.length;
  return [
    removal &&
      callout("bad", `Removed at ${moment(removal.time)}: ${removalWords(removal.reason)}. This is its last description.`),
    state === "stale" && callout("warn", "Its backend is offline, so this is only the last that was heard."),
    cordon &&
      callout("warn", [
        h("strong", {}, `${cordon.drain ? "Drain ordered" : "Cordoned"} by ${cordon.by} `, ago(cordon.time), ": "),
        `“${cordon.reason}”. ${scope}`,
        left,
        drain_waits.map(({ name, reason }) => h("div", {}, `${name}: ${reason}.`)),
        unnamed > 0 && h("div", {}, `And ${count(unnamed)} more.`),
      ]),
    node.exists && kubernetesCordon(node),
    overcommitted.length > 0 && callout("warn", `Pods request more than is allocatable of ${overcommitted.join(", ")}.`),
    invalid_quantities.length > 0 &&
      callout("warn", `Left out of sums, as the quantity cannot be read: ${invalid_quantities.join(", ")}.`),
  ];
}

/** @param {FleetNode} node */
function resources(node) {
  const names = Object.keys({ ...node.allocatable, ...node.usage }).sort();
  if (names.length === 0) return empty("No resources reported");
  /** @type {Column<string>[]} */
  const resourceColumns = [
    ["Resource", (name) => name],
    ["Requested / allocatable", (name) => meter(node, name) ?? reported(name, node.allocatable[name])],
    ["By other pods", (name) => reported(name, node.non_workflow_usage[name]), "number"],
    ["Not requested", (name) => reported(name, node.free[name]), "number"],
  ];
  return table(resourceColumns, names);
}

/** @param {SingleGPU[]} gpus */
const gpuTable = (gpus) => table(gpuColumnsWithout("Node", "Backend", "Model"), byNode(gpus).flat());

/** @param {FleetNode} node @param {SingleGPU[]} gpus */
function gpusCard(node, gpus) {
  if (!node.exists || (!node.gpus && gpus.length === 0)) return null;
  const counts =
    node.gpus &&
    h(
      "span",
      { class: "row" },
      muted([`${count(node.gpus.installed)} ${node.gpus.model ? "×" : "installed"} `, gpuModel(node)]),
      gpuMeter(node),
      gpuMeter(node) && muted("requested"),
    );
  if (gpus.length === 0) {
    const why = link(address("backend", { name: node.backend }), "See why");
    return card("GPUs", padded(muted(["Their use and health are not measured. ", why])), counts);
  }
  return card("GPUs", gpuTable(gpus), counts);
}

/** @param {Responses["gpu-episodes"]} page */
function episodesCard({ episodes, next_page_token }) {
  const steps = episodes.map((episode) => episodeStep(episode, episodeGPU(episode)));
  return steps.length > 0 && card("GPU episodes", [timeline(steps), sidePager("episodes_token", next_page_token)]);
}

/** @param {Reliability} reliability */
function reliabilityText({ faults, downtime_hours, hours_between_failures: between }) {
  const text = `${plural(faults, "fault")}, down for ${span(downtime_hours * 3600)}`;
  return between ? `${text}, ${span(between * 3600)} between failures` : text;
}

/** @param {FleetNode} node @param {Reliability} reliability */
function details(node, reliability) {
  /** @param {string[]} texts */
  const codes = (texts) => texts.length > 0 && badges(texts.map(code));
  // Ready is healthy when it is true, and every other condition when it is not.
  const troubles = node.condition_details.filter(({ type, status }) => (type === "Ready") !== (status === "True"));
  return padded(
    facts([
      ["Backend", backendLink(node.backend)],
      ["GPU model", gpuModel(node)],
      ["Pools", node.pools.map(({ pool, platform }) => `${pool}/${platform}`).join(", ") || "None"],
      ["Last 30 days", reliabilityText(reliability)],
      ["Reported", ago(node.reported_at)],
      ["Usage reported", node.usage_reported_at ? ago(node.usage_reported_at) : "No, so it is unknown"],
      ["Conditions", node.conditions.join(", ") || "None is true"],
      ["Trouble", troubles.map(({ type, status, reason, message }) => `${type}=${status}: ${message || reason}`).join("\n")],
      ["Autoscaler", node.scaling_down && "Is removing it"],
      ["Provider id", node.provider_id],
      ["Taints", codes(node.taints.map(({ key, value, effect }) => `${key}${value ? `=${value}` : ""}:${effect}`))],
      ["Labels", codes(Object.entries(node.labels).map((label) => label.join("=")))],
    ]),
  );
}

/** @param {NodeEvent} event @returns {Tone | undefined} */
function toneOf({ kind, available, differences }) {
  const cordon = differences.find((difference) => difference.kind === "cordon");
  if (kind === "removed") return "bad";
  if (kind === "uncordoned") return "good";
  if (kind === "cordoned" || kind === "draining" || cordon?.to !== undefined) return "warn";
  if (kind === "added" || cordon || differences.some((difference) => difference.kind === "available"))
    return available ? "good" : "bad";
  return undefined;
}

/** @param {NodeEvent} event @returns {Step} */
function step(event) {
  const { time, kind, summary, reason, differences } = event;
  const isCommand = ["cordoned", "draining", "uncordoned"].includes(kind);
  const lines = [isCommand && reason, ...differences.map(({ text }) => text)].filter((text) => text && text !== summary);
  return { time, what: summary, detail: lines.length > 0 && lines.map((text) => h("div", {}, text)), tone: toneOf(event) };
}

/** @param {Params} params */
async function content({ backend, hostname, history_token, episodes_token }) {
  if (!backend || !hostname) return noSuchThing();
  /** @type {Promise<Responses["backends/{backend}/nodes/{hostname}/history"]>} */
  const history = getAt(route`backends/${backend}/nodes/${hostname}/history`, {
    page_size: eventsShown,
    page_token: history_token,
  });
  const [{ nodes }, { events, next_page_token }, { tasks }, flags, { fleet }, { gpus }, episodes, jobs] = await Promise.all([
    get("nodes", { backend, hostname, include_removed: true }),
    history,
    get("tasks", { backend, node: hostname, newest_first: true, page_size: tasksShown }),
    get("flagged-nodes", { backend, hostname }),
    get("reports/reliability", { backend, hostname }),
    get("gpus", { backend, hostname, page_size: maxPageSize }),
    get("gpu-episodes", { backend, hostname, page_size: eventsShown, page_token: episodes_token }),
    nodeJobsCard(backend, hostname),
  ]);
  const [node] = nodes;
  const steps = events.length > 0 ? timeline(events.map(step)) : empty("No history");
  const incidents = link(address("incidents", { backend, node: hostname }), "Its incidents");
  const past = stack(episodesCard(episodes), card("Timeline", [steps, sidePager("history_token", next_page_token)], incidents));
  const work = card(
    "Latest tasks",
    tasks.length > 0 ? table(taskColumnsWithout("Backend", "Node", "Message"), tasks) : empty("No tasks have run here"),
    link(address("tasks", { backend, node: hostname }), "All its tasks"),
  );
  if (node)
    return stack(
      heading(hostname, nodeState(node), mayOperate() && actions(node)),
      warnings(node),
      flags.nodes.map(flagCallout),
      gpusCard(node, gpus),
      columns(stack(card("Resources", resources(node)), jobs, work, card("Details", details(node, fleet))), past),
    );

  // History outlives a node, and tasks can name one that was never reported.
  if ([events, tasks, flags.nodes, gpus, episodes.episodes].every((list) => list.length === 0)) return noSuchThing();
  const why =
    events.length > 0
      ? "It was removed long ago, and its description is no longer kept."
      : "Muster has no report of this node, though other reports name it. With OSMO's listener or operator, its name may differ from its kubernetes.io/hostname label.";
  return stack(
    heading(hostname, ["In ", backendLink(backend)], link(address("nodes"), "See all nodes")),
    callout("warn", why),
    flags.nodes.map(flagCallout),
    gpus.length > 0 && card("GPUs", gpuTable(gpus)),
    columns(work, past),
  );
}

/** @type {Page} */
export const nodePage = (signal, params) => region(signal, () => content(params));
