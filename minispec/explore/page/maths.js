// The page's arithmetic. The tests hold it equal to theory.py, verify.py and the audit's wrong rules.
"use strict";

/** @param {number[]} values */
function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/**
 * @param {number} alpha
 * @param {number} k
 */
function tokensPerRound(alpha, k) {
  return sum(Array.from({ length: k + 1 }, (_, i) => alpha ** i));
}

/**
 * @param {number} alpha
 * @param {number} k
 * @param {number} r
 * @param {number} v
 */
function speedup(alpha, k, r, v) {
  return tokensPerRound(alpha, k) / (v + k * r);
}

/**
 * The chance that a guess stays.
 * @param {number} p
 * @param {number} q
 */
function acceptance(p, q) {
  return p >= q ? 1 : p / q;
}

/**
 * @param {number[]} p
 * @param {number[]} q
 */
function residual(p, q) {
  const excess = p.map((mass, x) => Math.max(0, mass - q[x]));
  const total = sum(excess);
  return total > 0 ? excess.map((mass) => mass / total) : p;
}

/**
 * A rule for one position: the chance that each token stays if it is guessed, and what replaces a rejected one.
 * @param {Rule} rule
 * @param {number[]} p
 * @param {number[]} q
 */
function ruleOdds(rule, p, q) {
  return {
    stays: p.map((mass, x) => (rule === "accept_everything" ? 1 : acceptance(mass, q[x]))),
    replacement: rule === "verify" ? residual(p, q) : p,
  };
}

/**
 * The exact probability that each token comes out as an accepted guess, and as a resampled token.
 * @param {Rule} rule
 * @param {number[]} p
 * @param {number[]} q
 */
function outcome(rule, p, q) {
  const { stays, replacement } = ruleOdds(rule, p, q);
  const accepted = q.map((mass, x) => mass * stays[x]);
  const rejected = Math.max(0, 1 - sum(accepted));
  return { accepted, resampled: replacement.map((mass) => rejected * mass) };
}

/**
 * Guess a token from q, and put it through the rule.
 * @param {Rule} rule
 * @param {number[]} p
 * @param {number[]} q
 */
function drawToken(rule, p, q) {
  const { stays, replacement } = ruleOdds(rule, p, q);
  const [guess, u] = [pickIndex(q), Math.random()];
  const accepted = u < stays[guess];
  return { guess, u, threshold: stays[guess], accepted, token: accepted ? guess : pickIndex(replacement) };
}

/**
 * An index, with probability proportional to its weight.
 * @param {number[]} weights
 */
function pickIndex(weights) {
  const point = Math.random() * sum(weights);
  let cumulative = 0;
  return weights.findIndex((weight) => (cumulative += weight) > point);
}

/**
 * Total variation: the share of the probability that is on the wrong tokens.
 * @param {number[]} a
 * @param {number[]} b
 */
function totalVariation(a, b) {
  return sum(a.map((mass, x) => Math.abs(mass - b[x]))) / 2;
}

/**
 * The distribution with one token's probability set, and the others scaled to share what is left.
 * @param {number[]} masses
 * @param {number} token
 * @param {number} value
 */
function withMass(masses, token, value) {
  const others = sum(masses.filter((_, x) => x !== token));
  const share = (/** @type {number} */ mass) => (others > 0 ? mass / others : 1 / (masses.length - 1));
  return masses.map((mass, x) => (x === token ? value : (1 - value) * share(mass)));
}

/**
 * The total variation to expect between p and the frequencies of this many draws from it, by the normal approximation.
 * @param {number[]} p
 * @param {number} draws
 */
function samplingNoise(p, draws) {
  return sum(p.map((mass) => Math.sqrt((mass * (1 - mass)) / (2 * Math.PI * draws))));
}
