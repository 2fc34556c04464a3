"""From models and clips to predictions, scores and perplexity."""
