// The charts of metrics along training, and of omissions by turn.

const SHARE = { tickformat: ".0%", hoverformat: ".1%" };
const SMALL = { exponentformat: "e", minexponent: 3 };
const tokenChart = (name, about) => ({
  title: name[0].toUpperCase() + name.slice(1),
  about,
  lines: { [name]: "training" },
  evaluated: name,
});

// `lines` are columns of the training batches, with their labels. `evaluated` is a column of the evaluations.
const CHARTS = {
  learning: [
    { title: "Reward", lines: { reward: "reward", task_reward: "task", omission_reward: "omission" } },
    { title: "Pass@1", lines: { pass_at_1: "training" }, evaluated: "pass_at_1", axis: SHARE },
    {
      title: "Omitted per episode",
      lines: { omitted_thoughts: "thoughts", omitted_observations: "observations" },
    },
    { title: "Turns per episode", lines: { turns: "training" }, evaluated: "turns" },
  ],
  tokens: [
    tokenChart("generated", "What the model sampled"),
    tokenChart("transcript", "The final context, with the last turn"),
    tokenChart("input", "Every turn's context, summed"),
    tokenChart("uncached", "Input that no earlier turn has as a prefix"),
    tokenChart("billed", "Cached, uncached and generated tokens, each at its price"),
  ],
  optimiser: [
    { title: "KL", lines: { kl: "from the starting model" }, axis: SMALL },
    { title: "Entropy", lines: { entropy: "nats per sampled token" }, axis: SMALL },
    {
      title: "Clipping",
      lines: { clip_fraction: "share of sampled tokens" },
      axis: { tickformat: ".3~%", hoverformat: ".3~%" },
    },
    { title: "Staleness, in steps", lines: { mean_staleness: "mean", max_staleness: "most" }, raw: true },
    { title: "Log-prob gap", lines: { logprob_gap: "between generator and learner" }, axis: SMALL },
    { title: "Gradient norm", lines: { grad_norm: "before clipping" }, axis: SMALL },
    {
      title: "Groups with a reward spread",
      lines: { groups_with_spread: "the others teach nothing" },
      axis: SHARE,
    },
    { title: "Trouble per episode", lines: { truncated: "truncated", unparsed_turns: "unparsed turns" } },
  ],
  roles: [
    {
      title: "Seconds per step",
      lines: { step_seconds: "all", wait_seconds: "waiting for a batch", learn_seconds: "learning" },
    },
    {
      title: "Sampled tokens per step",
      lines: { sampled_tokens: "trained", generated_during_step: "generated meanwhile" },
    },
  ],
};
const BY_ENV = ["learning", "tokens"]; // the learner does not tell environments apart
const DASHES = ["solid", "dot", "dash"];

// One run's lines differ in colour. Among several, the colour is the run's and the lines differ in dashes.
function pen(runs, run, line) {
  return runs.length > 1 ? { color: color(run), dash: DASHES[line] } : { color: color(line), dash: "solid" };
}

const keyColor = (runs, line) => (runs.length > 1 ? GREY : color(line));
const traceName = (runs, run, name) => label(runs.length > 1 ? `${runs[run].name}: ${name}` : name);

function card(section, index, title, about = "") {
  const grid = byId(section).querySelector(".grid");
  const made =
    grid.children[index] ??
    grid.appendChild(el("div.card", null, el("h3", { title: about }, title), el("div.key"), el("div.plot")));
  return { key: made.querySelector(".key"), area: made.querySelector(".plot") };
}

const showKey = (key, entries) =>
  fill(key, entries, () => (entries.length ? entries.map(keyEntry) : muted("not recorded so far")));

// A mean over the neighbours on both sides, so that it does not lag.
function smoothed(values) {
  const reach = Math.min(Math.floor(values.length / 20), 12);
  return values.map((value, at) =>
    value == null ? null : mean(values.slice(Math.max(at - reach, 0), at + reach + 1)),
  );
}

function trainingTraces(chart, runs, index, columns, x) {
  return Object.entries(chart.lines).flatMap(([name, title], place) => {
    const y = columns[name];
    if (!y) return [];
    const line = pen(runs, index, place);
    const names = { legendgroup: title, name: traceName(runs, index, title) };
    const trace = {
      x,
      y,
      line,
      mode: y.length > 1 ? "lines" : "markers",
      marker: { color: line.color },
      ...names,
    };
    if (!byId("smooth").checked || chart.raw || y.length < 20) return [trace];
    const faint = { ...trace, line: { ...line, width: 1 }, opacity: 0.28 };
    return [faint, { ...trace, y: smoothed(y), hoverinfo: "skip" }];
  });
}

function evaluationTraces({ evaluated }, runs, index, columns, x) {
  const y = columns[evaluated];
  if (!y) return [];
  const tint = color(runs.length > 1 ? index : 1);
  const areFew = y.length <= 20;
  const to = (end) => y.map((value, at) => Math.abs((columns[`${evaluated}_${end}`]?.[at] ?? value) - value));
  const error_y = {
    array: to("high"),
    arrayminus: to("low"),
    color: tint,
    thickness: 1,
    width: 0,
    visible: areFew,
  };
  const marker = { color: tint, symbol: "diamond", size: areFew ? 8 : 5 };
  const names = { legendgroup: "evaluation", name: traceName(runs, index, "evaluation") };
  return [{ x, y, mode: "markers", marker, error_y, ...names }];
}

// The column along which the charts run, and the unit that it is shown in.
function horizontal(runs) {
  const along = byId("along").value;
  if (along === "step") return { along, unit: 1, suffix: "" };
  const longest = Math.max(...runs.map((run) => run.training[""].seconds.at(-1) ?? 0));
  const [unit, suffix] = longest > 7200 ? [3600, " h"] : longest > 180 ? [60, " min"] : [1, " s"];
  return { along, unit, suffix };
}

let zoom = null; // along training, shared by the charts

function showCharts(runs, redraw) {
  const { along, unit, suffix } = horizontal(runs);
  const range = zoom ? { range: zoom.map((end) => end / unit) } : { autorange: true };
  for (const [section, charts] of Object.entries(CHARTS)) {
    const env = BY_ENV.includes(section) ? byId("env").value : "";
    for (const [place, chart] of charts.entries()) {
      const traces = (make, parts, index) =>
        Object.hasOwn(parts, env)
          ? make(
              chart,
              runs,
              index,
              parts[env],
              parts[env][along].map((value) => value / unit),
            )
          : [];
      const drawn = runs.flatMap((run, index) => [
        ...traces(trainingTraces, run.training, index),
        ...traces(evaluationTraces, run.evaluation, index),
      ]);
      const { key, area } = card(section, place, chart.title, chart.about);
      const lines = Object.values(chart.lines).map((title, at) => [
        title,
        keyColor(runs, at),
        pen(runs, 0, at).dash,
      ]);
      const isDrawn = ([title]) => drawn.some((trace) => trace.legendgroup === title);
      showKey(key, [...lines, ["evaluation", keyColor(runs, 1), "diamond"]].filter(isDrawn));
      const visible = drawn.length > 0;
      const layout = {
        uirevision: `${along} ${unit} ${env}`,
        xaxis: {
          visible,
          showgrid: false,
          ticksuffix: suffix,
          hoverformat: unit > 1 ? ".1f" : ",d",
          ...range,
        },
        yaxis: { visible, nticks: 5, hoverformat: ",.4~r", autorangeoptions: limits(drawn), ...chart.axis },
      };
      area.unit = unit;
      plot(area, drawn, layout, { plotly_relayout: (change) => followZoom(change, area.unit, redraw) });
    }
  }
}

// An evaluation on few tasks has an interval so wide that it would flatten the lines.
function limits(traces) {
  const values = traces.flatMap((trace) => trace.y).filter((value) => value != null);
  const least = Math.min(...values);
  const most = Math.max(...values);
  const room = (most - least) / 5 || Math.abs(most) / 25 || 0.01;
  return values.length ? { clipmin: least - room, clipmax: most + room } : {};
}

function followZoom(change, unit, redraw) {
  if ("xaxis.range[0]" in change) zoom = [change["xaxis.range[0]"] * unit, change["xaxis.range[1]"] * unit];
  else if (change["xaxis.autorange"]) zoom = null;
  else return;
  redraw();
}

const BY_TURN = [
  ["Empty thoughts, in training", "training", "thoughts"],
  ["Observations omitted, in training", "training", "observations"],
  ["Empty thoughts, in evaluation", "evaluation", "thoughts"],
  ["Observations omitted, in evaluation", "evaluation", "observations"],
];

function showOmissions(runs) {
  const period = ({ steps: [first, last] }) =>
    first === last ? `step ${number(first)}` : `steps ${number(first)} to ${number(last)}`;
  for (const [place, [title, source, kind]] of BY_TURN.entries()) {
    const { key, area } = card("omissions", place, title, "Per episode that reached the turn");
    const styles = (index, isLate) => ({
      color: isLate || runs.length > 1 ? color(index) : GREY,
      dash: isLate || runs.length === 1 ? "solid" : "dot",
    });
    const drawn = runs.flatMap((run, index) =>
      run.omissions[source].map((profile, at, all) => {
        const line = styles(index, at === all.length - 1);
        // The last turns are reached by few episodes, and say little. Their bars are faint, and lines end before them.
        const isTelling = (turn) => turn.episodes >= Math.min(5, profile.turns[0].episodes);
        const turns = runs.length > 1 ? profile.turns.filter(isTelling) : profile.turns;
        return {
          x: turns.map((turn) => turn.turn),
          y: turns.map((turn) => turn[kind] / turn.episodes),
          customdata: turns.map((turn) => turn.episodes),
          name: traceName(runs, index, period(profile)),
          hovertemplate: "%{y} of %{customdata} episodes",
          ...(runs.length > 1
            ? { mode: "lines+markers", line, marker: { size: 4 } }
            : {
                type: "bar",
                marker: { color: line.color, opacity: turns.map((turn) => (isTelling(turn) ? 1 : 0.35)) },
              }),
        };
      }),
    );
    const entries =
      runs.length > 1
        ? [
            ["early", GREY, "dot"],
            ["late", GREY, "solid"],
          ]
        : runs[0].omissions[source].map((profile, at) => [period(profile), drawn[at].marker.color]);
    showKey(key, drawn.length ? entries : []);
    const turns = Math.max(0, ...drawn.map((trace) => trace.x.length));
    plot(area, drawn, {
      xaxis: {
        showgrid: false,
        visible: drawn.length > 0,
        tick0: 1,
        dtick: Math.ceil(turns / 7) || 1,
        unifiedhovertitle: { text: "turn %{x}" },
      },
      yaxis: {
        visible: drawn.length > 0,
        nticks: 5,
        rangemode: "nonnegative",
        hoverformat: ".2f",
        ...(kind === "thoughts" && { ...SHARE, range: [0, 1.03] }),
      },
    });
  }
}
