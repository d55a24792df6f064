// Converts between columns and times, and words both in the report's time zone.

const DAY = 86400;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200]
  .concat([1, 2, 7, 14, 28, 91, 364, 3640].map((days) => days * DAY));
const TICK_PIXELS = 84;

/** In seconds since 1970. @param {number} column */
function timeAt(column) {
  const piece = data.pieces.findLast((it) => it.column <= column) ?? data.pieces[0];
  return piece.start + (column - piece.column) * data.step;
}

/** At a cut, the end of the time before it. @param {number} column */
function timeBefore(column) {
  return timeAt(column - 1) + data.step;
}

/** With a fraction. Time that is cut out is at its cut. @param {number} time */
function columnAt(time) {
  const index = Math.max(data.pieces.findLastIndex((it) => it.start <= time), 0);
  const piece = data.pieces[index];
  const column = piece.column + (time - piece.start) / data.step;
  return Math.max(0, Math.min(column, data.pieces[index + 1]?.column ?? data.columns));
}

/** @param {number} time */
function wallClock(time) {
  const zone = data.zones.findLast((it) => it.from <= time) ?? data.zones[0];
  const shifted = new Date((time + zone.offset) * 1000);
  const [date, clock] = shifted.toISOString().split("T");
  const [weekday, day, month, year] = shifted.toUTCString().split(/,? /);
  const needsYear = timeBefore(data.columns) - timeAt(0) > 180 * DAY;
  return { date, time: clock.slice(0, 8), day: needsYear ? `${Number(day)} ${month} ${year}` : `${weekday} ${Number(day)} ${month}`, ...zone };
}

/** @param {number} from @param {number} to */
function periodOf(from, to) {
  const [start, end] = [wallClock(timeAt(from)), wallClock(timeBefore(to))];
  const length = data.step < 60 ? 8 : 5;
  const startZone = start.name === end.name ? "" : ` ${start.name}`;
  const endDate = start.date === end.date ? "" : `${end.date} `;
  return `${start.date} ${start.time.slice(0, length)}${startZone} to ${endDate}${end.time.slice(0, length)} ${end.name}`;
}

/** @param {number} seconds */
function durationOf(seconds) {
  if (seconds < 120) return `${Number(seconds.toPrecision(3))} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/**
 * Round times between two columns, far enough apart for their labels. A label has the day where that is new.
 * @param {number} from @param {number} to @param {number} pixels
 */
function ticksOf(from, to, pixels) {
  const apart = ((to - from) * TICK_PIXELS) / pixels;
  const every = TICK_SECONDS.find((seconds) => seconds >= apart * data.step) ?? Infinity;
  /** @type {{column: number, label: string}[]} */
  const ticks = [];
  let lastDay = "";
  data.pieces.forEach((piece, index) => {
    const [first, last] = [Math.max(from, piece.column), Math.min(to, data.pieces[index + 1]?.column ?? to)];
    for (let time = timeAt(first); first < last; time++) {
      time = roundTimeFrom(time, every);
      const column = piece.column + (time - piece.start) / data.step;
      if (!(column < last)) break;
      if (column - (ticks.at(-1)?.column ?? -Infinity) < 0.9 * apart) continue;
      const { day, time: clock } = wallClock(time);
      const shown = clock.slice(0, every < 60 ? 8 : 5);
      ticks.push({ column, label: every >= DAY ? day : day === lastDay ? shown : `${shown}\n${day}` });
      lastDay = day;
    }
  });
  return ticks;
}

/** The first multiple of `every` on the wall clock from `time` on. @param {number} time @param {number} every */
function roundTimeFrom(time, every) {
  const onWall = Math.ceil((time + wallClock(time).offset) / every) * every;
  const guess = onWall - wallClock(time).offset;
  // The offset may change on the way there.
  return Number.isFinite(guess) ? Math.max(time, onWall - wallClock(guess).offset) : Infinity;
}
