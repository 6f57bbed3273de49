// Polls the daemon and draws what it says. Names go in as text, never as markup.
"use strict";

const STATES = { a: "alive", w: "waiting", r: "rejoining", l: "left", b: "behind", s: "silent", d: "dead" };
const MOST_NUMBERED_RANKS = 256;
const MOST_EVENTS = 100;

const $ = (id) => document.getElementById(id);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Leaves alone what has not changed, so that selections and tooltips last.
const drawn = new Map();
function draw(id, data, build) {
  const key = JSON.stringify(data);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  const fragment = new DocumentFragment();
  for (const child of build(data)) fragment.append(child);
  $(id).replaceChildren(fragment);
}

function jobLink(job, chosen) {
  const href = "#" + encodeURIComponent(job.name);
  const ariaCurrent = job.name === chosen ? "page" : null;
  return make("a", { href, ariaCurrent, className: job.state }, job.name, make("small", {}, job.state));
}

function finding(line) {
  const colon = line.indexOf(": ");
  return [make("dt", {}, line.slice(0, colon)), make("dd", {}, line.slice(colon + 2))];
}

function ranksOf(host) {
  const bounds = host.ranks.bounds;
  const ranks = [];
  for (let i = 0; i < bounds.length; i += 2) {
    for (let rank = bounds[i]; rank <= bounds[i + 1]; ++rank) ranks.push(rank);
  }
  return ranks.map((rank, i) => ({ rank, state: STATES[host.states[i]] }));
}

function numberedHost(host) {
  const cells = ranksOf(host).map(({ rank, state }) => make("b", { className: state, title: state }, rank));
  return make("div", {}, make("small", {}, host.host), ...cells);
}

// One element for each host, with a stripe for each rank.
function denseHost(host) {
  const ranks = ranksOf(host);
  const title = [host.host, ...ranks.slice(0, 32).map(({ rank, state }) => `${rank}: ${state}`)].join("\n");
  const element = make("div", { title, className: /[bsd]/.test(host.states) ? "trouble" : "" });
  const stripes = ranks.map(({ state }, i) => `var(--${state}) 0 ${(100 * (i + 1)) / ranks.length}%`);
  element.style.background = `linear-gradient(to right, ${stripes})`;
  return element;
}

function drawMap(map) {
  const letters = map.map((host) => host.states).join("");
  const counts = Object.entries(STATES).map(([letter, state]) => [state, letters.split(letter).length - 1]);
  draw("legend", counts.filter(([, count]) => count > 0), (some) =>
    some.map(([state, count]) => make("span", { className: state }, `${count.toLocaleString("en")} ${state}`)));
  const dense = letters.length > MOST_NUMBERED_RANKS;
  $("map").className = dense ? "dense" : "";
  draw("map", map, () => map.map(dense ? denseHost : numberedHost));
}

const kindOf = (event) => event.kind.replace("KIND_", "").toLowerCase();

function drawTimeline(events, now) {
  const turns = events.filter((event) => kindOf(event) !== "operator");
  draw("timeline", turns, () => turns.map((event) => {
    const label = ["formed", "resumed"].includes(kindOf(event)) ? `generation ${event.generation}` : kindOf(event);
    return make("div", { className: kindOf(event), title: event.text }, label);
  }));
  turns.forEach((event, i) => {
    $("timeline").children[i].style.flexGrow = (turns[i + 1]?.unix_us ?? now) - event.unix_us;
  });
  draw("events", events, () => events.toReversed().map((event) =>
    make("tr", { className: kindOf(event) },
      make("td", {}, new Date(event.unix_us / 1000).toLocaleString("sv")),
      make("td", {}, event.text))));
}

function show({ jobs, chosen, findings, map, events, unix_us: now }) {
  draw("jobs", [jobs.map((job) => [job.name, job.state]), chosen], () => jobs.map((job) => jobLink(job, chosen)));
  $("idle").hidden = chosen !== "";
  $("job").hidden = chosen === "";
  const job = jobs.find(({ name }) => name === chosen) ?? { state: "ended", headline: "not here: it has ended, or not begun" };
  draw("name", [chosen], (text) => text);
  draw("headline", [job.headline], (text) => text);
  $("headline").className = job.state;
  draw("findings", findings, () => findings.flatMap(finding));
  drawMap(map);
  drawTimeline(events.slice(-MOST_EVENTS), now);
}

async function refresh() {
  const hash = location.hash;
  let outage = "";
  try {
    const response = await fetch("overview?job=" + hash.slice(1).replace(/[+&]/g, encodeURIComponent), { signal: AbortSignal.timeout(5000) });
    if (!response.ok) outage = `This daemon serves no jobs: ${await response.text()}.`;
    else if (hash === location.hash) show(await response.json());
  } catch {
    outage = "The daemon does not answer. What is shown here is out of date.";
  }
  $("outage").textContent = outage;
  $("outage").hidden = outage === "";
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, 1000);
}

addEventListener("hashchange", refresh);
poll();
