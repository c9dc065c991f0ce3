// What each role was doing, and the faults and scalings.

const WORK_COLORS = ["#3b7ce8", "#1fa97a", "#19a8c4", "#8577e6", "#2b55a8", "#7cc04b", "#157a66"];
const WAIT_COLORS = ["#f5b23c80", "#e0525c80", "#c257cf60", "#a79a1c90", "#a8683a90", "#9aa5b580"]; // translucent, so that work stands out
const EVENT_KINDS = { lost: "bad", damaged: "bad", moving: "warn", scaled: "accent" };
const EVENT_COLORS = { bad: "#e0525c", warn: "#ee8a2b", accent: "#8577e6" };
const ROW_PIXELS = 40;

function showTimelines(runs) {
  const names = [...new Set(runs.flatMap((run) => run.activity?.roles.flatMap(activities) ?? []))];
  const waits = names.filter((name) => name.startsWith("waiting"));
  const works = names.filter((name) => !waits.includes(name));
  const tint = (name) =>
    waits.includes(name)
      ? WAIT_COLORS[waits.indexOf(name) % WAIT_COLORS.length]
      : WORK_COLORS[works.indexOf(name) % WORK_COLORS.length];
  for (const [index, run] of runs.entries()) {
    const holder =
      byId("timelines").children[index] ??
      byId("timelines").appendChild(
        el(
          "div.card",
          null,
          el(
            "div.title",
            null,
            el("h3", null, runs.length > 1 && [runName(runs, index), ": "], "What each role was doing"),
            el("span.key"),
          ),
          el("div.plot"),
        ),
      );
    const area = holder.querySelector(".plot");
    const own = new Set(run.activity?.roles.flatMap(activities));
    const entries = [...works, ...waits].filter((name) => own.has(name)).map((name) => [name, tint(name)]);
    fill(holder.querySelector(".key"), entries, () =>
      run.activity
        ? [...entries.map(keyEntry), el("span", null, "blank is idle")]
        : muted("This run has no record of that."),
    );
    area.hidden = !run.activity;
    if (run.activity) drawTimeline(area, run, tint);
  }
}

const activities = (role) => role.doing.map(([name]) => name);
const shade = (depth) => ({
  type: "rect",
  layer: "below",
  y0: 0,
  y1: 1,
  fillcolor: `rgba(140, 152, 172, ${depth})`,
  line: { width: 0 },
});

// A row for the stages and events, then one for each role, whose height is all of its time.
function drawTimeline(area, { activity, events }, tint) {
  const { start, seconds, stages, roles } = activity;
  const rows = roles.length + 1;
  const edge = (column) => date(start + column * seconds);
  const x = [...stages, null].map((_, column) => edge(column));
  const band = (row) => ({
    domain: [1 - (row + 0.88) / rows, 1 - row / rows],
    range: [0, 1],
    fixedrange: true,
    visible: false,
    showspikes: false,
  });
  const caption = (row, text) => ({
    text: label(text),
    xref: "paper",
    x: 0,
    xanchor: "right",
    xshift: -8,
    yref: "paper",
    y: 1 - (row + 0.44) / rows,
    yanchor: "middle",
    showarrow: false,
  });
  const layout = {
    height: ROW_PIXELS * rows + 42,
    margin: { l: 170, r: 4, t: 6, b: 36 },
    xaxis: { type: "date", hoverformat: "%Y-%m-%d %H:%M:%S", anchor: `y${rows}`, showgrid: false },
    yaxis: band(0),
    annotations: [caption(0, "stage, faults and scaling")],
    shapes: [],
  };
  for (let from = 0, to = 1; from < stages.length; from = to++) {
    while (stages[to] === stages[from]) to++;
    const name = stages[from] ?? "stopped";
    const pixels = ((to - from) / stages.length) * (area.clientWidth - layout.margin.l);
    const text = pixels > 7 * name.length ? label(name) : "";
    const depth = stages[from] ? 0.15 + 0.15 * (layout.shapes.length % 2) : 0;
    layout.shapes.push({
      ...shade(depth),
      x0: edge(from),
      x1: edge(to),
      label: { text, textposition: "top left" },
    });
  }
  const notable = events.latest.filter((event) => !event.routine && event.time >= start);
  const traces = [
    {
      x: notable.map((event) => date(event.time)),
      y: notable.map(() => 0.25),
      text: notable.map((event) =>
        label(`${event.role}: ${event.event}${event.size ? ` to ${event.size}` : ""}`),
      ),
      hoverinfo: "text",
      mode: "markers",
      marker: {
        size: 9,
        symbol: "triangle-down",
        color: notable.map((event) => EVENT_COLORS[EVENT_KINDS[event.event]] ?? GREY),
      },
    },
  ];
  for (const [index, role] of roles.entries()) {
    const row = index + 1;
    const sizes = role.sizes.filter(Boolean);
    const [least, most] = [Math.min(...sizes), Math.max(...sizes)];
    const name = role.name.length > 22 ? `${role.name.slice(0, 10)}…${role.name.slice(-11)}` : role.name;
    layout[`yaxis${row + 1}`] = band(row);
    layout.annotations.push(
      caption(row, most > 1 ? `${name} × ${least < most ? `${least}–` : ""}${most}` : name),
    );
    layout.shapes.push({ ...shade(0.08), xref: "paper", x0: 0, x1: 1, yref: `y${row + 1}` });
    for (const [doing, shares] of role.doing.toSorted(
      ([a], [b]) => a.startsWith("waiting") - b.startsWith("waiting"),
    )) {
      traces.push({
        x,
        y: [...shares, shares.at(-1)],
        yaxis: `y${row + 1}`,
        stackgroup: "all",
        name: label(doing),
        mode: "lines",
        line: { shape: "hv", width: 0 },
        fillcolor: tint(doing),
        yhoverformat: ".0%",
      });
    }
  }
  area.style.height = `${layout.height}px`;
  plot(area, traces, layout);
}

function showEvents(runs) {
  const all = byId("routine").checked;
  const events = runs
    .flatMap((run, index) => run.events.latest.map((event) => ({ ...event, index })))
    .filter((event) => all || !event.routine)
    .sort((a, b) => b.time - a.time);
  const earlier = runs.reduce((sum, run) => sum + run.events.earlier, 0);
  const row = ({ time, event, role, index, routine, cause, ...rest }) => {
    const [first, ...more] = (cause ?? "").split("\n");
    const details = muted(
      Object.entries(rest)
        .map(([name, value]) => `${name} ${name === "node" ? value.slice(0, 8) : value}`)
        .join(", "),
    );
    return [
      clock(time),
      [runs.length > 1 && [runName(runs, index), ": "], role],
      pill(EVENT_KINDS[event] ?? "muted", event),
      el(
        "div.wrap",
        null,
        more.length
          ? el("details", null, el("summary", null, first, " ", details), el("pre", null, more.join("\n")))
          : [first, " ", details],
      ),
    ];
  };
  fill(byId("events"), [events, earlier], () => [
    events.length
      ? table(["Time", "Role", "Event", ""], events.map(row))
      : muted("No role was lost, moved or scaled."),
    earlier > 0 && el("p.muted", null, `events.jsonl has ${plural(earlier, "earlier event")}.`),
  ]);
}
