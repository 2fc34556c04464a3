"""Function words, which make poor attributes."""

_ENGLISH = """a about across after again against all along also an and another any are around as at be been before
behind being between both but by can did do does doing down during each for from had has have having he her here hers
herself him himself his how i if in inside into is it it's its itself me more my near next no not of off on one onto or
other others our out over s several she so some someone something than that the their them themselves then there these
they this those through to together too under until up us very was we were what when where which while who whose why
will with you your"""
_CHINESE = """一 一个 一位 一名 一些 上 下 不 与 两个 个 中 为 也 了 从 他 他们
们 到 又 后 向 和 在 地 她 它 对 将 并 得
把 是 有 来 正 正在 然后 用 的 着 给 自己 被 这 都 里 那"""

STOP_WORDS = frozenset((_ENGLISH + " " + _CHINESE).split())
