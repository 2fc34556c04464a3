"""A model behind an OpenAI-compatible address, which users write as `NAME@ADDRESS`."""

import base64
import io
import math
import os
import re
import statistics
from collections.abc import Iterable
from typing import Any

from vidcap.core.clip import Caption
from vidcap.core.files import without_paths
from vidcap.errors import VidcapError
from vidcap.text.markup import without_markup, without_placeholders

REQUESTS_AT_ONCE = 8
MAX_TOKENS = 2048
LONGEST_SIDE = 768

_SERVED = re.compile(r"(.+?)@(https?://.+)")


class NoAnswer(VidcapError):
    """This request failed, and others may succeed."""


def is_served(model: object) -> bool:
    return bool(_SERVED.fullmatch(str(model)))


class ServedModel:
    """The key is OPENAI_API_KEY. Several threads may ask at once."""

    def __init__(self, model: str) -> None:
        import openai

        found = _SERVED.fullmatch(model)
        assert found
        self.name, self.address = found[1], without_paths(found[2])
        self._key = os.environ.get("OPENAI_API_KEY") or "no key was set"
        self._client = openai.OpenAI(base_url=found[2], api_key=self._key)
        self._tells_probabilities = True

    def ask(self, prompt: str, frames: Iterable[Any] = ()) -> Caption:
        """The frames are arrays of (height, width, RGB) bytes. An answer that is not whole raises `NoAnswer`."""
        text = {"type": "text", "text": without_placeholders(prompt)}
        choice = self._complete([*({"type": "image_url", "image_url": {"url": _as_url(f)}} for f in frames), text])
        if choice.message.refusal or choice.finish_reason == "content_filter":
            raise NoAnswer(f"the model refused: {choice.message.refusal or 'its content filter stopped it'}")
        if choice.finish_reason == "length":
            raise NoAnswer(f"the answer was cut off: {(choice.message.content or '')[-80:]!r}")
        try:
            answer = without_markup(choice.message.content or "").strip()
        except VidcapError as error:
            raise NoAnswer(str(error)) from error
        if not answer:
            raise NoAnswer("the answer was empty")
        tokens = choice.logprobs and choice.logprobs.content
        return Caption(answer, math.exp(statistics.fmean(token.logprob for token in tokens)) if tokens else None)

    def _complete(self, content: list[Any]) -> Any:
        import openai

        options: dict[str, Any] = {"logprobs": True} if self._tells_probabilities else {}
        messages: Any = [{"role": "user", "content": content}]
        try:
            answer = self._client.chat.completions.create(
                model=self.name, messages=messages, temperature=0, max_tokens=MAX_TOKENS, **options
            )
        except openai.APIError as error:
            cause = " ".join(str(error).replace(self._key, "***").split())[:300]
            if options and "logprobs" in cause:
                self._tells_probabilities = False
                return self._complete(content)
            is_down = type(error) is openai.APIConnectionError
            stops_all = is_down or getattr(error, "status_code", None) in (401, 403, 404)
            raise (VidcapError if stops_all else NoAnswer)(f"{self.name} at {self.address}: {cause}") from None
        if not getattr(answer, "choices", None):
            raise VidcapError(f"{self.address}: gives no chat completions; the address usually ends in /v1")
        return answer.choices[0]


def _as_url(frame: Any) -> str:
    from PIL import Image

    image, content = Image.fromarray(frame), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(content, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
