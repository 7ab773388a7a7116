// Workers by steps. A cell stands for as many steps as it takes to fit the run, and shows the worst
// that happened in them.

import { counted, faint, html, shortened, svg, whole } from "./dom.js";

const COLUMNS = 48;
const MOST_ROWS = 32;
const [LABEL, CELL, ROW] = [200, 21, 21];

const KINDS = {
  agreed: { tone: "good", sign: "✓", text: "agreed with other replicas or the baseline" },
  both: { tone: "good", sign: "●", text: "agreed, and a grain was audited" },
  audited: { tone: "info", sign: "○", text: "only a grain was audited" },
  unchecked: { tone: "plain", sign: "·", text: "not compared" },
  wrong: { tone: "bad", sign: "✕", text: "was wrong" },
  disputed: { tone: "warn", sign: "?", text: "differed, and who was wrong is not known" },
  left: { tone: "warn", sign: "≠", text: "differs from the baseline" },
  nonFinite: { tone: "bad", sign: "!", text: "non-finite" },
};

// Those at fault first if not all fit, and then the latest groups. Threads with `shared` passes
// work as one, so their process has one row, under the number of its first thread.
function rowsOf(groups, divergences, shared) {
  const rows = new Map();
  for (const group of [...groups].reverse()) {
    group.processes.forEach((process, rank) => {
      const threads = shared ? 1 : group.workers[rank];
      for (let thread = 0; thread < threads; thread++) {
        rows.set(`${thread} ${process}`, { process, thread, alone: threads === 1 });
      }
    });
  }
  const all = [...rows.values()];
  const blamed = (row) => divergences.some((divergence) => isBlamed(divergence, row));
  const kept = new Set([...all.filter(blamed), ...all].slice(0, 2 * MOST_ROWS));
  const shown = new Set([...kept].slice(0, MOST_ROWS));
  return { rows: all.filter((row) => shown.has(row)), hidden: all.length - shown.size };
}

const isBlamed = ({ worker, thread }, row) => worker === row.process && (row.alone || (thread ?? row.thread) === row.thread);

// The row's numbers among all workers, in the groups that took some of these steps.
function numbersOf(row, groups, { first, last }) {
  return groups.flatMap((group, i) => {
    const rank = group.processes.indexOf(row.process);
    if (rank < 0 || group.first_step > last || groups[i + 1]?.first_step <= first) return [];
    return group.workers.slice(0, rank).reduce((sum, workers) => sum + workers, row.thread);
  });
}

function kindOf(row, column, { history, divergences, checks }) {
  const { first, last, buckets } = column;
  const within = divergences.filter(({ step }) => step >= first && step <= last);
  if (within.some((divergence) => isBlamed(divergence, row))) return KINDS.wrong;
  const numbers = numbersOf(row, history.crews, column);
  if (numbers.length === 0) return null;
  if (buckets.some((bucket) => bucket.non_finite > 0)) return KINDS.nonFinite;
  if (divergences.some(({ kind, step }) => kind === "baseline" && step <= last)) return KINDS.left;
  if (within.some(({ worker }) => !worker)) return KINDS.disputed;
  const mask = buckets.reduce((bits, bucket) => bits | BigInt(bucket.audited), 0n);
  const audited = numbers.some((number) => (mask >> BigInt(number)) & 1n);
  const agreed = last <= checks.baseline_steps || buckets.every((bucket) => bucket.compared === bucket.steps);
  if (agreed) return audited ? KINDS.both : KINDS.agreed;
  return audited ? KINDS.audited : KINDS.unchecked;
}

function columnsOf({ buckets, bucket_steps: width }, reach) {
  const each = Math.ceil(Math.max(buckets.length, reach / width) / COLUMNS);
  const count = Math.ceil(Math.max(buckets.length, reach / width) / each);
  return Array.from({ length: count }, (_, i) => {
    const own = buckets.slice(i * each, (i + 1) * each);
    const first = i * each * width + 1;
    const end = first - 1 + own.reduce((sum, bucket) => sum + bucket.steps, 0);
    return { first, last: i + 1 === count ? Math.max(end, reach) : end, buckets: own };
  });
}

export function renderGrid(data) {
  if (data.history.buckets.length === 0) return faint("No step yet.");
  const { rows, hidden } = rowsOf(data.history.crews, data.divergences, data.shared);
  // A disputed step may not have reached the ledger.
  const columns = columnsOf(data.history, Math.max(0, ...data.divergences.map(({ step }) => step)));
  const used = new Set();

  const cell = (row, column, i) => {
    const kind = kindOf(row, column, data);
    if (!kind) return null;
    used.add(kind);
    const { first, last } = column;
    const steps = first === last ? `step ${whole(first)}` : `steps ${whole(first)} to ${whole(last)}`;
    return svg(
      "g",
      { class: `cell ${kind.tone}`, transform: `translate(${LABEL + i * CELL})` },
      svg("title", {}, `${steps}: ${kind.text}`),
      svg("rect", { width: CELL - 3, height: ROW - 3, rx: 3 }),
      svg("text", { x: (CELL - 3) / 2, y: 13 }, kind.sign),
    );
  };
  const lines = rows.map((row, y) =>
    svg(
      "g",
      { transform: `translate(0 ${y * ROW + 1})` },
      svg("text", { y: 13 }, shortened(row.alone ? row.process : `${row.process}, thread ${row.thread}`, 28)),
      columns.map((column, i) => cell(row, column, i)),
    ),
  );
  const bottom = rows.length * ROW + 14;
  const ticks = columns.flatMap(({ first }, i) =>
    i % 6 === 0 ? svg("text", { class: "faint", x: LABEL + i * CELL, y: bottom }, whole(first)) : [],
  );

  const legend = Object.values(KINDS)
    .filter((kind) => used.has(kind))
    .map(({ tone, sign, text }) => html("span", {}, html("b", { class: tone }, sign), text));
  return [
    svg(
      "svg",
      { viewBox: `0 0 ${LABEL + COLUMNS * CELL} ${bottom + 4}`, role: "img", "aria-label": "Workers by steps" },
      lines,
      svg("text", { class: "faint", y: bottom }, `${counted(columns[0].last, "step")} to a cell`),
      ticks,
    ),
    html("p", { class: "legend" }, legend, hidden > 0 && `${whole(hidden)} more rows are not shown`),
  ];
}
