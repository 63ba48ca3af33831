// The server writes assets/tables.js from the services' own tables. See tables.go.
declare module "*/tables.js" {
  /** The resources that count whole GPUs. The first stands in for a node without any. */
  export const gpuResources: string[];
  export const gpuModelLabel: string;
  export const nodeStates: string[];
  export const failureClasses: string[];
  export const jobStates: string[];
  /** "FAILED" stands for every status that starts with it. */
  export const taskStatuses: string[];
}
