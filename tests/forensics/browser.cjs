// Uses the pages that html.rs wrote as a reader would: node browser.cjs CHROMIUM RECORDED IMPORTED WORKLOAD

const assert = require("node:assert/strict");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");
const { distance } = require("./colours.cjs");

const [executablePath, recorded, imported, workload] = process.argv.slice(2);
const WHOLE = "2026-03-02 04:59:00 to 05:01:00 IST";
/** A busy machine is no failure. */
const PATIENCE = 300_000;
/** Chromium would otherwise call and look up hosts of its own. */
const FLAGS = [
  "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
  "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND",
];

/** Runs in the page. It reads a copy, since Chromium warns of repeated reads of one canvas. */
function inkAt(canvas, y) {
  const copy = new OffscreenCanvas(1, 1).getContext("2d");
  copy.drawImage(canvas, -Math.floor(canvas.width / 2), -Math.floor(y));
  return `#${[...copy.getImageData(0, 0, 1, 1).data.slice(0, 3)].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

/** Opens the page, uses it, and checks that it asked for nothing and complained of nothing. */
async function visit(browser, file, javaScriptEnabled, use) {
  const url = pathToFileURL(file).href;
  const context = await browser.newContext({ javaScriptEnabled, offline: true, viewport: { width: 1200, height: 2000 } });
  context.setDefaultTimeout(PATIENCE);
  await context.addInitScript(`globalThis.inkAt = ${inkAt}`);
  const page = await context.newPage();
  const trouble = [];
  page.on("request", (request) => request.url() === url || trouble.push(request.url()));
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && trouble.push(message.text()));
  const crash = new Promise((_, reject) => page.on("pageerror", reject));
  await Promise.race([crash, page.goto(url).then(() => use(page))]);
  assert.match(await page.title(), /^GPU report: /);
  assert.deepEqual([await page.locator("img").count(), await page.locator("script").count()], [0, 2]);
  assert.deepEqual(trouble, []);
  await context.close();
}

async function has(page, selector, ...parts) {
  const text = (await page.locator(selector).innerText()).replace(/\s+/g, " ");
  for (const part of parts) assert.ok(text.includes(part), `no "${part}" in ${selector}: ${text}`);
}

async function withoutScripts(page) {
  await has(page, "header", "88% of GPU time was idle", "GPU held 2.0 min of 4.0 min", "SIMULATED", "Unpriced");
  await has(page, "#causes", "unallocated", "unknown", "busy");
  await has(page, "#team", "vision 1 120.0 25% 75% unknown 2.00 1.50");
  await has(page, "#workload", workload);
  await has(page, "#model", "Simulated A100", "Odd <b>Card</b>");
  await has(page, "#week", "Mon 88 88");
  await has(page, "#timeline", "needs scripts");
}

async function withScripts(page) {
  const plot = page.locator("#lanes .u-over");
  await plot.waitFor();
  const box = await plot.boundingBox();
  const point = (across, lane) => [box.x + across * box.width, box.y + (0.25 + lane / 2) * box.height];
  const shown = () => page.locator("#shown").innerText();
  assert.equal(await shown(), WHOLE);

  // The first lane is busy in its lowest quarter.
  const inks = await page.locator("#lanes canvas").evaluate((canvas, height) => {
    const style = getComputedStyle(canvas);
    return [[0.43, "busy"], [0.25, "unknown"], [0.75, "unallocated"]].map(([y, cause]) => inkAt(canvas, y * height) === style.getPropertyValue(`--c-${cause}`));
  }, box.height);
  assert.deepEqual(inks, [true, true, true]);

  await page.mouse.move(...point(0.503, 0));
  await has(page, "#tooltip", "05:00:00 to 05:00:01", "unknown 75%", "busy 25%", `Workload ${workload}`, "Power 250 W");
  await has(page, "#tooltip", "Temperature 61 °C", `killed ${workload}`, `mark epoch ${workload}, for 60 s`);
  await has(page, "#detail", "Workload", "Marks", "Events", "Utilization", "Power", "Temperature");

  await page.mouse.move(...point(0.25, 0));
  await page.mouse.down();
  await page.mouse.move(...point(0.5, 0), { steps: 3 });
  await page.mouse.up();
  assert.equal(await shown(), "2026-03-02 04:59:30 to 05:00:00 IST");
  await has(page, "#narrower", "--since 2026-03-01T23:29:30Z --until 2026-03-01T23:30:00Z");
  // The other charts follow.
  await page.locator("#detail .u-over").last().hover({ position: { x: 3, y: 10 } });
  await has(page, "#tooltip", "04:59:30 to 04:59:31");
  await page.click("#later");
  assert.equal(await shown(), "2026-03-02 04:59:45 to 05:00:15 IST");
  await page.click("#reset");
  assert.equal(await shown(), WHOLE);

  await page.mouse.click(...point(0.5, 1));
  await has(page, "#chosen-title", "Odd <b>Card</b>");
  await inEachTheme(page);
  await page.setViewportSize({ width: 380, height: 800 });
  await page.waitForFunction(() => document.documentElement.scrollWidth <= innerWidth, null, { polling: 50 });
}

/** The lanes are painted anew, and causes of different families look different to every reader. */
async function inEachTheme(page) {
  const families = [
    "busy", "storage network peer_wait", "cpu gil cpu_contention cpu_throttled memory_pressure", "sleep polling lock",
    "driver vram_alloc", "gpu_fault", "batching no_demand allocated_unused unallocated", "unknown",
  ];
  const causes = families.flatMap((names, family) => names.split(" ").map((name) => ({ name, family })));
  const busy = [];
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    const inks = await page.evaluate((all) => all.map(({ name }) => getComputedStyle(document.body).getPropertyValue(`--c-${name}`)), causes);
    const pairs = causes.flatMap((_, one) => [...causes.keys()].slice(one + 1).map((other) => [one, other]));
    const alike = pairs.filter(([one, other]) => causes[one].family !== causes[other].family && distance(inks[one], inks[other]) < 18);
    assert.deepEqual(alike.map((pair) => pair.map((index) => causes[index].name)), []);
    await page.waitForFunction((ink) => inkAt(document.querySelector("#lanes canvas"), 55) === ink, inks[0], { polling: 50 });
    busy.push(inks[0]);
  }
  assert.notEqual(...busy);
}

async function manyGpus(page) {
  await page.locator("#lanes .u-over").waitFor();
  await has(page, "header", "no kernel evidence");
  await has(page, "#timeline", "The finest step is 2 minutes", "All 34 GPUs", "GPUs 1 to 32 of 34");
  await page.click("#next");
  await has(page, "#lanes", "…-wide…");
  assert.equal(await page.locator("#lanes button").count(), 2);
  await page.fill("#filter", "CHAT");
  await has(page, "#page", "GPUs 1 to 1 of 1");

  // Between two readings of power.
  while (await page.isEnabled("#zoom-in")) await page.click("#zoom-in");
  await page.locator("#lanes .u-over").hover({ position: { x: 3, y: 10 } });
  await has(page, "#tooltip", "busy 20%", "unknown 80%", "Workload chat", "Power 90 W", "Output tokens 500 a second");
}

async function main() {
  const browser = await chromium.launch({ executablePath, args: FLAGS, timeout: PATIENCE });
  try {
    await visit(browser, recorded, false, withoutScripts);
    await visit(browser, recorded, true, withScripts);
    await visit(browser, imported, true, manyGpus);
  } finally {
    await browser.close();
  }
}

main();
