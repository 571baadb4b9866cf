// What record.py writes into the page. Times are in seconds since the run began.

interface Recording {
  prompt: string;
  promptLength: number; // in tokens, with the chat template
  promptEnd: number[]; // its last few tokens
  settings: Record<string, string>;
  k: number;
  greedy: boolean;
  drafter: string; // "model", "lookup", "self", or the name of the user's own
  rule: string; // "token", "block", or the name of the user's own
  ownCode: boolean; // whether the drafter or the rule is the user's, and so may not be lossless
  costs: { r: number; v: number } | null;
  runs: { plain: Run; fixed: Run; auto: Run };
  spellings: Record<number, string>;
  sources: Record<string, { file: string; code: string }>;
}

interface Run {
  rounds: Round[]; // the first is the prefill
  ending: "eos" | "stop" | "length";
  alpha: number | null;
}

interface Round {
  end: number;
  passes: Pass[];
  tokens: Token[]; // those that entered the text, which may end before the round does
  guesses: [token: number, q: number][];
  u?: number[];
  tree?: Tree;
}

interface Token {
  id: number;
  text: string; // empty while a character or a stop string is unfinished
  origin: "accepted" | "resampled" | "bonus" | "plain";
  bars?: Bar[];
}

interface Tree {
  nodes: [token: number, parent: number, source: string][]; // the root comes first
  path: number[]; // the nodes that survived
  reason: string; // why it has no guesses, if it has none
}

type Model = "target" | "self" | "draft";

type Pass = [model: Model, start: number, end: number, tokens: number];

// A null token stands for all the others together.
type Bar = [token: number | null, p: number, q: number, overlap: number];

type Rule = "verify" | "resample_from_p" | "accept_everything";

interface State {
  view: string;
  language: string;
  method: "fixed" | "auto"; // in the race
  pace: string;
  step: number; // of the run with fixed K
  treeRound: number;
  rule: Rule;
  alpha: number;
  k: number;
  r: number;
  v: number;
  grows: boolean; // whether v grows with K
}

// What main.js may ask of a view.
interface View {
  draw(): void; // everything that it shows, from `state`
  show?(): void;
  hide?(): void;
  key?(key: string, shift: boolean): boolean; // whether it used the key
}
