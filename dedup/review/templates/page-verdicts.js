// The moderator's verdicts: keeping them in the browser, taking them back, and saving them.
//
// Each action is one step, { id, rows, saved, undoes }, with a row for each pair that it judged.
// A pair's verdict is that of its latest row. Each step has its own entry in localStorage, so two
// tabs lose none of each other's. A page cannot know whether a download arrived, so every saved
// file repeats all that the store did not have when the page was made. Each row carries its time,
// so repeating it undoes no later verdict.

const data = JSON.parse(byId("data").textContent);
const { pairs } = data;

const PREFIX = `dedup ${data.forum} step `;
const KEPT_FOR = 90 * 24 * 3600 * 1000; // after a step was saved, in milliseconds
const COLUMNS = ["pair", "verdict", "reviewed_at", "export", "question_id", "original_id", "question_title", "original_title", "reviewer"];

const linkOf = (key) => key.slice(1).split("_").sort().join("_"); // the same in either order
const onPage = new Map(pairs.map((pair) => [linkOf(pair.pair), pair]));
const recorded = new Map(Object.entries(data.recorded).map(([key, time]) => [linkOf(key), time]));
const madeAt = Date.parse(data.made_at);

const stepsById = new Map();
let steps = []; // oldest first
let latest = new Map(); // link -> { row, step } of its verdict
let skipped = new Set(); // links
let implied = new Set(); // the pairs that follow from the verdicts on others
let canKeep = true;

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    canKeep = false;
  }
}

// A random name for this browser, by which a run tells a correction from a colleague's other view.
let reviewer = Math.random().toString(36).slice(2, 12).padStart(11, "r");
withStorage((storage) => (reviewer = storage["dedup reviewer"] ??= reviewer));

function keep(step) {
  stepsById.set(step.id, step);
  withStorage((storage) => storage.setItem(PREFIX + step.id, JSON.stringify(step)));
}

function forget(step) {
  stepsById.delete(step.id);
  withStorage((storage) => storage.removeItem(PREFIX + step.id));
}

// Reads what any tab has kept. Steps that storage refused stay in memory.
function loadSteps() {
  withStorage((storage) => {
    const keys = Object.keys(storage).filter((key) => key.startsWith(PREFIX));
    if (canKeep) stepsById.clear();
    for (const key of keys) {
      const step = JSON.parse(storage.getItem(key));
      if (step.saved && step.saved < madeAt - KEPT_FOR) forget(step);
      else stepsById.set(step.id, step);
    }
  });
  replay();
}

// The store has this verdict or a later one, so its word holds.
const isRecorded = (row) => recorded.get(linkOf(row.pair)) >= row.time;
const openRows = (step) => step.rows.filter((row) => !isRecorded(row));

function replay() {
  steps = [...stepsById.values()].sort((one, other) => one.id - other.id);
  const undone = new Set(steps.map((step) => step.undoes));
  [latest, skipped] = [new Map(), new Set()];
  for (const step of steps) {
    for (const row of openRows(step)) {
      if (row.verdict !== "skip") latest.set(linkOf(row.pair), { row, step });
      else if (!undone.has(step.id)) skipped.add(linkOf(row.pair));
    }
  }
  implied = impliedPairs();
}

function verdictOf(pair) {
  const verdict = latest.get((pair.link ??= linkOf(pair.pair)))?.row.verdict ?? pair.verdict;
  return verdict === "undo" ? "" : verdict;
}

// Confirmed pairs make groups. Within a group, and between two that a no parts, nothing is left to ask.
function impliedPairs() {
  const parent = new Map();
  const find = (id) => {
    let root = id;
    while (parent.has(root)) root = parent.get(root);
    if (root !== id) parent.set(id, root);
    return root;
  };
  const groups = (pair) => [find(pair.question_id), find(pair.original_id)];
  const between = (pair) => JSON.stringify(groups(pair).sort());
  for (const pair of pairs.filter((pair) => verdictOf(pair) === "yes")) {
    const [one, other] = groups(pair);
    if (one !== other) parent.set(one, other);
  }
  if (!parent.size) return new Set();
  const settled = new Set(pairs.filter((pair) => ["yes", "no"].includes(verdictOf(pair))).map(between));
  return new Set(pairs.filter((pair) => !verdictOf(pair) && settled.has(between(pair))));
}

// A correction is dated after what it corrects, even if the clock has been set back.
function addStep(rows, undoes) {
  const before = (link) => Math.max(latest.get(link)?.row.time ?? 0, recorded.get(link) ?? 0);
  const dated = (row) => ({ ...row, time: Math.max(Date.now(), before(linkOf(row.pair)) + 1) });
  keep({ id: Math.max(Date.now(), (steps.at(-1)?.id ?? 0) + 1), rows: rows.map(dated), undoes });
  replay();
}

function give(verdict, chosen) {
  const row = (pair) => Object.fromEntries(COLUMNS.map((name) => [name, pair[name]]));
  addStep(chosen.map((pair) => ({ ...row(pair), verdict })));
}

// Takes back the latest step on this page's pairs, and returns its verdict and those pairs.
function takeBack() {
  const undone = new Set(steps.map((step) => step.undoes));
  const standing = steps.filter((step) => !step.undoes && !undone.has(step.id));
  const pairsOf = (step) => openRows(step).flatMap((row) => onPage.get(linkOf(row.pair)) ?? []);
  const step = standing.findLast((step) => pairsOf(step).length);
  if (!step) return null;
  const { verdict } = step.rows[0];
  if (step.saved && verdict !== "skip") {
    // It may have been imported, so the next file must say what holds instead.
    const rows = standing.filter((other) => other !== step).flatMap(openRows);
    const earlier = new Map(rows.filter((row) => row.verdict !== "skip").map((row) => [linkOf(row.pair), row]));
    const restored = (link) => (earlier.get(link) ?? onPage.get(link))?.verdict || "undo";
    addStep(openRows(step).map((row) => ({ ...row, verdict: restored(linkOf(row.pair)) })), step.id);
  } else {
    forget(step);
    replay();
  }
  return { verdict, chosen: pairsOf(step) };
}

// A step's `saved` is the date of the page that saved it. If this page is newer, and the store
// still lacked the verdict, that file may never have arrived.
const countUnsaved = () => [...latest.values()].filter(({ step }) => !(step.saved >= madeAt)).length;
const countOverdue = () => [...latest.values()].filter(({ step }) => step.saved < madeAt).length;

// As in dedup's own sheets, no cell may run as a formula.
function csvCell(value) {
  const text = String(value ?? "").replace(/;(?="?[=+@-])/g, "; ");
  const isFormula = /^(\s*[=+\-@＝＋－＠]|[\t\r\n\0])/.test(text) && !/^-\d+$/.test(text);
  const safe = isFormula ? `'${text}` : text;
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

// Downloads the verdicts, and returns the file's name.
function download() {
  const rows = [...latest.values()].map(({ row }) => ({ ...row, reviewer, reviewed_at: new Date(row.time).toISOString() }));
  const lines = [COLUMNS, ...rows.map((row) => COLUMNS.map((name) => csvCell(row[name])))];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" }));
  link.download = `${data.name}-verdicts-${new Date().toISOString().slice(0, 19).replace(/\D/g, "")}.csv`;
  link.click();
  for (const step of steps) {
    if (!(step.saved >= madeAt) && openRows(step).length) keep({ ...step, saved: madeAt });
  }
  replay();
  return link.download;
}
