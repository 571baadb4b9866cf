"""Train the bundled pair on Shakespeare and Python's standard library.

    python weights/train.py SHAKESPEARE.txt

The target learns the text. The draft learns the target's distribution on the same batches,
since agreeing with the target is all that a draft is for. Needs the `oracles` extra.
"""

import argparse
import random
import sysconfig
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch.nn.functional import cross_entropy
from transformers import LlamaConfig, LlamaForCausalLM

END = "<|endoftext|>"
VOCABULARY = 2048
CONTEXT = 2048
BATCH_TOKENS = 4096
LITERATURE_SHARE = 0.35  # more would memorise the one megabyte that there is
SHAPES = {  # hidden, MLP, layers, heads, key-value heads
    "tiny-target": (256, 704, 4, 4, 2),
    "tiny-draft": (96, 256, 2, 3, 1),
}


def standard_library() -> list[str]:
    """The top-level modules of the running Python, in a fixed shuffled order."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    random.Random(0).shuffle(files)
    return [file.read_text(encoding="utf-8") for file in files]


def train_tokenizer(texts: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=[END], initial_alphabet=alphabet)
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def new_model(hidden: int, mlp: int, layers: int, heads: int, kv_heads: int) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=hidden,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        max_position_embeddings=CONTEXT,
        tie_word_embeddings=True,
        bos_token_id=0,
        eos_token_id=0,
    )
    return LlamaForCausalLM(config)


def sample_batch(literature: torch.Tensor, code: torch.Tensor, window: int) -> torch.Tensor:
    rows = []
    for _ in range(BATCH_TOKENS // window):
        corpus = literature if random.random() < LITERATURE_SHARE else code
        start = random.randrange(len(corpus) - window)
        rows.append(corpus[start : start + window + 1])
    return torch.stack(rows)


def logits(model: LlamaForCausalLM, batch: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16):
        return model(batch[:, :-1], use_cache=False).logits.flatten(0, 1).float()


def train(pair: torch.nn.ModuleList, literature: torch.Tensor, code: torch.Tensor, steps: int) -> None:
    matrices = [p for name, p in pair.named_parameters() if "proj" in name]
    others = [p for name, p in pair.named_parameters() if "proj" not in name]
    optimisers = [
        torch.optim.Muon(matrices, lr=3e-3, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, lr=4e-3, betas=(0.9, 0.95), weight_decay=0.0),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda step: min((step + 1) / 40, 1, 2 * (1 - step / steps)))
        for o in optimisers
    ]
    for step in range(steps):
        # Short windows are cheaper; an occasional long one teaches the far positions.
        batch = sample_batch(literature, code, CONTEXT if step % 8 == 7 else 256)
        target, draft = (logits(model, batch) for model in pair)
        loss = cross_entropy(target, batch[:, 1:].flatten())
        (loss + cross_entropy(draft, target.detach().softmax(-1))).backward()
        torch.nn.utils.clip_grad_norm_(pair.parameters(), 1.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


@torch.no_grad()
def report(pair: torch.nn.ModuleList, name: str, held_out: torch.Tensor) -> None:
    batch = held_out.unfold(0, 257, 256)[:64]
    target, draft = (logits(model, batch) for model in pair)
    losses = [cross_entropy(scores, batch[:, 1:].flatten()) for scores in (target, draft)]
    alpha = torch.minimum(target.softmax(-1), draft.softmax(-1)).sum(-1).mean()
    print(f"{name}: target loss {losses[0]:.2f}, draft loss {losses[1]:.2f}, acceptance rate {alpha:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shakespeare", type=Path)
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    args = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)

    plays, modules = args.shakespeare.read_text(encoding="utf-8"), standard_library()
    tokenizer = train_tokenizer([plays, plays, *modules])
    corpora = {"literature": plays, "code": END.join(modules)}
    tokens = {name: torch.tensor(tokenizer.encode(text).ids) for name, text in corpora.items()}
    splits = {name: ids.tensor_split([len(ids) * 95 // 100]) for name, ids in tokens.items()}
    print({name: len(ids) for name, ids in tokens.items()}, "tokens")

    pair = torch.nn.ModuleList(new_model(*shape) for shape in SHAPES.values())
    train(pair, splits["literature"][0], splits["code"][0], args.steps)
    for name, (_, held_out) in splits.items():
        report(pair, name, held_out)
    for name, model in zip(SHAPES, pair, strict=True):
        model.to(torch.bfloat16).save_pretrained(args.out / name)
        tokenizer.save(str(args.out / name / "tokenizer.json"), pretty=False)


if __name__ == "__main__":
    main()
