// The page's own types.

/** The server's state, with the fields of its run at the top. */
type Page = State & Partial<Run>;

type Described = { readonly type: string };
type Child = Described | string | number | boolean | null | undefined | Child[];

interface Properties {
  onclick?: (event: MouseEvent) => void;
  onkeydown?: (event: KeyboardEvent) => void;
  oninput?: (event: { target: HTMLInputElement }) => void;
  onchange?: (event: { target: HTMLInputElement }) => void;
  ref?: (element: HTMLElement | null) => void;
  [name: string]: unknown;
}

/** To the address. A null removes a key, and a list gives it several values. */
type Changes = Record<string, string | number | null | string[]>;

type ChartOptions = { byTime: boolean; log: boolean; smooth: number; zoom: number[] | null };
type Styled = Curve & { name: string; tint: string; width: number; dots: boolean; noisy?: boolean };
type Line = Styled & { xs: number[]; ys: number[]; isSmoothed: boolean };
type Scale = { place: (value: number | null) => number | null; ticks: { value: number; label: string }[] };
type Plan = { lines: Line[]; range: number[]; scale: Scale };
type Mark = { at: number; label: string; tint: string };
type Card = { title: string; series: Styled[]; marks?: Mark[] };

/** `value` is what it is sorted by. Rows without one come last, whichever way that is. */
type Column<Row> = { name: string; value: (row: Row) => unknown; cell?: (row: Row) => Child };

type Flag = { incident: Incident; number: number; isFirst: boolean; time: number; at: number; words: string };
type PlacedFlag = Flag & { row: number; from: number; to: number; turned: boolean };
