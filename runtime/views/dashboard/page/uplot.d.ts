// As much of third_party/uplot as the page uses.
type PlotHook = (plot: uPlot) => void;

declare class uPlot {
  constructor(options: object, data: number[][], parent: HTMLElement);
  static join(tables: number[][][]): number[][];
  readonly ctx: CanvasRenderingContext2D;
  readonly bbox: { left: number; top: number; width: number; height: number };
  readonly over: HTMLElement;
  readonly data: number[][];
  readonly cursor: { left: number; idx: number | null };
  readonly select: { left: number; width: number };
  setData(data: number[][]): void;
  setCursor(place: { left: number; top: number }): void;
  setSelect(box: { left?: number; top?: number; width: number; height: number }, tellsHooks: boolean): void;
  redraw(paths: boolean, axes: boolean): void;
  posToVal(position: number, scale: string): number;
  valToPos(value: number, scale: string, onCanvas?: boolean): number;
  destroy(): void;
}
