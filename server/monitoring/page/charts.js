// Lines over steps, drawn by Chart.js in the page's colours.

import { byId, faint, html, show, shortened, whole } from "./dom.js";

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

// An upright line with a label, at each of the chart's marked steps.
const marker = {
  id: "marks",
  afterDatasetsDraw({ ctx, chartArea: area, scales, marks = [] }) {
    ctx.save();
    ctx.setLineDash([4, 3]);
    ctx.font = "bold 12px system-ui, sans-serif";
    ctx.fillStyle = ctx.strokeStyle = colour("bad");
    for (const [index, { step, text }] of marks.entries()) {
      const x = Math.min(scales.x.getPixelForValue(step), area.right);
      ctx.beginPath();
      ctx.moveTo(x, area.top);
      ctx.lineTo(x, area.bottom);
      ctx.stroke();
      ctx.textAlign = x > (area.left + area.right) / 2 ? "right" : "left";
      ctx.fillText(text, x + (ctx.textAlign === "left" ? 5 : -5), area.top + 12 + 15 * index);
    }
    ctx.restore();
  },
};

// Each of `lines` is a dataset of Chart.js, with a `tone` for its colour.
export function draw(id, lines, { marks = [], legend = false, fromZero = false } = {}) {
  const canvas = byId(id);
  const chart = Chart.getChart(canvas) ?? new Chart(canvas, { type: "line", plugins: [marker] });
  const axis = (ticks) => ({
    grid: { color: colour("line"), drawBorder: false },
    ticks: { color: colour("faint"), maxTicksLimit: 7, ...ticks },
  });
  const end = Math.max(2, ...lines.flatMap(({ data }) => data.at(-1)?.x ?? []), ...marks.map(({ step }) => step));
  chart.marks = marks;
  chart.data.datasets = lines.map(({ tone, ...line }) => ({
    borderColor: colour(tone),
    backgroundColor: colour(tone),
    borderWidth: 1.6,
    pointRadius: line.data.length < 20 ? 2 : 0,
    ...line,
  }));
  chart.options = {
    animation: false,
    maintainAspectRatio: false,
    locale: "en-US",
    interaction: { mode: "nearest", axis: "x", intersect: false },
    scales: {
      x: { type: "linear", min: 1, max: end, ...axis({ precision: 0, maxRotation: 0 }) },
      y: { beginAtZero: fromZero, ...axis({ maxTicksLimit: 5 }) },
    },
    plugins: {
      legend: { display: legend, labels: { color: colour("text"), boxHeight: 0, filter: ({ lineWidth }) => lineWidth > 0 } },
      tooltip: { callbacks: { title: ([point]) => `step ${whole(point.parsed.x)}` } },
    },
  };
  chart.update();
}

export function drawHistory({ buckets, bucket_steps: width }, validation, divergences) {
  const series = (field) => buckets.map((bucket, i) => ({ x: i * width + bucket.steps, y: bucket[field] }));
  const band = { tone: "accent-fill", borderWidth: 0, pointRadius: 0 };
  const range = [
    { label: "lowest", data: series("low"), ...band },
    { label: "highest", data: series("high"), fill: "-1", ...band },
  ];
  const marks = divergences.slice(0, 1).map(({ step }) => ({ step, text: "diverged" }));
  const first = buckets.findIndex((bucket) => bucket.non_finite > 0);
  if (first >= 0) marks.push({ step: first * width + 1, text: "non-finite" });

  const loss = { label: width > 1 ? "mean loss" : "loss", tone: "accent", data: series("loss") };
  const validated = validation.length > 0 ? [{ label: "validation", tone: "text", data: validation }] : [];
  draw("loss", [...validated, loss, ...(width > 1 ? range : [])], { marks, legend: validated.length > 0 });
  draw("throughput", [{ label: "rows a second", tone: "accent", data: series("rows_per_second") }], { fromZero: true });
}

// A chart for each of the user's own scalars. The canvases are kept while the names stay.
export function drawScalars({ curves, more }) {
  show("scalars", { names: curves.map(({ name }) => name), more }, ({ names }) => {
    for (const chart of Object.values(Chart.instances)) if (!chart.canvas.isConnected) chart.destroy();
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
    draw(`scalar-${index}`, [{ label: name, tone: "accent", data: points }]);
  }
}
