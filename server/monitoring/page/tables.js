import { FEW_ROWS, counted, faint, folded, html, table, toned, whole } from "./dom.js";

const FOUND_BY = {
  replica: "digests",
  audit: "an audit",
  rerun: "a second run",
  baseline: "the baseline",
  ledger: "a repeat",
};

export function renderDivergences({ divergences, shared }) {
  if (divergences.length === 0) return null;
  const known = (count) => (count > 0 ? whole(count) : "–");
  return table(
    ["#Step", "Found by", "Tensor", "Who was wrong", "#Elements", "#Most ULPs", "Outcome"],
    divergences.map((d) => [
      whole(d.step),
      FOUND_BY[d.kind],
      d.tensor + (d.grain === undefined ? "" : `, grain ${d.grain}`),
      (d.worker || "–") + (d.worker && !shared && d.thread !== undefined ? `, thread ${d.thread}` : ""),
      known(d.elements),
      known(d.max_ulps),
      d.repaired ? toned("good", "↻ repaired") : toned("bad", "✕ not repaired"),
    ]),
  );
}

// For a model of tokens, the first one at fault in each row of the latest source.
function renderTokens({ rows = [], positions = [], row_count: count }) {
  if (positions.length === 0) return null;
  const tokens = positions.map((position, i) => `token ${position} of row ${rows[i]}`);
  const more = count > rows.length ? `, and ${counted(count - rows.length, "more row")}` : "";
  return html("p", {}, `In the latest such step, from ${tokens.join(", ")}${more}.`);
}

export function renderNonFinite({ places, layers, source = {} }) {
  const found = places.map(({ layer, phase, counts }) => [
    layer || html("i", {}, phase === "data" ? "the data" : "the loss"),
    toned("bad", `! ${phase}`),
    ...counts.map((count) => (count > 0 ? toned("bad", whole(count)) : "0")),
  ]);
  const atFault = new Set(places.map(({ layer }) => layer));
  const clean = layers
    .filter((name) => !atFault.has(name))
    .map((name) => [name, toned("good", "✓ none"), "0", "0", "0"]);
  const headings = ["Layer", "Found in", "#NaN", "#+Inf", "#−Inf"];
  const fold = clean.length > FEW_ROWS;
  const first = fold ? found : [...found, ...clean];
  const rest = toned("good", `✓ None in ${counted(clean.length, found.length > 0 ? "other layer" : "layer")}`);
  return [
    first.length > 0 && table(headings, first),
    renderTokens(source),
    fold && folded("clean", rest, table(headings, clean)),
    faint("Counted where they first appear in a step, which is then not applied. For your own model, in every gradient."),
  ];
}

const HEALTH = {
  healthy: ["good", "✓ healthy"],
  suspect: ["warn", "! wrong once"],
  leaving: ["plain", "→ leaving"],
  gone: ["plain", "○ gone"],
  dismissed: ["bad", "✕ sent away"],
};

function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${(count / 1000 ** power).toFixed(power > 0 ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function renderWorkers(processes) {
  if (processes.length === 0) return faint("None has joined. Start one with ", html("code", {}, "samesum worker"), ".");
  return table(
    ["Process", "#Workers", "Device", "Health", "#Grains", "#Waited", "#Sent"],
    processes.map((process) => [
      process.name,
      process.workers,
      process.gpu || `CPU, ${process.device}`,
      toned(...HEALTH[process.health]),
      process.step ? whole(process.step.grains) : "–",
      `${process.wait_seconds.toFixed(1)} s`,
      bytes(process.sent_bytes),
    ]),
  );
}

function duration(seconds) {
  return seconds >= 0.9995 ? `${seconds.toFixed(2)} s` : `${(1000 * seconds).toPrecision(3)} ms`;
}

function memoryOf({ used, total }) {
  const gibibytes = (count) => (count / 2 ** 30).toFixed(2);
  const bar = html("meter", { value: used, max: total, high: 0.9 * total, "aria-label": "Memory in use" });
  return [bar, `${gibibytes(used)} of ${gibibytes(total)} GiB`];
}

export function renderGpus(processes) {
  return table(
    ["Process", "GPU", "Memory in use", "#Step", "#Computing its grains"],
    processes.map(({ name, gpu, memory, step }) => [
      name,
      gpu,
      memory ? memoryOf(memory) : "–",
      step ? duration(step.seconds) : "–",
      step ? duration(step.compute_seconds) : "–",
    ]),
  );
}

function wordsFor(event) {
  const { step, message } = event;
  const shards = { state: ", in shards of the state", weights: ", in shards of the weights" }[event.sharding] ?? "";
  const words = {
    created: () => "Created",
    started: () => `Asked to run to step ${whole(event.last_step)}`,
    loading: () => `Step ${whole(step)} loaded on ${counted(event.workers, "worker")}${shards}`,
    abandoned: () => `Step ${whole(step)} was not saved, since ${event.worker} is gone`,
    saved: () => `Saved step ${whole(step)}`,
    interrupted: () => `Interrupted after step ${whole(step)}: ${message}`,
    ended: () => `Ended: ${message}`,
  }[event.event];
  const text = words?.() ?? message ?? event.event;
  return text[0].toUpperCase() + text.slice(1);
}

export function renderEvents(events) {
  const time = (event) => new Date(1000 * event.time).toLocaleTimeString("en-GB");
  return table(["Time", "Event"], events.map((event) => [time(event), wordsFor(event)]).reverse());
}
