// Only the rows in view exist as elements, so the size of a turn does not matter.
const ROW = 26;
const DEEPEST_INDENT = 14;
const { spans, texts } = data;
const tree = byId("tree");

const pairs = (places) =>
  Array.from({ length: places.length / 2 }, (_, at) => [texts[places[2 * at]], texts[places[2 * at + 1]]]);

const path = [];
for (const [place, span] of spans.entries()) {
  path.length = span.depth;
  Object.assign(span, { place, parent: path.at(-1), collapsed: false });
  path.push(span);
}
const whole = [0, spans.reduce((end, span) => Math.max(end, span.at + span.ms), 0) || 1];
const timed = spans.some((span) => span.at !== null);
document.body.classList.toggle("untimed", !timed);

let shown = [];
let selected = spans[0];
let finding = null;
let range = whole;
let ticks = [];

function matcher() {
  const tests = [];
  const query = byId("search").value.trim().toLowerCase();
  if (query) {
    const hits = texts.map((text) => text.toLowerCase().includes(query));
    const inValues = (places) => places.some((place, at) => at % 2 && hits[place]);
    tests.push(
      (span) =>
        hits[span.name] ||
        span.notes.some((place, at) => at % 2 === 0 && hits[place]) ||
        span.parts.some(([, places]) => inValues(places)),
    );
  }
  if (byId("problems").checked) {
    const troubling = ([, tone]) => tone === "bad" || tone === "warn";
    tests.push((span) => span.error || pairs(span.notes).some(troubling));
  }
  if (finding !== null) {
    const places = new Set(data.findings[finding]);
    tests.push((span) => places.has(span.place));
  }
  return tests.length ? (span) => tests.every((test) => test(span)) : null;
}

/** Marks the spans that match, and keeps their ancestors so that each is seen in its place. */
function filter() {
  const matches = matcher();
  const housekeeping = byId("housekeeping").checked;
  for (const span of spans) Object.assign(span, { needed: false, branch: false });
  let count = 0;
  for (const span of spans.toReversed()) {
    const prominent = housekeeping || !span.minor;
    span.matched = matches ? matches(span) : prominent;
    span.listed = span.matched || (span.needed && prominent);
    count += span.matched;
    if (span.parent && (span.listed || span.needed)) span.parent.needed = span.parent.branch = true;
    if (matches && span.needed) span.collapsed = false;
  }
  const all = counted(spans.length, "span");
  byId("count").textContent = count === spans.length ? all : `${number(count)} of ${all}`;
  layOut();
  if (!selected.matched) select(shown.find((span) => span.matched) ?? selected);
}

function layOut() {
  shown = [];
  for (const span of spans) {
    const { parent } = span;
    span.above = parent?.listed ? parent : parent?.above;
    span.level = span.above ? span.above.level + 1 : 0;
    span.buried = Boolean(span.above && (span.above.buried || span.above.collapsed));
    span.row = span.listed && !span.buried ? shown.push(span) - 1 : -1;
  }
  byId("rows").style.height = `${shown.length * ROW}px`;
  draw();
}

const percent = (at) => (100 * (at - range[0])) / (range[1] - range[0]);

function placed(className, at, ...children) {
  const made = element("span", className, ...children);
  made.style.left = `${percent(at)}%`;
  return made;
}

function drawAxis() {
  const room = Math.max(1, Math.floor(byId("ticks").clientWidth / 70));
  const step = clockStep((range[1] - range[0]) / room);
  const first = Math.ceil(range[0] / step);
  const length = timed ? Math.max(0, Math.ceil(range[1] / step) - first) : 0;
  ticks = Array.from({ length }, (_, at) => (first + at) * step);
  const scale = step >= SECOND ? step : Math.min(range[1], SECOND);
  const labelled = ticks.filter((at) => percent(at) < 100 - 60 / room);
  byId("ticks").replaceChildren(...labelled.map((at) => placed("tick", at, axisTime(at, scale))));
  byId("unzoom").hidden = range === whole;
  draw();
}

function draw() {
  const first = Math.max(0, Math.floor(tree.scrollTop / ROW) - 10);
  const inView = shown.slice(first, first + Math.ceil(tree.clientHeight / ROW) + 20);
  byId("rows").replaceChildren(...inView.map(row));
  tree.setAttribute("aria-activedescendant", inView.includes(selected) ? `row-${selected.place}` : "");
}

function row(span) {
  const label = element("span", "label", element("span", "twist"));
  label.style.paddingLeft = `${14 * Math.min(span.level, DEEPEST_INDENT)}px`;
  if (span.level > DEEPEST_INDENT) label.append(element("span", "quiet", `${span.level}: `));
  label.append(element("span", "name", texts[span.name]));
  for (const [text, tone] of pairs(span.notes)) label.append(element("span", `note ${tone}`, text));

  const track = element("span", "track", ...ticks.map((at) => placed("rule", at)));
  if (span.at !== null && span.at <= range[1] && span.at + span.ms >= range[0]) {
    const [left, right] = [Math.max(0, percent(span.at)), Math.min(100, percent(span.at + span.ms))];
    const bar = track.appendChild(element("span", "bar"));
    bar.style.left = `min(${left}%, 100% - 2px)`;
    bar.style.width = `${right - left}%`;
  }

  const made = element("div", `row ${span.group}`, label, element("span", "took", span.took), track);
  made.classList.toggle("error", span.error);
  made.classList.toggle("open", span.open);
  made.classList.toggle("context", !span.matched);
  made.style.top = `${span.row * ROW}px`;
  Object.assign(made, { id: `row-${span.place}`, role: "treeitem", span });
  made.ariaLevel = span.level + 1;
  made.ariaSelected = span === selected;
  if (span.branch) made.ariaExpanded = !span.collapsed;
  return made;
}

function select(span) {
  selected = span;
  if (span.row >= 0) {
    const top = span.row * ROW;
    tree.scrollTop = Math.min(top, Math.max(tree.scrollTop, top + ROW - tree.clientHeight));
  }
  draw();
  describe(span);
}

/** Selects a span wherever it is, dropping any filter or fold that hides it. */
function reveal(span) {
  if (!span.listed) {
    byId("search").value = "";
    byId("problems").checked = false;
    byId("housekeeping").checked ||= span.minor;
    chooseFinding(null);
  }
  for (let above = span.parent; above; above = above.parent) above.collapsed = false;
  layOut();
  select(span);
  tree.focus();
}

const breakable = (key) => key.split(/(?<=\.)/).flatMap((part) => [part, element("wbr")]);

function describe(span) {
  const panel = byId("details");
  panel.replaceChildren(element("h2", "", texts[span.name]));
  if (span.ms) {
    panel.append(element("p", "quiet", `${span.took} \xb7 `, button("link", () => zoom(span), "Zoom in")));
  }
  const notes = pairs(span.notes).map(([text, tone]) => element("li", tone, text));
  panel.append(element("ul", "", ...notes));
  for (const [label, place] of span.related) {
    const other = spans[place];
    panel.append(element("p", "", `${label}: `, button("link", () => reveal(other), texts[other.name])));
  }
  for (const [heading, places] of span.parts) {
    const list = element("dl");
    for (const [key, value] of pairs(places)) {
      const size = value.length > 40 ? "long" : "";
      list.append(element("dt", size, ...breakable(key)), element("dd", size, value));
    }
    panel.append(element("h3", "", texts[heading]), list);
  }
  panel.scrollTop = 0;
}

function zoom(span) {
  range = span?.ms ? [span.at, span.at + span.ms] : whole;
  drawAxis();
}

function fold(span, collapsed) {
  span.collapsed = span.branch && collapsed;
  layOut();
}

function foldAll(collapsed) {
  for (const span of spans) span.collapsed = collapsed && span.branch && span.level > 0;
  layOut();
  while (selected.buried) selected = selected.above;
  select(selected);
}

function chooseFinding(chosen) {
  finding = chosen;
  for (const other of document.querySelectorAll("[data-finding]")) {
    other.ariaPressed = +other.dataset.finding === chosen;
  }
  filter();
}

function move(by) {
  const next = shown[Math.max(0, Math.min(shown.length - 1, selected.row + by))];
  if (next) select(next);
}

const page = () => Math.floor(tree.clientHeight / ROW);
const keys = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  PageDown: () => move(page()),
  PageUp: () => move(-page()),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
  ArrowRight: () => (selected.collapsed ? fold(selected, false) : selected.branch && move(1)),
  ArrowLeft: () =>
    selected.branch && !selected.collapsed ? fold(selected, true) : select(selected.above ?? selected),
  Enter: () => fold(selected, !selected.collapsed),
  z: () => zoom(range === whole ? selected : null),
};

tree.addEventListener("keydown", (event) => {
  if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys[event.key]();
});
tree.addEventListener("click", (event) => {
  const span = event.target.closest(".row")?.span;
  if (!span) return;
  if (event.target.matches(".twist")) fold(span, !span.collapsed);
  select(span);
});
tree.addEventListener("scroll", draw);
document.addEventListener("keydown", (event) => {
  const searching = event.target === byId("search");
  if (searching ? !["Enter", "ArrowDown"].includes(event.key) : event.key !== "/") return;
  event.preventDefault();
  (searching ? tree : byId("search")).focus();
});
for (const id of ["search", "problems", "housekeeping"]) byId(id).addEventListener("input", filter);
for (const chooser of document.querySelectorAll("[data-finding]")) {
  const chosen = +chooser.dataset.finding;
  chooser.addEventListener("click", () => chooseFinding(chosen === finding ? null : chosen));
}
byId("collapse").addEventListener("click", () => foldAll(true));
byId("expand").addEventListener("click", () => foldAll(false));
byId("unzoom").addEventListener("click", () => zoom(null));
new ResizeObserver(drawAxis).observe(tree);

filter();
select(selected);
