// The list of nodes.

import { get } from "../lib/api.js";
import { words } from "../lib/format.js";
import { gpuModelLabel, gpuResource, meter, nodeLink, nodeState, reported } from "../ui/cells.js";
import { heading, noNodesYet } from "../ui/parts.js";
import { backendChoice, choice, filteredList, pageSize, searchBox } from "../ui/table.js";

const states = ["available", "cordoned", "unavailable", "stale", "removed"];

/** @type {Column<FleetNode>[]} */
const columns = [
  ["Node", (node) => nodeLink(node.backend, node.hostname)],
  ["Backend", (node) => node.backend],
  ["State", nodeState],
  ["Pools", (node) => [...new Set(node.pools.map(({ pool }) => pool))].join(", ")],
  ["GPU model", (node) => node.labels[gpuModelLabel]],
  ["Free GPUs", (node) => node.state === "available" && reported("", node.free[gpuResource(node)]), "number"],
  ["GPUs requested", (node) => meter(node, gpuResource(node))],
  ["CPU", (node) => meter(node, "cpu")],
  ["Memory", (node) => meter(node, "memory")],
];

/** @type {Page} */
export const nodesPage = (signal) => [
  heading("Nodes"),
  filteredList(signal, {
    filters: [
      searchBox("search", "Search hostnames"),
      backendChoice(),
      choice(
        "state",
        "Any state",
        states.map((state) => [state, words(state)]),
      ),
      choice(
        "pool",
        "All pools",
        get("pools").then(({ pools }) => pools.map(({ name }) => [name, name])),
      ),
      searchBox("selector", "Labels, such as zone=a,rack!=7"),
    ],
    async load(params) {
      const page = await get("nodes", { ...params, include_removed: params.state === "removed", page_size: pageSize });
      return [page.nodes, page.next_page_token];
    },
    columns,
    noun: "node",
    whenEmpty: noNodesYet,
  }),
];
