"""Acting: policies, explorers and players, and how they are saved and exported."""
