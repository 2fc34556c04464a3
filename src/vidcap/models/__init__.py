"""Networks and search, as plain `nn.Module`s."""
