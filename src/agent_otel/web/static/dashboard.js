const FIELDS = "id start name outcome review ms took steps errors tokens usd cost findings stepsText".split(" ");
const turns = data.turns.map((values, place) => {
  const turn = { place };
  FIELDS.forEach((field, at) => (turn[field] = values[at]));
  return turn;
});
const turnsOf = (figure) => data.figures[figure].map((place) => turns[place]);
const dated = (options) => new Intl.DateTimeFormat("en-GB", options).format;
const moment = dated({ dateStyle: "medium", timeStyle: "medium" });
const dollars = (usd) => `$${usd.toLocaleString("en-US", { maximumSignificantDigits: 3 })}`;

// Lists of turns

// Heading, the field to sort by, the cell's text and its class.
const COLUMNS = [
  ["Started", "start", (turn) => (turn.start === null ? "-" : moment(turn.start)), "quiet"],
  ["Name", "name", (turn) => turn.name, "name"],
  ["Outcome", "outcome", (turn) => turn.outcome + (turn.review ? `, reviewed as ${turn.review}` : ""), ""],
  ["Time", "ms", (turn) => turn.took, "right"],
  ["Steps", "steps", (turn) => turn.stepsText, "right"],
  ["Errors", "errors", (turn) => number(turn.errors), "right"],
  ["Findings", "findings", (turn) => number(turn.findings), "right"],
  ["Tokens", "tokens", (turn) => number(turn.tokens), "right"],
  ["Cost", "usd", (turn) => turn.cost, "right"],
];

function showCommand(id) {
  const quoted = /^[\w.:@-]+$/.test(id) ? id : `'${id.replaceAll("'", "'\\''")}'`;
  return `agent-otel show ${id.startsWith("-") ? "-- " : ""}${quoted}`;
}

function turnRow(turn) {
  const opener = element("button", "link", turn.id);
  const cells = COLUMNS.map(([, , text, className]) => element("td", className, text(turn)));
  const row = element("tr", "turn", element("td", "", opener), ...cells);
  let opened = null;
  opener.ariaExpanded = false;
  row.addEventListener("click", () => {
    opened?.remove();
    opened = opened ? null : treeRow(turn);
    opener.ariaExpanded = opened !== null;
    if (opened) row.after(opened);
  });
  return row;
}

function treeRow(turn) {
  const cell = element("td");
  cell.colSpan = COLUMNS.length + 1;
  if (data.trees[turn.place]) cell.append(element("pre", "", data.trees[turn.place]));
  cell.append(
    element("span", "quiet", "For all of it, with this report's sources: "),
    element("code", "", showCommand(turn.id)),
  );
  return element("tr", "tree", cell);
}

/** A table that can be sorted, and that grows by `batch` rows at a time. */
function turnList(listed, batch) {
  const body = element("tbody");
  const more = button("more", extend);
  let ordered = listed;
  let drawn = 0;

  function extend() {
    body.append(...ordered.slice(drawn, (drawn += batch)).map(turnRow));
    more.hidden = drawn >= ordered.length;
    more.textContent = `Show more (${number(ordered.length - drawn)} left)`;
  }

  function sortBy(field, heading) {
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    // Unknown is neither least nor greatest, so it goes last both ways.
    ordered = listed.toSorted(({ [field]: a }, { [field]: b }) =>
      a === null || b === null ? (a === null) - (b === null) : sign * ((a > b) - (a < b)),
    );
    drawn = 0;
    body.replaceChildren();
    extend();
  }

  const headings = COLUMNS.map(([title, field, , className]) => {
    const heading = element("th", className, button("link", () => sortBy(field, heading), title));
    return heading;
  });
  const head = element("thead", "", element("tr", "", element("th", "", "Turn"), ...headings));
  extend();
  return [element("div", "scroll listing", element("table", "", head, body)), more];
}

function openTurns(label, listed) {
  byId("turns-title").textContent = `${label} \xb7 ${counted(listed.length, "turn")}`;
  byId("turns-list").replaceChildren(...turnList(listed, 100));
  byId("turns").showModal();
  byId("turns").scrollTop = 0;
}

// Charts

/** Draws `bins`, each with a label, a title, its turns, its stacked parts and perhaps a mark. */
function chart(id, bins, { format = number, least = 1, edges = true } = {}) {
  const total = (bin) => bin.parts.reduce((sum, part) => sum + part.value, 0);
  const highest = Math.max(...bins.map(total));
  if (!(highest > 0)) return;
  const step = Math.max(least, roundStep(highest / 4));
  const levels = Math.ceil(highest / step);
  const plot = element("div", edges ? "plot edges" : "plot");
  for (let at = 0; at <= levels; at++) {
    const level = plot.appendChild(element("div", "level", element("span", "", format(at * step))));
    level.style.bottom = `${(100 * at) / levels}%`;
  }
  const labelled = bins.filter((bin) => bin.label);
  const every = Math.ceil(labelled.length / 7);
  for (const bin of bins) {
    const at = labelled.indexOf(bin);
    const column = plot.appendChild(button("column", () => openTurns(bin.title, bin.turns.toReversed())));
    column.disabled = !bin.turns.length;
    const parts = bin.parts.filter((part) => part.value > 0);
    const said = parts.map((part) => `${format(part.value)} ${part.outcome ?? ""}`.trim());
    column.title = column.ariaLabel = `${bin.title}: ${said.join(", ") || "none"}`;
    for (const { value, outcome } of parts) {
      const part = column.appendChild(element("i", "model"));
      if (outcome) part.dataset.outcome = outcome;
      part.style.height = `${(100 * value) / (levels * step)}%`;
    }
    if (at >= 0 && at % every === 0) column.append(element("span", (at / every) % 2 ? "minor" : "", bin.label));
    if (bin.mark) column.append(element("b", "", bin.mark));
  }
  byId(id).append(plot);
  byId(id).hidden = false;
}

/** Sorts turns into the bins that begin at `starts`, the last of which is open-ended. */
function binned(listed, field, starts) {
  const bins = starts.map((start) => ({ start, turns: [] }));
  const binOf = (value) => bins.findLast((bin) => bin.start <= value) ?? bins[0];
  for (const turn of listed) binOf(turn[field]).turns.push(turn);
  return [bins, binOf];
}

function extent(listed, field) {
  const pick = (better) => listed.reduce((best, turn) => better(best, turn[field]), listed[0][field]);
  return [pick(Math.min), pick(Math.max)];
}

function overTime() {
  const timed = turns.filter((turn) => turn.start !== null);
  if (timed.length < 2) return;
  const [first, last] = extent(timed, "start");
  const step = clockStep(Math.max(SECOND, (last - first) / 36));
  // Counted on the local clock, so that a day's bin begins at midnight in every season.
  const starts = [];
  const day = new Date(first);
  const sinceMidnight = first - day.setHours(0, 0, 0, 0);
  for (let at = Math.floor(sinceMidnight / step) * step; ; at += step) {
    const start = new Date(day).setHours(0, 0, 0, at);
    if (start > last) break;
    starts.push(start);
  }
  const date = { day: "numeric", month: "short" };
  const clock = { hour: "2-digit", minute: "2-digit" };
  const byDate = last - first > 3 * DAY;
  const label = dated(
    last - first > 300 * DAY ? { month: "short", year: "numeric" }
    : byDate ? date
    : last - first > DAY ? { weekday: "short", ...clock }
    : { ...clock, second: step < MINUTE ? "2-digit" : undefined },
  );
  const bins = binned(timed, "start", starts)[0].map((bin) => ({
    ...bin,
    label: byDate && new Date(bin.start).getHours() ? "" : label(bin.start),
    title: `${axisTime(step)} from ${moment(bin.start)}`,
  }));
  const byOutcome = (listed) =>
    data.outcomes.map((outcome) => ({ outcome, value: listed.filter((t) => t.outcome === outcome).length }));
  const cost = (listed) => [{ value: listed.reduce((sum, turn) => sum + turn.usd, 0) }];
  chart("turns-over-time", bins.map((bin) => ({ ...bin, parts: byOutcome(bin.turns) })));
  chart("cost-over-time", bins.map((bin) => ({ ...bin, parts: cost(bin.turns) })), { format: dollars, least: 0 });

  const legend = byId("turns-over-time").appendChild(element("ul", "legend"));
  for (const outcome of data.outcomes) legend.appendChild(element("li", "", outcome)).dataset.outcome = outcome;
  for (const id of ["turns-over-time", "cost-over-time"]) {
    byId(id).firstChild.append(element("span", "quiet", ` \xb7 ${axisTime(step)} a bar`));
  }
}

function histogram(id, field, { roundTo, format, range }) {
  const ended = turns.filter((t) => t[field] !== null && !["running", "unfinished"].includes(t.outcome));
  if (ended.length < 2) return;
  const marks = data.percentiles[field];
  // One very long turn must not squeeze all the others into the first bar.
  const greatest = extent(ended, field)[1];
  const top = Math.min(greatest, 2 * marks.P95 || greatest);
  const step = roundTo(top / 24 || 1);
  const starts = Array.from({ length: Math.floor(top / step) + 1 }, (_, at) => at * step);
  const [bins, binOf] = binned(ended, field, starts);
  for (const bin of bins) {
    const open = bin === bins.at(-1) && greatest >= bin.start + step;
    bin.label = format(bin.start, step);
    bin.title = open ? `${bin.label} or more` : range(bin.start, step);
    bin.parts = [{ value: bin.turns.length }];
    bin.mark = Object.keys(marks).filter((name) => binOf(marks[name]) === bin).join(", ");
  }
  chart(id, bins, { edges: field === "ms" || step > 1 });
  if (greatest >= starts.at(-1) + step) {
    byId(id).firstChild.append(element("span", "quiet", ` \xb7 the last bar is ${bins.at(-1).title}`));
  }
}

overTime();
histogram("durations", "ms", {
  roundTo: clockStep,
  format: axisTime,
  range: (start, step) => `${axisTime(start, step)} to ${axisTime(start + step, step)}`,
});
histogram("steps", "steps", {
  roundTo: (least) => roundStep(Math.max(1, least)),
  format: number,
  range: (start, step) => (step > 1 ? `${start} to ${start + step - 1} steps` : counted(start, "step")),
});

for (const opener of document.querySelectorAll("[data-figure]")) {
  opener.addEventListener("click", () => openTurns(opener.dataset.label, turnsOf(opener.dataset.figure)));
}
for (const list of document.querySelectorAll("[data-list]")) list.append(...turnList(turnsOf(list.dataset.list), 8));
byId("all").addEventListener("click", () => openTurns("All turns", turns.toReversed()));
byId("close").addEventListener("click", () => byId("turns").close());
