// The speed-up formula with a slider for each of its terms, drawn against K.
"use strict";

/** @returns {View} */
function formulaView() {
  const { alpha } = recording.runs.fixed;
  const measured = alpha !== null && recording.costs ? { alpha, k: recording.k, ...recording.costs } : null;
  const start = measured ?? { alpha: 0.75, k: recording.k, r: 0.05, v: 1 };
  const terms = { ...start };
  const names = /** @type {const} */ (["alpha", "k", "r", "v"]);
  const gain = measured && measuredSpeedup(recording.runs.fixed);
  const grows = inputById("formula-grows");
  let best = 1;

  function draw() {
    const passCost = (/** @type {number} */ k) =>
      grows.checked ? 1 + (Math.max(0, terms.v - 1) * k) / recording.k : terms.v;
    const curve = Array.from({ length: 16 }, (_, i) => speedup(terms.alpha, i + 1, terms.r, passCost(i + 1)));
    best = curve.indexOf(Math.max(...curve)) + 1;
    for (const name of names) {
      inputById(`formula-${name}`).value = String(terms[name]);
      byId(`formula-${name}-value`).textContent = terms[name].toFixed({ alpha: 2, k: 0, r: 3, v: 2 }[name]);
    }
    byId("formula-yield").textContent = `${tokensPerRound(terms.alpha, terms.k).toFixed(2)} tokens`;
    byId("formula-cost").textContent = `${(passCost(terms.k) + terms.k * terms.r).toFixed(2)} steps`;
    byId("formula-result").textContent = `${curve[terms.k - 1].toFixed(2)}×`;
    byId("formula-chart").replaceChildren(speedupChart(curve, terms.k, best, gain));
  }

  for (const name of names) {
    const slider = inputById(`formula-${name}`);
    slider.min = String(Math.min(Number(slider.min), Math.floor(start[name] * 10) / 10));
    slider.max = String(Math.max(Number(slider.max), Math.ceil(start[name])));
    slider.addEventListener("input", () => {
      terms[name] = slider.valueAsNumber;
      draw();
    });
  }
  grows.addEventListener("change", draw);
  byId("formula-best").addEventListener("click", () => {
    terms.k = best;
    draw();
  });
  byId("formula-reset").addEventListener("click", () => {
    Object.assign(terms, start);
    grows.checked = false;
    draw();
  });
  addEventListener("resize", draw);

  byId("formula-measured-key").hidden = !gain;
  if (measured && gain) {
    const predicted = speedup(measured.alpha, measured.k, measured.r, measured.v).toFixed(2);
    const short = recording.runs.fixed.rounds.slice(1).some((round) => round.guesses.length < recording.k);
    byId("formula-verdict").append(
      make("b", `For this run’s α, r and v the formula gives ${predicted}×, and the clock gave ${gain.toFixed(2)}×.`),
      " The formula takes every guess to be equally likely to stay, and leaves out the draft’s prefill.",
      short ? " It also assumes K guesses in every round, and this drafter made fewer in some." : "",
      measured.v > 1.3
        ? ` Textbooks take v = 1, but here a round’s pass cost ${measured.v.toFixed(1)} plain steps.`
        : "",
    );
  } else {
    byId("formula-verdict").append(
      "This run had too little to measure α, r and v on, so the sliders start at an example.",
    );
  }
  return { show: draw };
}

/**
 * @param {number[]} curve the speed-up at K = 1, 2, …
 * @param {number} chosen
 * @param {number} best
 * @param {number | null} measured
 */
function speedupChart(curve, chosen, best, measured) {
  const width = byId("formula-chart").clientWidth || 400;
  const height = Math.min(320, 0.68 * width);
  const highest = 1.05 * Math.max(1.3, measured ?? 0, ...curve);
  const tick = [0.5, 1, 2, 5].find((size) => highest / size <= 6) ?? 10;
  const ticks = Math.ceil(highest / tick);
  const x = (/** @type {number} */ k) => 44 + ((k - 1) / (curve.length - 1)) * (width - 56);
  const y = (/** @type {number} */ gain) => 26 + (1 - gain / (ticks * tick)) * (height - 62);
  /** @type {(words: string, left: number, top: number, anchor: string, look?: string) => SVGElement} */
  const text = (words, left, top, anchor, look = "") =>
    makeSvg("text", { x: left, y: top, "text-anchor": anchor, class: look }, words);
  /** @type {(gain: number, look: string) => SVGElement} */
  const level = (gain, look) => makeSvg("line", { x1: 36, x2: width, y1: y(gain), y2: y(gain), class: look });

  const levels = Array.from({ length: ticks + 1 }, (_, i) => i * tick);
  const peak = `Best: K = ${best}${best === curve.length ? " or more" : ""}, ${curve[best - 1].toFixed(2)}×`;
  const late = best > curve.length / 2;
  return makeSvg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Speed-up against K. The best is K = ${best}.` },
    ...levels.flatMap((gain) => [level(gain, "grid"), text(`${gain}×`, 30, y(gain) + 4, "end")]),
    level(1, "even"),
    text("plain decoding", width, y(1) + (curve[curve.length - 2] > 1 ? 15 : -6), "end"),
    ...curve.flatMap((_, i) => (width > 450 || i % 2 ? [text(String(i + 1), x(i + 1), height - 19, "middle")] : [])),
    text("K, guesses in a round", (width + 36) / 2, height - 1, "middle"),
    makeSvg("polyline", { class: "curve", points: curve.map((gain, i) => `${x(i + 1)},${y(gain)}`).join(" ") }),
    ...curve.map((gain, i) => makeSvg("circle", { cx: x(i + 1), cy: y(gain), r: i + 1 === chosen ? 7 : 2.5 })),
    makeSvg("line", { class: "peak", x1: x(best), x2: x(best), y1: 18, y2: y(curve[best - 1]) }),
    text(peak, x(best) + (late ? 6 : -6), 13, late ? "end" : "start", "best"),
    ...(measured
      ? [makeSvg("path", { class: "measured", d: `M${x(recording.k)},${y(measured) - 8}l8,8l-8,8l-8,-8z` })]
      : []),
  );
}
