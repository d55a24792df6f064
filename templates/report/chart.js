// One uPlot chart on the shared axis of time, with its labels in a gutter on the left.

/**
 * @typedef {object} Chart
 * @property {Node[]} labels
 * @property {number} height of the plot alone
 * @property {number[][]} rows the lanes that each row of the plot is about
 * @property {boolean} [hasTimes] whether the axis is labelled under it
 * @property {(plot: uPlot) => void} [paint]
 * @property {{top: number, valuesOf: (bars: [number, number][]) => (?number)[]}} [line]
 * @property {(lane: number) => void} [onClick]
 */

/** @type {{plot: uPlot, chart: Chart}[]} */
let charts = [];

/** @param {HTMLElement} parent @param {Chart} chart */
function addChart(parent, chart) {
  const gutter = parseFloat(getComputedStyle(parent).getPropertyValue("--gutter"));
  const [top, bottom] = [chart.line ? 8 : 0, chart.hasTimes ? 36 : chart.line ? 8 : 0];
  const frame = element("div", chart.line ? "chart reading" : "chart", element("div", "labels", ...chart.labels));
  frame.style.cssText = `--top: ${top}px; --bottom: ${bottom}px`;
  parent.append(frame);
  const [font, stroke] = ["11px system-ui, sans-serif", colour("muted")];
  const grid = { show: Boolean(chart.line), stroke: colour("rule"), width: 1 };
  /** @param {uPlot} plot */
  const ticks = (plot) => ticksOf(view.from, view.to, plot.bbox.width / uPlot.pxRatio);
  /** @type {uPlot.Options} */
  const options = {
    width: frame.clientWidth,
    height: top + chart.height + bottom,
    padding: [top, 18, chart.hasTimes ? 0 : bottom, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: 5 }, sync: { key: "time" }, bind: { dblclick: () => null } },
    scales: { x: { time: false, range: () => [view.from, view.to] }, y: { range: () => [0, chart.line?.top ?? 1] } },
    axes: [
      {
        font, stroke, grid, gap: 2, lineGap: 1.2, size: chart.hasTimes ? bottom : 0,
        ticks: { show: Boolean(chart.hasTimes), size: 4, stroke, width: 1 },
        splits: (plot) => ticks(plot).map((tick) => tick.column),
        values: (plot) => ticks(plot).map((tick) => (chart.hasTimes ? tick.label : "")),
      },
      {
        font, stroke, grid, size: gutter, ticks: { show: false },
        splits: () => (chart.line ? [0, chart.line.top] : []),
        values: (_, splits) => splits.map((split) => split.toLocaleString("en-US", { notation: "compact" })),
      },
    ],
    series: [{}, { stroke: colour("line"), fill: `${colour("line")}22`, width: 1.25, points: { show: false }, paths: uPlot.paths.stepped?.({ align: 1 }) }],
    hooks: { draw: [(plot) => paintChart(plot, chart)] },
  };
  const plot = new uPlot(options, [[0, 1], [null, null]], frame);
  listen(plot, chart);
  charts.push({ plot, chart });
}

/** @param {uPlot} plot @param {Chart} chart */
function paintChart(plot, chart) {
  const { ctx, bbox } = plot;
  ctx.save();
  const area = new Path2D();
  area.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip(area);
  chart.paint?.(plot);
  paintCuts(plot);
  ctx.restore();
}

/** Dragging and a pinch zoom, a double click resets, and hovering explains. @param {uPlot} plot @param {Chart} chart */
function listen(plot, chart) {
  /** @param {MouseEvent} pointer */
  const under = (pointer) => {
    const box = plot.over.getBoundingClientRect();
    const row = Math.floor(((pointer.clientY - box.top) / box.height) * chart.rows.length);
    return { column: plot.posToVal(pointer.clientX - box.left, "x"), lanes: chart.rows[row] };
  };
  plot.hooks.setSelect = [() => {
    const { left, width } = plot.select;
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    // The other charts hear of the same drag, after the view has changed.
    if (width > 0 && plot.cursor.event) zoomTo(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  }];
  plot.over.addEventListener("mousemove", (pointer) => {
    const { column, lanes } = under(pointer);
    const bar = barsOf(plot).find(([from, to]) => from <= column && column < to);
    if (bar && lanes?.length && !pointer.buttons) showTooltip(pointer, lanes, bar);
    else hideTooltip();
  });
  plot.over.addEventListener("mouseleave", hideTooltip);
  plot.over.addEventListener("dblclick", () => zoomTo(0, data.columns));
  plot.over.addEventListener("click", (pointer) => under(pointer).lanes?.forEach((lane) => chart.onClick?.(lane)));
  plot.over.addEventListener("wheel", (wheel) => {
    // A pinch arrives as a wheel with Ctrl. A plain wheel scrolls the page.
    if (!wheel.ctrlKey) return;
    wheel.preventDefault();
    zoomBy(wheel.deltaY > 0 ? 1.25 : 0.8, under(wheel).column);
  }, { passive: false });
}

/** Draws every chart for the present view. */
function drawCharts() {
  for (const { plot, chart } of charts) {
    // The first pass lays a new chart out, which decides its bars.
    plot.batch(() => {});
    const bars = barsOf(plot);
    const values = chart.line?.valuesOf(bars) ?? bars.map(() => null);
    plot.batch(() => plot.setData([[...bars.map(([from]) => from), view.to], [...values, values.at(-1)]]));
  }
}

/** @param {HTMLElement} parent */
function removeCharts(parent) {
  const gone = charts.filter(({ plot }) => parent.contains(plot.root));
  charts = charts.filter((it) => !gone.includes(it));
  gone.forEach(({ plot }) => plot.destroy());
  parent.replaceChildren();
}
