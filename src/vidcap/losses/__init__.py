"""The papers' equations as functions of logits, and the wrapper that runs any of them in chunks."""
