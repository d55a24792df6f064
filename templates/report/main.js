// Starts the timeline, and connects its controls.

function redraw() {
  const isWhole = view.to - view.from === data.columns;
  byId("shown").textContent = periodOf(view.from, view.to);
  const [since, until] = [timeAt(view.from), timeBefore(view.to)].map((time) => new Date(time * 1000).toISOString().replace(".000", ""));
  byId("flags").textContent = `--since ${since} --until ${until}`;
  byId("narrower").hidden = isWhole;
  const disabled = {
    "reset": isWhole,
    "zoom-out": isWhole,
    "zoom-in": view.to - view.from <= MIN_COLUMNS,
    "earlier": view.from === 0,
    "later": view.to === data.columns,
  };
  for (const [id, is] of Object.entries(disabled)) byId(id).toggleAttribute("disabled", is);
  hideTooltip();
  drawCharts();
}

/** After anything that changes the charts' number, size or colours. */
function rebuild() {
  // Taking the charts away for a moment would let the page scroll.
  const frame = byId("charts");
  frame.style.minHeight = `${frame.offsetHeight}px`;
  buildLanes();
  buildDetail();
  redraw();
  frame.style.minHeight = "";
}

function connectControls() {
  /** @param {number} pages */
  const turn = (pages) => {
    view.page += pages;
    rebuild();
  };
  const actions = {
    "zoom-in": () => zoomBy(0.5),
    "zoom-out": () => zoomBy(2),
    "earlier": () => pan(-0.5),
    "later": () => pan(0.5),
    "reset": () => zoomTo(0, data.columns),
    "previous": () => turn(-1),
    "next": () => turn(1),
  };
  for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  byId("finder").addEventListener("input", () => {
    findLanes();
    if (!view.lanes.includes(view.chosen)) view.chosen = view.lanes[0] ?? view.chosen;
    rebuild();
  });
  const keys = [...byId("key").querySelectorAll("button")];
  for (const key of keys) {
    key.addEventListener("click", () => {
      view.cause = view.cause === key.dataset.cause ? null : (key.dataset.cause ?? null);
      for (const other of keys) other.ariaPressed = String(other.dataset.cause === view.cause);
      drawCharts();
    });
  }
}

/** A canvas follows neither the window nor the style sheets by itself. */
function followThePage() {
  const frame = byId("charts");
  let width = frame.clientWidth;
  addEventListener("resize", () => {
    if (width !== frame.clientWidth) rebuild();
    width = frame.clientWidth;
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", rebuild);
  for (const [event, isPaper] of /** @type {const} */ ([["beforeprint", true], ["afterprint", false]])) {
    addEventListener(event, () => {
      document.documentElement.classList.toggle("paper", isPaper);
      rebuild();
    });
  }
}

function start() {
  [byId("no-charts").hidden, byId("charts").hidden] = [true, false];
  byId("finder").hidden = data.lanes.length <= FEW_LANES;
  /** @type {HTMLSelectElement} */ (byId("order")).value = data.lanes.length > LANES_A_PAGE ? "idle" : "host";
  for (const sign of byId("signs").querySelectorAll("span")) {
    sign.hidden = !data.notes.some((note) => note.sort === sign.dataset.sort);
  }
  byId("signs").hidden = data.notes.every((note) => note.sort === "mark");
  // The most idle GPU that did any work has more to show than one that nobody used.
  view.chosen = Math.max(data.lanes.findIndex((_, lane) => utilizationOf(lane, 0, data.columns)), 0);
  view.redraw = redraw;
  findLanes();
  rebuild();
  connectControls();
  followThePage();
}

if ("DecompressionStream" in globalThis) unpack().then(start);
