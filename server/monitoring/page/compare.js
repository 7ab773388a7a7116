// Two runs side by side, up to their first difference.

import { FEW_ROWS, byId, counted, faint, folded, html, nameOf, show, table, toned, whole } from "./dom.js";
import { plot } from "./plot.js";

const FIRST_FIELDS = 4;

export function showChoices(job, jobs, chosen) {
  const options = [["", "choose a run"]];
  if (job.checks.baseline) options.push(["baseline", `its baseline, ${job.checks.baseline}`]);
  for (const other of jobs) {
    if (other !== job) options.push([other.job_id, `${nameOf(other)} (${other.job_id})`]);
  }
  show("other", options, () => options.map(([value, text]) => html("option", { value }, text)));
  const select = byId("other");
  select.dataset.job = job.job_id;
  select.disabled = options.length === 1;
  if (select.value !== chosen) select.value = chosen;
}

function renderVerdict({ error, alone, difference, equal }) {
  if (error) return toned("warn", `! Not compared: ${error}`);
  if (equal === undefined) {
    return html("span", { class: "faint" }, alone ? "There is no other run here, and this one has no baseline." : "");
  }
  if (!difference) return equal > 0 ? toned("good", `✓ Identical over the ${counted(equal, "step")} that both have.`) : "They have no step in common yet.";
  const before = equal > 0 ? ` The ${counted(equal, "step")} before it had the same bits.` : "";
  return [toned("bad", `✕ First difference at step ${whole(difference.step)}: the ${difference.first}.`), before];
}

function renderSettings(settings) {
  if (settings === null) return faint("The jobs were not compared, since a job.json is missing.");
  if (settings.length === 0) return faint("The jobs and the files that they name are the same.");
  return [faint("The jobs differ, this one first:"), html("ul", {}, settings.map((line) => html("li", {}, line)))];
}

// The field that the verdict names comes first, and then the others that differ.
function renderFields({ step, first, fields }) {
  const row = ([name, a, b]) => [
    a === b ? name : toned("bad", name),
    html("code", {}, a),
    a === b ? "=" : toned("bad", "≠"),
    html("code", {}, b),
  ];
  const tableOf = (some) => table([`Step ${whole(step)}`, "This run", "", "The other"], some.map(row));
  const different = fields.filter(([, a, b]) => a !== b).sort(([a], [b]) => (b === first) - (a === first));
  const same = fields.filter(([, a, b]) => a === b);
  if (fields.length <= FEW_ROWS) return tableOf([...different, ...same]);
  const more = different.slice(FIRST_FIELDS);
  return [
    tableOf(different.slice(0, FIRST_FIELDS)),
    more.length > 0 && folded("different", `Also different: ${counted(more.length, "value")}`, tableOf(more)),
    same.length > 0 && folded("same", `The same: ${counted(same.length, "value")}`, tableOf(same)),
  ];
}

const renderDetails = ({ difference, settings }) => [renderSettings(settings), difference ? renderFields(difference) : null];

// `comparison` is the coordinator's answer, an error, or empty.
export function showComparison(job, comparison) {
  const { difference, equal_steps: equal, job_differences: settings, losses, message: error } = comparison;
  show("comparison-verdict", { error, alone: byId("other").disabled, difference, equal }, renderVerdict);
  byId("comparison").hidden = !losses;
  if (!losses) return;
  show("comparison-details", { difference, settings }, renderDetails);
  const lines = [
    { label: "the other", tone: "warn", dashed: true, data: losses[1] },
    { label: "this run", tone: "accent", data: losses[0] },
  ];
  plot(byId("both"), lines, { legend: true, marks: difference ? [{ step: difference.step, text: "first difference" }] : [] });
}
