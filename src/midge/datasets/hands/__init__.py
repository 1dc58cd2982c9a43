"""Training data that is specific to hands. `training/hand_recipe.py` assembles it."""
