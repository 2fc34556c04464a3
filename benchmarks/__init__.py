"""Speed and scale, as ratios within one run. See docs/performance.md."""
