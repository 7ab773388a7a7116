// The tree over a batch's grains, with each worker's run under it.

import { counted, faint, shortened, svg } from "./dom.js";

const MOST_LEAVES = 64;
const [WIDTH, LEVEL] = [580, 24];

export function renderTree({ grains, grain, runs, shared }) {
  // A leaf of the drawing is a subtree of this many grains.
  const span = 2 ** Math.max(0, Math.ceil(Math.log2(grains / MOST_LEAVES)));
  const levels = Math.ceil(Math.log2(Math.ceil(grains / span)));
  const base = 8 + levels * LEVEL;
  const place = (position) => 1 + (position / grains) * (WIDTH - 2);
  const edges = [];

  // Returns where the sum of these grains is drawn.
  function node(begin, end) {
    if (end - begin <= span) return { x: place((begin + end) / 2), y: base };
    const middle = begin + 2 ** (Math.ceil(Math.log2(end - begin)) - 1);
    const [left, right] = [node(begin, middle), node(middle, end)];
    const top = { x: (left.x + right.x) / 2, y: left.y - LEVEL };
    const own = runs.some((run) => run.begin <= begin && end <= run.end);
    const d = `M${left.x} ${left.y}L${top.x} ${top.y}L${right.x} ${right.y}`;
    edges.push(svg("path", { class: own ? "edge own" : "edge", d }));
    return top;
  }
  node(0, grains);

  const boxes = runs.map(({ process, thread, begin, end }) => {
    const [x, width] = [place(begin), place(end) - place(begin)];
    const range = end - begin > 1 ? `${begin}–${end - 1}` : `${begin}`;
    const threads = runs.some((run) => run.process === process && run.thread > 0);
    const letters = Math.floor(width / 7.5);
    const label = (y, text, style = {}) => svg("text", { x: x + width / 2, y: base + y, "text-anchor": "middle", ...style }, text);
    return svg(
      "g",
      {},
      svg("title", {}, `${process}${shared ? "" : `, thread ${thread}`}: grains ${range}`),
      svg("rect", { class: "run", x: x + 1, y: base + 3, width: Math.max(width - 2, 0.5), height: 20, rx: 3 }),
      letters >= range.length && label(17, range),
      letters >= 6 && label(38, shortened(process, letters), { class: "faint" }),
      letters >= 8 && threads && label(52, `thread ${thread}`, { class: "faint" }),
    );
  });
  const drawing = { viewBox: `0 0 ${WIDTH} ${base + 56}`, role: "img", "aria-label": "The tree over the grains" };
  return [
    svg("svg", drawing, edges, boxes),
    faint(
      `${counted(grains, "grain")} of ${counted(grain, "row")}, and who computes them. Solid lines are added by one ` +
        (shared ? "process, whose threads share each pass, and dashed ones between processes." : "worker, and dashed ones between workers.") +
        " The tree is the same for any workers.",
    ),
  ];
}
