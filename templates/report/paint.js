// Draws on a chart's canvas what uPlot has no series for. Lengths are in the canvas's own pixels.

/** @param {string} name a variable of the style sheets */
function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** @param {uPlot} plot @param {number} column */
function xOf(plot, column) {
  return Math.round(plot.bbox.left + ((column - view.from) / (view.to - view.from)) * plot.bbox.width);
}

/** Diagonal stripes. @param {uPlot} plot @param {string} ink */
function stripes(plot, ink) {
  const size = Math.round(6 * uPlot.pxRatio);
  const tile = Object.assign(document.createElement("canvas"), { width: size, height: size });
  const pen = /** @type {CanvasRenderingContext2D} */ (tile.getContext("2d"));
  [pen.strokeStyle, pen.lineWidth] = [ink, 1.3 * uPlot.pxRatio];
  for (const shift of [-size, 0, size]) {
    pen.moveTo(shift - 1, size + 1);
    pen.lineTo(shift + size + 1, -1);
  }
  pen.stroke();
  return plot.ctx.createPattern(tile, "repeat") ?? ink;
}

/**
 * One row of stacked bars for each group of lanes.
 * @param {uPlot} plot @param {number[][]} rows
 */
function paintMixes(plot, rows) {
  const { ctx, bbox } = plot;
  const fills = CAUSES.map((cause) => colour(`c-${cause}`) || colour("c-unknown"));
  const [bars, hatch] = [barsOf(plot), stripes(plot, fills[UNOBSERVED])];
  // A cause that is singled out lies at the bottom, where its height is easy to compare.
  const order = [...CAUSES.keys()].sort((a, b) => Number(CAUSES[b] === view.cause) - Number(CAUSES[a] === view.cause));
  rows.forEach((lanes, row) => {
    const [top, height] = rowOf(plot, row, rows.length);
    [ctx.fillStyle, ctx.globalAlpha] = [colour("panel"), 1];
    ctx.fillRect(bbox.left, top, bbox.width, height);
    for (const [from, to] of bars) {
      const [mix, left, right] = [mixOf(lanes, from, to), xOf(plot, from), xOf(plot, to)];
      let [sum, below] = [0, 0];
      for (const cause of order) {
        const reach = Math.round((sum += mix[cause]) * height);
        if (reach === below) continue;
        ctx.fillStyle = cause === UNOBSERVED ? hatch : fills[cause];
        ctx.globalAlpha = view.cause === null || view.cause === CAUSES[cause] ? 1 : 0.12;
        ctx.fillRect(left, top + height - reach, right - left, reach - below);
        below = reach;
      }
    }
  });
  ctx.globalAlpha = 1;
}

/** One row for each, with its signs. @param {uPlot} plot @param {number[]} lanes */
function paintLanes(plot, lanes) {
  paintMixes(plot, lanes.map((lane) => [lane]));
  lanes.forEach((lane, row) => paintSigns(plot, lane, rowOf(plot, row, lanes.length)));
}

/** The top and height of one of some equal rows. @param {uPlot} plot @param {number} row @param {number} rows */
function rowOf(plot, row, rows) {
  const [top, next] = [row, row + 1].map((edge) => Math.round(plot.bbox.top + (edge * plot.bbox.height) / rows));
  return [top, next - top - Math.round(2 * uPlot.pxRatio)];
}

/** @param {Note} note @param {number} from @param {number} to */
function touches(note, from, to) {
  return columnAt(note.start) <= to && columnAt(note.start + note.seconds) >= from;
}

/**
 * A lane's suspected stalls as stripes over its bars, and its events as triangles.
 * @param {uPlot} plot @param {number} lane @param {number[]} row its top and height
 */
function paintSigns(plot, lane, [top, height], sorts = ["stall", "event"]) {
  const { ctx } = plot;
  const notes = notesOf[lane].filter((note) => sorts.includes(note.sort) && touches(note, view.from, view.to));
  const stalls = notes.filter((note) => note.sort === "stall");
  if (stalls.length) ctx.fillStyle = stripes(plot, colour("stall"));
  for (const { start, seconds } of stalls) {
    const [left, right] = [start, start + seconds].map((time) => xOf(plot, columnAt(time)));
    ctx.fillRect(left, top, Math.max(right - left, 2 * uPlot.pxRatio), height);
  }
  [ctx.fillStyle, ctx.strokeStyle, ctx.lineWidth] = [colour("text"), colour("page"), 2 * uPlot.pxRatio];
  for (const event of notes.filter((note) => note.sort === "event")) {
    const [x, size] = [xOf(plot, columnAt(event.start)), (event.grave ? 6.5 : 4) * uPlot.pxRatio];
    const triangle = new Path2D(`M${x - size} ${top}h${2 * size}l${-size} ${1.6 * size}z`);
    ctx.stroke(triangle);
    ctx.fill(triangle);
  }
}

/**
 * A stretch of columns as a box, with as much of its text as fits; a moment as a stroke.
 * @param {uPlot} plot @param {{from: number, to: number, text: string}} span @param {number[]} row its top and height
 */
function paintSpan(plot, { from, to, text }, [top, height]) {
  const { ctx } = plot;
  const [left, right] = [Math.max(from, view.from), Math.min(to, view.to)].map((column) => xOf(plot, column));
  const [pixel, width] = [uPlot.pxRatio, right - left - uPlot.pxRatio];
  [ctx.fillStyle, ctx.globalAlpha] = [colour("line"), width < 2 * pixel ? 0.7 : 0.2];
  ctx.fillRect(left, top, Math.max(width, pixel), height);
  [ctx.fillStyle, ctx.globalAlpha] = [colour("text"), 1];
  if (width < 24 * pixel) return;
  [ctx.font, ctx.textAlign, ctx.textBaseline] = [`${11 * pixel}px system-ui, sans-serif`, "left", "middle"];
  const letters = [...text];
  const fitting = Math.floor((letters.length * (width - 8 * pixel)) / ctx.measureText(text).width);
  const shown = fitting >= letters.length ? text : `${letters.slice(0, Math.max(fitting - 2, 1)).join("")}…`;
  ctx.fillText(shown, left + 4 * pixel, top + height / 2 + pixel / 2, width - 6 * pixel);
}

/** Where time without a recording is cut out. @param {uPlot} plot */
function paintCuts(plot) {
  const { ctx, bbox } = plot;
  for (const { column } of data.pieces.filter((it) => it.column > view.from && it.column < view.to)) {
    for (const [ink, pixels] of /** @type {const} */ ([["page", 5], ["muted", 1]])) {
      ctx.fillStyle = colour(ink);
      ctx.fillRect(xOf(plot, column) - (pixels * uPlot.pxRatio) / 2, bbox.top, pixels * uPlot.pxRatio, bbox.height);
    }
  }
}
