"""What happens around learning: stopping, evaluating, logging, saving and showing progress."""
