import json
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText

from tests.tiny_models import OTHER_FAMILIES, SIZE, tiny_vision_language_model
from vidcap import VideoCaptioner
from vidcap.errors import VidcapError
from vidcap.models.decoder import is_looping
from vidcap.models.vlm import chat_model
from vidcap.models.vlm.chat_model import ChatModel
from vidcap.models.vlm.conversation import Request
from vidcap.text.sentences import whole_sentences

CPU = torch.device("cpu")
FRAMES = np.zeros((2, SIZE, SIZE, 3), np.uint8)


@pytest.fixture
def tiny():
    return str(tiny_vision_language_model(Path("tiny").absolute(), "smolvlm"))


def scripted(model, text):
    """Make it say these tokens, and return the number of tokens that each step was given."""
    tokens, seen = iter(model.processor.tokenizer.encode(text, add_special_tokens=False)), []

    def say(_, __, logits):
        return torch.zeros_like(logits).index_fill(-1, torch.tensor(next(tokens)), 1.0)

    model.network.lm_head.register_forward_hook(say)
    model.network.get_input_embeddings().register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].shape[1]))
    return seen


@pytest.mark.parametrize("prompt", ["Say.", "<video>Say.", "<image>\nSay."])
def test_an_answer_ends_with_its_turn_and_uses_the_cache_whatever_the_checkpoint_says(tiny, prompt):
    Path(tiny, "generation_config.json").write_text(json.dumps({"use_cache": False}))
    model = ChatModel(tiny, CPU)
    end = model.processor.tokenizer.decode(model.ends[-1])
    seen = scripted(model, f"a dog{end}the cat the cat")
    assert model.ask([FRAMES], [Request(prompt, 0)], 1)[0].text == "a dog" and set(seen[1:]) == {1}


def test_a_loop_is_noticed_and_only_whole_sentences_are_kept():
    assert is_looping(torch.stack([torch.arange(60) % 30, torch.arange(60)])).tolist() == [True, False]
    assert whole_sentences("A dog runs. 1. It barks! A dog runs. And th") == "A dog runs. 1. It barks!"


@pytest.mark.parametrize(("said", "kept"), [("a cat. a dog. " * 20, "a cat. a dog."), ("a " * 99, None)])
def test_an_answer_that_loops_keeps_its_sentences_or_is_a_failure(tiny, said, kept):
    model = ChatModel(tiny, CPU)
    scripted(model, said)
    (answer,) = model.ask([FRAMES], [Request("Say.", 0)], 1)
    assert answer.text == kept if kept else isinstance(answer, VidcapError)


@pytest.mark.parametrize("family", [*OTHER_FAMILIES, "smolvlm"])
def test_clips_in_a_batch_get_the_captions_and_confidence_that_each_gets_alone(family, monkeypatch):
    monkeypatch.setattr(chat_model, "MAX_TOKENS", 6)
    monkeypatch.setattr(chat_model, "whole_sentences", str)
    model = ChatModel(tiny_vision_language_model("model", family), CPU)
    clips = np.random.default_rng(0).integers(0, 255, (2, 4, 2, 2, 3), np.uint8).repeat(16, 2).repeat(16, 3)
    requests = [Request("Say.", 3), Request("Say what the cat is eating.", 500)]
    for together, clip, request in zip(model.ask(clips, requests, 1), clips, requests, strict=True):
        (alone,) = model.ask([clip], [request], 1)
        assert together.text == alone.text and together.confidence == pytest.approx(alone.confidence, rel=1e-3)


def test_a_plain_peft_adapter_is_put_on_its_base(tiny):
    config = LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    adapted = get_peft_model(AutoModelForImageTextToText.from_pretrained(tiny), config)
    adapted.save_pretrained("adapter")
    tokens = torch.tensor([[5, 6, 7]])
    ours = VideoCaptioner("adapter", "cpu")._model.model.network(input_ids=tokens).logits
    torch.testing.assert_close(ours, adapted(input_ids=tokens).logits, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(ours, ChatModel(tiny, CPU).network(input_ids=tokens).logits, atol=1e-3)
