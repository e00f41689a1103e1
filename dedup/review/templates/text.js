"use strict";
// Showing and searching posts. Their text enters a page only as text nodes, never as HTML.

const byId = (id) => document.getElementById(id);
const grouped = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

// Chinese, Japanese and Thai put no space between words, so each of their characters counts as one.
const WORD = /([\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}]\p{M}*|(?:(?![\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}])[\p{L}\p{M}\p{N}_])+)/gu;
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}]/u;
const OPTIONAL_VOWEL = /[\u0591-\u05c7\u064b-\u065f\u0670]/g; // of Hebrew and Arabic

const plain = (text) => text.toLowerCase().replace(OPTIONAL_VOWEL, "");
const wordsOf = (text) => plain(text).match(WORD) ?? [];

function element(tag, content, className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...[content].flat());
  return made;
}

// Browsers go by the first letter, which may be a product's name.
function direction(text) {
  if (!RIGHT_TO_LEFT.test(text)) return "ltr";
  const words = wordsOf(text);
  return 3 * words.filter((word) => RIGHT_TO_LEFT.test(word)).length >= words.length ? "rtl" : "ltr";
}

const textElement = (tag, text, className) => Object.assign(element(tag, text, className), { dir: direction(text) });
const isWebAddress = (url) => /^https?:\/\//i.test(url);
// Rounded down, since only identical texts score 1.
const scoreText = (score) => `score ${(Math.floor(1000 * score + 1e-6) / 1000).toFixed(3)}`;

// Finds whole words, so that "ct" does not find "project". A word that is still being typed finds
// nothing, and then its start is enough.
function search(items, query, textOf) {
  const spaced = (text) => ` ${wordsOf(text).join(" ")} `;
  const terms = query.split(/\s+/).map(spaced).filter((term) => term.trim());
  if (!terms.length) return query.trim() ? items.filter((item) => textOf(item).includes(query.trim())) : items;
  const matching = (wanted) => items.filter((item) => wanted.every((term) => (item.words ??= spaced(textOf(item))).includes(term)));
  const whole = matching(terms);
  return whole.length ? whole : matching(terms.map((term) => term.trimEnd()));
}
