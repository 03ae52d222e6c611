"""Hand-written rules to score a gradient checker by: some with a planted fault, some sound."""
