"""A chat model's answer without the markup around it."""

import re

from vidcap.errors import require

_THOUGHT = "(?:think|thinking|thought|reason|reasoning)"
_END_OF_THOUGHT = re.compile(rf"[<\[◁]/{_THOUGHT}[>\]▷]|<\|channel\|>final<\|message\|>", re.IGNORECASE)
_STARTS_WITH_PROMPT = re.compile(
    r"\s*(?:<[^<>\s]+>\s*)*(?:(?:system|user|human|question)\s*(?::|\n|<\|)|\[INST\]|<\|(?:system|user)\|>)",
    re.IGNORECASE,
)
_START_OF_ANSWER = re.compile(
    r"\[/INST\]|<\|assistant\|>|(?:^|(?<=[>.?]))\s?(?:assistant|answer):|(?-i:\bA(?:ssistant|SSISTANT):)|(?:^|(?<=>))(?:assistant|model)(?:\n|<\|end_header_id\|>)",
    re.IGNORECASE | re.MULTILINE,
)
_ANSWER = re.compile(r"<(answer|caption)>(.*?)</\1>", re.IGNORECASE | re.DOTALL)
_START_TOKENS = re.compile(r"\s*(?:(?:<(?:s|bos|sos|start|pad)>|<\|(?:im_start|begin_of_text)\|>|\[CLS\])\s*)*")
_END_TOKEN = re.compile(
    r"</s>|<(?:eos|pad|end|end_of_\w+)>|<[|｜](?:\w*end[\w▁]*|eot\w*)[|｜]>|\[(?:SEP|PAD|EOS)\]", re.I
)
_PLACEHOLDER = re.compile(r"</?(?:video|image|img)(?:[ _]?\d+)?>|<\|(?:vision|video|image)\w*\|>", re.IGNORECASE)
_LEFT_OVER = re.compile(rf"</?(?:{_THOUGHT}|answer|tool_call)>|<[|｜][\w▁]+[|｜]>|\[/?INST\]|```", re.IGNORECASE)
_MAY_HAVE_MARKUP = re.compile(r"[<\[:\n◁`]")


def without_placeholders(text: str) -> str:
    """Without `<video>` and its kin, which stand for the pictures in a prompt."""
    return _PLACEHOLDER.sub(" ", text).strip()


def without_markup(text: str) -> str:
    """Takes out an echoed prompt, reasoning, placeholders and special tokens. What is left of them is refused."""
    if not _MAY_HAVE_MARKUP.search(text):
        return text
    answer = text
    turn = _START_OF_ANSWER.search(answer)
    if turn and (_STARTS_WITH_PROMPT.match(answer) or not _START_TOKENS.sub("", answer[: turn.start()])):
        answer = answer[turn.end() :]
    answer = _END_OF_THOUGHT.split(answer)[-1]
    tagged = _ANSWER.search(answer[:20_000])
    answer = without_placeholders(tagged[2] if tagged else answer)
    answer = _END_TOKEN.split(_START_TOKENS.sub("", answer, count=1))[0]
    is_clean = not (_LEFT_OVER.search(answer) or _START_OF_ANSWER.search(answer))
    require(is_clean, f"the caption {text[:80]!r} holds a chat model's markup; keep its answer alone")
    return answer
