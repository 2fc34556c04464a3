"""A chat model's own tokenizer, with a caption as the assistant's whole answer."""

from collections.abc import Iterable
from typing import Any

from vidcap.errors import require
from vidcap.text.markup import without_placeholders
from vidcap.text.tokenizer import Tokenizer

DETAILED_PROMPT = "Describe this video in detail."

_STAND_IN = "Answer"


def question(prompt: str, pictures: int, kind: str = "image") -> list[dict[str, Any]]:
    """The conversation that asks for a caption, in transformers' chat format."""
    text = {"type": "text", "text": without_placeholders(prompt)}
    return [{"role": "user", "content": [*[{"type": kind}] * pictures, text]}]


def chat_text(processor: Any, messages: list[dict[str, Any]]) -> str:
    """Up to where the model answers, if that is its turn. A model that would think first is told not to."""
    at_once = {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}
    return processor.apply_chat_template(messages, add_generation_prompt=messages[-1]["role"] == "user", **at_once)


def _around_answer(processor: Any) -> tuple[str, str]:
    """A chat up to where the model answers, and the whole of it with a stand-in for the answer."""
    asked = question("What is this?", 1)
    answer = {"role": "assistant", "content": [{"type": "text", "text": _STAND_IN}]}
    return chat_text(processor, asked), chat_text(processor, [*asked, answer])


def end_of_turn(processor: Any) -> list[int]:
    """The special token that the chat template puts after an answer, if it has one."""
    after = _around_answer(processor)[1].rpartition(_STAND_IN)[2].strip()
    first = processor.tokenizer.encode(after, add_special_tokens=False)[:1]
    return [token for token in first if token in processor.tokenizer.added_tokens_decoder]


class ChatTokenizer(Tokenizer):
    """`start` is the last token of the chat template before an answer, and `end` the first one after it."""

    def __init__(self, processor: Any, size: int, language: str, max_words: int) -> None:
        """`size` is that of the model's output layer, which may be padded."""
        self.tokenizer, self.size = processor.tokenizer, size
        self.language, self.max_words = language, max_words

        before, whole = _around_answer(processor)
        self.lead, _, after = whole.removeprefix(before).partition(_STAND_IN)
        require(whole.startswith(before) and after, "the model's chat template does not mark the end of an answer")

        self.start = self.tokenizer.encode(before, add_special_tokens=False)[-1]
        self.end = self.tokenizer.encode(after, add_special_tokens=False)[0]
        special = {number for number, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        self.forbidden = sorted(special.union(range(len(self.tokenizer), size)) - {self.end})

    def __len__(self) -> int:
        return self.size

    def encode(self, caption: str) -> list[int]:
        tokens = self.tokenizer.encode(self.lead + caption, add_special_tokens=False, split_special_tokens=True)
        return [*tokens[: self.max_words], self.end]

    def decode(self, tokens: Iterable[int]) -> str:
        return " ".join(self.tokenizer.decode([token for token in tokens if token != self.end]).split())

    def matches(self, other: Tokenizer) -> bool:
        if not isinstance(other, ChatTokenizer):
            return False
        return (self.size, self.start, self.tokenizer.get_vocab()) == (
            other.size,
            other.start,
            other.tokenizer.get_vocab(),
        )
