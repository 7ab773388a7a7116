// The charts of one job.

import { byId, faint, html, show, shortened } from "./dom.js";
import { plot } from "./plot.js";

export function drawHistory({ buckets, bucket_steps: width }, validation, divergences) {
  const series = (field) => buckets.map((bucket, i) => ({ x: i * width + bucket.steps, y: bucket[field] }));
  const range = { tone: "accent-fill", from: series("low"), data: series("high") };
  const marks = divergences.slice(0, 1).map(({ step }) => ({ step, text: "diverged" }));
  const first = buckets.findIndex((bucket) => bucket.non_finite > 0);
  if (first >= 0) marks.push({ step: first * width + 1, text: "non-finite" });

  const loss = { label: width > 1 ? "mean loss" : "loss", tone: "accent", data: series("loss") };
  const validated = validation.length > 0 ? [{ label: "validation", tone: "text", data: validation }] : [];
  plot(byId("loss"), [...validated, loss, ...(width > 1 ? [range] : [])], { marks, legend: validated.length > 0 });
  plot(byId("throughput"), [{ label: "rows a second", tone: "accent", data: series("rows_per_second") }], { fromZero: true });
}

// A chart for each of the user's own scalars. The canvases are kept while the names stay.
export function drawScalars({ curves, more }) {
  show("scalars", { names: curves.map(({ name }) => name), more }, ({ names }) => {
    const section = (name, index) =>
      html(
        "section",
        {},
        html("h3", { title: name }, shortened(name, 40), " ", html("span", { id: `scalar-${index}-now` })),
        html("div", { class: "chart" }, html("canvas", { id: `scalar-${index}`, role: "img", "aria-label": `${name} by step` })),
      );
    return [names.map(section), more && faint(`Only the first ${names.length} scalars are drawn.`)];
  });
  for (const [index, { name, latest, points }] of curves.entries()) {
    byId(`scalar-${index}-now`).textContent = latest?.toPrecision(5) ?? "not finite";
    plot(byId(`scalar-${index}`), [{ label: name, tone: "accent", data: points }]);
  }
}
