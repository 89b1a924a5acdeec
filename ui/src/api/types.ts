// The members of the HTTP API's answers that the console reads: see docs/http-api.md.

export type Fields = Record<string, unknown>;

export interface Details {
  rate: number;
  /** Newest first. */
  samples?: { sample: number; timestamp: number }[];
}

type Counters<Name extends string> = { [N in Name]?: number } & { [N in Name as `${N}_details`]?: Details };

export type MessageStats = Counters<
  "publish" | "deliver_get" | "ack" | "redeliver" | "confirm" | "publish_in" | "publish_out"
>;
export type Depths = Counters<"messages_ready" | "messages_unacknowledged">;

export interface PageOf<T> {
  items: T[];
  page: number;
  page_count: number;
  filtered_count: number;
  total_count: number;
  silent_nodes?: string[];
}

/** A row of a listing with `details=true`. */
export interface Versioned {
  version: string;
}

export interface User extends Versioned {
  name: string;
  tags: string[];
}

export interface Account extends Omit<User, "version"> {
  /** The one that serves this page. */
  node: string;
  unreachable_nodes: string[];
  has_majority: boolean;
}

export interface Overview {
  cluster_name: string;
  product_version: string;
  default_queue_type: string;
  exchange_types: { name: string; description: string }[];
  message_stats?: MessageStats;
  queue_totals?: Depths;
  silent_nodes?: string[];
  object_totals: Record<"connections" | "channels" | "consumers" | "queues" | "exchanges", number>;
}

export interface ClusterNode {
  name: string;
  running: boolean;
  being_drained?: boolean;
  zone?: string;
  /** Why a node that has come back without its data is not replaced. */
  waiting?: string;
  uptime?: number;
  mem_used?: number;
  mem_limit?: number;
  mem_alarm?: boolean;
  disk_free?: number;
  disk_free_alarm?: boolean;
  fd_used?: number;
  fd_total?: number;
}

export interface Finding {
  kind: string;
  severity: "critical" | "warning" | "info";
  message: string;
  remedy: string;
  vhost?: string;
  queue?: string;
  exchange?: string;
  policy?: string;
  connection?: string;
  /** Its number in that connection. */
  channel?: number;
  user?: string;
}

export interface Diagnosis {
  findings: Finding[];
  omitted: Record<string, number>;
}

export interface Unroutable {
  vhost: string;
  exchange: string;
  routing_key: string;
  count: number;
  last_at: number;
  /** Of the last message; null if they were too large, or the user may not read from the exchange. */
  headers: Fields | null;
}

export interface Named {
  vhost: string;
  name: string;
}

export interface Setting {
  value: unknown;
  origin: "argument" | "policy" | "operator_policy" | "default";
  policy?: string;
}

export interface ChannelDetails {
  name: string;
  user: string;
  user_provided_name?: string;
}

/** The messages between two or three of these ends. The one that was asked about is left out. */
export interface Flow {
  channel_details?: ChannelDetails;
  exchange?: Named;
  queue?: Named;
  stats: MessageStats;
}

/** How many messages have left a queue in one way. */
export interface Departure {
  reason: string;
  outcome: "consumed" | "moved" | "dead_lettered" | "discarded";
  count: number;
}

export interface Queue extends Named, Depths {
  type: string;
  state: string;
  durable: boolean;
  auto_delete: boolean;
  exclusive: boolean;
  paused: boolean;
  arguments: Fields;
  policy?: string | null;
  operator_policy?: string | null;
  effective_policy_definition?: Fields;
  node?: string;
  /** Of a classic queue: the node that it is being moved to, and why its last move failed. */
  moving_to?: string;
  move_error?: string;
  leader?: string | null;
  members?: string[];
  online?: string[];
  messages?: number;
  consumers?: number;
  consumer_utilisation?: number;
  message_bytes?: number;
  messages_delayed?: number;
  messages_dlx?: number;
  oldest_message_age_ms?: number | null;
  first_offset?: number;
  last_offset?: number;
  message_stats?: MessageStats;
  disk_bytes?: number;
  messages_entered?: number;
  messages_left?: Departure[];
  messages_refused?: number;
  messages_deduplicated?: number;
  deduplication_ids?: number;
  messages_blocked?: number;
  incoming?: Flow[];
  publishers?: Flow[];
  deliveries?: Flow[];
  effective_settings?: Record<string, Setting>;
  consumer_details?: Consumer[];
}

export interface Consumer {
  consumer_tag: string;
  queue: Named;
  channel_details: ChannelDetails;
  ack_required: boolean;
  active: boolean;
  prefetch_count: number;
  /** A limit on what all the consumers of its channel hold together, and how much that is. */
  global_prefetch_count?: number;
  channel_messages_unacknowledged?: number;
  messages_unacknowledged?: number;
  offset?: number;
  offset_lag?: number;
}

export interface Exchange extends Named {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Fields;
  policy?: string;
  alternate_exchange?: string;
  incoming?: Flow[];
  outgoing?: Flow[];
  messages_delayed?: number;
  message_stats?: MessageStats;
}

/** A queue that dead-letters to an exchange, or an exchange that has it as its alternate. */
export interface Feeder extends Named {
  kind: "dead_letter" | "alternate";
}

export interface Binding {
  vhost: string;
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Fields;
  properties_key: string;
}

export interface Connection extends Named, Counters<"recv_oct" | "send_oct"> {
  user: string;
  user_provided_name?: string;
  node: string;
  state: string;
  channels: number;
  connected_at: number;
  protocol: string;
  auth_mechanism: string;
  ssl_protocol: string | null;
  timeout: number;
  frame_max: number;
  client_properties: Fields;
  /** Of an MQTT connection. */
  subscriptions?: MqttSubscription[];
}

export interface MqttSubscription {
  filter: string;
  qos: number;
}

export interface MqttSession extends Named {
  connected: boolean;
  node: string;
  expires_at?: number;
  subscriptions: MqttSubscription[];
  queues: string[];
}

export interface RetainedMessage extends Named {
  qos: number;
  payload_bytes: number;
  /** Its start, if that is text. */
  payload?: string;
  expires_at?: number;
}

export interface Channel extends Named {
  user: string;
  state: string;
  confirm: boolean;
  transactional: boolean;
  connection_details: { name: string };
  consumer_count: number;
  global_prefetch_count: number;
  prefetch_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
  publishes?: Flow[];
  deliveries?: Flow[];
  message_stats?: MessageStats;
  consumer_details?: Consumer[];
}

export interface Message {
  /** Of a browsed message; one that was taken has none. */
  id?: string;
  exchange: string;
  routing_key: string;
  properties: Fields & { headers?: Fields };
  payload: string;
  payload_encoding: "string" | "base64";
  payload_bytes: number;
  redelivered: boolean;
  /** By the broker, so that it can be replayed. */
  dead_lettered?: boolean;
  delivery_count?: number;
  return_count?: number;
  state?: "ready" | "delayed" | "held" | "dead_letter";
  /** Absent while it is on its way to or from a consumer. */
  held_by?: { consumer_tag: string | null; channel_details: ChannelDetails | null };
  held_for_ms?: number;
  /** In a stream. */
  offset?: number;
  enqueued_at?: number;
  due_at?: number | null;
}

export interface Match {
  routing_key?: string;
  header?: string;
  header_value?: string;
  header_value_contains?: string;
  message_id?: string;
  correlation_id?: string;
  property?: string;
  property_value?: string;
  body?: string;
  ids?: string[];
}

export interface Transfer {
  id: string;
  kind: "move" | "replay";
  vhost: string;
  source: string;
  destination: string | null;
  /** The last is the console's own, for one whose node has gone. */
  state: "running" | "done" | "cancelled" | "failed" | "unknown";
  total: number;
  scanned: number;
  dry_run: boolean;
  /** In a dry run, how many would move. */
  moved: number;
  moved_by_queue: Record<string, number>;
  skipped: number;
  /** Why it moved nothing, skipped some, waits or stopped. */
  reason: string | null;
  user: string;
  started_at: number;
}

export interface Step {
  kind: "binding" | "default" | "alternate" | "delayed" | "dead_end";
  exchange: string;
  destination: string | null;
  destination_type?: "queue" | "exchange";
  routing_key?: string;
  arguments?: Fields;
  message: string;
}

export interface Explanation {
  routed: boolean;
  queues: string[];
  steps: Step[];
  steps_omitted?: number;
}

export interface Vhost extends Depths, Versioned {
  name: string;
  description: string;
  default_queue_type: string;
  inherits_queue_type: boolean;
  protected_from_deletion: boolean;
}

export interface Permission extends Versioned {
  vhost: string;
  user: string;
  configure: string;
  write: string;
  read: string;
}

export interface TopicPermission extends Omit<Permission, "configure"> {
  exchange: string;
}

export interface Policy extends Named, Versioned {
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Fields;
  /** The types of queue that it passes over, each with a key that the type does not support. */
  skips: Record<string, string>;
}
