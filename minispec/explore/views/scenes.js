// What each step of a round says and draws.
"use strict";

/** @typedef {{ title: string, words: (Node | string)[], source: string, picture: Node[] }} Scene */

/** @type {Record<StepKind, (step: RoundStep) => Scene>} */
const ROUND_SCENES = {
  prefill: ({ round }) => ({
    title: "Prefill",
    words: [
      `The target reads the prompt’s ${counted(recording.promptLength, "token")} and keeps their keys and values. `,
      "That pass also gives the first token, ",
      chip(round.tokens[0].id),
      recording.runs.fixed.rounds.length > 1 ? ", so it needs no guess." : ". The text ends there, before any round.",
    ],
    source: "Reader.score",
    picture: round.tokens[0].bars ? [barChart(round.tokens[0].bars, "target", round.tokens[0].id)] : [],
  }),

  draft({ round, before }) {
    const count = round.guesses.length;
    const how = {
      model: "The draft model writes ahead, a token at a time. It draws each guess from its own distribution, q.",
      self: "The self-draft, a rounded copy of the target, writes ahead. It draws each guess from its own distribution, q.",
      lookup: "The text’s ending occurred before, so lookup copies what followed it then. A copy is certain: q is 1.",
    }[recording.drafter];
    const lines = round.guesses.map(([token, q], i) => {
      const context = [...before, ...round.guesses.slice(0, i).map(([guess]) => guess)].slice(-3);
      const figure = make("span.figure", `q = ${probability(q)}`);
      const reads = make("span.row", "…", ...context.map((each) => chip(each)), "→");
      const line = make("div", reads, chip(token, "guess"), make("span.track", stretch(make("i.q"), 0, q)), figure);
      line.style.animationDelay = `${(0.6 * i) / count}s`;
      return line;
    });
    return {
      title: count ? `The draft guesses ${counted(count, "token")}` : "No guess",
      words: count
        ? [how ?? `The drafter ${recording.drafter} gives its guesses, and the distribution q that it drew each from.`]
        : ["The drafter has nothing to offer here, so this round is one step of plain decoding."],
      source: "speculative",
      picture: [make("div.drafted", ...lines)],
    };
  },

  score({ round, before }) {
    const tokens = [...before.slice(-1), ...round.guesses.map(([token]) => token)];
    const heads = ["", "cache", ...tokens.map((_, i) => (i ? String(i) : "last")), ""];
    const rows = tokens.flatMap((token, row) => [
      chip(token, row ? "guess" : ""),
      make("i.p.past"),
      ...tokens.map((_, column) => make(column <= row ? "i.p" : "i")),
      make("small.gives", row < round.guesses.length ? `→ p for ${row + 1}` : "→ bonus p"),
    ]);
    const mask = make("div.mask", ...heads.map((head) => make("small", head)), ...rows);
    mask.style.gridTemplateColumns = `min(7rem, 24%) 2.4rem repeat(${tokens.length}, minmax(0, 2rem)) max-content`;
    mask.role = "img";
    mask.ariaLabel = "The causal mask: a triangle in which each token sees the cache, itself and the tokens before it.";
    return {
      title: "One pass scores them all",
      words: [
        "The target reads the text’s last token and every guess together. The mask lets each see only the filled ",
        "squares, so each gets the same distribution, p, that plain decoding would have given it.",
      ],
      source: "Reader.score",
      picture: [mask],
    };
  },

  judge({ round, position }) {
    const { origin, bars = [] } = round.tokens[position];
    const [guess] = round.guesses[position];
    const [, p, q] = bars.find(([token]) => token === guess) ?? [guess, 0, 0];
    const u = recording.rule === "token" && !recording.greedy ? round.u?.[position] : undefined;
    const stays = origin === "accepted";
    let why = `, so it stays with probability p/q = ${probability(acceptance(p, q))}.`;
    if (p >= q) why = ". The target likes it at least as much as the draft does, so it stays whatever u is.";
    else if (u !== undefined) why += ` A uniform draw, u, decides: it falls ${stays ? "short of" : "beyond"} that.`;
    if (recording.greedy)
      why = ". Greedy decoding puts everything on one token, so only the target’s own choice stays.";
    if (recording.rule === "block") why = ". Block verification judges all the guesses together, not one by one.";
    else if (recording.rule !== "token") why = `. This run’s rule is ${recording.rule}, and the decision is its own.`;
    return {
      title: `Guess ${position + 1} is ${stays ? "accepted" : "rejected"}`,
      words: [chip(guess, "guess"), ` has p = ${probability(p)} and q = ${probability(q)}${why}`],
      source: recording.rule === "token" ? "verify" : "speculative",
      picture: [barChart(bars, "overlap", guess), ...(u === undefined ? [] : [gauge(acceptance(p, q), u)])],
    };
  },

  resample({ round, position }) {
    const { id, bars = [] } = round.tokens[position];
    const left = sum(bars.map(([, p, , overlap]) => p - overlap));
    const drawn = chip(id, "resampled");
    const words =
      recording.rule === "token"
        ? [
            `Take the overlap from p, and ${probability(left)} is left: what the target wants and the draft didn’t offer. Scaled to sum to 1, that is the residual, and `,
            drawn,
            " is drawn from it.",
          ]
        : [
            `The rule ${recording.rule} gives `,
            drawn,
            " in its place. For comparison, this is the residual that the token rule would draw from.",
          ];
    return {
      title: "A replacement is resampled",
      words,
      source: "residual",
      picture: [barChart(bars, "residual", id), residualStrip(bars, left, id)],
    };
  },

  add({ round, position }) {
    const { id, origin, bars = [] } = round.tokens[position];
    const bonus = origin === "bonus";
    return {
      title: bonus ? "A bonus token" : "The target draws a token",
      words: [
        bonus ? "Every guess stayed, and the same pass has already given p for the position after them. " : "",
        "The next token comes straight from p: ",
        chip(id, origin),
        ".",
      ],
      source: "verify",
      picture: [barChart(bars, "target", id)],
    };
  },

  settle({ round, number }) {
    const dropped = round.guesses.length - round.tokens.filter((token) => token.origin === "accepted").length;
    const last = round === recording.runs.fixed.rounds.at(-1);
    const cache = dropped
      ? `The cache forgets ${counted(dropped, "guess", "guesses")} by moving its length back. Nothing is erased: the next pass writes over those slots.`
      : "Every guess stayed, so the cache has nothing to forget.";
    return {
      title: `${counted(round.tokens.length, "token")} from one pass`,
      words: [
        last
          ? "The text ends here, and whatever was guessed beyond its end is dropped."
          : `${cache} The target’s own token enters the cache in the next round.`,
      ],
      source: "Reader.roll_back",
      picture: roundTime(recording.runs.fixed, number),
    };
  },
};

/**
 * The residual as one line from 0 to 1, with the part that the draw fell in.
 * @param {Bar[]} bars
 * @param {number} total
 * @param {number} drawn
 */
function residualStrip(bars, total, drawn) {
  let from = 0;
  const parts = bars.flatMap(([token, p, , overlap]) => {
    if (p <= overlap) return [];
    const [start, share] = [from, (p - overlap) / total];
    from += share;
    const part = make(
      token === drawn ? "i.part.drawn" : "i.part",
      share < 0.12 ? "" : token === null ? "others" : spell(token),
    );
    const needle = token === drawn ? [stretch(make("span.needle.short"), start + share / 2)] : [];
    return [stretch(part, start, from), ...needle];
  });
  return make("div.gauge.residual", ...parts);
}
