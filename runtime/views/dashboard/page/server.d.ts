// What the server sends: page_data.cpp and page_source.cpp. A test checks real answers against this.

/** A number that is not finite comes as text. */
type Value = number | string;
type Times = Record<string, number>;
type Params = Record<string, unknown>;
type Score = { step: number; value: number };
type Objective = { name: string; metric: string };
type Verdict = { word: string; reason: string; advice: string; command?: string };

/** Either of a run, or with `runs` of a folder. */
interface Page {
  version: string;
  problem: string;
  folder: string | null;
  overlay: Picked[];
  runs?: RunRow[];
  name?: string;
  outcome?: string;
  verdict?: Verdict;
  gist?: string;
  started?: number;
  moved?: number;
  sweep?: boolean;
  planned_trials?: number;
  started_trials?: number;
  objective?: Objective | null;
  time?: Times;
  incident_count?: number;
  incidents?: Incident[];
  trials?: TrialRow[];
  nodes?: NodeRow[];
  shown?: Shown;
  groups?: Group[];
  rivals?: Rival[];
}

interface Digest {
  dir: string;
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
  settings: Record<string, string>;
}

/** One that is still being read has only a name and a verdict. */
type RunRow = Pick<Digest, "dir" | "verdict"> & Partial<Digest>;

interface Picked extends Digest, Charts {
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
  time: Times;
  lanes: Lane[];
  decodes: Decodes[];
}

type Group = { params: Params; trials: number[]; mean: Value | null; std: Value | null; clean: boolean };
type NodeRow = { name: string; labels: string[]; slots: number; state: string };

type Charts = { charts: ChartData[]; speed: ChartData[]; metrics_left_out: number };
type ChartData = { metric: string; series: Series[] };

/** With a `stride` above 1, each point is the mean of so many, which lay between its low and its high. */
interface Curve {
  points: number[][];
  secs: number[];
  lows: number[];
  highs: number[];
  stride: number;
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
  trial: number | null;
  job: string | null;
  count: number;
  occurrences: Occurrence[];
  /** Only for the one that is open. */
  log?: { file: string; lines: string[]; is_of_then: boolean } | null;
}

type Span = { start: number; end: number; kind: string; text: string; share?: number };
type LaneMark = { time: number; kind: string; text: string; incident: number | null };
type Lane = { job: string; spans: Span[]; marks: LaneMark[] };

interface Decodes {
  job: string;
  step: number;
  steps: number[];
  metrics: Record<string, Value>;
  regresses: boolean;
  rows: DecodedRow[];
}

interface DecodedRow {
  row: number;
  reference: string;
  prediction: string;
  rest: string;
  matches: boolean | null;
  error: Value | null;
  is_fractional: boolean;
}
