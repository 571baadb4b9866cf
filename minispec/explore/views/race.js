// Plain and speculative decoding at their recorded pace, over a timeline of their passes.
"use strict";

/** @returns {View} */
function raceView() {
  const { plain } = recording.runs;
  const [scrubber, pace, timeline] = [inputById("race-scrubber"), inputById("race-pace"), byId("race-timeline")];
  const future = make("div.future");
  timeline.append(future, make("span.lane-name", "Plain"), make("span.lane-name", "Speculative"));

  let [time, total, frame, begun] = [0, 0, 0, false];
  let rival = recording.runs.fixed;
  /** @type {((time: number) => void)[]} */
  let lanes = [];

  /** @param {"fixed" | "auto"} method */
  function choose(method) {
    rival = recording.runs[method];
    total = Math.max(finishTime(plain), finishTime(rival));
    const longest = Math.max(tokensOf(plain).length, tokensOf(rival).length);
    lanes = [raceLane("plain", plain, longest), raceLane("rival", rival, longest)];
    byId("race-strip").replaceChildren(stripLane(plain, total), stripLane(rival, total));
    byId("race-key").replaceChildren(...passKey(rival.rounds.flatMap(({ passes }) => passes)), make("li", "● token"));
    byId("race-verdict").replaceChildren(...raceVerdict(method));
    seek(time);
  }

  /** @param {number} moment */
  function seek(moment) {
    time = Math.max(0, Math.min(total, moment));
    for (const lane of lanes) lane(time);
    scrubber.value = String((1000 * time) / total);
    scrubber.ariaValueText = byId("race-clock").textContent = duration(time);
    byId("race-play").textContent = frame ? "Pause" : time === total ? "Replay" : "Play";

    // The timeline is a window on the run, in which a plain step is about 56 pixels wide. It moves on when the present
    // reaches its edge, and stops where the speculative run ends.
    const step = 1 / (decodeSpeed(plain) ?? 1 / total);
    const shown = Math.min(total, (step * timeline.clientWidth) / 56 || total);
    const from = Math.max(
      0,
      Math.min(Math.floor(time / shown) * shown, finishTime(rival) - 0.95 * shown, total - shown),
    );
    stretch(byId("race-strip"), -from / shown, (total - from) / shown);
    stretch(future, time < total ? (time - from) / shown : 1);
    byId("race-scale").textContent = `showing ${from ? duration(from) : 0} to ${duration(from + shown)}`;
  }

  function play() {
    if (time === total) time = 0;
    let before = performance.now();
    const advance = () => {
      const now = performance.now();
      seek(time + (Number(pace.value) * (now - before)) / 1000);
      before = now;
      if (time < total) frame = requestAnimationFrame(advance);
      else pause();
    };
    frame = requestAnimationFrame(advance);
    seek(time);
  }

  function pause(moment = time) {
    cancelAnimationFrame(frame);
    frame = 0;
    seek(moment);
  }

  const toggle = () => (frame ? pause() : play());
  byId("race-play").addEventListener("click", toggle);
  scrubber.addEventListener("input", () => pause(total * (scrubber.valueAsNumber / 1000)));
  byId("race-method").addEventListener("change", ({ target }) => {
    choose(/** @type {HTMLInputElement} */ (target).value === "auto" ? "auto" : "fixed");
  });
  addEventListener("resize", () => seek(time));
  choose("fixed");
  pace.value = String([1, 0.25, 0.05].find((rate) => total / rate > 3) ?? 0.01); // slow enough to watch

  return {
    show() {
      if (begun) seek(time);
      else if (reducedMotion.matches) seek(total);
      else play();
      begun = true;
    },
    hide: () => pause(),
    key(key) {
      if (key === " ") toggle();
      else if (key === "ArrowLeft" || key === "ArrowRight") pause(time + total / (key === "ArrowLeft" ? -50 : 50));
      else return false;
      return true;
    },
  };
}

/** @param {Run} run */
function finishTime(run) {
  return run.rounds[run.rounds.length - 1].end;
}

/**
 * One side of the race. Gives a function that shows it as it stood at some time.
 * @param {string} name
 * @param {Run} run
 * @param {number} longest the number of tokens that fills the progress bar
 */
function raceLane(name, run, longest) {
  const text = byId(`race-${name}-text`);
  const rounds = writeText(text, run);
  let shown = -1;
  return (/** @type {number} */ time) => {
    const done = run.rounds.filter((round) => round.end <= time).length;
    if (done === shown) return;
    shown = done;
    rounds.forEach((tokens, round) => tokens.forEach((token) => (token.hidden = round >= done)));
    text.scrollTop = text.scrollHeight;
    const tokens = rounds.slice(0, done).flat().length;
    const count = `${counted(tokens, "token")} from ${counted(done, "target pass", "target passes")}`;
    const finish = done === rounds.length ? [" · ", make("b", `done in ${duration(finishTime(run))}`)] : [];
    byId(`race-${name}-count`).replaceChildren(done ? count : "Prefill: reading the prompt", ...finish);
    byId(`race-${name}-progress`).style.width = `${(100 * tokens) / longest}%`;
  };
}

/**
 * A run's passes, with a dot under each round's end for every token that it produced.
 * @param {Run} run
 * @param {number} total
 */
function stripLane(run, total) {
  const pieces = run.rounds.flatMap((round, number) => {
    const passes = round.passes.map((pass) => passBar(pass, 0, total));
    if (number === 0) for (const pass of passes) pass.append("prefill");
    const count = round.tokens.length;
    return [...passes, stretch(make("span.yield", count > 8 ? `● × ${count}` : "●".repeat(count)), round.end / total)];
  });
  return make("div.passes", ...pieces);
}

/**
 * What was measured, in words that hold whichever way it came out.
 * @param {"fixed" | "auto"} method
 */
function raceVerdict(method) {
  const { plain, [method]: rival } = recording.runs;
  const gain = measuredSpeedup(rival);
  if (gain === null) return ["A text ended with its first token, so there is no speed to compare."];

  const later = rival.rounds.slice(1);
  const passes = later.flatMap((round) => round.passes);
  const shares = modelsOf(passes).map((model) => {
    const seconds = sum(passes.map(([who, start, end]) => (who === model ? end - start : 0)));
    return `${Math.round((100 * seconds) / (finishTime(rival) - rival.rounds[0].end))}% to ${MODELS[model].name}`;
  });
  const ids = (/** @type {Run} */ run) => String(tokensOf(run).map((token) => token.id));
  let texts = "The two texts are identical, token for token.";
  if (ids(rival) !== ids(plain)) {
    const sampled = !recording.greedy && method === "fixed";
    texts = sampled ? "The texts differ, as any two samples do." : "The two texts differ.";
    if (tokensOf(rival).length !== tokensOf(plain).length) texts += " One is longer, so compare pace, not finish.";
    if (recording.ownCode && method === "fixed") texts += " Only minispec audit can tell if this method is lossless.";
  }
  const speeds = `${decodeSpeed(rival)?.toFixed(1)} tokens a second against ${decodeSpeed(plain)?.toFixed(1)}`;
  const perPass = ((tokensOf(rival).length - 1) / later.length).toFixed(1);
  return [
    make("b", `${gain.toFixed(2)}× the speed of plain decoding${gain < 1 ? ", which is a loss" : ""}:`),
    ` ${speeds} after the prefill, at ${perPass} tokens a pass of the target. `,
    `That time went ${shares.join(", ")}, and the rest to sampling and Python. ${texts}`,
    isNoisy(rival) ? " The machine was busy: equal work took unequal times, so these speeds are rough." : "",
    ...(gain < 1.1 && method === "fixed" ? [" ", formulaLink()] : []),
  ];
}

/**
 * Plain steps should all take about as long, and so should the two prefills of one prompt.
 * @param {Run} rival
 */
function isNoisy(rival) {
  const { rounds } = recording.runs.plain;
  const steps = rounds
    .slice(1)
    .map((round, i) => round.end - rounds[i].end)
    .sort((a, b) => a - b);
  const [quick, slow] = [0.1, 0.9].map((share) => steps[Math.floor(share * steps.length)]);
  const prefills = [rounds[0].end, rival.rounds[0].end];
  return slow > 1.5 * quick || Math.max(...prefills) > 2 * Math.min(...prefills);
}

function formulaLink() {
  const link = make("a", "The formula shows what a gain needs.");
  link.setAttribute("href", "#formula");
  return link;
}
