// What the reader has chosen to see. Every chart shows the same columns.

const MIN_COLUMNS = Math.min(4, data.columns);

const view = {
  from: 0,
  to: data.columns,
  /** The lanes that pass the filter, in order. @type {number[]} */
  lanes: [],
  page: 0,
  /** The lane whose readings are shown. */
  chosen: 0,
  /** The cause that is singled out. @type {?string} */
  cause: null,
  /** Called after a zoom. */
  redraw: () => {},
};

/** @param {number} from @param {number} to */
function zoomTo(from, to) {
  const length = Math.min(Math.max(Math.round(to - from), MIN_COLUMNS), data.columns);
  view.from = Math.max(0, Math.min(Math.round((from + to - length) / 2), data.columns - length));
  view.to = view.from + length;
  view.redraw();
}

/** @param {number} factor @param {number} centre the column that stays where it is */
function zoomBy(factor, centre = (view.from + view.to) / 2) {
  zoomTo(centre - (centre - view.from) * factor, centre + (view.to - centre) * factor);
}

/** @param {number} screens */
function pan(screens) {
  const columns = Math.round((view.to - view.from) * screens);
  zoomTo(view.from + columns, view.to + columns);
}

/**
 * The columns in view, in groups that are each drawn as one bar of three pixels or more.
 * @param {uPlot} plot @returns {[number, number][]}
 */
function barsOf(plot) {
  const least = (3 * (view.to - view.from)) / (plot.bbox.width / uPlot.pxRatio);
  const round = TICK_SECONDS.find((seconds) => seconds >= least * data.step && seconds % data.step === 0);
  const size = round ? round / data.step : Math.ceil(least);
  /** @type {[number, number][]} */
  const bars = [];
  for (let from = view.from; from < view.to; ) {
    const time = timeAt(from);
    const past = Math.floor((time + wallClock(time).offset) / data.step) % size;
    const cut = data.pieces.find((piece) => piece.column > from)?.column ?? view.to;
    const to = Math.min(from + size - Math.max(past, 0), cut, view.to);
    bars.push([from, to]);
    from = to;
  }
  return bars;
}
