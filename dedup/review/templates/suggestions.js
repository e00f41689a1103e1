// Each question with its suggestions, a screenful at a time, since a forum may have many thousands.

const { questions, topics } = JSON.parse(byId("data").textContent);
const STEP = 100; // questions

let found = [];

function heading(tag, topic) {
  const title = topic.title || "(no title)";
  const link = isWebAddress(topic.url) && Object.assign(element("a", title), { href: topic.url, target: "_blank" });
  return Object.assign(element(tag, link || title), { dir: direction(title) });
}

function about(id, ...more) {
  const facts = [`#${id}`, topics[id].created_at?.slice(0, 10), ...more].filter(Boolean);
  return element("p", facts.map((fact) => element("span", fact)), "about quiet");
}

function suggestionItem([id, score]) {
  const topic = topics[id];
  const head = element("div", heading("h3", topic));
  if (topic.url) {
    const button = element("button", "Copy link", "small");
    Object.assign(button, { title: `Copy the link to ${topic.title}`, ariaLive: "polite" });
    button.dataset.copy = topic.url;
    head.append(button);
  }
  const accepted = topic.is_accepted && element("span", "accepted answer", "tag good");
  const text = topic.answer ? textElement("p", topic.answer, "answer") : textElement("p", topic.excerpt, "quiet");
  return element("li", [head, about(id, scoreText(score), accepted), text]);
}

function questionCard({ id, is_answered, suggestions }) {
  const parts = [
    heading("h2", topics[id]),
    about(id, is_answered && element("span", "answered", "tag good")),
    textElement("p", topics[id].excerpt, "asked"),
    element("ol", suggestions.map(suggestionItem)),
  ];
  return element("article", parts, "card");
}

function showMore() {
  const shown = byId("questions").children.length;
  byId("questions").append(...found.slice(shown, shown + STEP).map(questionCard));
  byId("more").hidden = shown + STEP >= found.length;
}

function applyFilters() {
  const wanted = questions.filter((question) => !(byId("unanswered").checked && question.is_answered));
  found = search(wanted, byId("search").value, ({ id }) => `${id} ${topics[id].title}`);
  byId("count").textContent = counted(found.length, "question");
  byId("questions").replaceChildren();
  showMore();
}

byId("more").addEventListener("click", showMore);
byId("filters").addEventListener("input", applyFilters);
byId("unanswered").parentElement.hidden = !questions.some((question) => question.is_answered);
applyFilters();
