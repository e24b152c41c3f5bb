"""Hugging Face's models with PEFT: adapters, labels from text, and generation."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from language import PAIRS, WORDS, pairs, save_gpt, tokenizer
from models import column
from pyspark import TaskContext

import sparsewire as sw

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:`gradient_checkpointing")]


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(f"{EXAMPLES}/{name}.py", run_name="__main__")


def test_lora_learns_to_answer_at_the_cost_of_its_adapter_and_its_stage_needs_no_source(spark, tmp_path, monkeypatch):
    import peft
    import transformers

    source = save_gpt(tmp_path / "gpt", width=256)
    pairs(spark, 10).write.parquet(str(tmp_path / "pairs"))
    example = run_example("lora", monkeypatch, source, tmp_path / "pairs", tmp_path / "adapter")
    fitted, prompts = example["fitted"], pairs(spark).drop("answer")
    answers = [row.output for row in fitted.transform(prompts).collect()]
    assert answers == [answer for _, answer in PAIRS]

    adapter = sum(p.nbytes for p in fitted.module.parameters() if p.requires_grad)
    assert fitted.summary.shipped_bytes == 0
    assert fitted._delivery.shipped < 1.2 * adapter < (tmp_path / "gpt/model.safetensors").stat().st_size / 10
    stock = peft.PeftModel.from_pretrained(
        transformers.AutoModelForCausalLM.from_pretrained(source), tmp_path / "adapter"
    )
    ids = torch.tensor([[2, 5, 9]])
    assert torch.equal(stock.eval()(input_ids=ids).logits, fitted.module(input_ids=ids).logits)

    fitted.save(str(tmp_path / "stage"))
    shutil.rmtree(source)
    assert [row.output for row in sw.TorchModel.load(str(tmp_path / "stage")).transform(prompts).collect()] == answers


def test_the_embeddings_example_gives_each_sentence_the_vector_that_it_has_alone(spark, tmp_path, monkeypatch):
    import transformers

    source = save_gpt(tmp_path / "gpt")
    pairs(spark).selectExpr("prompt AS text").write.parquet(str(tmp_path / "texts"))
    run_example("embeddings", monkeypatch, source, tmp_path / "texts", tmp_path / "vectors")
    found, model = spark.read.parquet(str(tmp_path / "vectors")), transformers.AutoModel.from_pretrained(source)
    assert found.dtypes == [("text", "string"), ("embedding", "array<float>")]
    for text, vector in found.collect():
        alone = model(**tokenizer()(text, return_tensors="pt")).last_hidden_state.sum(1)
        assert vector == pytest.approx(torch.nn.functional.normalize(alone)[0].tolist(), abs=1e-5)


def decode(prompts, labels):
    words = tokenizer()
    inputs = dict(words(prompts, padding=True, return_tensors="pt"))
    if labels is not None:
        ids = words([f"{text} <end>" for text in labels], padding=True, return_tensors="pt").input_ids
        inputs["labels"] = ids.masked_fill(ids == 0, -100)
    return inputs


def test_a_sequence_to_sequence_model_takes_its_labels_from_text(spark):
    def t5():
        import transformers

        sizes = {"d_model": 64, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 4, "vocab_size": len(WORDS)}
        config = transformers.T5Config(dropout_rate=0.0, decoder_start_token_id=0, **sizes)
        return transformers.T5ForConditionalGeneration(config)

    def generate(module, batch):
        ids = module.generate(**batch.named_inputs, max_new_tokens=4)
        return {"guess": tokenizer().batch_decode(ids, skip_special_tokens=True), "tokens": (ids > 1).sum(1)}

    settings = {"features_col": "prompt", "label_col": "answer", "decode_fn": decode, "predict_fn": generate}
    training = {"epochs": 12, "batch_size": 8, "accumulate": 2, "learning_rate": 0.005, "num_workers": 2}
    stage = sw.TorchEstimator(model_fn=t5, validation=pairs(spark), verbose=False, **settings, **training)
    fitted = stage.fit(pairs(spark, 8))
    assert fitted.summary.validation_loss < 0.1
    found = fitted.transform(pairs(spark))
    assert found.dtypes[2:] == [("guess", "string"), ("tokens", "bigint")]
    assert [row[2:] for row in found.collect()] == [(answer, len(answer.split())) for _, answer in PAIRS]


def next_words(prompts):
    return tokenizer()(prompts, padding=True, return_tensors="pt")


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_changes_no_weight_of_a_narrow_model_with_an_adapter_and_a_head(
    spark, tmp_path, reentrant
):
    import peft
    import transformers

    source = save_gpt(tmp_path / "gpt")

    def base():
        return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)

    def fit(*, checkpoints):
        def make():
            model = base()
            if checkpoints:
                model.gradient_checkpointing_enable({"use_reentrant": reentrant})
            adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["c_attn"]))
            model.transformer.h[0].ln_2.requires_grad_(True)
            return adapted

        settings = {"features_col": "prompt", "label_col": None, "decode_fn": next_words, "learning_rate": 0.01}
        return sw.TorchEstimator(model_fn=make, batch_size=8, verbose=False, **settings).fit(pairs(spark)).module

    plain, module = fit(checkpoints=False), fit(checkpoints=True)
    assert all(map(torch.equal, plain.parameters(), module.parameters()))
    assert {p.dtype for name, p in module.named_parameters() if "lora" not in name} == {torch.bfloat16}
    assert all(p.any() for name, p in module.named_parameters() if "lora_B" in name)
    module.save_pretrained(tmp_path / "adapter")
    stock = peft.PeftModel.from_pretrained(base(), tmp_path / "adapter")
    assert (stock.transformer.h[0].ln_2.weight != 1).any()
    assert all(map(torch.equal, stock.parameters(), module.parameters()))


def test_executors_without_the_hub_get_the_model_once(spark, tmp_path):
    source = save_gpt(tmp_path / "gpt", width=128)

    def make():
        import peft
        import transformers

        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "absent" if TaskContext.get() else source)
        return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"]))

    def last_scores(module, batch):
        return module(**batch.named_inputs).logits[:, -1]

    settings = {"features_col": "prompt", "label_col": None, "decode_fn": next_words, "predict_fn": last_scores}
    stage = sw.TorchEstimator(model_fn=make, validation=0.2, num_workers=2, epochs=4, verbose=False, **settings)
    fitted = stage.fit(pairs(spark, 4))
    scores = column(fitted.transform(pairs(spark)), "output")
    assert scores[0] == pytest.approx(fitted.module(**next_words([PAIRS[0][0]])).logits[0, -1].tolist(), abs=1e-4)
    assert np.diff([epoch["loss"] for epoch in fitted.summary.history]).max() < 0
    assert 1 < fitted._delivery.shipped / (tmp_path / "gpt/model.safetensors").stat().st_size < 1.3
