// Moving through the pairs, by key or by button.

const FILTERS = ["kind", "category", "search"];
const MAX_LISTED = 1000; // of the pairs that a search finds
const DOUBLE_CLICK = 400; // milliseconds

let shown = pairs; // those that pass the filters
let position = 0; // in `shown`; its length means the end
let undone = []; // for redo

const isOpen = (pair) => !verdictOf(pair) && !implied.has(pair);
const isSearching = () => Boolean(byId("search").value.trim());

function nextOpen(from) {
  const found = shown.findIndex((pair, place) => place >= from && isOpen(pair));
  return found < 0 ? shown.length : found;
}

function applyFilters() {
  const [kind, category, query] = FILTERS.map((id) => byId(id).value);
  const passes = (pair) => (!kind || pair.kind === kind) && (!category || pair.question_category === category);
  const textOf = (pair) => `${pair.question_id} ${pair.question_title} ${pair.original_id} ${pair.original_title}`;
  shown = search(pairs.filter(passes), query, textOf);
  position = nextOpen(0);
  // The page restores the filters itself, since a browser would refill the boxes without telling it.
  history.replaceState({ kind, category, search: query }, "");
}

function nextKind() {
  const kinds = byId("kind");
  if (kinds.hidden) return;
  kinds.selectedIndex = (kinds.selectedIndex + 1) % kinds.length;
  applyFilters();
}

// A series, such as weekly announcements, makes dozens of pairs that all need the same no.
const listedPairs = () => (isSearching() ? shown.slice(0, MAX_LISTED) : []);
const rejectable = () => listedPairs().filter((pair) => isOpen(pair) && !skipped.has(pair.link));

// Each action returns what it did, in words.

const describe = (some) => (some.length > 1 ? counted(some.length, "pair") : some[0].question_title);

function decide(verdict, chosen = shown.slice(position, position + 1)) {
  if (!chosen.length) return "";
  undone = [];
  if (verdict !== "skip" || isOpen(chosen[0])) give(verdict, chosen);
  position = nextOpen(position + 1);
  return `${verdict === "skip" ? "skipped" : verdict}: ${describe(chosen)}`;
}

function goTo(pair) {
  if (!shown.includes(pair)) {
    for (const id of FILTERS) byId(id).value = "";
    applyFilters();
  }
  position = shown.indexOf(pair);
}

function undo() {
  const step = takeBack();
  if (!step) return "nothing to undo";
  undone.push(step);
  goTo(step.chosen[0]);
  return `undone: ${describe(step.chosen)}`;
}

function redo() {
  const step = undone.pop();
  if (!step) return "nothing to redo";
  give(step.verdict, step.chosen);
  goTo(step.chosen[0]);
  position = nextOpen(position + 1);
  return `redone: ${describe(step.chosen)}`;
}

function notify(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
}

function save() {
  if (!latest.size) return "no verdict to save";
  notify(
    `Saved ${counted(latest.size, "verdict")} as ${download()}, among your downloads. ` +
      "Put that file in the review folder, or give it to dedup import. If it did not arrive, save again.",
  );
}

const actions = {
  yes: () => decide("yes"),
  related: () => decide("related"),
  no: () => decide("no"),
  skip: () => (shown[position] ? decide("skip") : void (position = nextOpen(0))),
  back: () => void (position = Math.max(position - 1, 0)),
  forward: () => void (position = Math.min(position + 1, shown.length)),
  openQuestion: () => shown[position] && document.querySelector("#question a")?.click(),
  openOriginal: () => shown[position] && document.querySelector("#original a")?.click(),
  rejectAll: () => decide("no", rejectable()),
  focusSearch: () => byId("search").select() ?? byId("search").focus(),
  nextKind,
  undo,
  redo,
  save,
};
const KEYS = {
  y: "yes",
  r: "related",
  n: "no",
  s: "skip",
  u: "undo",
  a: "rejectAll",
  k: "nextKind",
  arrowleft: "back",
  arrowright: "forward",
  1: "openQuestion",
  2: "openOriginal",
  "/": "focusSearch",
  "control s": "save",
  "control z": "undo",
  "control shift z": "redo",
  "control y": "redo",
};

// Drawing.

function endText(left) {
  if (!shown.length) return pairs.length ? "No pair passes these filters." : "No pair awaits a verdict.";
  const elsewhere = pairs.filter(isOpen).length - left;
  const lines = [
    left && `That was the last pair. Press Skip to see the ${grouped(left)} without a verdict.`,
    elsewhere && `Clear the search and the filters to see ${counted(elsewhere, "more pair")}.`,
    !left && !elsewhere && "All done.",
    countUnsaved() && "Save the verdicts, then put that file in the review folder or give it to dedup import.",
  ];
  return lines.filter(Boolean).join("\n\n");
}

function drawFound() {
  const item = (pair) => {
    const titles = [pair.question_title, pair.original_title].map((title) => textElement("bdi", title));
    const state = verdictOf(pair) || (implied.has(pair) ? "settled" : skipped.has(pair.link) ? "skipped" : "");
    const made = element("li", [...titles, element("small", state)]);
    made.setAttribute("aria-current", pair === shown[position]);
    return made;
  };
  const listed = listedPairs();
  byId("found").hidden = !listed.length;
  byId("found-label").textContent =
    `${counted(shown.length, "pair")} found` + (listed.length < shown.length ? `; the first ${grouped(MAX_LISTED)} are listed` : "");
  byId("found-list").replaceChildren(...listed.map(item));
  byId("reject-label").textContent = `No to all ${grouped(rejectable().length)}`;
  byId("rejectAll").setAttribute("aria-disabled", !rejectable().length);
}

function draw() {
  const [pair, left, unsaved] = [shown[position], shown.filter(isOpen).length, countUnsaved()];
  Object.assign(byId("progress"), { max: shown.length || 1, value: shown.length - left });
  byId("count").textContent = `${grouped(shown.length - left)} of ${grouped(shown.length)} reviewed`;
  byId("save-label").textContent = unsaved ? `Save ${counted(unsaved, "new verdict")}` : "Save verdicts";
  byId("save").classList.toggle("unsaved", unsaved > 0);
  // Not `disabled`, which would take the keyboard's focus away.
  for (const id of ["yes", "related", "no"]) byId(id).setAttribute("aria-disabled", !pair);
  byId("warning").hidden = canKeep;
  byId("pair").hidden = !pair;
  byId("end").hidden = Boolean(pair);
  drawFound();
  if (pair) drawPair(pair, position + 1);
  else byId("end").textContent = endText(left);
}

function act(action) {
  notify("");
  const done = action() ?? "";
  draw();
  const pair = shown[position];
  const next = pair
    ? `Pair ${position + 1}. Newer: ${pair.question_title}. Older: ${pair.original_title}.`
    : byId("end").textContent;
  byId("last").textContent = done;
  byId("spoken").textContent = done ? `${done}. ${next}` : next;
  byId("main").scrollTop = 0;
  // In a low window the whole page scrolls.
  if (scrollY > byId("main").offsetTop) byId("main").scrollIntoView();
}

// Listening.

let lastClick = {};
let isPointing = false; // rather than typing

// The second click of a double click would judge a pair that was never seen.
function isRepeated(event, id) {
  if (!event.detail || id === "back" || id === "forward") return false;
  const isSoon = lastClick.id === id && event.timeStamp - lastClick.time < DOUBLE_CLICK;
  if (isSoon || event.detail > 1) return true;
  lastClick = { id, time: event.timeStamp };
  return false;
}

// On a layout without Latin letters, a key means what it does on the US layout.
function keyName(event) {
  const typed = event.key.toLowerCase();
  const placed = event.code.replace(/^(Key|Digit)/, "").replace("Slash", "/").toLowerCase();
  const key = typed in KEYS || /^[a-z0-9]/.test(typed) ? typed : placed;
  return event.ctrlKey || event.metaKey ? `control ${event.shiftKey ? "shift " : ""}${key}` : key;
}

// With the focus on the posts, Space scrolls them and presses no button again.
const focusPosts = () => byId("main").focus({ preventScroll: true });

for (const [id, action] of Object.entries(actions)) {
  byId(id)?.addEventListener("click", (event) => {
    if (!isRepeated(event, id)) act(action);
    if (event.detail) focusPosts();
  });
}
byId("search").addEventListener("input", () => act(applyFilters));
for (const id of ["kind", "category"]) {
  byId(id).addEventListener("change", () => {
    act(applyFilters);
    if (isPointing) focusPosts();
  });
}
addEventListener("pointerdown", () => (isPointing = true));
addEventListener("keydown", (event) => {
  isPointing = false;
  const name = keyName(event);
  if (event.repeat && event.target.matches("button") && name === "enter") event.preventDefault();
  if (FILTERS.includes(event.target.id) && name !== "control s") {
    if (name === "enter" && !event.isComposing) focusPosts();
    return;
  }
  if (!KEYS[name] || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || name.startsWith("arrow")) act(actions[KEYS[name]]); // a held key gives one verdict
});
addEventListener("beforeunload", (event) => {
  if (!canKeep && countUnsaved()) event.preventDefault();
});

// Another tab's changes come in bursts, and a page that Back restores has missed them.
let reloading;
for (const type of ["storage", "pageshow"]) {
  addEventListener(type, (event) => {
    if (type === "pageshow" && !event.persisted) return;
    clearTimeout(reloading);
    reloading = setTimeout(() => {
      loadSteps();
      draw();
    });
  });
}

const categories = [...new Set(pairs.map((pair) => pair.question_category))].filter(Boolean).sort();
for (const category of categories) byId("category").add(new Option(category, category));
byId("category").hidden = !categories.length;
byId("kind").hidden = !pairs.some((pair) => pair.kind);
for (const id of FILTERS) {
  byId(id).value = byId(id).hidden ? "" : (history.state?.[id] ?? "");
  if (byId(id).selectedIndex < 0) byId(id).value = ""; // the file was replaced by a page without that category
}
loadSteps();
act(applyFilters);
focusPosts();
if (countOverdue()) {
  notify(`When this page was made, dedup lacked ${counted(countOverdue(), "verdict")} that you had saved. Your next save includes them.`);
}
