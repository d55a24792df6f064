// Reads what src/report/timeline.rs embeds. The files of this folder are joined into one script,
// in the order that src/report/html.rs gives, and share its scope.

/**
 * @typedef {{host: string, index: ?number, model: ?string, uuid: string, ranges: (?[number, number])[]}} Lane
 * @typedef {{sort: string, text: string, start: number, seconds: number, grave: boolean, lanes: number[]}} Note
 * @type {{
 *   step: number, columns: number, pieces: {column: number, start: number}[],
 *   zones: {from: number, offset: number, name: string}[],
 *   causes: string[], names: string[], lanes: Lane[], notes: Note[], cells: string,
 * }}
 */
const data = JSON.parse(byId("timeline-data").textContent ?? "");

const PLANE = { busy: 0, idle: 1, otherIdle: 4, unobserved: 5, cause: 6, workload: 9, resource: 11, phase: 13, reading: 14 };
const PHASES = ["", "startup", "model_load", "work", "tail"];
const UNNAMED = 0xffff;
const POLL_JITTER_SECONDS = 2;
/** A mix has one share for each of these. */
const CAUSES = [...data.causes, "other causes"];
const [BUSY, UNOBSERVED, OTHER] = ["busy", "unobserved", "other causes"].map((cause) => CAUSES.indexOf(cause));

let cells = new Uint8Array();

async function unpack() {
  const packed = Uint8Array.from(atob(data.cells), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  cells = new Uint8Array(await new Response(stream).arrayBuffer());
  // Tokens are counted over intervals, and so have no holes to fill.
  for (const lane of data.lanes.keys()) [0, 1, 2].forEach((index) => holdReading(PLANE.reading + index, lane));
}

/**
 * A log may have fewer readings than the timeline has steps. Each then stands for up to twice their usual distance.
 * @param {number} plane @param {number} lane
 */
function holdReading(plane, lane) {
  const row = cells.subarray((plane * data.lanes.length + lane) * data.columns).subarray(0, data.columns);
  const read = [...row.keys()].filter((column) => row[column]);
  const holes = read.slice(1).map((column, index) => column - read[index] - 1).sort((a, b) => a - b);
  const reach = 2 * (holes[holes.length >> 1] ?? 0) + Math.floor(POLL_JITTER_SECONDS / data.step);
  for (const from of read) {
    for (let column = from + 1; column <= from + reach && row[column] === 0; column++) {
      if (utilizationOf(lane, column, column + 1) === null) break;
      row[column] = row[from];
    }
  }
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * The one way in which names enter the page, as text nodes.
 * @param {string} tag @param {string} className @param {...(Node|string)} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {number} plane @param {number} lane @param {number} column */
function byteAt(plane, lane, column) {
  return cells[(plane * data.lanes.length + lane) * data.columns + column];
}

/** @param {number} plane @param {number} lane @param {number} column */
function wordAt(plane, lane, column) {
  return byteAt(plane, lane, column) + 256 * byteAt(plane + 1, lane, column);
}

/** @param {number} id */
function nameOf(id) {
  return id === UNNAMED ? "(name left out)" : (data.names[id - 1] ?? "");
}

/** @param {number} lane */
function titleOf(lane) {
  const { host, index, uuid } = data.lanes[lane];
  return `${host} · ${index === null ? uuid : `GPU ${index}`}`;
}

/**
 * Each cause's share of these lanes and columns. The rest was not recorded.
 * @param {number[]} lanes @param {number} from @param {number} to
 */
function mixOf(lanes, from, to) {
  const mix = new Float64Array(CAUSES.length);
  for (const lane of lanes) {
    for (let column = from; column < to; column++) {
      mix[BUSY] += byteAt(PLANE.busy, lane, column);
      mix[OTHER] += byteAt(PLANE.otherIdle, lane, column);
      mix[UNOBSERVED] += byteAt(PLANE.unobserved, lane, column);
      for (let rank = 0; rank < 3; rank++) {
        mix[byteAt(PLANE.cause + rank, lane, column)] += byteAt(PLANE.idle + rank, lane, column);
      }
    }
  }
  return mix.map((sum) => sum / (255 * Math.max(lanes.length, 1) * (to - from)));
}

/** @param {Float64Array} mix */
function totalOf(mix) {
  return mix.reduce((sum, share) => sum + share, 0);
}

/**
 * @typedef {{title: string, unit: string, top?: number, read: (lane: number, from: number, to: number) => ?number}} Reading
 * @type {Reading[]}
 */
const READINGS = [
  { title: "Utilization", unit: "%", top: 100, read: utilizationOf },
  { title: "Memory", unit: "GiB", read: meanOf(0) },
  { title: "Power", unit: "W", read: meanOf(1) },
  { title: "Temperature", unit: "°C", read: meanOf(2) },
  { title: "Output tokens", unit: "a second", read: meanOf(3) },
];

/** @type {Reading["read"]} */
function utilizationOf(lane, from, to) {
  const mix = mixOf([lane], from, to);
  const measured = totalOf(mix) - mix[UNOBSERVED];
  return measured > 1e-9 ? (100 * mix[BUSY]) / measured : null;
}

/** @param {number} index @returns {Reading["read"]} */
function meanOf(index) {
  return (lane, from, to) => {
    const range = data.lanes[lane].ranges[index];
    let [sum, count] = [0, 0];
    for (let column = from; range && column < to; column++) {
      const byte = byteAt(PLANE.reading + index, lane, column);
      if (byte) [sum, count] = [sum + byte - 1, count + 1];
    }
    return range && count ? range[0] + ((range[1] - range[0]) * sum) / count / 254 : null;
  };
}

/**
 * The commonest value other than 0 in these columns.
 * @param {(column: number) => number} valueAt @param {number} from @param {number} to
 */
function commonest(valueAt, from, to) {
  const counts = new Map();
  let best = 0;
  for (let column = from; column < to; column++) {
    const value = valueAt(column);
    if (value) counts.set(value, (counts.get(value) ?? 0) + 1);
    if (counts.get(value) > (counts.get(best) ?? 0)) best = value;
  }
  return best;
}

/** @type {Note[][]} */
const notesOf = data.lanes.map(() => []);
for (const note of data.notes.toSorted((a, b) => a.start - b.start || b.seconds - a.seconds)) {
  for (const lane of note.lanes) notesOf[lane].push(note);
}
