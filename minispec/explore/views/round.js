// The run with fixed K, one step of one round at a time.
"use strict";

/**
 * @typedef {"prefill" | "draft" | "score" | "judge" | "resample" | "add" | "settle"} StepKind
 * @typedef {object} RoundStep
 * @property {StepKind} kind
 * @property {number} number of the round
 * @property {Round} round
 * @property {number} position in the round, of the token being decided
 * @property {number[]} before the end of the prompt, and the text before the round
 */

/** @returns {View} */
function roundView() {
  const steps = roundSteps(recording.runs.fixed);
  const isRejection = (/** @type {RoundStep} */ step) =>
    step.kind === "judge" && step.round.tokens[step.position].origin === "resampled";
  // Open on a round that accepts and then rejects, if there is one. A likely guess has bars that can be seen.
  const openings = steps.filter((step) => step.kind === "draft");
  const mixed = openings.filter(({ round }) => round.tokens.length > 2 && round.tokens.at(-1)?.origin === "resampled");
  const clear = mixed.find(({ round }) => (round.guesses[round.tokens.length - 1]?.[1] ?? 0) > 0.2);
  let at = steps.indexOf(clear ?? mixed[0] ?? openings[0] ?? steps[0]);

  const markRound = pickableText(byId("round-text"), recording.runs.fixed, pick);

  /**
   * @param {number} number
   * @param {number} position
   */
  function pick(number, position) {
    go(steps.findIndex((step) => step.number === number && step.position === position));
  }

  /** @param {number} index */
  function go(index) {
    const step = steps[index];
    if (!step) return;
    at = index;
    const { title, words, source, picture } = ROUND_SCENES[step.kind](step);
    const link = make("button.source", make("code", source));
    link.dataset.source = source;
    const place = step.number ? [make("small", `Round ${step.number} of ${steps.at(-1)?.number}`), " "] : [];
    byId("round-caption").replaceChildren(make("h3", ...place, title), make("p", ...words, " See ", link, "."));
    byId("round-picture").replaceChildren(...picture);
    byId("round-guesses").replaceChildren(...guessStrip(step));
    byId("round-cache").replaceChildren(...cacheSlots(step));
    enable("round-back", at > 0);
    enable("round-next", at < steps.length - 1);
    markRound(step.number);
  }

  function nextRejection() {
    const ahead = steps.findIndex((step, index) => index > at && isRejection(step));
    go(ahead >= 0 ? ahead : steps.findIndex(isRejection));
  }

  byId("round-back").addEventListener("click", () => go(at - 1));
  byId("round-next").addEventListener("click", () => go(at + 1));
  byId("round-rejection").addEventListener("click", nextRejection);
  enable("round-rejection", steps.some(isRejection));

  return {
    show: () => go(at),
    key(key, shift) {
      const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (by) go(shift ? steps.findIndex((step) => step.number === steps[at].number + by) : at + by);
      return Boolean(by);
    },
  };
}

/** @param {Run} run */
function roundSteps(run) {
  let before = recording.promptEnd;
  return run.rounds.flatMap((round, number) => {
    /** @type {[StepKind, number][]} */
    const steps = number ? [["draft", -1]] : [["prefill", 0]];
    if (round.guesses.length) steps.push(["score", -1]);
    for (const [position, { origin }] of number ? round.tokens.entries() : []) {
      steps.push([position < round.guesses.length ? "judge" : "add", position]);
      if (origin === "resampled") steps.push(["resample", position]);
    }
    if (round.guesses.length) steps.push(["settle", round.tokens.length]);
    const made = steps.map(([kind, position]) => ({ kind, number, round, position, before }));
    before = [...before, ...round.tokens.map((token) => token.id)];
    return made;
  });
}

/**
 * The round's guesses, each with its fate so far, and the target's own token once it is drawn.
 * @param {RoundStep} step
 */
function guessStrip({ kind, round, position }) {
  const decided = round.tokens.slice(0, position + 1);
  const over = kind === "settle" || decided.at(-1)?.origin === "resampled";
  /** @type {(token: number, look: string, words: string, current: boolean) => HTMLElement} */
  const cell = (token, look, words, current) => {
    const element = make("div", chip(token, look), make("small", words));
    element.setAttribute("aria-current", String(current));
    return element;
  };
  const cells = round.guesses.map(([token], i) => {
    const current = kind === "judge" && i === position;
    if (i >= decided.length)
      return over ? cell(token, "dropped", "dropped", false) : cell(token, "guess", `guess ${i + 1}`, false);
    if (decided[i].origin === "accepted") return cell(token, "accepted", "✓ accepted", current);
    return cell(token, "rejected", "✗ rejected", current);
  });
  const own = decided.at(-1);
  if (own && own.origin !== "accepted" && kind !== "judge") {
    const words = own.origin === "plain" ? "from p" : own.origin;
    cells.push(cell(own.id, own.origin, `+ ${words}`, kind !== "settle"));
  }
  return cells.length ? cells : [make("div", make("span.chip.guess", "–"), make("small", "no guess"))];
}

/**
 * The end of the target's KV cache. Before a round it holds all of the text but the last token.
 * @param {RoundStep} step
 */
function cacheSlots({ kind, round, before }) {
  const length = recording.promptLength + before.length - recording.promptEnd.length;
  const kept = round.tokens.filter((token) => token.origin === "accepted").length;
  const old = kind === "prefill" ? [] : before.slice(-3, -1);
  const fresh = kind === "prefill" ? before : [...before.slice(-1), ...round.guesses.map(([token]) => token)];
  const filled = kind === "draft" ? 0 : kind === "settle" ? 1 + kept : fresh.length;
  const first = kind === "prefill" ? length - before.length : length - 1 - old.length;
  const chips = [
    ...old.map((token) => chip(token)),
    ...fresh.map((token, i) => {
      if (kind === "draft") return make("span.chip.empty", " ");
      return chip(token, i >= filled ? "dropped" : kind === "score" || kind === "prefill" ? "written" : "");
    }),
  ];
  return [
    make("p.note", `The target’s KV cache holds ${counted(first + old.length + filled, "token")}. Its last slots:`),
    make("div.slots", ...chips.map((element, i) => make("span.slot", element, make("small", String(first + i))))),
  ];
}
