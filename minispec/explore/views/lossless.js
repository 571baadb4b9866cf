// Two distributions to drag, and what a rule makes of them: exactly, and draw by draw.
"use strict";

/** @returns {View} */
function losslessView() {
  const start = startingDistributions();
  const masses = { p: start.p, q: start.q };
  /** @type {Rule} */
  let rule = "verify";
  let counts = { accepted: [0], resampled: [0] };
  let frame = 0;
  const label = (/** @type {number} */ x, look = "") => make(`bdi.chip.${look}`, start.labels[x]);

  const inputs = start.labels.map((name, x) => {
    const sliders = /** @type {const} */ (["p", "q"]).map((which) => {
      const slider = Object.assign(document.createElement("input"), { type: "range", min: 0, max: 1, step: 0.01 });
      slider.ariaLabel = `${which} of ${name}`;
      slider.addEventListener("input", () => change({ [which]: withMass(masses[which], x, slider.valueAsNumber) }));
      return slider;
    });
    const [pieces, figures] = [make("span"), [make("span.figure"), make("span.figure")]];
    const row = make("div.bar-row", label(x), make("span.track", pieces, ...sliders), ...figures);
    return { row, pieces, sliders, figures };
  });
  const head = make("div.bar-row.head", make("span"), make("span"), make("span.figure", "p"), make("span.figure", "q"));
  byId("lossless-in").append(barKey(["p", "q", "overlap"]), head, ...inputs.map(({ row }) => row));

  /** @param {Partial<typeof masses>} changed */
  function change(changed = {}) {
    const { p, q } = Object.assign(masses, changed);
    inputs.forEach(({ pieces, sliders, figures }, x) => {
      pieces.replaceChildren(...barPieces(p[x], q[x], Math.min(p[x], q[x])));
      [p[x], q[x]].forEach((mass, i) => {
        sliders[i].value = String(mass);
        figures[i].textContent = mass.toFixed(3);
      });
    });
    const overlap = (1 - totalVariation(p, q)).toFixed(3);
    byId("lossless-overlap").replaceChildren(
      make("b", `The overlap is ${overlap}.`),
      ` That is α, the chance that the real rule accepts a guess. ${start.origin}`,
    );
    byId("lossless-verdict").replaceChildren(...ruleVerdict(rule, totalVariation(added(outcome(rule, p, q)), p)));
    cancelAnimationFrame(frame);
    counts = { accepted: p.map(() => 0), resampled: p.map(() => 0) };
    showOutput();
    byId("lossless-draws").textContent = "No draws yet. Each one guesses a token from q and puts it through the rule.";
  }

  /** The thin bars are shares of `planned` draws, so that they grow as those come in. */
  function showOutput(planned = sum(added(counts))) {
    const exact = outcome(rule, masses.p, masses.q);
    const scale = Math.min(1, 1.15 * Math.max(...masses.p, ...masses.q, ...added(exact)));
    /** @type {(accepted: number, resampled: number, look: string) => HTMLElement[]} */
    const stacked = (accepted, resampled, look) => [
      stretch(make(`i.overlap.${look}`), 0, Math.min(1, accepted / scale)),
      stretch(make(`i.excess.${look}`), Math.min(1, accepted / scale), Math.min(1, (accepted + resampled) / scale)),
    ];
    const rows = masses.p.map((p, x) => {
      const [accepted, resampled] = [counts.accepted[x] / (planned || 1), counts.resampled[x] / (planned || 1)];
      const bars = [...stacked(exact.accepted[x], exact.resampled[x], ""), ...stacked(accepted, resampled, "drawn")];
      return make(
        "div.bar-row",
        label(x),
        make("span.track.out", ...bars, stretch(make("i.goal"), p / scale)),
        make("span.figure", added(exact)[x].toFixed(3)),
        make("span.figure", planned ? (accepted + resampled).toFixed(3) : "–"),
      );
    });
    byId("lossless-out").replaceChildren(...rows);
  }

  function drawOne() {
    const draw = drawToken(rule, masses.p, masses.q);
    counts[draw.accepted ? "accepted" : "resampled"][draw.token] += 1;
    return draw;
  }

  function drawMany(count = 10000) {
    cancelAnimationFrame(frame);
    const planned = sum(added(counts)) + count;
    const batch = reducedMotion.matches ? count : count / 50;
    const advance = () => {
      for (let i = 0; i < batch; i++) drawOne();
      showOutput(planned);
      if (sum(added(counts)) < planned) {
        frame = requestAnimationFrame(advance);
        return;
      }
      const off = totalVariation(
        added(counts).map((drawn) => drawn / planned),
        masses.p,
      );
      byId("lossless-draws").replaceChildren(
        make("b", `${counted(planned, "draw")} are ${off.toFixed(3)} away from p`),
        ` in total variation. Chance alone gives about ${samplingNoise(masses.p, planned).toFixed(3)}. `,
        `${Math.round((100 * sum(counts.accepted)) / planned)}% were accepted guesses.`,
      );
    };
    advance();
  }

  byId("lossless-one").addEventListener("click", () => {
    cancelAnimationFrame(frame);
    const { guess, u, threshold, accepted, token } = drawOne();
    showOutput();
    byId("lossless-draws").replaceChildren(
      `Draw ${sum(added(counts)).toLocaleString("en")}: the draft guesses `,
      label(guess, accepted ? "accepted" : "rejected"),
      `, and u = ${u.toFixed(3)} is ${accepted ? "below" : "not below"} ${threshold.toFixed(3)}. `,
      ...(accepted ? ["It is accepted."] : ["It is rejected, and ", label(token, "resampled"), " is resampled."]),
    );
  });
  byId("lossless-many").addEventListener("click", () => drawMany());
  byId("lossless-perfect").addEventListener("click", () => change({ q: masses.p }));
  byId("lossless-reset").addEventListener("click", () => change({ p: start.p, q: start.q }));
  byId("lossless-rule").addEventListener("change", ({ target }) => {
    rule = /** @type {Rule} */ (/** @type {HTMLInputElement} */ (target).value);
    change();
  });
  change();
  return {};
}

/** @param {{ accepted: number[], resampled: number[] }} parts */
function added({ accepted, resampled }) {
  return accepted.map((mass, x) => mass + resampled[x]);
}

/** The position of the run at which a wrong rule would show best, or an example if p and q are never spread out. */
function startingDistributions() {
  const candidates = tokensOf(recording.runs.fixed).flatMap(({ bars = [] }) => {
    const named = bars.filter(([token]) => token !== null).slice(0, 5);
    const [p, q] = [named.map((bar) => bar[1]), named.map((bar) => bar[2])].map((masses) =>
      masses.map((mass) => mass / sum(masses)),
    );
    const spread = named.length === 5 && Math.max(...p, ...q) < 0.75;
    const miss = totalVariation(added(outcome("resample_from_p", p, q)), p);
    const labels = named.map(([token]) => spell(token ?? 0));
    const origin = "The bars start as five of this run’s candidates, scaled to sum to 1.";
    return spread
      ? [
          {
            labels,
            p,
            q,
            origin,
            merit: miss * Math.min(...p) ** 0.25 * Math.min(4, ...labels.map((each) => each.length)),
          },
        ]
      : [];
  });
  return (
    candidates.sort((a, b) => b.merit - a.merit)[0] ?? {
      labels: ["cat", "dog", "fox", "owl", "elk"],
      p: [0.4, 0.25, 0.2, 0.1, 0.05],
      q: [0.15, 0.45, 0.1, 0.1, 0.2],
      origin: "The bars start as an example, since this run has no position where both are spread out.",
    }
  );
}

/**
 * @param {Rule} rule
 * @param {number} miss the total variation between what comes out and p
 */
function ruleVerdict(rule, miss) {
  const link = make("button.source", make("code", rule));
  link.dataset.source = rule;
  const why = {
    verify: "A worse draft means more rejections, so it costs time. It never changes what comes out.",
    resample_from_p: "Redrawing from p gives more to tokens that already had their full share as accepted guesses.",
    accept_everything: "With no rejections, what comes out is q: the draft’s text, not the target’s.",
  }[rule];
  let result = `✗ ${(100 * miss).toFixed(1)}% of the probability lands on the wrong tokens.`;
  if (miss < 1e-9)
    result = rule === "verify" ? "✓ Every bar ends exactly at p." : "These bars happen to hide the fault.";
  return [make("b", result), ` ${why} See `, link, "."];
}
