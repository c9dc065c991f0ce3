// Builds elements. A string only ever becomes a text node, so no text from a run is read as markup.

const byId = (id) => document.getElementById(id);

function el(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const { style, ...rest } = properties ?? {};
  const element = Object.assign(document.createElement(tag), rest);
  element.classList.add(...classes);
  Object.assign(element.style, style);
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

const shown = new WeakMap();

function isNew(element, data) {
  const text = JSON.stringify(data);
  return shown.get(element) !== text && Boolean(shown.set(element, text));
}

// Leaves an element alone while its data is the same, so that an update keeps what is selected or unfolded.
function fill(element, data, build) {
  if (isNew(element, data)) element.replaceChildren(...[build()].flat().filter(Boolean));
}

function options(select, choices) {
  const chosen = select.value;
  fill(select, choices, () => choices.map(([value, label]) => el("option", { value }, label)));
  if (choices.some(([value]) => String(value) === chosen)) select.value = chosen;
}

const muted = (text) => el("span.muted", null, text);
const pill = (kind, text) => el(`span.pill.${kind}`, null, text);
const swatch = (color, shape = "box") => el(`span.swatch.${shape}`, { style: { color } });
const keyEntry = ([label, color, shape]) => el("span", null, swatch(color, shape), label);

function table(headings, rows) {
  const cells = (tag) => (row) =>
    el(
      "tr",
      null,
      row.map((cell) => el(tag, null, cell)),
    );
  return el(
    "table",
    null,
    el("thead", null, cells("th")(headings)),
    el("tbody", null, rows.map(cells("td"))),
  );
}

// Its rows are chosen by a click or by the arrow keys.
function chooser(headings, rows, choose) {
  const element = table(headings, rows);
  for (const [index, row] of [...element.tBodies[0].rows].entries()) {
    row.tabIndex = 0;
    row.onfocus = () => choose(index);
    row.onkeydown = (event) => {
      const next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
      if (next) event.preventDefault();
      next?.focus();
    };
  }
  return element;
}

function markRow(holder, chosen) {
  holder.querySelectorAll("tbody tr").forEach((row, index) => (row.ariaCurrent = index === chosen));
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const FEW_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const number = (value) => (value == null ? "" : (Math.abs(value) < 1000 ? FEW_DIGITS : WHOLE).format(value));
const percent = (share) => `${number(100 * share)}%`;
const signed = (value) => `${value > 0 ? "+" : ""}${value.toFixed(3)}`;
const plural = (count, noun) => `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;
const date = (seconds) => new Date(1000 * seconds);
const CLOCK = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" }); // as in ISO 8601
const clock = (seconds) => CLOCK.format(date(seconds));

const STAGES = { sft: "before RL", rl: "after RL" };
