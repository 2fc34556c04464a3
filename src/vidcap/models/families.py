"""The encoders and decoders that YAML can name."""

from vidcap.core.parts import Family
from vidcap.models.decoder import Decoder
from vidcap.models.encoder import Encoder, GlobalEncoder
from vidcap.models.local import LocalEncoder
from vidcap.models.lora import LoRA
from vidcap.models.recurrent import GRU, LSTM
from vidcap.models.semantic import SemanticEncoder
from vidcap.models.transformer import Transformer

ENCODERS: Family[Encoder] = Family(
    "encoder", Encoder, {"global": GlobalEncoder, "semantic": SemanticEncoder, "local": LocalEncoder}, ("data",)
)
DECODERS: Family[Decoder] = Family(
    "decoder", Decoder, {"gru": GRU, "lstm": LSTM, "transformer": Transformer, "lora": LoRA}, ("width", "dropout")
)
