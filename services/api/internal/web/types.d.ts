// The page's shared types, and the parts of the API's answers that it reads. See proto/muster/v1.

type Child = Node | string | number | null | undefined | false | Child[];
type Tone = "good" | "warn" | "bad" | "busy" | "muted";
type Params = Record<string, string | undefined>;
type Query = Record<string, string | string[] | number | boolean | undefined>;
/** Its signal ends when the visitor leaves. */
type Page = (signal: AbortSignal, params: Params) => Child;
type Section = { name: string; key: string; pages: string[] };
type Column<Row> = [name: string, cell: (row: Row) => Child, kind?: "number" | "prose"];
type Step = { time: string; what: Child; detail?: Child; tone?: Tone };

type Texts<Field extends string> = Record<Field, string>;
type Numbers<Field extends string> = Record<Field, number>;
type Times<Field extends string> = Record<Field, string | null>;
type Dictionary = Record<string, string>;
type Paged<Answer> = Answer & { next_page_token: string };

type Caller = Texts<"name" | "role">;

interface Backend
  extends Texts<"name" | "agent_version" | "k8s_uid" | "k8s_namespace">,
    Numbers<"nodes" | "available_nodes">,
    Times<"last_heard_at" | "retired_at" | "clock_skew"> {
  online: boolean;
  held_inventory: { time: string; listed: number; would_remove: number } | null;
  condition_rules: Dictionary;
  warnings: string[];
}
type AgentLog = Texts<"time" | "level" | "text">;

type Condition = Texts<"type" | "status" | "reason" | "message">;
interface FleetNode
  extends Texts<"backend" | "hostname" | "state" | "provider_id">,
    Times<"reported_at" | "usage_reported_at">,
    Record<"labels" | "capacity" | "allocatable" | "usage" | "non_workflow_usage" | "free", Dictionary>,
    Record<"conditions" | "invalid_quantities" | "overcommitted", string[]>,
    Record<"exists" | "scaling_down" | "cordon_enforced", boolean> {
  taints: Texts<"key" | "value" | "effect">[];
  condition_details: Condition[];
  pools: Texts<"pool" | "platform">[];
  removal: Texts<"time" | "reason"> | null;
  cordon: (Texts<"time" | "by" | "reason"> & { drain: boolean }) | null;
  drain_tasks_left?: number;
  drain_waits: Texts<"name" | "reason">[];
}
interface NodeEvent extends Texts<"time" | "kind" | "reason" | "by"> {
  available: boolean;
  conditions: string[];
  allocatable: Dictionary;
}
interface NodeMap extends Texts<"backend" | "states">, Record<"gpus" | "gpus_used", number[]> {
  hostnames: string[];
}

type Amounts = Numbers<"allocatable" | "workflow" | "other" | "free" | "unknown" | "cordoned" | "unavailable" | "stale">;
interface Capacity extends Texts<"backend" | "pool" | "platform" | "gpu_model"> {
  nodes: Numbers<"total" | "available" | "cordoned" | "unavailable" | "stale">;
  gpus: Amounts;
}

interface Task
  extends Texts<"backend" | "workflow_uuid" | "task_uuid" | "node" | "status" | "message" | "namespace" | "pod_name" | "team">,
    Texts<"failure_class" | "incident_id" | "node_event" | "owner_kind" | "owner_name" | "reason" | "image">,
    Times<"first_reported_at" | "placed_at" | "started_at" | "deletion_began_at" | "finished_at" | "node_event_time"> {
  retry_id: number;
  restarts: number;
  exit_code?: number;
  requests: Dictionary;
}
type TaskEvent = Texts<"time" | "condition" | "reason" | "message">;

interface Incident
  extends Texts<"id" | "backend" | "started_at" | "ended_at" | "summary">,
    Numbers<"node_count" | "lost_node_count" | "task_count" | "workflow_count">,
    Record<"classes" | "nodes" | "teams", string[]> {
  gpu_hours_lost?: number;
  silenced: boolean;
  resolved_at: string | null;
}
type IncidentEvent = Texts<"time" | "kind" | "node" | "detail" | "task_uuid" | "failure_class"> & { retry_id: number };
type FlaggedNode = Texts<"backend" | "hostname" | "flagged_at" | "reason" | "quarantine">;

type Reliability = Numbers<"faults" | "removals" | "not_ready" | "gpu_losses" | "downtime_hours" | "uptime_hours"> &
  Numbers<"planned_departures" | "spot_reclaims"> & { hours_between_failures?: number };
type NodeReliability = Texts<"backend" | "hostname"> & Times<"last_fault_at"> & { reliability: Reliability; down: boolean };
type GPUFigures = Numbers<"installed" | "requested" | "idle" | "cordoned" | "unavailable" | "unknown" | "offline">;

type ConsumerLag = Texts<"service" | "topic" | "unread_records" | "age"> & { members: number };
type DeadLetter = Texts<"id" | "time" | "service" | "backend" | "key" | "reason">;

type JobTask = Texts<"task_uuid" | "backend" | "hostname">;
type JobAttempt = Texts<"leased_at" | "cause" | "message"> & Times<"ended_at"> & { number: number; tasks: JobTask[] };
type Job = Texts<"id" | "user" | "submitted_at"> & {
  spec: Texts<"name" | "queue" | "job_set" | "pool" | "selector"> & {
    replicas: number;
    resources: Record<string, string>;
    run: { command: string[]; image: string };
  };
  status: Texts<"state" | "reason"> & Times<"finished_at"> & { priority: number; exit_code?: number; attempts: JobAttempt[] };
};
type JobExplanation = Record<"needs" | "most_free" | "excluded", Record<string, number>> & { summary: string };
type QueueState = Numbers<"queued" | "active" | "dominant_share"> & {
  queue: { name: string; weight: number } & Record<"guarantee" | "limit", Record<string, string>>;
  used: Record<string, number>;
};
type Executor = Texts<"backend" | "name" | "hostname" | "runs" | "state"> & Times<"last_heard_at"> & { tasks: number };

type ApplicationState = Texts<"state" | "reason"> & {
  application: Texts<"name" | "description">;
  version: number;
  components: (Numbers<"desired" | "ready" | "up_to_date"> & { name: string })[];
};
type ApplicationVersion = Texts<"time" | "by" | "cause"> & { version: number };
type Copy = Texts<"component" | "node" | "desired" | "actual" | "reason" | "job_id"> & Numbers<"version" | "restarts">;
type PlanState = Texts<"by" | "submitted_at" | "state"> & {
  plan: { name: string; actions: Texts<"do" | "component" | "from" | "to">[] };
  actions: Texts<"state" | "reason">[];
};

/** What each route under /v1 answers. */
interface Answers {
  whoami: Caller;
  backends: Paged<{ backends: Backend[]; warnings: string[] }>;
  nodes: Paged<{ nodes: FleetNode[] }>;
  "node-map": { backends: NodeMap[] };
  pools: { pools: { name: string }[] };
  capacity: { groups: Capacity[]; total: Capacity };
  tasks: Paged<{ tasks: Task[] }>;
  jobs: Paged<{ jobs: Job[] }>;
  queues: { queues: QueueState[] };
  executors: Paged<{ executors: Executor[] }>;
  applications: Paged<{ applications: ApplicationState[] }>;
  copies: Paged<{ copies: Copy[] }>;
  incidents: Paged<{ incidents: Incident[] }>;
  "flagged-nodes": Paged<{ nodes: FlaggedNode[] }>;
  "reports/reliability": Paged<
    { fleet: Reliability; nodes: NodeReliability[] } & Numbers<"node_count" | "affected_node_count" | "most_down_at_once">
  >;
  "reports/gpu-series": { points: { time: string; gpus: GPUFigures }[] };
  "pipeline/lag": { lags: ConsumerLag[] };
  "pipeline/dead-letters": { dead_letters: DeadLetter[]; total: string };
}
