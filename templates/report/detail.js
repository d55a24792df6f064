// The lower half of the timeline: the chosen GPU's workloads, phases, marks, events and readings.

const STRIP_HEIGHT = 20;
const MAX_MARK_ROWS = 4;

/** @typedef {{from: number, to: number, text: string}} Span */

function buildDetail() {
  const [parent, lane] = [byId("detail"), view.chosen];
  const { model, uuid } = data.lanes[lane];
  removeCharts(parent);
  byId("chosen-title").replaceChildren(titleOf(lane), " ", element("small", "", model ? `${model} · ${uuid}` : uuid));
  const rows = [[lane]];
  /** @param {string} title @param {Span[][]} tiers */
  const addStrip = (title, tiers) => {
    if (!tiers[0]?.length) return;
    /** @param {uPlot} plot */
    const paint = (plot) => tiers.forEach((spans, tier) => {
      const visible = spans.filter(({ from, to }) => from < view.to && (to > view.from || from === view.from));
      visible.forEach((span) => paintSpan(plot, span, rowOf(plot, tier, tiers.length)));
    });
    addChart(parent, { labels: [element("span", "", title)], height: tiers.length * STRIP_HEIGHT, rows, paint });
  };
  // Among many lanes, its own is small, and may be off the screen.
  if (data.lanes.length > FEW_LANES) {
    /** @param {uPlot} plot */
    const paint = (plot) => paintLanes(plot, [lane]);
    addChart(parent, { labels: [element("span", "", "Causes")], height: 48, rows, paint });
  }
  addStrip("Workload", [spansOf((column) => nameOf(wordAt(PLANE.workload, lane, column)))]);
  addStrip("Phase", [spansOf((column) => PHASES[byteAt(PLANE.phase, lane, column)])]);
  addStrip("Marks", markTiers(lane));
  if (notesOf[lane].some((note) => note.sort === "event")) {
    const paint = (/** @type {uPlot} */ plot) => paintSigns(plot, lane, rowOf(plot, 0, 1), ["event"]);
    addChart(parent, { labels: [element("span", "", "Events")], height: STRIP_HEIGHT, rows, paint });
  }
  const readings = READINGS.filter((_, index) => index === 0 || data.lanes[lane].ranges[index - 1]);
  for (const reading of readings) {
    const most = data.lanes[lane].ranges[READINGS.indexOf(reading) - 1]?.[1] ?? 0;
    addChart(parent, {
      labels: [element("span", "", reading.title), element("small", "", reading.unit)],
      height: 44,
      rows,
      hasTimes: reading === readings.at(-1),
      line: { top: reading.top ?? roundUp(most), valuesOf: (bars) => bars.map(([from, to]) => reading.read(lane, from, to)) },
    });
  }
}

/** Joins neighbouring columns of one text. @param {(column: number) => string} textAt */
function spansOf(textAt) {
  /** @type {Span[]} */
  const spans = [];
  for (let column = 0; column < data.columns; column++) {
    const [text, last] = [textAt(column), spans.at(-1)];
    if (last?.text === text && last.to === column) last.to++;
    else if (text) spans.push({ from: column, to: column + 1, text });
  }
  return spans;
}

/** Marks that overlap go to different rows, as far as there are rows. @param {number} lane */
function markTiers(lane) {
  /** @type {Span[][]} */
  const tiers = [];
  for (const { start, seconds, text } of notesOf[lane].filter((note) => note.sort === "mark")) {
    const span = { from: columnAt(start), to: columnAt(start + seconds), text };
    const free = tiers.findIndex((spans) => spans[spans.length - 1].to <= span.from);
    (tiers[free >= 0 ? free : Math.min(tiers.length, MAX_MARK_ROWS - 1)] ??= []).push(span);
  }
  return tiers;
}

/** To a round number. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([1, 1.5, 2, 3, 4, 5, 6, 8].find((factor) => unit * factor >= value) ?? 10);
}
