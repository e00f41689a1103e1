// Drawing a pair of posts.

const KINDS = { repost: "repost: same author", repeat: "repeat: someone else" };
const MIN_FOLDED = 6; // lines

// Returns the text as nodes, with one mark around each run of words that are not known.
function marked(text, known) {
  const nodes = [];
  let mark = null;
  let gap = "";
  text.split(WORD).forEach((piece, place) => {
    if (place % 2 === 0) {
      gap = piece;
    } else if (known.has(plain(piece))) {
      nodes.push(gap + piece);
      mark = null;
    } else if (mark) {
      mark.append(gap + piece);
    } else {
      nodes.push(gap, (mark = element("mark", piece)));
    }
  });
  return [...nodes, gap];
}

// Folds each long run of lines that the other body has too, so that what differs is in sight.
function bodyNodes(body, otherBody, known) {
  const paragraph = (line) =>
    Object.assign(element("p", marked(line, known), /^\s/.test(line) ? "indented" : ""), { dir: direction(line) });
  const shared = new Set(otherBody.split("\n"));
  const runs = [];
  for (const line of body ? body.split("\n") : []) {
    if (runs.at(-1)?.isShared !== shared.has(line)) runs.push({ isShared: shared.has(line), lines: [] });
    runs.at(-1).lines.push(paragraph(line));
  }
  return runs.flatMap(({ isShared, lines }) => {
    if (!isShared || lines.length < MIN_FOLDED + 3) return lines;
    const folded = lines.slice(2, -1);
    const summary = element("summary", `${counted(folded.length, "line")} that the other post has too`);
    return [...lines.slice(0, 2), element("details", [summary, ...folded]), lines.at(-1)];
  });
}

// No word is marked in "DICOM to NIfTI" against "NIfTI to DICOM".
function isReordered(pair) {
  const [newer, older] = [pair.question_title, pair.original_title].map(wordsOf);
  return `${newer}` !== `${older}` && `${newer.sort()}` === `${older.sort()}`;
}

function timeApart(pair) {
  const [newer, older] = [pair.question_created_at, pair.original_created_at];
  if (!newer || !older) return "";
  const minutes = (Date.parse(`${newer}Z`) - Date.parse(`${older}Z`)) / 60000;
  const units = { year: 525960, month: 43830, day: 1440, hour: 60 };
  const [unit, size] = Object.entries(units).find(([, size]) => minutes >= 2 * size) ?? ["minute", 1];
  return `${counted(Math.round(minutes / size), unit)} apart`;
}

function drawPost(pair, side, otherSide, label, key) {
  const own = (column) => pair[`${side}_${column}`];
  const other = (column) => pair[`${otherSide}_${column}`];
  const about = [element("b", label), element("span", `#${own("id")}`)];
  if (own("created_at")) about.push(element("span", own("created_at").slice(0, 10)));
  if (own("category")) about.push(element("bdi", own("category")));
  for (const state of ["answered", "closed"]) {
    if (own(state)) about.push(element("span", state, `tag ${state}`));
  }
  if (isWebAddress(own("url"))) {
    const link = element("a", ["Open ", element("kbd", key)]);
    link.setAttribute("aria-label", `Open the ${label.toLowerCase()} post on the forum`);
    about.push(Object.assign(link, { href: own("url"), target: "_blank" }));
  }
  const [facts, title, body] = byId(side).querySelectorAll(".about, h2, .body");
  facts.replaceChildren(...about);
  title.replaceChildren(...marked(own("title"), new Set(wordsOf(other("title")))));
  title.dir = direction(own("title"));
  const known = new Set(wordsOf(`${other("title")} ${other("excerpt")}`));
  body.replaceChildren(...bodyNodes(own("excerpt"), other("excerpt"), known));
}

function drawPair(pair, number) {
  const verdict = verdictOf(pair);
  const facts = [
    element("b", `Pair ${grouped(number)}`),
    pair.kind && element("span", KINDS[pair.kind], `tag ${pair.kind}`),
    timeApart(pair) && element("span", timeApart(pair)),
    pair.score !== null && element("span", scoreText(pair.score)),
    isReordered(pair) && element("mark", "the titles' words are in another order"),
    verdict && element("span", `verdict: ${verdict}`, `tag ${verdict}`),
    implied.has(pair) && element("span", "settled by the verdicts on other pairs", "tag"),
  ];
  byId("facts").replaceChildren(...facts.filter(Boolean));
  drawPost(pair, "question", "original", "Newer", "1");
  drawPost(pair, "original", "question", "Older", "2");
  const answer = pair.original_answer ?? "";
  byId("answer").hidden = !answer;
  Object.assign(byId("answer").lastElementChild, { textContent: answer, dir: direction(answer) });
}
