// What all plots have in common: their colours, their layout, and when they are drawn.

const DARK = matchMedia("(prefers-color-scheme: dark)");
const COLORS = ["#3b7ce8", "#ee8a2b", "#1fa97a", "#c257cf", "#e0525c", "#19a8c4", "#a79a1c", "#8577e6"];
const GREY = "#9aa5b5";
const color = (index) => COLORS[index] ?? `hsl(${(index * 137.5) % 360}, 55%, 55%)`;

// Plotly reads links and other tags in its labels.
const label = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const CONFIG = {
  displayModeBar: false, // one of its buttons would upload the chart
  showSendToCloud: false,
  showTips: false,
  responsive: true,
  doubleClick: "autosize",
};

function theme() {
  const style = getComputedStyle(document.querySelector("header"));
  const muted = getComputedStyle(document.querySelector("nav a")).color;
  return {
    card: style.backgroundColor,
    line: style.borderBottomColor,
    text: style.color,
    muted,
    font: style.fontFamily,
  };
}

function themed(layout) {
  const { card, line, text, muted, font } = theme();
  const axis = {
    gridcolor: line,
    linecolor: line,
    zeroline: false,
    tickangle: 0,
    spikecolor: muted,
    spikethickness: -2,
  };
  const axes = Object.entries(layout).filter(([name]) => /^[xy]axis/.test(name));
  return {
    font: { family: font, size: 11, color: muted },
    paper_bgcolor: card,
    plot_bgcolor: card,
    hoverlabel: { bgcolor: card, bordercolor: line, font: { color: text, size: 11 }, namelength: -1 },
    hovermode: "x unified",
    showlegend: false,
    margin: { l: 46, r: 4, t: 6, b: 20 },
    uirevision: "kept", // the reader's zoom outlasts new data
    ...layout,
    ...Object.fromEntries(axes.map(([name, own]) => [name, { ...axis, ...own }])),
  };
}

// Plots are drawn a few at a time, those in view first, so that the page answers meanwhile.
const DRAWING_MILLISECONDS = 150;
const undrawn = new Map();
// The text does not wait for Plotly, which takes half of the time to open the page.
const plotlyLoaded = new Promise((resolve) =>
  window.Plotly ? resolve() : addEventListener("DOMContentLoaded", resolve),
);

function plot(element, traces, layout, listeners = {}) {
  if (!isNew(element, [traces, layout, DARK.matches])) return;
  if (!undrawn.size) plotlyLoaded.then(() => setTimeout(drawSome));
  document.body.ariaBusy = true;
  undrawn.set(element, () => {
    const isFirst = !element.on;
    Plotly.react(element, structuredClone(traces), themed(structuredClone(layout)), CONFIG);
    if (isFirst) for (const [name, listener] of Object.entries(listeners)) element.on(name, listener);
  });
}

function drawSome() {
  const until = performance.now() + DRAWING_MILLISECONDS;
  try {
    while (undrawn.size && performance.now() < until) {
      const waiting = [...undrawn.keys()];
      const element = waiting.find(isInView) ?? waiting[0];
      const draw = undrawn.get(element);
      undrawn.delete(element);
      draw();
      performance.mark(isInView(element) ? "drawn in view" : "drawn");
    }
  } finally {
    document.body.ariaBusy = undrawn.size > 0;
    if (undrawn.size) setTimeout(drawSome);
  }
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}
