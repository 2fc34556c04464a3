"""Pretrained vision-language models as captioners."""
