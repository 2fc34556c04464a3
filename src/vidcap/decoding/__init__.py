"""From a network and encoded clips to captions: beam search, sampling and consensus."""
