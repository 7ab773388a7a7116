// One card for each job: whether its bits held, and what that rests on.

import { faint, html, nameOf, whole } from "./dom.js";

export function verdictOf({ checks, source_text: source, skipped_steps: skipped }) {
  const step = whole(checks.verdict_step);
  if (checks.verdict === "diverged") {
    const lasting = checks.divergences.find((divergence) => !divergence.repaired);
    const { message } = lasting ?? checks.divergences[0];
    return {
      tone: lasting ? "bad" : "warn",
      sign: lasting ? "✕" : "↻",
      headline: `Diverged at step ${step}${lasting ? "" : ", repaired"}`,
      reason: message.replace(/^step \d+: /, "") + (lasting ? "." : ". The ledger is unharmed."),
    };
  }
  if (checks.verdict === "non_finite") {
    const reason = skipped > 1 ? `${whole(skipped)} steps were skipped; in the last, ${source}.` : `${source}.`;
    return { tone: "bad", sign: "!", headline: `Non-finite at step ${step}`, reason };
  }
  if (checks.verdict === "identical") return { tone: "good", sign: "✓", headline: "Identical so far" };
  return {
    tone: "plain",
    sign: "○",
    headline: "Nothing compared yet",
    reason: "It takes a second worker process, an audited grain or a baseline.",
  };
}

function card(job, chosen) {
  const { tone, sign, headline, reason } = verdictOf(job);
  const progress = `step ${whole(job.step)} of ${whole(job.last_step)}`;
  const state = job.state === "NON_FINITE" ? "stopped" : job.state.toLowerCase();
  return html(
    "a",
    { class: `verdict ${tone}`, href: `#${new URLSearchParams({ job: job.job_id })}`, "aria-current": chosen },
    html("strong", {}, `${sign} ${headline}`),
    html("p", {}, html("b", {}, nameOf(job)), ` · ${state}, ${progress}`),
    reason ? html("p", {}, reason[0].toUpperCase() + reason.slice(1)) : null,
    job.state === "FAILED" && html("p", {}, `It failed: ${job.message}`),
    job.checks.verdict !== "unchecked" && faint(`Compared: ${job.checks.compared}.`),
  );
}

export function renderVerdicts({ jobs, chosen }) {
  if (jobs.length > 0) return jobs.map((job) => card(job, job.job_id === chosen));
  const command = html("code", {}, "samesum train JOB.json --coordinator HOST:PORT");
  return html("p", { class: "empty" }, "No job yet. Start one with ", command, ".");
}
