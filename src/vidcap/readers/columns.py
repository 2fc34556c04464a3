"""Which column holds what: by the user's word, or else by its name.

A column within a JSON object is named by its path, as in `sentences.raw`.
"""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vidcap.errors import VidcapError, require, some, unknown

ROLES = ("video", "caption", "split", "start", "end", "duration", "category")
KEY = "[key]"  # the column made of an object's keys, where each key names a video

Named = Mapping[str, str | None]  # a column for some of the roles. None says that no column has the role

# All names here are without case, spaces or punctuation. Of several id columns, the first listed wins.
VIDEO_NAMES = (
    *("videoid", "video", "videoname", "videofile", "videopath", "clipid", "clip", "clipname", "imageid"),
    *("filename", "file", "filepath", "path"),
)
VAGUE_NAMES = ("id", "name")
_RARER_NAMES = (
    *("vidname", "vid", "vidid", "videofilename", "videokey", "videos", "clippath", "clipfile", "fname"),
    *("image", "imagepath", "youtubeid", "ytid"),
)
ID_NAMES = (*VIDEO_NAMES, *VAGUE_NAMES, *_RARER_NAMES)
_FILE_NAMES = ("filename", "file", "filepath", "path", "videopath", "videofile")

CONVERSATIONS = ("conversations", "conversation", "messages")
_CAPTION = re.compile(r"(caption|sentence|description|text|prediction|reference)(s|\d*)")
_RARER_CAPTION = re.compile(r"(desc|raw|cap|sent|ref|annotation|narration|videocaption|conversation|message)(s|\d*)")
_PREDICTION = re.compile(r"(pred|predicted|prediction|generated|hyp|hypothesis)(caption|text|sentence)?s?")

_ENDS = {"start": ("end", "stop", "finish"), "begin": ("end",), "onset": ("offset",), "from": ("to",), "in": ("out",)}
_PAIR = re.compile(r"(time(stamp|range|span)?|ts|segment|span|interval|window|moment)s?(ms|sec|seconds)?")
_LIKE_TIME = re.compile(
    r"\b(t?start|begin|t?end|stop|onset|offset|from|ts|time(stamp|code|range|span)?|seg(ment)?|span|interval|window)"
    r"(time|frame|sec)?s?\b"
)
_LIKE_SPLIT = re.compile(r"\b(split|subset|partition|fold|set|phase|stage|train(ing)?|val(idation)?|test|holdout)s?\b")


@functools.lru_cache(maxsize=1024)
def plain(column: str) -> str:
    return re.sub(r"[\W_]", "", column.lower())


def _leaf(column: str) -> str:
    return plain(column.rpartition(".")[2])


def _words(column: str) -> str:
    """`clip start time` for `clipStart_time`."""
    return re.sub(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])", " ", column).lower().strip()


def looks_like_time(column: str) -> bool:
    return bool(_LIKE_TIME.search(_words(column.rpartition(".")[2])))


def looks_like_split(column: str) -> bool:
    return bool(_LIKE_SPLIT.search(_words(column))) or plain(column).endswith("split")


@functools.lru_cache(maxsize=64)
def time_unit(column: str) -> float:
    """The seconds that 1 stands for in a column, by its name."""
    require("frame" not in plain(column), f"the column '{column}' counts frames; give times in seconds")
    return 0.001 if re.search(r"\b(start|end)?(ms|msec|millis|milliseconds)\b", _words(column)) else 1.0


def check_named(named: Named | None) -> dict[str, str | None]:
    for role, column in (named or {}).items():
        if role not in ROLES:
            raise unknown("role of a column", role, ROLES)
        require(column or role not in ("video", "caption"), f"the {role} needs a column")
    return dict(named or {})


def parse_named(text: str) -> dict[str, str | None]:
    """`video=path,caption=name,split=null`, or as in an experiment, `{video: path, caption: name}`."""
    named: dict[str, str | None] = {}
    for item in text.strip().removeprefix("{").removesuffix("}").split(","):
        found = re.fullmatch(r"\s*(\w+)\s*[=:]\s*(.*?)\s*", item)
        if not found:
            raise VidcapError(f"'{item}' names no column; write role=column, as in video=path,caption=name")
        named[found[1]] = None if found[2] in ("", "null") else found[2].strip("'\"")
    return check_named(named)


@dataclass(frozen=True)
class Choice:
    """The columns that a row is read by."""

    video: str
    captions: tuple[str, ...]
    file: str | None  # the video's file, where `video` is a number in a list of videos, as in COCO
    split: str | None
    start: str | None  # with no `end` or `duration`, it holds both times
    end: str | None
    duration: str | None
    sources: tuple[str, ...]
    category: str | None


@dataclass
class Columns:
    """The rules for choosing, for one file."""

    named: Named = field(default_factory=dict)
    language: str = "en"
    option: str = "data.columns"  # how the user names columns, for messages
    predictions: bool = False

    def example(self, role: str, column: str = "COLUMN") -> str:
        return f"{self.option} {role}={column}" if self.option.startswith("-") else f"{self.option}.{role}={column}"

    def choose(self, columns: Sequence[str]) -> Choice:
        captions = self.captions(columns)
        others = [column for column in columns if column not in captions]
        video = self.video(others)
        for role, found in (("caption", captions), ("video", video)):
            if role in self.named and not found:
                raise self.absent(role, columns)
        if not video or not captions:
            role, what = ("caption", "caption") if video else ("video", "video id")
            raise VidcapError(f"no {what} among the columns {some(columns, 12)}; name it with {self.example(role)}")

        file = None
        if "video" not in self.named:
            listed = [column for column in others if column.startswith(("images.", "videos.")) and column != video]
            file = _first(listed, _FILE_NAMES, by_leaf=True)
        split = self._given("split", others) if "split" in self.named else _first(others, ["split"])
        sources = [] if video == KEY else [_first(others, [name]) for name in ("url", "sourcevideo")]
        category = _first(others, ["category"], by_leaf=True)
        if "category" in self.named:
            category = self._given("category", others)
        return Choice(video, captions, file, split, *self._times(others), tuple(filter(None, sources)), category)

    def absent(self, role: str, columns: Sequence[str]) -> VidcapError:
        return VidcapError(f"no column '{self.named[role]}' for the {role}; the columns are {some(columns, 12)}")

    def video(self, columns: Sequence[str]) -> str | None:
        if "video" in self.named:
            return self._given("video", columns)
        if KEY in columns:
            return KEY
        for names in (VIDEO_NAMES, VAGUE_NAMES + _RARER_NAMES):
            found = _first(columns, names) or _first(columns, names, by_leaf=True)
            if found:
                return found
        return None

    def captions(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Several only if they are numbered, as `caption1` and `caption2` are."""
        if "caption" in self.named:
            given = self._given("caption", columns)
            if given:
                return (given,)
            within = f"{self.named['caption']}.".lower()
            columns = [column for column in columns if column.lower().startswith(within)]

        found = self._caption_like(columns)
        predicted = [column for column in columns if self.predictions and _PREDICTION.fullmatch(_leaf(column))]
        if predicted:
            found = predicted + [c for c in found if c not in predicted and not plain(c).startswith("ref")]
        for part in (0, -1):
            preferred = [column for column in found if _kind(column)[part] == "caption"]
            if preferred and not predicted:
                found = preferred
        if len(set(map(_kind, found))) > 1:
            raise VidcapError(
                f"either of {' and '.join(found)} could be the caption; name one with {self.example('caption')}"
            )
        return tuple(found)

    def _caption_like(self, columns: Sequence[str]) -> list[str]:
        """The columns that pass the strictest test that any passes."""
        code = "(zh|ch|cn)" if self.language == "zh" else re.escape(plain(self.language))
        in_language = re.compile(f"{code}cap(tions?)?|(captions?|text){code}")  # VATEX has enCap and chCap
        translated = [column for column in columns if in_language.fullmatch(plain(column))]
        if translated and self.language != "en":
            return translated

        common = [column for column in columns if _CAPTION.fullmatch(_leaf(column))]
        rarer = [column for column in columns if _RARER_CAPTION.fullmatch(_leaf(column))]
        outermost = []
        for column in columns:
            is_nested = _CAPTION.fullmatch(plain(column.partition(".")[0])) and column in common + rarer
            if is_nested or _CAPTION.fullmatch(plain(column)):
                outermost.append(column)
        return outermost or translated or common or rarer

    def _times(self, columns: Sequence[str]) -> tuple[str | None, str | None, str | None]:
        """The start, end and duration. Where several columns could be them, none is chosen."""
        start, end, duration = (self._given(role, columns) for role in ("start", "end", "duration"))
        if any(self.named.get(role, "") is None for role in ("start", "end")):
            return None, None, None

        ends = {column: _end_of(column, columns) for column in columns if "frame" not in plain(column)}
        starts = [column for column in ends if ends[column]]
        starts = [column for column in starts if _leaf(column) == "start"] or starts
        starts = starts or [column for column in columns if _PAIR.fullmatch(_leaf(column))]
        if not start and (end or duration):
            start = _first(columns, ("start", "starttime", "begin"), by_leaf=True)
        if not start and len(starts) == 1:
            start = starts[0]
        if start and not end and not duration:
            end = ends.get(start)
        return start, None if end == start else end, duration

    def _given(self, role: str, columns: Sequence[str]) -> str | None:
        wanted = self.named.get(role)
        if not wanted or wanted in columns:
            return wanted
        return _first(columns, [plain(wanted)]) or _first(columns, [plain(wanted)], by_leaf=True)


def _first(columns: Sequence[str], names: Sequence[str], by_leaf: bool = False) -> str | None:
    """The column that has the earliest of `names`."""
    for name in names:
        for column in columns:
            if name == (_leaf(column) if by_leaf else plain(column)):
                return column
    return None


def _kind(column: str) -> tuple[str, ...]:
    """`caption`, `captions` and `caption 2` are of one kind."""
    stems = [re.sub(r"s?\d*$", "", plain(part)) for part in column.split(".")]
    return tuple(filter(None, stems))


def _end_of(column: str, columns: Sequence[str]) -> str | None:
    """`clip_end` for `clip_start`, if there is such a column."""
    name = plain(column)
    for start, ends in _ENDS.items():
        is_start = start in _words(column).split() or (len(start) > 4 and start in name)
        found = _first(columns, [end.join(name.rsplit(start, 1)) for end in ends]) if is_start else None
        if found:
            return found
    return None
