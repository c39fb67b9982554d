// The replies of the HTTP API, as far as the console reads them. `/v1/openapi.json` explains each field.

declare namespace Api {
  type Node = {
    id: number;
    role: string;
    address: string;
    peer_address: string;
    reachable: boolean;
    lag: number;
    held_pulls: number;
    version: string;
    zone: string;
    draining: boolean;
  };
  type Shard = {
    id: number;
    leader: number | null;
    replicas: number[];
    joining: number[];
    leaving: number[];
    stored_bytes: number;
    topics: number;
  };
  type Cluster = {
    cluster_id: string | null;
    node: number;
    leader: number | null;
    term: number;
    nodes: Node[];
    shards: Shard[];
    copies: number;
    problems: string[];
    warnings: string[];
  };
  type Rights = { user: string | null; produce: boolean; consume: boolean; administer: boolean };

  type Queue = { queue: number; min_offset: number; max_offset: number; shard: number | null };
  type Topic = {
    name: string;
    id: number;
    queues: Queue[];
    read_queues: number;
    write_queues: number;
    permission: string;
    priorities: boolean;
    retention_ms: number;
    retention_default: boolean;
    retention_bytes: number;
    dedup_window_ms: number;
    dedup_classic: boolean;
    stored_bytes: number;
    pending: { delayed: number; half: number };
    unavailable: boolean;
  };
  type Loss = { messages: number; unacked?: number; and_more: boolean };
  type Purged = { messages: number; delayed: number; unacked: number; unfinished: Record<string, number> };

  type Content = {
    id: string;
    body?: string;
    body_base64?: string;
    tag?: string;
    keys?: string[];
    properties?: Record<string, string>;
    order_key?: string;
    priority?: number;
  };
  type Place = { queue: number; offset: number };
  type Message = Content & Place & { stored_at: string };
  type Pulled = { status: string; next_offset: number; messages: Message[] };
  type Found = { messages: Message[]; next?: string; previous?: string };
  type Wait = {
    due_at?: string;
    recall_handle?: string;
    transaction_id?: string;
    producer_group?: string;
    checks?: number;
    next_check_at?: string;
  };
  type Pending = Content & Wait & { queue: number; sent_at: string | null };

  type Holder = { member: string | null; address: string | null };
  type Standing = Holder & {
    state: string;
    skipped: boolean;
    attempts: number;
    since: string | null;
    lease_ends_at: string | null;
    next_retry_at: string | null;
    last_error: string | null;
  };
  type TraceEvent = Holder & {
    at: string;
    event: string;
    attempt: number | null;
    error: string | null;
    filter: string | null;
  };
  type GroupTrace = Standing & { group: string; events: TraceEvent[] };
  type Trace = Wait & {
    id: string;
    queue: number;
    offset: number | null;
    stored_at: string | null;
    keys: string[];
    user: string | null;
    address: string | null;
    groups: GroupTrace[];
  };

  type Member = { id: string; protocol: string; address: string; topics: string[] };
  type GroupQueue = { queue: number; offset: number | null; max_offset: number; lag: number; owner: string | null };
  type Unfinished = Standing & Place & { id: string; stored_at: string; behind: number };
  type GroupTopic = {
    topic: string;
    queues: GroupQueue[];
    unacked: number;
    filters: string[];
    holds_back: boolean;
    lag_seconds: number;
    oldest?: Unfinished;
  };
  type Group = {
    name: string;
    fifo: boolean;
    max_attempts: number;
    retry_delays_ms: number[];
    max_rate: number;
    paused: boolean;
    lag: number;
    lag_seconds: number;
    members: Member[];
    topics: GroupTopic[];
    dead_letters: number;
    missed: number;
    refusals: { reason: string; at: string }[];
    unavailable: boolean;
  };
  type Move = { queue: number; before: number | null; after: number };
  type Sought = { moves: Move[]; forgotten: number; kept: number };
  type Lease = Message & Standing & { topic: string; behind: number };
  type DeadLetter = Message & {
    topic: string;
    origin_queue: number | null;
    origin_offset: number | null;
    attempts: number;
    last_error: string | null;
  };

  type Use = { stored_bytes: number; messages_per_second: number; bytes_per_second: number };
  type TopicUse = Use & { name: string; pending_bytes: number; held_back_bytes: number };
  type UserUse = Use & { access_key: string };
  type Usage = { topics: TopicUse[]; users: UserUse[] };

  type Client = {
    id: string;
    node: number;
    protocol: string;
    version: string | null;
    name: string | null;
    user: string | null;
    address: string;
    connected_at: string;
    topics: string[];
    sends_to: string[];
    reads: string[];
    requests_per_second: number;
    messages_sent_per_second: number;
    bytes_sent_per_second: number;
    messages_received_per_second: number;
    bytes_received_per_second: number;
  };
  type Clients = { clients: Client[]; total: number; silent_nodes: number[] };

  type Settings = Record<string, unknown>;
  type AuditEvent = {
    number: number;
    at: string;
    user: string;
    address: string;
    action: string;
    target: string;
    old: Settings | null;
    new: Settings | null;
  };
}
