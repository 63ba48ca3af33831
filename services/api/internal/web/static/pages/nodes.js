// The list of nodes.

import { get } from "../lib/api.js";
import { gpuModelLabel, nodeStates } from "../tables.js";
import { gpuResource, meter, nodeLink, nodeState, reported } from "../ui/cells.js";
import { heading, noNodesYet } from "../ui/parts.js";
import { backendChoice, choice, filteredList, nameOptions, pageSize, searchBox, wordOptions } from "../ui/table.js";

function poolChoice() {
  const options = get("pools").then(({ pools }) => nameOptions(pools));
  return choice("pool", "All pools", options);
}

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
      choice("state", "Any state", wordOptions(nodeStates)),
      poolChoice(),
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
