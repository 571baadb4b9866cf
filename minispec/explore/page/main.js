// One view at a time, chosen by the address's fragment, and the dialog that shows a function's source.
"use strict";

/** @type {Record<string, View>} */
const views = {
  race: raceView(),
  round: roundView(),
  lossless: losslessView(),
  formula: formulaView(),
  tree: treeView(),
};
const sourceDialog = /** @type {HTMLDialogElement} */ (byId("source"));
let currentView = "race";

function showView() {
  views[currentView].hide?.();
  currentView = Object.keys(views).find((name) => location.hash === `#${name}`) ?? "race";
  for (const section of document.querySelectorAll("section")) section.hidden = section.dataset.view !== currentView;
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.getAttribute("href") === `#${currentView}` ? "page" : "false");
  }
  scrollTo(0, Math.min(scrollY, document.querySelector("header")?.offsetHeight ?? 0));
  views[currentView].show?.();
}

/** @param {string[]} names */
function showSources(names) {
  const listings = names.flatMap((name) => {
    const { file, code } = recording.sources[name];
    // Splitting on a group leaves the docstrings and comments at the odd places.
    const parts = code.split(/("""[^]*?"""|#.*)/).map((part, i) => (i % 2 ? make("span.comment", part) : part));
    const listing = make("pre", ...parts);
    listing.tabIndex = 0;
    return [make("h2", make("code", name), " ", make("small", file)), listing];
  });
  byId("source-body").replaceChildren(...listings);
  sourceDialog.showModal();
}

addEventListener("hashchange", showView);
addEventListener("click", ({ target }) => {
  const names = target instanceof Element && target.closest("[data-source]")?.getAttribute("data-source");
  if (names) showSources(names.split(" "));
  if (target === sourceDialog) sourceDialog.close(); // a click on the backdrop
});
addEventListener("keydown", (event) => {
  const controls = event.key === " " ? "input, select, button" : "input, select";
  const taken = event.target instanceof Element && event.target.matches(controls);
  if (taken || sourceDialog.open || event.altKey || event.ctrlKey || event.metaKey) return;
  if (views[currentView].key?.(event.key, event.shiftKey)) event.preventDefault();
});
showView();
