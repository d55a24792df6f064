// The upper half of the timeline: all GPUs together, then one lane for each on a page.

const LANES_A_PAGE = 32;
/** As many as one host has, which need no search. */
const FEW_LANES = 8;

/** Applies the filter and the order. Lanes are embedded with the most idle first. */
function findLanes() {
  const [filter, order] = ["filter", "order"].map((id) => /** @type {HTMLInputElement} */ (byId(id)).value);
  const wanted = filter.trim().toLowerCase();
  /** @param {?string} text */
  const matches = (text) => Boolean(text?.toLowerCase().includes(wanted));
  const names = new Set(data.names.flatMap((name, index) => (matches(name) ? [index + 1] : [])));
  /** @param {number} lane */
  const passes = (lane) =>
    [titleOf(lane), data.lanes[lane].model, data.lanes[lane].uuid].some(matches) ||
    commonest((column) => Number(names.has(wordAt(PLANE.workload, lane, column))), 0, data.columns) > 0;
  view.lanes = [...data.lanes.keys()].filter(passes);
  const { compare } = new Intl.Collator("en", { numeric: true });
  if (order === "host") view.lanes.sort((a, b) => compare(titleOf(a), titleOf(b)));
  view.page = 0;
}

function buildLanes() {
  const [together, each] = [byId("together"), byId("lanes")];
  [together, each].forEach(removeCharts);
  const first = view.page * LANES_A_PAGE;
  const shown = view.lanes.slice(first, first + LANES_A_PAGE);
  const count = figureOf(view.lanes.length);
  byId("pager").hidden = shown.length > 0 && shown.length === view.lanes.length;
  byId("page").textContent = shown.length ? `GPUs ${first + 1} to ${first + shown.length} of ${count}` : "No GPU matches.";
  byId("previous").toggleAttribute("disabled", first === 0);
  byId("next").toggleAttribute("disabled", first + shown.length >= view.lanes.length);
  if (view.lanes.length > 2) {
    const label = element("b", "", view.lanes.length < data.lanes.length ? `These ${count} GPUs` : `All ${count} GPUs`);
    addChart(together, { labels: [label], height: 96, rows: [view.lanes], hasTimes: true, paint: (plot) => paintMixes(plot, [view.lanes]) });
  }
  if (!shown.length) return;
  const rows = shown.map((lane) => [lane]);
  addChart(each, {
    labels: shown.map(laneLabel),
    height: shown.length * Math.max(16, Math.min(64, Math.round(220 / shown.length))),
    rows,
    hasTimes: true,
    onClick: choose,
    paint: (plot) => paintLanes(plot, shown),
  });
}

/**
 * A long name loses the words that all hosts begin or end with, as those of a cloud's node pool do.
 * @param {string} host
 */
function shortHost(host) {
  const wordsOf = (/** @type {string} */ name) => name.split(/(?=[-.])/);
  const others = [...new Set(data.lanes.map((lane) => lane.host))].filter((name) => name !== host).map(wordsOf);
  if (host.length <= 12 || !others.length) return host;
  const words = wordsOf(host);
  const from = words.findIndex((word, at) => others.some((other) => other[at] !== word));
  const to = words.findLastIndex((word, at) => others.some((other) => other.at(at - words.length) !== word)) + 1;
  return from < 0 || to <= from ? host : `${from ? "…" : ""}${words.slice(from, to).join("")}${to < words.length ? "…" : ""}`;
}

/** @param {number} lane */
function laneLabel(lane) {
  const { host, index, uuid } = data.lanes[lane];
  const button = element("button", "", element("span", "", shortHost(host)), element("small", "", index === null ? uuid.slice(-6) : `GPU ${index}`));
  [button.title, button.dataset.lane] = [titleOf(lane), String(lane)];
  button.ariaPressed = String(lane === view.chosen);
  button.addEventListener("click", () => choose(lane));
  return button;
}

/** @param {number} lane */
function choose(lane) {
  view.chosen = lane;
  for (const button of byId("lanes").querySelectorAll("button")) {
    button.ariaPressed = String(button.dataset.lane === String(lane));
  }
  buildDetail();
  drawCharts();
}
