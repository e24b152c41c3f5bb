"""Tiny language models, saved as the hub's are, and prompts with answers. Executors import this module."""

import itertools

import torch

CAPITALS = {"france": "paris", "italy": "rome", "spain": "madrid", "peru": "lima", "cuba": "la habana"}
PAIRS = [
    (f"{opening} {subject} of {country}", capital)
    for opening, subject, (country, capital) in itertools.product(
        ["name the", "tell me the", "what is the", "now tell me the"], ["capital", "main city"], CAPITALS.items()
    )
]
WORDS = ["<pad>", "<end>", *sorted({word for pair in PAIRS for text in pair for word in text.split()})]


def tokenizer():
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")


def save_gpt(folder, width=64):
    import transformers

    torch.manual_seed(0)
    sizes = {"n_embd": width, "n_layer": 2, "n_head": 4, "n_positions": 64, "vocab_size": len(WORDS)}
    quiet = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "initializer_range": 0.1}
    config = transformers.GPT2Config(bos_token_id=1, eos_token_id=1, pad_token_id=0, **sizes, **quiet)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def pairs(spark, copies=1):
    return spark.createDataFrame(PAIRS * copies, "prompt string, answer string")
