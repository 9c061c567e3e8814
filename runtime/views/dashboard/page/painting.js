// What a chart paints on its canvas besides uPlot's lines and axes.

/** @param {string} name */
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/**
 * @param {uPlot} uplot
 * @param {(ctx: CanvasRenderingContext2D) => void} paint
 */
function clipped({ ctx, bbox }, paint) {
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  paint(ctx);
  ctx.restore();
}

/**
 * Behind a line that stands for more: the band between the extremes that were averaged, or the values before smoothing.
 * @param {uPlot} plot
 * @param {Plan} plan
 */
export function paintSpread(plot, { lines, scale }) {
  clipped(plot, (ctx) => {
    for (const { xs, values: raw, lows, highs, stride, isSmoothed, tint } of lines) {
      if (stride === 1 && !isSmoothed) continue;
      /** @type {(values: number[]) => number[][]} */
      const corners = (values) =>
        values.flatMap((value, index) =>
          scale.place(value) === null
            ? []
            : [[plot.valToPos(xs[index], "x", true), plot.valToPos(scale.place(value), "y", true)]],
        );
      ctx.beginPath();
      for (const [x, y] of stride > 1 ? [...corners(highs), ...corners(lows).reverse()] : corners(raw))
        ctx.lineTo(x, y);
      ctx.fillStyle = ctx.strokeStyle = colour(tint);
      ctx.lineWidth = devicePixelRatio;
      ctx.globalAlpha = lines.length > 4 ? 0.12 : 0.25;
      if (stride > 1) ctx.fill();
      ctx.stroke();
    }
  });
}

/**
 * A mark for each value that is not finite, where the line has a gap.
 * @param {Plan} plan
 * @param {boolean} byTime
 * @returns {Mark[]}
 */
export const faultMarks = ({ lines }, byTime) =>
  lines.flatMap(({ faults }) =>
    faults.map(({ step, secs, value }) => ({ at: byTime ? secs : step, label: value, tint: "bad" })),
  );

/**
 * Dashed uprights, each with its label where that covers no other.
 * @param {uPlot} plot
 * @param {Mark[]} marks
 */
export function paintMarks(plot, marks) {
  const { ctx, bbox } = plot;
  const unit = devicePixelRatio;
  /** @type {number[][]} */
  const taken = [];
  ctx.save();
  ctx.lineWidth = unit;
  ctx.font = `${11 * unit}px system-ui`;
  ctx.textBaseline = "bottom";
  ctx.textAlign = "left";
  ctx.setLineDash([4 * unit, 3 * unit]);
  for (const { at, label, tint } of marks) {
    const x = Math.round(plot.valToPos(at, "x", true));
    if (!(x >= bbox.left && x <= bbox.left + bbox.width + 1)) continue;
    ctx.strokeStyle = ctx.fillStyle = colour(tint);
    ctx.beginPath();
    ctx.moveTo(x, bbox.top);
    ctx.lineTo(x, bbox.top + bbox.height);
    ctx.stroke();
    const width = ctx.measureText(label).width;
    const left = Math.max(0, Math.min(x - width / 2, ctx.canvas.width - width));
    if (taken.some(([from, to]) => left < to + 4 * unit && from < left + width + 4 * unit)) continue;
    taken.push([left, left + width]);
    ctx.fillText(label, left, bbox.top - 2 * unit);
  }
  ctx.restore();
}
