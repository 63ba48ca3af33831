// How nodes, tasks and backends look wherever they are mentioned.

import { h } from "../lib/dom.js";
import { amount, plural, quantity, secondsBetween, span, words } from "../lib/format.js";
import { address, nodeAddress } from "../lib/router.js";
import { ago, badge, badges, bar, clamped, link, muted } from "./parts.js";

export const gpuModelLabel = "nvidia.com/gpu.product";

/** @type {Dictionary} */
const classNames = {
  node_lost: "Node lost",
  gpu_fault: "GPU fault",
  evicted: "Evicted",
  out_of_memory: "Out of memory",
  preempted: "Preempted",
  image: "Image",
  backend: "Backend",
  task: "The task itself",
  stopped: "Stopped",
};

export const failureClasses = Object.entries(classNames);

/** @param {string} name */
export const className = (name) => classNames[name] ?? words(name);

/** @param {string} name */
export const backendLink = (name) => link(address("backend", { name }), name);

/** @param {string} backend @param {string} hostname */
export const nodeLink = (backend, hostname) => hostname && link(nodeAddress(backend, hostname), hostname);

/** @param {string} id @param {string} text */
export const incidentLink = (id, text) => link(address("incident", { id }), text);

/** @param {string} backend @param {{task_uuid: string, retry_id: number, pod_name?: string}} attempt */
export const taskLink = (backend, { task_uuid, retry_id, pod_name }) =>
  link(address("task", { backend, task_uuid, retry_id }), (pod_name || task_uuid) + (retry_id > 0 ? ` #${retry_id}` : ""));

const gpuResources = ["nvidia.com/gpu", "amd.com/gpu"];

/** Whole GPUs only: slices are resources of their own, and labels count for nothing. @param {FleetNode} node */
export const gpuResource = (node) =>
  gpuResources.find((name) => name in node.allocatable && node.allocatable[name] !== "0") ?? "nvidia.com/gpu";

/** Those that are installed but not allocatable. @param {FleetNode} node */
const withheldGPUs = ({ capacity, allocatable }) =>
  gpuResources.reduce(
    (sum, name) => sum + Math.max(0, (quantity(capacity[name]) ?? 0) - (quantity(allocatable[name] ?? "0") ?? Infinity)),
    0,
  );

/** @type {Record<string, Tone>} */
const stateTones = { available: "good", cordoned: "warn", unavailable: "bad" };

/** @param {FleetNode} node */
export const nodeState = (node) =>
  badges(
    badge(words(node.state), stateTones[node.state]),
    node.cordon?.drain && badge(node.drain_tasks_left ? "Draining" : "Drained", "warn"),
    node.exists && withheldGPUs(node) > 0 && badge(`${plural(withheldGPUs(node), "GPU")} unavailable`, "bad"),
    node.overcommitted.length > 0 && badge("Overcommitted", "warn"),
    node.invalid_quantities.length > 0 && badge("Unreadable quantity", "warn"),
  );

/**
 * What a quantity says, or the text as reported if it cannot be read.
 * @param {string} resource
 * @param {string | undefined} text
 */
export function reported(resource, text) {
  const value = quantity(text);
  return value === undefined ? text : amount(resource, value);
}

/** Requested of allocatable. @param {FleetNode} node @param {string} resource */
export function meter(node, resource) {
  const whole = quantity(node.allocatable[resource]);
  const used = node.usage_reported_at ? quantity(node.usage[resource] ?? "0") : undefined;
  if (whole === undefined) return node.allocatable[resource] && h("span", { class: "warn" }, node.allocatable[resource]);
  if (whole === 0 && !used) return null;
  const rest = node.state === "available" ? "free" : "unknown";
  const shares = used === undefined ? bar({}) : bar({ used, [rest]: whole - used });
  return h(
    "span",
    { class: "meter" },
    shares,
    h("span", {}, used === undefined ? "?" : amount(resource, used), muted(` / ${amount(resource, whole)}`)),
  );
}

/** @param {Task} task @returns {Tone} */
export function taskTone({ status, failure_class }) {
  if (status.startsWith("FAILED")) return failure_class === "stopped" ? "muted" : "bad";
  return status === "COMPLETED" ? "good" : status === "RUNNING" ? "busy" : "muted";
}

/** @param {Task} task */
export function taskState({ status, failure_class }) {
  if (failure_class === "stopped") return "Stopped";
  return failure_class
    ? `Failed: ${className(failure_class).replace(/^.(?=[a-z])/, (first) => first.toLowerCase())}`
    : words(status);
}

/** @param {Task} task */
export const taskStatus = (task) =>
  badges(
    badge(taskState(task), taskTone(task)),
    !task.finished_at && task.reason && badge(task.reason, "warn"),
    task.restarts > 0 && badge(plural(task.restarts, "restart"), "warn"),
  );

/** @param {Task} task */
export const ranFor = (task) => task.started_at && span(secondsBetween(task.started_at, task.finished_at));

/** @type {Column<Task>[]} */
export const taskColumns = [
  ["Task", (task) => taskLink(task.backend, task)],
  ["Status", taskStatus],
  ["Backend", (task) => task.backend],
  ["Node", (task) => nodeLink(task.backend, task.node)],
  ["Team", (task) => task.team],
  ["Created", (task) => ago(task.first_reported_at)],
  ["Ran for", ranFor, "number"],
  ["Message", (task) => task.message && clamped(task.message), "prose"],
];

/** @param {...string} names */
export const taskColumnsWithout = (...names) => taskColumns.filter(([name]) => !names.includes(name));
