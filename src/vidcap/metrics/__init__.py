"""Caption scores. `vidcap.metrics.caption_scores.CaptionScores` is the torchmetrics entry point."""

METRICS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr")
