// auto's tree of guesses in each round: where each came from, and the path that survived.
"use strict";

/** @typedef {{ token: number, parent: number, label: string, look: string }} TreeNode */

/** @type {Record<string, [name: string, meaning: string]>} */
const GUESS_SOURCES = {
  draft: ["draft", "the draft model’s choice"],
  runner_up: ["runner-up", "a second choice, in case the first fails"],
  lookup: ["lookup", "copied from earlier in the text"],
  self: ["self", "the choice of the self-draft, a rounded copy of the target"],
};

/** @returns {View} */
function treeView() {
  const { rounds } = recording.runs.auto;
  const sizes = rounds.map((round) => (round.tree?.nodes.length ?? 1) - 1);
  const largest = sizes.indexOf(Math.max(...sizes));
  // Open on a large tree, and if possible on one in which a runner-up paid.
  const merits = rounds.map(({ tree }, i) => {
    const runnersUp = tree?.nodes.flatMap(([, , source], node) => (source === "runner_up" ? [node] : [])) ?? [];
    return sizes[i] + 4 * runnersUp.length + (runnersUp.some((node) => tree?.path.includes(node)) ? 100 : 0);
  });
  let at = merits.indexOf(Math.max(...merits));
  const markRound = pickableText(byId("tree-text"), recording.runs.auto, go);

  /** @param {number} number */
  function go(number) {
    const round = rounds[number];
    if (!round) return;
    at = number;
    const root = rounds[at - 1]?.tokens.at(-1)?.id ?? recording.promptEnd[recording.promptEnd.length - 1];
    const stayed = round.tokens.filter((token) => token.origin === "accepted").length;
    let words = `${counted(sizes[at], "guess", "guesses")} went into one pass, and ${stayed} stayed, along the solid line. The round gave ${counted(round.tokens.length, "token")}.`;
    if (!at) words = "The pass over the prompt gives the first token, with no guess.";
    else if (!sizes[at]) words = "No guess looked worth its cost here, so this round is one step of plain decoding.";
    if (round.passes.some(([model, , , tokens]) => model === "self" && tokens > 1))
      words += " The self-draft had first checked cheaper guesses in the same way.";
    if (!sizes[largest] && rounds.length > 1)
      words += " In this whole run auto expected no guess to pay, so it has no tree to show.";
    byId("tree-caption").replaceChildren(
      make("h3", at ? `Round ${at} of ${rounds.length - 1}` : "Prefill"),
      make("p", words),
    );
    byId("tree-picture").replaceChildren(treePicture(treeNodes(round, root), byId("tree-picture").clientWidth - 20));
    byId("tree-time").replaceChildren(...roundTime(recording.runs.auto, at));
    enable("tree-back", at > 0);
    enable("tree-next", at < rounds.length - 1);
    markRound(at);
  }

  byId("tree-back").addEventListener("click", () => go(at - 1));
  byId("tree-next").addEventListener("click", () => go(at + 1));
  byId("tree-largest").addEventListener("click", () => go(largest));
  enable("tree-largest", sizes[largest] > 0);
  addEventListener("resize", () => go(at));
  byId("tree-sources").append(...sourceRows(rounds));

  return {
    show: () => go(at),
    key(key) {
      const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (!by || document.activeElement === byId("tree-picture")) return false; // there, the arrows scroll
      go(at + by);
      return true;
    },
  };
}

/**
 * The root, the guesses, and the target's own token at the end of the path.
 * @param {Round} round
 * @param {number} root
 * @returns {TreeNode[]}
 */
function treeNodes({ tree, tokens }, root) {
  const path = (tree?.path ?? [0]).slice(0, tokens.length + 1); // the text may end before the path does
  const guesses = (tree?.nodes ?? []).slice(1).map(([token, parent, source], i) => {
    const [name, stayed] = [GUESS_SOURCES[source]?.[0] ?? source, path.includes(i + 1)];
    return { token, parent, label: stayed ? `✓ ${name}` : name, look: stayed ? "accepted" : "" };
  });
  const own = tokens
    .filter(({ origin }) => origin !== "accepted")
    .map(({ id, origin }) => ({ token: id, parent: path[path.length - 1], label: "+ target", look: origin }));
  return [{ token: root, parent: -1, label: "last token", look: "root" }, ...guesses, ...own];
}

/**
 * Each node's depth and lane. A branch takes the first lane that is free all along it, the surviving path first.
 * @param {TreeNode[]} nodes
 */
function treeLayout(nodes) {
  const places = nodes.map(() => ({ depth: 0, lane: 0 }));
  const taken = new Set();
  const children = (/** @type {number} */ parent) =>
    [...nodes.keys()]
      .filter((child) => nodes[child].parent === parent)
      .sort((a, b) => Number(Boolean(nodes[b].look)) - Number(Boolean(nodes[a].look)));
  /** @type {(first: number, depth: number, lane: number) => void} */
  const placeBranch = (first, depth, lane) => {
    const branch = [first];
    for (let next; (next = children(branch[branch.length - 1])[0]) !== undefined;) branch.push(next);
    while (branch.some((_, i) => taken.has(`${depth + i} ${lane}`))) lane += 1;
    branch.forEach((node, i) => {
      places[node] = { depth: depth + i, lane };
      taken.add(`${depth + i} ${lane}`);
    });
    for (const node of branch.toReversed()) {
      for (const child of children(node).slice(1)) placeBranch(child, places[node].depth + 1, lane + 1);
    }
  };
  placeBranch(0, 0, 0);
  return places;
}

/**
 * The tree grows to the right if it fits, and downward if not.
 * @param {TreeNode[]} nodes
 * @param {number} room in pixels
 */
function treePicture(nodes, room) {
  const places = treeLayout(nodes);
  const [depths, lanes] = [places.map(({ depth }) => depth), places.map(({ lane }) => lane)].map(
    (all) => Math.max(...all) + 1,
  );
  const rightward = depths * 88 - 18 <= room;
  const [columns, rows, gap, pitch] = rightward ? [depths, lanes, 18, 56] : [lanes, depths, 8, 60];
  const [width, height] = [Math.max(70, Math.min(104, (room + gap) / columns - gap)), 42];
  const corners = places.map(({ depth, lane }) => ({
    x: (rightward ? depth : lane) * (width + gap),
    y: (rightward ? lane : depth) * pitch,
  }));

  const edges = nodes.slice(1).map(({ parent, look }, i) => {
    const [from, to] = [corners[parent], corners[i + 1]];
    const d = rightward
      ? `M${from.x + width},${from.y + height / 2}H${to.x - gap / 2}V${to.y + height / 2}H${to.x}`
      : `M${from.x + width / 2},${from.y + height}V${to.y - (pitch - height) / 2}H${to.x + width / 2}V${to.y}`;
    return makeSvg("path", { d, class: look ? "survived" : "" });
  });
  const boxes = nodes.map(({ token, label, look }, i) => {
    const box = make(`div.node.${look}`, chip(token), make("small", label));
    Object.assign(box.style, { left: `${corners[i].x}px`, top: `${corners[i].y}px`, width: `${width}px` });
    return box;
  });
  const picture = make("div.tree", makeSvg("svg", { width: 1, height: 1 }, ...edges), ...boxes);
  Object.assign(picture.style, {
    width: `${columns * (width + gap) - gap}px`,
    height: `${(rows - 1) * pitch + height}px`,
  });
  return picture;
}

/**
 * For each source of guesses, how many it made in the run and how many stayed.
 * @param {Round[]} rounds
 */
function sourceRows(rounds) {
  const made = rounds.flatMap(({ tree }) => tree?.nodes.slice(1).map(([, , source]) => source) ?? []);
  const stayed = rounds.flatMap(
    ({ tree, tokens }) => tree?.path.slice(1, tokens.length + 1).map((node) => tree.nodes[node][2]) ?? [],
  );
  const rows = [...new Set(made)].map((source) => {
    const [name, meaning] = GUESS_SOURCES[source] ?? [source, "another source"];
    const counts = [made, stayed].map((all) => make("td", String(all.filter((each) => each === source).length)));
    return make("tr", make("td", make("b", name), `: ${meaning}`), ...counts);
  });
  return rows.length
    ? [make("tr", ...["In the whole run", "guessed", "stayed"].map((head) => make("th", head))), ...rows]
    : [];
}
