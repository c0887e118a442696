"""What spreads a step over the ranks: torch, or DeepSpeed."""
