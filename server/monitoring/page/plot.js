// Lines over steps on a canvas, in the page's colours.
//
// A line is {label, tone, data: [{x, y}], dashed, from}. With `from`, the data of another line, it
// is the band between the two. A y that is null leaves a gap. A mark is {step, text}.

import { whole } from "./dom.js";

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const FONT = "12px system-ui, sans-serif";
const number = (value) => (Math.abs(value) >= 1e7 || (value && Math.abs(value) < 1e-3) ? value.toExponential(2) : value.toLocaleString("en-US", { maximumSignificantDigits: 6 }));

// Round numbers from at most `low` to at least `high`.
function ticksOver(low, high, count, leastStep = 0) {
  const rough = Math.max(high / count - low / count, Math.abs(high) * 1e-5, leastStep) || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(Math.ceil(high / step) - first, 1) + 1 }, (_, i) => (first + i) * step);
}

class Painter {
  constructor(canvas) {
    const { clientWidth: width, clientHeight: height, plot } = canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = FONT;
    this.pen.textBaseline = "middle";
    const values = plot.lines.flatMap(({ data, from = [] }) => [...data, ...from]).map(({ y }) => y).filter(Number.isFinite);
    if (plot.fromZero || values.length === 0) values.push(0);
    this.levels = ticksOver(Math.min(...values), Math.max(...values), 4);
    this.end = Math.max(2, ...plot.lines.flatMap(({ data }) => data.at(-1)?.x ?? []), ...plot.marks.map(({ step }) => step));
    const labels = Math.max(...this.levels.map((level) => this.pen.measureText(number(level)).width));
    Object.assign(this, { left: labels + 10, right: width - 20, top: plot.legend ? 28 : 8, bottom: height - 24 });
  }

  x(step) {
    return this.left + ((step - 1) / (this.end - 1)) * (this.right - this.left);
  }

  y(value) {
    return this.bottom - ((value - this.levels[0]) / (this.levels.at(-1) - this.levels[0])) * (this.bottom - this.top);
  }

  text(text, x, y, align, tone) {
    Object.assign(this.pen, { textAlign: align, fillStyle: colour(tone) }).fillText(text, x, y);
  }

  // Through [x, y] in pixels. It starts anew after a null.
  path(points, tone, width = 1, dashed = false) {
    const pen = Object.assign(this.pen, { strokeStyle: colour(tone), fillStyle: colour(tone), lineWidth: width });
    pen.setLineDash(dashed ? [5, 4] : []);
    pen.beginPath();
    points.forEach((point, i) => point && (points[i - 1] ? pen.lineTo(...point) : pen.moveTo(...point)));
    return pen;
  }

  grid() {
    for (const level of this.levels) {
      this.path([[this.left, this.y(level)], [this.right, this.y(level)]], "line").stroke();
      this.text(number(level), this.left - 8, this.y(level), "right", "faint");
    }
    const steps = ticksOver(1, this.end, Math.max(2, (this.right - this.left) / 90), 1);
    for (const step of steps.filter((one) => one >= 1 && one <= this.end)) {
      this.path([[this.x(step), this.top], [this.x(step), this.bottom]], "line").stroke();
      this.text(whole(step), this.x(step), this.bottom + 14, "center", "faint");
    }
  }

  line({ tone, data, dashed, from }) {
    const pixels = (points) => points.map(({ x, y }) => (Number.isFinite(y) ? [this.x(x), this.y(y)] : null));
    if (from) return this.path([...pixels(from), ...pixels(data).reverse()].filter(Boolean), tone).fill();
    this.path(pixels(data), tone, 1.6, dashed).stroke();
    for (const point of data.length < 20 ? pixels(data).filter(Boolean) : []) {
      this.pen.beginPath();
      this.pen.arc(...point, 2.5, 0, 2 * Math.PI);
      this.pen.fill();
    }
  }

  // An upright line at a step, with [text, tone] labels beside it from `row` on.
  upright(step, tone, labels, row) {
    const x = this.x(step);
    const onTheLeft = x > (this.left + this.right) / 2;
    this.path([[x, this.top], [x, this.bottom]], tone, 1, true).stroke();
    for (const [text, itsTone] of labels) this.text(text, x + (onTheLeft ? -5 : 5), this.top + 8 + 15 * row++, onTheLeft ? "right" : "left", itsTone);
  }

  legend(lines) {
    let x = this.left;
    for (const { label, tone, dashed } of lines) {
      this.path([[x, 10], [x + 24, 10]], tone, 1.6, dashed).stroke();
      this.text(label, x + 30, 10, "left", "text");
      x += 50 + this.pen.measureText(label).width;
    }
  }

  // The values at the step that is nearest to the pointer.
  values(lines, pointer, row) {
    const distance = ({ x }) => Math.abs(this.x(x) - pointer);
    const [nearest] = lines.flatMap(({ data }) => data).sort((a, b) => distance(a) - distance(b));
    if (!nearest) return;
    const labels = lines.flatMap(({ label, data }) => data.filter(({ x }) => x === nearest.x).map(({ y }) => [`${label}: ${y === null ? "not finite" : number(y)}`, "text"]));
    this.upright(nearest.x, "faint", [[`step ${whole(nearest.x)}`, "text"], ...labels], row);
  }
}

function paint(canvas) {
  const { lines, marks, legend } = canvas.plot;
  const [painter, labelled] = [new Painter(canvas), lines.filter(({ label }) => label)];
  painter.grid();
  for (const line of [...lines].reverse()) painter.line(line);
  if (legend) painter.legend(labelled);
  if (canvas.pointer !== undefined) painter.values(labelled, canvas.pointer, marks.length);
  painter.pen.font = `bold ${FONT}`;
  marks.forEach(({ step, text }, row) => painter.upright(step, "bad", [[text, "bad"]], row));
}

// The first line lies on top.
export function plot(canvas, lines, { marks = [], legend = false, fromZero = false } = {}) {
  if (!canvas.plot) {
    new ResizeObserver(() => paint(canvas)).observe(canvas);
    canvas.onpointermove = ({ offsetX }) => paint(Object.assign(canvas, { pointer: offsetX }));
    canvas.onpointerleave = () => paint(Object.assign(canvas, { pointer: undefined }));
  }
  paint(Object.assign(canvas, { plot: { lines, marks, legend, fromZero } }));
}
