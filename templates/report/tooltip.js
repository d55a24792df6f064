// Says in words what is under the pointer.

const NOTES_SHOWN = 6;

/** @param {...(Node|string)} parts */
function tooltipLine(...parts) {
  return element("p", "", ...parts.map((part) => element("span", "", part)));
}

/** @param {number} value */
function figureOf(value) {
  return value.toLocaleString("en-US", { maximumFractionDigits: value < 100 ? 1 : 0 });
}

/** @param {number[]} lanes @param {number} from @param {number} to */
function causeLines(lanes, from, to) {
  const mix = mixOf(lanes, from, to);
  const causes = [...mix.keys()].filter((cause) => mix[cause] >= 0.005).sort((a, b) => mix[b] - mix[a]);
  const lines = causes.map((cause) => {
    const swatch = element("i", `swatch c-${cause === OTHER ? "unknown" : CAUSES[cause]}`);
    return tooltipLine(element("span", "", swatch, CAUSES[cause]), `${Math.round(100 * mix[cause])}%`);
  });
  const rest = Math.round(100 * (1 - totalOf(mix)));
  return rest > 0 ? [...lines, tooltipLine("not recorded", `${rest}%`)] : lines;
}

/** @param {number} lane @param {number} from @param {number} to */
function factLines(lane, from, to) {
  /** @param {number} plane */
  const named = (plane) => nameOf(commonest((column) => wordAt(plane, lane, column), from, to));
  const facts = [
    ["Workload", named(PLANE.workload)],
    ["Phase", PHASES[commonest((column) => byteAt(PLANE.phase, lane, column), from, to)]],
    ["Resource", named(PLANE.resource)],
    ...READINGS.slice(1).map(({ title, unit, read }) => {
      const value = read(lane, from, to);
      return [title, value === null ? "" : `${figureOf(value)} ${unit}`];
    }),
  ];
  return facts.filter(([, value]) => value).map((fact) => tooltipLine(...fact));
}

/** Events first. @param {number} lane @param {number} from @param {number} to */
function noteLines(lane, from, to) {
  const notes = notesOf[lane].filter((note) => touches(note, from, to));
  notes.sort((a, b) => Number(a.sort === "mark") - Number(b.sort === "mark"));
  const lines = notes.slice(0, NOTES_SHOWN).map(({ sort, text, start, seconds }) => {
    const length = seconds > 0 ? `, for ${durationOf(seconds)}` : "";
    return tooltipLine(`${wallClock(start).time} ${sort === "mark" ? "mark " : ""}${text}${length}`);
  });
  return notes.length > NOTES_SHOWN ? [...lines, tooltipLine(`and ${notes.length - NOTES_SHOWN} more`)] : lines;
}

/** @param {MouseEvent} pointer @param {number[]} lanes @param {[number, number]} bar */
function showTooltip(pointer, lanes, [from, to]) {
  const title = lanes.length === 1 ? titleOf(lanes[0]) : `${figureOf(lanes.length)} GPUs`;
  const groups = [[tooltipLine(element("b", "", title)), tooltipLine(periodOf(from, to))], causeLines(lanes, from, to)];
  // A triangle is wider than a narrow bar.
  const slack = (view.to - view.from) / 250;
  if (lanes.length === 1) groups.push(factLines(lanes[0], from, to), noteLines(lanes[0], from - slack, to + slack));
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...groups.filter((lines) => lines.length).map((lines) => element("div", "", ...lines)));
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const fitsRight = pointer.clientX + width + 32 < innerWidth;
  tooltip.style.left = `${Math.max(4, pointer.clientX + (fitsRight ? 16 : -16 - width))}px`;
  tooltip.style.top = `${Math.max(4, Math.min(pointer.clientY + 16, innerHeight - height - 4))}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}
