import { counted, faint, html, table, toned, whole } from "./dom.js";

const FOUND_BY = {
  replica: "digests",
  audit: "an audit",
  rerun: "a second run",
  baseline: "the baseline",
  ledger: "a repeat",
};

export function renderDivergences(divergences) {
  if (divergences.length === 0) return null;
  const known = (count) => (count > 0 ? whole(count) : "–");
  return table(
    ["#Step", "Found by", "Tensor", "Who was wrong", "#Elements", "#Most ULPs", "Outcome"],
    divergences.map((d) => [
      whole(d.step),
      FOUND_BY[d.kind],
      d.tensor + (d.grain === undefined ? "" : `, grain ${d.grain}`),
      (d.worker || "–") + (d.worker && d.thread !== undefined ? `, thread ${d.thread}` : ""),
      known(d.elements),
      known(d.max_ulps),
      d.repaired ? toned("good", "↻ repaired") : toned("bad", "✕ not repaired"),
    ]),
  );
}

export function renderNonFinite({ places, layers }) {
  const found = places.map(({ layer, phase, counts }) => [
    layer || html("i", {}, phase === "data" ? "the data" : "the loss"),
    toned("bad", `! ${phase}`),
    ...counts.map((count) => (count > 0 ? toned("bad", whole(count)) : "0")),
  ]);
  const clean = layers
    .filter((name) => !places.some(({ layer }) => layer === name))
    .map((name) => [name, toned("good", "✓ none"), "0", "0", "0"]);
  return [
    table(["Layer", "Found in", "#NaN", "#+Inf", "#−Inf"], [...found, ...clean]),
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
    ["Process", "#Workers", "Device", "Health", "#Waited", "#Sent"],
    processes.map((process) => [
      process.name,
      process.workers,
      process.gpu || `CPU, ${process.device}`,
      toned(...HEALTH[process.health]),
      `${process.wait_seconds.toFixed(1)} s`,
      bytes(process.sent_bytes),
    ]),
  );
}

function wordsFor(event) {
  const { step, message } = event;
  const words = {
    created: () => "Created",
    started: () => `Asked to run to step ${whole(event.last_step)}`,
    loading: () => `Step ${whole(step)} loaded on ${counted(event.workers, "worker")}`,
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
