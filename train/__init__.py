"""Training: recipes, SLAYER networks, their quantiser, labelled data and the loop."""
