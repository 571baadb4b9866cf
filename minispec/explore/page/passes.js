// Passes of the models, drawn along a line of time.
"use strict";

/** @type {Record<Model, { name: string, pass: string }>} */
const MODELS = {
  target: { name: "the target", pass: "pass of the target" },
  self: { name: "the self-draft", pass: "pass of the self-draft" },
  draft: { name: "the draft", pass: "draft step" },
};

/**
 * A pass, on a line that runs from the time `from` to the time `to`.
 * @param {Pass} pass
 * @param {number} from
 * @param {number} to
 */
function passBar([model, start, end, tokens], from, to) {
  const bar = make(`i.${model}`);
  bar.title = t(
    "{0} for {1} to read {2}",
    duration(end - start),
    t(MODELS[model].name),
    counted(tokens, "token", "tokens"),
  );
  return stretch(bar, (start - from) / (to - from), (end - from) / (to - from));
}

/**
 * The models that ran, the largest first.
 * @param {Pass[]} passes
 */
function modelsOf(passes) {
  return /** @type {Model[]} */ (Object.keys(MODELS)).filter((model) => passes.some(([who]) => who === model));
}

/** @param {Pass[]} passes */
function passKey(passes) {
  return modelsOf(passes).map((model) => make("li", make(`i.swatch.${model}`), t(MODELS[model].pass)));
}

/**
 * A round's passes, over the steps in which plain decoding would give as many tokens.
 * @param {Run} run
 * @param {number} number
 */
function roundTime(run, number) {
  const speed = decodeSpeed(recording.runs.plain);
  if (!speed || !number) return [];
  const [{ passes, tokens, end }, began] = [run.rounds[number], run.rounds[number - 1].end];
  const [ours, plain] = [end - began, tokens.length / speed];
  const count = counted(tokens.length, "token", "tokens");
  const longest = Math.max(ours, plain);
  const steps = tokens.map((_, i) => passBar(["target", i / speed, (i + 1) / speed, 1], 0, longest));
  return [
    make(
      "div.round-time",
      make("p.note", ...say("This round took {0}", make("b", duration(ours)))),
      make("div.passes", ...passes.map((pass) => passBar(pass, began, began + longest))),
      make("p.note", ...say("Plain decoding takes {0} for {1}", make("b", duration(plain)), count)),
      make("div.passes", ...steps),
      make("ul.legend", ...passKey(passes)),
    ),
  ];
}
