"use strict";

addEventListener("click", async ({ target: button }) => {
  if (!button.dataset?.copy) return;
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
  } catch {
    prompt("Copy this:", button.dataset.copy); // a page served over plain HTTP has no clipboard
    return;
  }
  button.dataset.label ??= button.textContent;
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
});
