// What is told in words and tables: each run's health, its evaluations and its settings.

const runName = (runs, index) => [runs.length > 1 && swatch(color(index)), runs[index].name];

const HEADLINES = [
  ["pass_at_1", "Pass@1", percent],
  ["transcript", "Transcript tokens", number, true],
  ["generated", "Generated tokens", number, true],
  ["billed", "Billed tokens", number, true],
  ["omitted_thoughts", "Thoughts omitted", number],
  ["omitted_observations", "Observations omitted", number],
];

function showHealth(runs) {
  const cards = runs.map((run, index) => healthCard(run, runName(runs, index)));
  fill(
    byId("health"),
    cards.map((card) => card.textContent),
    () => cards,
  );
}

function healthCard(run, name) {
  const { status, settings } = run;
  const going = ["running", status.stage?.replace(/^rl$/, "RL")].filter(Boolean).join(": ");
  const finished = run.stages.rl?.step >= status.steps;
  const state = finished
    ? pill("good", "finished")
    : status.running
      ? pill("accent", going)
      : pill("warn", "stopped");
  const mix = Object.keys(settings)
    .map((key) => /^env\.mix\.(.*)\.weight$/.exec(key)?.[1])
    .filter(Boolean);
  const model = settings["model.path"] === "null" ? "tiny model" : settings["model.path"];
  const about = [
    mix.join(" + ") || settings["env.name"],
    model,
    `context policy ${settings["context.policy"]}`,
  ];
  const dropped = Object.entries(status.dropped).map(([reason, count]) => `${number(count)} ${reason}`);
  const books = [
    `step ${number(status.step)} of ${number(status.steps)}`,
    `${plural(status.trained, "episode")} in the saved model`,
    dropped.length && `dropped: ${dropped.join(", ")}`,
    status.lost_roles && `${plural(status.lost_roles, "role")} lost`,
    run.steps_per_point > 1 && `a point in the charts is ${run.steps_per_point} steps`,
  ];
  const warnings = [...status.warnings, run.problem].filter(Boolean);
  const notice = (kind, title, text) =>
    el("p.notice", null, pill(kind, title), el("span", null, withCode(text)));
  return el(
    "div.card",
    null,
    el(
      "div.title",
      null,
      el("h1", null, name),
      state,
      muted(about.join(" · ")),
      muted(books.filter(Boolean).join(" · ")),
    ),
    el(
      "div.notices",
      null,
      warnings.map((warning) => notice("bad", "warning", warning)),
      !warnings.length &&
        run.training[""].step.length > 0 &&
        notice("good", "healthy", "No sign that learning has gone wrong."),
      status.bottleneck && notice("warn", "bottleneck", status.bottleneck.message),
    ),
    headlines(run),
  );
}

const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? el("code", null, part) : part));

// From the first evaluation to the last or, until there are two, from the first batches to the last.
function headlines(run) {
  const evaluated = run.evaluation[""].step.length > 1 || !run.training[""].step.length;
  const columns = (evaluated ? run.evaluation : run.training)[""];
  const count = columns.step.length;
  const width = evaluated ? 1 : Math.ceil(count / 10);
  if (!count) return el("p.notice.muted", null, "It has no evaluation and no step yet.");
  const tiles = HEADLINES.map(([name, title, format, isCost]) => {
    const first = mean(columns[name].slice(0, width));
    const last = mean(columns[name].slice(-width));
    const change = Math.round(100 * (last / first - 1));
    return el(
      "div",
      null,
      el(
        "small",
        null,
        title,
        " ",
        isCost &&
          change !== 0 &&
          pill(change < 0 ? "good" : "warn", `${change < 0 ? "−" : "+"}${Math.abs(change)}%`),
      ),
      el("b", null, format(last)),
      count > 1 && muted(`from ${format(first)}`),
    );
  });
  const span =
    count > 1
      ? `step ${number(columns.step[0])} to ${number(columns.step.at(-1))}`
      : `step ${columns.step[0]}`;
  const origin = el(
    "div",
    null,
    el("small", null, `Per episode, in ${evaluated ? "evaluation" : "training"}`),
    el("small", null, span),
  );
  return el("div.tiles", null, tiles, origin);
}

function mean(values) {
  const known = values.filter((value) => value != null);
  return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
}

function showStages(runs) {
  const columns = runs.flatMap((run, index) =>
    Object.entries(run.stages).map(([stage, result]) => ({ index, stage, result })),
  );
  fill(byId("stages"), columns, () => {
    if (!columns.length) return muted("No stage has been evaluated yet.");
    const all = (pick) => [...new Set(columns.flatMap(({ result }) => pick(result)))];
    const passes = all(Object.keys).filter((name) => name.startsWith("pass_at_"));
    const measures = [
      ["episodes", "Episodes", number],
      ...passes.map((name) => [name, name.replace("pass_at_", "Pass@"), percent]),
      ["task_reward", "Task reward", number],
      ["truncated", "Truncated", percent],
      ["turns", "Turns", number],
      ...HEADLINES.slice(-2),
      ...all((result) => Object.keys(result.tokens)).map((name) => [name, `Tokens, ${name}`, number]),
    ];
    const estimate = (result, name, format) => {
      const value = result[name] ?? result.tokens?.[name];
      const [low, high] = result.intervals?.[name] ?? [];
      return value != null && [format(value), low != null && muted(` (${format(low)} to ${format(high)})`)];
    };
    const rows = measures.map(([name, title, format]) => [
      title,
      ...columns.map(({ result }) => estimate(result, name, format)),
    ]);
    for (const env of all((result) => Object.keys(result.by_env ?? {}))) {
      rows.push([
        `Pass@1 in ${env}`,
        ...columns.map(({ result }) => estimate(result.by_env?.[env] ?? {}, "pass_at_1", percent)),
      ]);
    }
    const heading = ({ index, stage, result }) => [
      runs.length > 1 && [runName(runs, index), ", "],
      `${STAGES[stage]} (step ${result.step})`,
    ];
    return table(["Means per episode (95% interval)", ...columns.map(heading)], rows);
  });
}

function showSettings(runs) {
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.settings)))];
  const values = (key) => runs.map((run) => run.settings[key]);
  const listing = (some) =>
    table(
      ["Key", ...runs.map((_, index) => runName(runs, index))],
      some.map((key) => [el("code", null, key), ...values(key).map((value) => value ?? muted("not set"))]),
    );
  const differing = keys.filter((key) => new Set(values(key)).size > 1);
  fill(
    byId("keys"),
    runs.map((run) => run.settings),
    () => [
      runs.length > 1 &&
        el(
          "div",
          { id: "differences" },
          el("h3", null, `The runs differ in ${plural(differing.length, "key")}`),
          differing.length > 0 && listing(differing),
        ),
      el("details", null, el("summary.muted", null, `All ${keys.length} keys`), listing(keys)),
    ],
  );
}
