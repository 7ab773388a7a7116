// Builds the page. Strings always become text nodes, so no name from a user can become markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child !== null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);

export const faint = (...children) => html("p", { class: "faint" }, children);

export const toned = (tone, text) => html("span", { class: `toned ${tone}` }, text);

const shown = new Map();

// Draws `render(data)` only if `data` has changed, and keeps the reader's place.
export function show(id, data, render) {
  const signature = JSON.stringify(data);
  if (shown.get(id) === signature) return;
  shown.set(id, signature);
  const node = byId(id);
  const scrolled = node.querySelector(".scroll")?.scrollTop ?? 0;
  const focused = node.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const opened = [...node.querySelectorAll("details[open]")].map((details) => details.dataset.key);
  node.replaceChildren();
  fill(node, {}, [render(data)]);
  for (const details of node.querySelectorAll("details")) details.open = opened.includes(details.dataset.key);
  node.querySelector(".scroll")?.scrollTo(0, scrolled);
  [...node.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
}

// A heading that starts with # is over numbers.
export function table(headings, rows) {
  const style = (column) => (headings[column].startsWith("#") ? { class: "number" } : {});
  const head = headings.map((text, column) => html("th", style(column), text.replace("#", "")));
  const body = rows.map((row) => html("tr", {}, row.map((cell, column) => html("td", style(column), cell))));
  return html(
    "div",
    { class: "scroll", tabindex: 0 },
    html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, body)),
  );
}

// With no more rows than this, nothing is folded.
export const FEW_ROWS = 12;

// Hidden until the reader opens it. It stays open under its `key` when it is drawn again.
export const folded = (key, summary, ...children) =>
  html("details", { "data-key": key }, html("summary", {}, summary), children);

export const whole = (number) => Math.round(number).toLocaleString("en-US");

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export const shortened = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);

export const nameOf = (job) => job.name || job.job_id;
