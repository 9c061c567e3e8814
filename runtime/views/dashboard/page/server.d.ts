// What the server sends: page_types.hpp. A test checks real answers against this.

/** A number that is not finite comes as text. */
type Value = number | string;
type Times = Record<string, number>;
type Params = Record<string, unknown>;
type Score = { step: number; value: number };
type Objective = { name: string; metric: string };
type Verdict = { word: string; reason: string; advice: string; command?: string };
type LogExcerpt = { file: string; lines: string[]; is_of_then: boolean };

/** It has either a `run` or the `runs` of a folder. */
interface State {
  version: string;
  problem: string;
  folder: string | null;
  overlay: Picked[];
  run: Run | null;
  runs: RunRow[] | null;
}

interface Run {
  name: string;
  outcome: string;
  verdict: Verdict;
  gist: string;
  notes: string[];
  last_log: LogExcerpt | null;
  started: number;
  moved: number;
  moved_text: string;
  sweep: boolean;
  planned_trials: number;
  started_trials: number;
  leader: number | null;
  objective: Objective | null;
  time: Times;
  incident_count: number;
  incidents: Incident[];
  /** By rank. */
  trials: TrialRow[];
  nodes: NodeRow[];
  shown: Shown | null;
  groups: Group[];
  rivals: Rival[];
}

/** Until it `is_read`, it has only its name. */
interface RunRow {
  dir: string;
  is_read: boolean;
  verdict: string;
  outcome: string;
  reason: string;
  sweep: boolean;
  step: number;
  last_step: number | null;
  objective: string | null;
  best: Score | null;
  metrics: Record<string, Record<string, Value>>;
  trial: number | null;
  trials: number;
  moved: number | null;
  incidents: number;
  changes: string[];
  goodput: number | null;
  job: { id: string; reason: string } | null;
  forked: { parent: string; trial: number; step: number } | null;
  settings: Record<string, string>;
}

interface Picked extends RunRow, Charts {
  pick: string;
  code: string | null;
}

interface TrialRow {
  trial: number;
  outcome: string;
  step: number;
  last_step: number | null;
  best: Score | null;
  params: Params;
  rollbacks: number;
  lost_jobs: number;
}

interface Shown extends TrialRow, Charts {
  reason: string;
  why: string;
  loss: Value | null;
  steps_per_sec: number;
  rolled_back_to: number[];
  phases_after: number[];
  changed_after: number[];
  forked_at: number | null;
  time: Times;
  lanes: Lane[];
  decodes: Decodes[];
}

interface Group {
  params: Params;
  trials: number[];
  mean: Value | null;
  std: Value | null;
  clean: boolean;
  counted: number;
  note: string;
}

type NodeRow = { name: string; labels: string[]; slots: number; state: string };

/** The first of those that troupe has `measured` is the speed. */
type Charts = { logged: ChartData[]; measured: ChartData[]; metrics_left_out: number };
type ChartData = { metric: string; series: Series[] };

/** With a `stride` above 1, each point is the mean of so many, which lay between its low and its high. */
interface Curve {
  steps: number[];
  secs: number[];
  /** Null where there is a fault. */
  values: number[];
  lows: number[];
  highs: number[];
  stride: number;
  faults: { step: number; secs: number; value: string }[];
  latest: Value | null;
}
type Series = Curve & { name: string };
type Rival = Curve & { trial: number };

type Occurrence = { time: number; step: number | null; action: string; lost_secs: number };

interface Incident extends Occurrence {
  id: number;
  kind: string;
  title: string;
  gist: string;
  reason: string;
  findings: string[];
  trial: number | null;
  job: string | null;
  count: number;
  occurrences: Occurrence[];
  /** Only for the one that is open. */
  details: { log: LogExcerpt | null; stacks: string } | null;
}

type Span = { start: number; end: number; kind: string; text: string; share: number };
type LaneMark = { time: number; kind: string; text: string; incident: number | null };
type Lane = { job: string; spans: Span[]; marks: LaneMark[] };

interface Decodes {
  job: string;
  step: number;
  steps: number[];
  metrics: Record<string, Value>;
  stamp: string;
  exists: boolean;
  columns: string[];
  answer: string;
  regresses: boolean;
  first_rows: DecodedRow[];
  first_wrong_rows: DecodedRow[];
  rows: number;
  judged: number;
  wrong: number;
  is_whole: boolean;
}

interface DecodedRow {
  row: number;
  offset: number;
  cells: Record<string, { kind: string; text: string }>;
  is_right: boolean | null;
  error: Value | null;
}
