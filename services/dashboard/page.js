// Shows the data that came with the page and, if that is live, asks for newer.

const POLL_MILLISECONDS = 2000;

let data = JSON.parse(byId("data").textContent);
const isLive = data.live;

async function ask(name, query) {
  // The path may hold the token.
  const response = await fetch(
    `${location.pathname.replace(/\/?$/, "/")}${name}?${new URLSearchParams(query)}`,
  );
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const viewer = new Viewer(isLive ? ask : null);

function show() {
  const { runs } = data;
  document.title = `${runs.map((run) => run.name).join(", ")} · Elision`;
  byId("updated").className = "";
  byId("updated").textContent = `${isLive ? "Live, as of" : "Written"} ${clock(data.time)}`;
  const envs = new Set(runs.flatMap((run) => Object.keys({ ...run.training, ...run.evaluation })).sort());
  options(
    byId("env"),
    [...envs].map((env) => [env, env || "all"]),
  );
  byId("env-choice").hidden = envs.size < 2;
  showHealth(runs);
  showCharts(runs, show);
  showOmissions(runs);
  showTimelines(runs);
  showEvents(runs);
  showStages(runs);
  viewer.update(runs);
  showSettings(runs);
}

// New data would end a drag.
let isDragging = false;
for (const name of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(
    name,
    ({ target }) => (isDragging = name === "pointerdown" && target.closest(".plot")),
    true,
  );
}

async function poll() {
  try {
    if (!document.hidden) {
      data = await ask("overview");
      if (!isDragging) show();
    }
  } catch (error) {
    byId("updated").className = "bad";
    byId("updated").textContent = `No news since ${clock(data.time)}: ${error.message}`;
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

for (const id of ["env", "smooth", "routine"]) byId(id).onchange = show;
byId("along").onchange = () => {
  zoom = null;
  show();
};
DARK.onchange = show;
show();
if (isLive) setTimeout(poll, POLL_MILLISECONDS);
