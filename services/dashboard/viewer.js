// The episode viewer: a group, one of its episodes, and one of that episode's turns.

// A placeholder, an omit command, or an empty thought that is not just the instructions' mention of one.
const OMISSION =
  /(<omitted_tool_response_\d+><\/omitted_tool_response_\d+>|<omit_tool_response(?:_\d+)+>|<think>\s*<\/think>(?=\s*<))/;
const TREE_COLORS = { shared: "rgba(140, 152, 172, 0.22)", read: GREY, sampled: COLORS[0], omits: COLORS[1] };

class Viewer {
  // A report chooses among the groups of its sample. A live page asks its server for any.
  constructor(ask) {
    this.ask = ask;
    this.requests = 0;
    byId("step-choice").append(
      ask ? el("input", { id: "step", type: "number" }) : el("select", { id: "step" }),
    );
    for (const id of ["run", "source", "step", "index"]) byId(id).onchange = () => this.open();
    const key = { shared: "shared prefix", read: "read", sampled: "sampled", omits: "sampled, and omits" };
    byId("tree-key").append(
      ...Object.entries(key).map(([kind, title]) => keyEntry([title, TREE_COLORS[kind]])),
    );
  }

  // New data widens the choices, and leaves open what is open.
  update(runs) {
    this.runs = runs;
    options(
      byId("run"),
      runs.map((run, index) => [index, run.name]),
    );
    byId("run").parentElement.hidden = runs.length < 2;
    if (!this.requests) return this.open();
    this.offer();
    if (this.episode) this.drawTree();
  }

  // Returns the place that the controls name, if the run has any.
  offer() {
    const run = this.runs[byId("run").value];
    const { steps, stages } = run.stored;
    const step = byId("step");
    const held = (source) => this.ask || run.sample.some((group) => group.source === source);
    const sources = [...(steps ? ["training"] : []), ...stages].filter(held);
    options(
      byId("source"),
      sources.map((source) => [source, STAGES[source] ? `evaluation ${STAGES[source]}` : source]),
    );
    const source = byId("source").value;
    const trained = source === "training";
    byId("step-choice").hidden = !trained;
    byId("index-name").textContent = trained ? "Group" : "Page";
    if (this.ask) {
      if (steps) [step.min, step.max] = steps;
      if (steps && !step.value && step !== document.activeElement) step.value = steps[1];
      byId("sample").textContent = steps
        ? `Steps ${number(steps[0])} to ${number(steps[1])} are stored.`
        : "";
    } else {
      const groups = run.sample.filter((group) => group.source === source);
      if (trained)
        options(
          step,
          groups.map((group) => [group.step, String(group.step)]).sort(([a], [b]) => b - a),
        );
      const here = groups.filter((group) => !trained || group.step === Number(step.value));
      options(
        byId("index"),
        here.map((group) => [group.index, `${group.index + 1} of ${group.count}`]).sort(([a], [b]) => a - b),
      );
      const count = run.sample.reduce((sum, group) => sum + group.episodes.length, 0);
      byId("sample").replaceChildren(
        ...withCode(
          `This report holds a sample of ${plural(count, "episode")}: whole groups across training, and some of each evaluation. \`elision dashboard\` opens any.`,
        ),
      );
    }
    return source && { run: byId("run").value, source, step: step.value, index: byId("index").value || 0 };
  }

  async open() {
    const place = this.offer();
    if (!place) return this.close(this.runs[byId("run").value].problem ?? "No episodes are stored so far.");
    const request = ++this.requests;
    const isThere = ({ source, step, index }) =>
      source === place.source &&
      index === Number(place.index) &&
      (step ?? Number(place.step)) === Number(place.step);
    try {
      const group = this.ask ? await this.ask("episodes", place) : this.runs[place.run].sample.find(isThere);
      if (request === this.requests) this.showGroup(group);
    } catch (error) {
      if (request === this.requests) this.close(error.message);
    }
  }

  close(reason) {
    this.episode = null;
    byId("episode").hidden = true;
    byId("group").replaceChildren(muted(reason));
  }

  showGroup(group) {
    [this.group, this.episode] = [group, null];
    if (this.ask) {
      options(
        byId("index"),
        Array.from({ length: group.count }, (_, index) => [index, `${index + 1} of ${group.count}`]),
      );
      byId("index").value = group.index;
    }
    const row = (episode) => [
      el("code", null, episode.episode_id),
      el("span.wrap", null, episode.task_id, muted(` in ${episode.env}`)),
      el("span.wrap", null, outcome(episode), episode.error && muted(` ${episode.error}`)),
      number(episode.turns.filter((turn) => !turn.is_note).length),
      number(episode.turns.filter((turn) => turn.empty_thought).length),
      number(episode.turns.flatMap((turn) => turn.omitted).length),
      number(episode.tokens.transcript),
      episode.reward == null
        ? muted("left out")
        : [
            episode.reward.toFixed(3),
            episode.omission_reward != null &&
              muted(` (task ${number(episode.task_reward)}, omission ${number(episode.omission_reward)})`),
          ],
      advantage(episode.advantages),
    ];
    const headings = [
      "Episode",
      "Task",
      "Outcome",
      "Turns",
      "Empty thoughts",
      "Observations omitted",
      "Transcript",
      "Reward",
      "Advantage",
    ];
    byId("group").replaceChildren(
      chooser(headings, group.episodes.map(row), (index) => this.showEpisode(index)),
    );
    this.showEpisode(0);
  }

  showEpisode(index) {
    const episode = this.group.episodes[index];
    if (episode === this.episode) return;
    this.episode = episode;
    markRow(byId("group"), index);
    byId("episode").hidden = !episode.turns.length;
    if (!episode.turns.length) return byId("turns").replaceChildren();
    // Observation N follows the Nth turn that acts. A note has no number.
    this.acting = episode.turns.filter((turn) => !turn.is_note);
    const row = (turn, at) => [
      this.turnName(turn),
      number(turn.context_length),
      el("code.wrap", null, shortened(this.text(turn.sampled), 140)),
      el(
        "div",
        null,
        turn.empty_thought && pill("warn", "thought"),
        turn.omitted.length > 0 && pill("warn", `observation ${shortened(turn.omitted.join(", "), 20)}`),
        !turn.parsed && pill("bad", "unparsed"),
      ),
      advantage(episode.advantages?.slice(at, at + 1)),
    ];
    byId("turns").replaceChildren(
      chooser(["Turn", "Context", "Sampled", "Omits", "Advantage"], episode.turns.map(row), (at) =>
        this.showTurn(at),
      ),
    );
    this.showTurn(episode.turns.length - 1);
  }

  text = (places) => places.map((place) => this.group.pieces[place]).join("");
  turnName = (turn) => (turn.is_note ? "note" : String(this.acting.indexOf(turn) + 1));

  showTurn(index) {
    this.turn = index;
    markRow(byId("turns"), index);
    const turn = this.episode.turns[index];
    const parent = this.episode.turns[turn.parent];
    const context = this.text(turn.context);
    const before = parent ? this.text([...parent.context, ...parent.sampled]) : "";
    let shared = 0;
    while (shared < context.length && context[shared] === before[shared]) shared++;
    const heading = (title, note) => el("h4", null, title, note && muted(` · ${note}`));
    const seen = el("pre", { id: "context" }, marked(context, shared));
    byId("turn").replaceChildren(
      el(
        "div",
        null,
        el(
          "h3",
          null,
          turn.is_note ? "A note" : `Turn ${this.turnName(turn)}`,
          ` of episode ${this.episode.episode_id}`,
        ),
        heading(
          "What the model saw",
          `${plural(turn.context_length, "token")}, of which an earlier turn had the first ${number(turn.shared)} (dimmed)`,
        ),
        seen,
        heading(
          "What it sampled",
          `${plural(turn.length - turn.context_length, "token")}, by version ${turn.versions.join(" and ")}`,
        ),
        el("pre", { id: "sampled" }, marked(this.text(turn.sampled), 0)),
        turn.omitted.map((gone, at) => [
          heading(
            `Omitted after it: observation ${gone}`,
            !at && `${plural(turn.omitted_tokens, "token")} saved by this turn`,
          ),
          el("pre.removed", null, this.acting[gone - 1]?.observation),
        ]),
        !turn.is_note && [
          heading("What the environment answered"),
          el("pre", { id: "observation" }, turn.observation),
        ],
      ),
    );
    seen.scrollTop = seen.scrollHeight;
    this.drawTree();
  }

  // A row for each branch, along its tokens. It leaves an earlier one where its faint part ends.
  drawTree() {
    const { turns, branches } = this.episode;
    const bars = [];
    for (const [row, branch] of branches.entries()) {
      for (const at of branch) {
        const turn = turns[at];
        const bar = (from, to, kind) => to > from && bars.push({ row, at, from, to, kind });
        if (at === branch[0]) bar(0, turn.shared, "shared");
        bar(turn.shared, turn.context_length, "read");
        bar(
          turn.context_length,
          turn.length,
          turn.empty_thought || turn.omitted.length ? "omits" : "sampled",
        );
      }
    }
    if (!bars.length) return;
    const height = 40 + Math.min(24 * branches.length, 320);
    const each = (pick) => bars.map(pick);
    byId("tree").style.height = `${height}px`;
    plot(
      byId("tree"),
      [
        {
          type: "bar",
          orientation: "h",
          width: 0.72,
          y: each((bar) => bar.row + 1),
          base: each((bar) => bar.from),
          x: each((bar) => bar.to - bar.from),
          customdata: each((bar) => bar.at),
          text: each((bar) => (["sampled", "omits"].includes(bar.kind) ? this.turnName(turns[bar.at]) : "")),
          textposition: "inside",
          insidetextanchor: "middle",
          textangle: 0,
          textfont: { color: "#fff" },
          hovertext: each(
            (bar) => `turn ${this.turnName(turns[bar.at])}: ${plural(bar.to - bar.from, "token")}`,
          ),
          hoverinfo: "text",
          marker: {
            color: each((bar) => TREE_COLORS[bar.kind]),
            line: {
              color: theme().text,
              width: each((bar) => (bar.at === this.turn && bar.kind !== "shared" ? 1.5 : 0)),
            },
          },
        },
      ],
      {
        height,
        hovermode: "closest",
        barmode: "overlay",
        margin: { l: 62, r: 4, t: 8, b: 22 },
        xaxis: { fixedrange: true },
        yaxis: {
          fixedrange: true,
          showgrid: false,
          range: [branches.length + 0.5, 0.5],
          tick0: 1,
          dtick: Math.ceil(branches.length / 14),
          tickprefix: "branch ",
          ticksuffix: " ",
        },
      },
      { plotly_click: ({ points }) => this.showTurn(points[0].customdata) },
    );
  }
}

const shortened = (text, most) =>
  text.length > most ? `${text.slice(0, most / 2)} … ${text.slice(-most / 2)}` : text;

function outcome({ status, success }) {
  if (status === "failed") return pill("bad", "failed");
  return [
    success ? pill("good", "success") : pill("muted", "no success"),
    status === "truncated" && pill("warn", status),
  ];
}

// Under some samplings the turns of one episode differ.
function advantage(values) {
  if (!values?.length) return muted("none");
  const least = Math.min(...values);
  const most = Math.max(...values);
  return el(
    least > 0 ? "span.good" : most < 0 ? "span.bad" : "span",
    null,
    signed(least),
    most > least && ` to ${signed(most)}`,
  );
}

// The very text, with its omissions marked and its first `dimmed` characters dimmed.
function marked(text, dimmed) {
  let start = 0;
  return text.split(OMISSION).map((part, index) => {
    const cut = Math.max(dimmed - start, 0);
    start += part.length;
    return index % 2
      ? el("mark", null, part)
      : [el("span.cached", null, part.slice(0, cut)), part.slice(cut)];
  });
}
