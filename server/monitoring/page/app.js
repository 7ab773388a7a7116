// Polls the coordinator, and hands what it says to the views. The address holds the choices.

import { drawHistory, drawScalars } from "./charts.js";
import { showChoices, showComparison } from "./compare.js";
import { byId, counted, html, nameOf, show, whole } from "./dom.js";
import { renderGrid } from "./grid.js";
import { renderDivergences, renderEvents, renderGpus, renderNonFinite, renderWorkers } from "./tables.js";
import { renderTree } from "./tree.js";
import { renderVerdicts, verdictOf } from "./verdicts.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 8000;

// The coordinator answered, but with an error.
class Refusal extends Error {}

async function ask(path, parameters = {}) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, { signal });
  if (!response.ok) throw new Refusal(await response.text());
  return response.json();
}

const choices = () => new URLSearchParams(location.hash.slice(1));

function showOverview({ jobs, workers, job_count: total }, job) {
  const present = workers.filter((process) => !["gone", "dismissed"].includes(process.health));
  byId("summary").textContent =
    `${counted(present.reduce((sum, process) => sum + process.workers, 0), "worker")}, ` +
    counted(total, "job") +
    (total > jobs.length ? `; the latest ${jobs.length} are shown` : "");
  show("verdicts", { jobs, chosen: job?.job_id }, renderVerdicts);
  show("workers", workers, renderWorkers);
  const gpus = present.filter((process) => process.gpu);
  show("gpus", gpus, renderGpus);
  byId("gpus-section").hidden = gpus.length === 0;
  byId("job").hidden = byId("events-section").hidden = !job;
  document.title = job ? `${verdictOf(job).headline} · samesum` : "samesum";
}

function showJob(job, { history, validation, divergences, tree, layers, non_finite: places, events }) {
  show("job-title", [nameOf(job), job.job_id], ([name, id]) => [name, html("span", {}, id)]);
  const figure = (loss) => (typeof loss === "number" ? loss.toPrecision(5) : loss);
  const validated = job.validation ? ` · validation ${figure(job.validation.loss)}` : "";
  const tokens = job.tokens_per_second > 0 ? ` · ${whole(job.tokens_per_second)} tokens` : "";
  byId("loss-now").textContent = job.step === 0 ? "" : figure(job.loss) + validated;
  byId("throughput-now").textContent = job.step === 0 ? "" : whole(job.rows_per_second) + tokens;
  drawHistory(history, validation, divergences);
  show("grid", { history, divergences, checks: job.checks, shared: tree.shared }, renderGrid);
  show("divergences", { divergences, shared: tree.shared }, renderDivergences);
  show("tree", tree, renderTree);
  show("non-finite", { places, layers, source: job.source }, renderNonFinite);
  show("events", events, renderEvents);
}

let latest = 0;
let lastHeard = null;

async function refresh() {
  const turn = ++latest;
  const overview = await ask("overview");
  const job = overview.jobs.find((one) => one.job_id === choices().get("job")) ?? overview.jobs[0];
  const other = choices().get("with") ?? (job?.checks.baseline ? "baseline" : "");
  const details = job && (await ask("job", { id: job.job_id }));
  const scalars = job && (await ask("scalars", { id: job.job_id }));
  if (turn !== latest) return;
  showOverview(overview, job);
  if (!job) return;
  showJob(job, details);
  drawScalars(scalars);
  showChoices(job, overview.jobs, other);

  // Two long ledgers take a while the first time, which says nothing about the coordinator.
  const comparison = other && (await ask("compare", { id: job.job_id, with: other }).catch((error) => error));
  if (turn === latest) showComparison(job, comparison);
}

async function refreshOrWarn() {
  let trouble = "";
  try {
    await refresh();
    lastHeard = new Date();
  } catch (error) {
    if (!(error instanceof Refusal)) console.warn(error);
    const cause = error instanceof Refusal ? `The coordinator says: ${error.message}` : "The coordinator is not answering.";
    const since = lastHeard ? ` This is how things stood at ${lastHeard.toLocaleTimeString()}.` : "";
    trouble = `⚠ ${cause}${since} The page keeps trying.`;
  }
  if (byId("away").textContent !== trouble) byId("away").textContent = trouble;
  byId("away").hidden = !trouble;
  document.body.classList.toggle("is-away", Boolean(trouble));
}

async function poll() {
  await refreshOrWarn();
  setTimeout(poll, POLL_MS);
}

byId("other").addEventListener("change", ({ target }) => {
  location.hash = new URLSearchParams({ job: target.dataset.job, with: target.value });
});
addEventListener("hashchange", refreshOrWarn);
poll();
