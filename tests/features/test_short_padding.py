import pytest
import torch
from torch.nn import functional as F

from tests.helpers import SIGLIP, tiny_image_text_model
from vidcap.features import pretrained as precision
from vidcap.features import short_padding
from vidcap.features.texts import embed_phrases

WORDS = ["basketball", "cartoon", "kitchen", "minecraft", "spongebob", "slicing", "guitar", "politician", "blue", "cat"]


def test_with_all_padding_computed_it_is_the_models_own_output(own_cache, monkeypatch):
    monkeypatch.setattr(short_padding, "COMPUTED_PADDING", 64)
    monkeypatch.setattr(precision, "fastest", lambda _: torch.float32)
    model = tiny_image_text_model()
    torch.testing.assert_close(embed_phrases(model, WORDS, fast=True), embed_phrases(model, WORDS), atol=2e-3, rtol=0)


@pytest.mark.slow
def test_siglips_words_keep_their_directions_from_the_mean():
    fast, exact = (embed_phrases(SIGLIP, WORDS, fast=fast) for fast in (True, False))
    cosines = F.cosine_similarity(fast - fast.mean(0), exact - exact.mean(0))
    assert cosines.min() > 0.93 and not torch.equal(fast, exact)


@pytest.mark.parametrize("options", [{}, {"scale": 0.1}, {"is_causal": True}, {"attn_mask": torch.eye(5).bool()}])
def test_attention_in_bf16_on_a_cpu_is_torchs(options):
    inputs = torch.randn(3, 2, 4, 5, 8, generator=torch.Generator().manual_seed(0))
    with precision.autocast("bfloat16", torch.device("cpu")):
        ours = F.scaled_dot_product_attention(*inputs, **options)
    torch.testing.assert_close(ours.float(), F.scaled_dot_product_attention(*inputs, **options), atol=0.03, rtol=0)
